"""The model of a provider's cache and quota that the simulator, the demo and the benchmarks share. Pure."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import msgspec

from cachecore.keys import BYTES_PER_TOKEN
from cachecore.shapes import Prompt, read_prompt
from models_config.interfaces import Interface
from models_config.snapshot import BodyRules


@dataclass(frozen=True, slots=True)
class Setting:
    """The defaults are those of Anthropic's five-minute cache. Prices are multiples of the plain input price."""

    upstreams: int = 8
    cache_seconds: int = 300
    read_price: float = 0.1
    write_price: float = 1.25
    seed: int = 1
    tokens_per_minute: int = 0  # Each upstream's quota. Zero means that there is none.
    limit_headers: bool = True
    first_output_seconds: float = 0
    max_wait_seconds: float = 30

    @property
    def is_instant(self) -> bool:
        """Whether each request is answered before the next one comes, so that nothing ever waits."""
        return not (self.tokens_per_minute or self.first_output_seconds)


class Arrival(msgspec.Struct):
    """A request, whichever format it was read from."""

    seconds: float
    interface: Interface
    tokens: int  # The whole input. Its end may lie past the last key, where no cache holds it.
    prompt: Prompt
    prefixes: dict[str, int]  # The hash and the bytes of each place where a cache can match, the longest first.

    @classmethod
    def of(cls, seconds: float, interface: Interface, body: dict[str, Any]) -> "Arrival":
        """Each model has a cache of its own. Raises TooManyPositionsError."""
        rules = BodyRules(node_order=interface.node_order)
        prompt = read_prompt(body, interface, rules, b"", str(body.get("model")), "")
        keys = prompt.keys
        hashes = keys.hashes_downwards(range(len(keys) - 1, -1, -1)) if keys else []
        places = [*zip(hashes, reversed(keys.sizes), strict=True)]
        if interface is not Interface.MESSAGES:  # Anthropic matches only whole blocks.
            places = sorted([*places, *((each.hash, each.size) for each in prompt.inner)], key=lambda each: -each[1])
        return cls(seconds, interface, keys.sizes[-1] // BYTES_PER_TOKEN if keys else 0, prompt, dict(places))


class PromptCache(dict[str, tuple[float, Any]]):
    """Each prefix's expiry, and a note of its user's. It has no size limit, and is swept whenever it has doubled."""

    _sweep_at_size = 0

    def longest(self, hashes: Iterable[str], now: float) -> str:
        """The first that has not expired, or else ""."""
        for digest in hashes:
            if digest in self and self[digest][0] >= now:
                return digest
        return ""

    def readable_tokens(self, prefixes: Mapping[str, int], now: float) -> int:
        return prefixes.get(self.longest(prefixes, now), 0) // BYTES_PER_TOKEN

    def keep(self, hashes: Iterable[str], now: float, seconds: float, note: object = None) -> None:
        self.update(dict.fromkeys(hashes, (now + seconds, note)))
        self.sweep(now)

    def sweep(self, now: float) -> None:
        if len(self) > self._sweep_at_size:
            for digest in [digest for digest, (expires, _) in self.items() if expires < now]:
                del self[digest]
            self._sweep_at_size = 2 * len(self) + 100


class Quota:
    """It refills continuously, and holds what `seconds` bring in. Subtract from `level` what a request takes."""

    def __init__(self, per_minute: float, seconds: float = 60) -> None:
        self._per_minute, self._rate = per_minute, per_minute / 60
        self.level = self._capacity = self._rate * seconds
        self._filled_at = 0.0

    def seconds_until(self, amount: float, now: float) -> float:
        """An amount larger than the quota needs all of it, and leaves a debt."""
        self.level, self._filled_at = min(self._capacity, self.level + (now - self._filled_at) * self._rate), now
        return max(min(amount, self._capacity) - self.level, 0) / self._rate

    def headers(self, interface: Interface, unit: str, now: float) -> dict[str, str]:
        """Anthropic's on Messages, and OpenAI's elsewhere. `unit` is "tokens" or "requests"."""
        until_full, left = self.seconds_until(math.inf, now), max(int(self.level), 0)
        if interface is Interface.MESSAGES:
            pattern = f"anthropic-ratelimit-{unit.replace('tokens', 'input-tokens')}-{{}}"
            left = round(left, -3) if unit == "tokens" else left
            reset = f"{datetime.fromtimestamp(math.ceil(now + until_full), UTC):%Y-%m-%dT%H:%M:%SZ}"
        else:
            pattern = f"x-ratelimit-{{}}-{unit}"
            reset = f"{until_full // 60:.0f}m{until_full % 60:.3f}s".removeprefix("0m")
        values = {"limit": int(self._per_minute), "remaining": left, "reset": reset}
        return {pattern.format(name): str(value) for name, value in values.items()}
