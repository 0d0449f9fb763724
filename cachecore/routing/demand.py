"""All that routing knows of a request. Pure."""

from typing import NamedTuple

from cachecore.keys import BYTES_PER_TOKEN
from cachecore.routing.placement import Placement
from cachecore.shapes import Prompt
from models_config.snapshot import CachePolicy, Service


class Demand(NamedTuple):
    service: Service
    size: int
    prompt: Prompt = Prompt()
    policy: CachePolicy = CachePolicy.AVAILABILITY
    fixed: Placement | None = None  # Stored state or a header has already chosen the upstream.
    project: str = ""
    session_key: str | None = None
    agent: int = 0
    runs_model: bool = True  # Token counting and stored responses have limits and faults of their own.
    is_forced: bool = False  # A header has chosen the upstream, so the request goes to no other.
    fingerprint: str = ""  # It is the same when a client sends the request again.
    max_output_tokens: int = 0

    @property
    def tokens(self) -> float:
        """An estimate of the input."""
        keys = self.prompt.keys
        return (keys.sizes[-1] if keys else self.size) / BYTES_PER_TOKEN

    @property
    def goes_by_price(self) -> bool:
        return self.policy is CachePolicy.COST and self.runs_model and not self.is_forced
