"""All that routing knows of a request, and the ways in which it can come to an upstream. Pure."""

from enum import StrEnum
from typing import NamedTuple

import msgspec

from cachecore.keys import BYTES_PER_TOKEN
from cachecore.shapes import Prompt
from models_config.snapshot import CachePolicy, Service, Target


class RouteKind(StrEnum):
    NEW = "new"
    PINNED = "pinned"
    SPREAD = "spread"
    BOUND = "bound"
    FORCED = "forced"
    FAILOVER = "failover"
    RETURNED = "returned"


class Placement(NamedTuple):
    target: Target
    kind: RouteKind
    is_own: bool = False  # Its longest match is a conversation's own, and not one that many share.


class Request(msgspec.Struct):
    service: Service
    size: int
    prompt: Prompt = Prompt()
    policy: CachePolicy = CachePolicy.AVAILABILITY
    fixed: Placement | None = None  # Stored state or a header has already chosen the upstream.
    project: str = ""
    key_id: int | None = None
    session_key: str | None = None
    agent: int = 0
    runs_model: bool = True  # Token counting and stored responses have limits and faults of their own.
    is_forced: bool = False  # A header has chosen the upstream, so the request goes to no other.
    fingerprint: str = ""  # It is the same when a client sends the request again.
    max_output_tokens: int = 0
    # These follow from the fields above.
    tokens: float = 0  # An estimate of the input.
    goes_by_price: bool = False

    def __post_init__(self) -> None:
        sizes = self.prompt.keys.sizes
        self.tokens = (sizes[-1] if sizes else self.size) / BYTES_PER_TOKEN
        self.goes_by_price = self.runs_model and not self.is_forced and self.policy is CachePolicy.COST
