"""The ledger's records while they are on their way to the database. They never hold prompt text."""

from dataclasses import replace
from decimal import Decimal
from enum import StrEnum

import msgspec

from cachecore.routing.causes import Cause
from gateway.interfaces.usage import Usage
from gateway.ledger.pricing import bill
from models_config.interfaces import Interface
from models_config.prices import Prices
from models_config.snapshot import Caller

CLIENT_LEFT = 499  # nginx's status for a client that left before any answer.
BYTES_PER_TOKEN = 4
MAX_ESTIMATED_INPUT = 250_000  # A larger body is mostly images or files, which take few tokens for their bytes.


class Outcome(StrEnum):
    ANSWERED = "answered"
    REFUSED = "refused"  # By the gateway, before any upstream was called.
    FAILED = "failed"
    BROKEN = "broken"  # The answer began and did not end.
    ABANDONED = "abandoned"


class Attempt(msgspec.Struct, frozen=True):
    upstream: str
    status: int | None = None
    problem: str = ""
    ms: int | None = None


class Charge(msgspec.Struct, frozen=True):
    """What a call that was or may have been billed is known to have used."""

    prices: Prices | None
    usage: Usage | None
    is_final: bool
    rough_output_tokens: int = 0
    response_id: str | None = None  # Of an unfinished response, whose real usage a retrieval may yet show.


class Result(msgspec.Struct, frozen=True):
    """How a request ended."""

    request_id: str
    time: float
    caller: Caller
    interface: Interface
    operation: str
    status: int
    outcome: Outcome
    error: str
    duration_ms: int
    deployment: str = ""
    request_bytes: int = 0
    attempts: tuple[Attempt, ...] = ()
    route: str = ""
    first_byte_ms: int | None = None
    charge: Charge | None = None
    cause: Cause = Cause.UNKNOWN
    changed_node: str = ""
    matched_path: str = ""
    entry: str = ""
    session_key: str = ""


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


class Estimate(msgspec.Struct, frozen=True):
    """What limits were charged for a stored response, until a retrieval shows its real usage."""

    digest: str
    request_id: str
    time: float
    tokens: int
    cost: Decimal


def row_of(result: Result) -> Row:
    row = Row(
        **{name: getattr(result, name) for name in _COPIED},
        project=result.caller.project,
        upstream=result.attempts[-1].upstream if result.attempts else "",
        attempts=len(result.attempts),
        attempt_log=list(result.attempts),
    )
    charge = result.charge
    if charge and (usage := charge.usage):
        row.input_tokens, row.output_tokens = usage.input, usage.output
        row.cache_read_tokens, row.cache_write_tokens = usage.cache_read, usage.cache_write
        if charge.prices:
            row.cost, row.saved = bill(usage, charge.prices, result.interface)
    if charge and not charge.is_final:  # Limits count an estimate, or a client could evade them by cutting streams.
        usage = charge.usage or Usage()
        if usage.input is None:
            usage = replace(usage, input=min(result.request_bytes // BYTES_PER_TOKEN, MAX_ESTIMATED_INPUT))
        usage = replace(usage, output=max(usage.output or 0, charge.rough_output_tokens))
        row.estimated, row.estimated_tokens = True, usage.total
        row.estimated_cost = bill(usage, charge.prices, result.interface).cost if charge.prices else None
    return row


_COPIED = set(Row.__struct_fields__) & set(Result.__struct_fields__) - {"attempts"}
