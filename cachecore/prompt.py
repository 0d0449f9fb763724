"""All that routing keeps of a request's prompt: keys and sizes, never text."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from cachecore.keys import CacheKeys, scope_seed
from cachecore.shapes import SHAPES
from models_config.interfaces import Interface
from models_config.snapshot import BodyRules

_cached_seed = lru_cache(maxsize=4096)(scope_seed)


@dataclass(frozen=True, slots=True)
class Prompt:
    keys: CacheKeys = field(default_factory=CacheKeys)
    last_candidate: int | None = None  # None: nothing is looked up, and a direct upstream is not pinned.
    requested_seconds: int = 0
    lacks_needed_marker: bool = False


def read_prompt(
    body: dict[str, Any], interface: Interface, rules: BodyRules, secret: bytes, deployment: str, project: str
) -> Prompt:
    if not (rules.cache_supported or rules.auto_caching_supported):
        return Prompt()
    shape = SHAPES[interface](body, _cached_seed(secret, deployment, interface, project))
    keys = shape.build_cache_keys(rules.node_order)
    last = len(keys) - 1 if rules.auto_caching_supported and keys else keys.last_breakpoint
    return Prompt(keys, last, shape.requested_seconds, shape.lacks_needed_marker or (bool(keys) and last is None))
