"""The ledger's records while they are on their way to the database. They never hold prompt text."""

import os
import time as clock
from decimal import Decimal
from enum import StrEnum

import msgspec

from cachecore.routing.causes import Cause

CLIENT_LEFT = 499  # nginx's status for a client that left before any answer.


class Outcome(StrEnum):
    ANSWERED = "answered"
    REFUSED = "refused"  # By the gateway, before any upstream was called.
    FAILED = "failed"
    BROKEN = "broken"  # The answer began and did not end.
    ABANDONED = "abandoned"


class Attempt(msgspec.Struct):
    upstream: str
    status: int | None = None
    problem: str = ""
    ms: int | None = None


class Row(msgspec.Struct):
    request_id: str
    time: float
    project: str
    interface: str
    operation: str = ""
    deployment: str = ""
    upstream: str = ""
    status: int = 0
    outcome: str = ""
    route: str = ""
    attempts: int = 0
    input_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    cost: Decimal | None = None
    saved: Decimal | None = None
    estimated: bool = False  # Usage never came in full, so limits were charged the next two.
    estimated_tokens: int | None = None
    estimated_cost: Decimal | None = None
    cause: str = Cause.UNKNOWN
    changed_node: str = ""
    matched_path: str = ""  # The longest prefix that was warm somewhere.
    entry: str = ""  # The hash of the request's tip.
    request_bytes: int = 0
    first_byte_ms: int | None = None
    duration_ms: int = 0
    error: str = ""
    attempt_log: list[Attempt] = []

    @classmethod
    def begin(cls, project: str, interface: str) -> "Row":
        now = clock.time()
        # The time comes first, so that new rows land at the end of the index.
        return cls(f"{int(now * 1000):012x}{os.urandom(10).hex()}", now, project, interface)

    def elapsed_ms(self) -> int:
        return max(round((clock.time() - self.time) * 1000), 0)


class Estimate(msgspec.Struct, frozen=True):
    """What limits were charged for a stored response, until a retrieval shows its real usage."""

    digest: str
    request_id: str
    time: float
    tokens: int
    cost: Decimal
