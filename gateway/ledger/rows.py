"""The ledger's row for a request, and the records from which it is made. None ever holds prompt text. Pure."""

import hashlib
from collections.abc import Mapping
from decimal import Decimal
from enum import StrEnum
from typing import Annotated

import msgspec
from msgspec.structs import replace

from cachecore.routing.causes import CacheUse, Cause
from cachecore.routing.counterfactual import Draw
from gateway.interfaces.usage import Usage
from models_config.interfaces import Interface, Operation
from models_config.snapshot import Service, Target

CLIENT_LEFT = 499  # nginx's status for a client that left before any answer.
MAX_ESTIMATED_INPUT = 250_000  # A larger body is mostly images or files, which take few tokens for their bytes.
MAX_USER_LENGTH = 200
REFRESH = "refresh"  # The operation and the cause of a call that the gateway made by itself, to keep a cache warm.
MODEL_RUNS = frozenset(operation.ledger_name for operation in Operation if operation.runs_model)
RUNS_AND_REFRESHES = MODEL_RUNS | {REFRESH}

# The kinds of text that have a column of limited length.
Word = Annotated[str, "word"]
Digest = Annotated[str, "digest"]
Name = Annotated[str, "name"]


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
    verdict: str = ""  # Whose fault a failure was.
    error_type: str = ""
    error_code: str = ""
    message: str = ""
    deployment: str = ""  # Set if it is a fallback's attempt.
    began_ms: int | None = None  # Since the request arrived.

    @property
    def has_failed(self) -> bool:
        return bool(self.problem) or (self.status or 0) >= 400

    def deployment_in(self, deployment: str, fallback_from: str) -> str:
        """The deployment that it went to, given those of its row."""
        return self.deployment or fallback_from or deployment


class Waited(msgspec.Struct, frozen=True):
    reason: str
    upstream: str
    ms: int


class Estimate(msgspec.Struct, frozen=True):
    """What limits were charged for a stored response, until a retrieval shows its real usage."""

    digest: str
    request_id: str
    time: float
    tokens: int
    cost: Decimal
    holders: list[str] = []  # Who was charged besides the project. `limits.Payer` explains the names.
    user: str = ""
    key_id: int | None = None
    key_label: str = ""


class Charge(msgspec.Struct):
    """What an attempt that was or may have been billed is known to have used."""

    service: Service
    target: Target
    usage: Usage | None
    is_final: bool
    rough_output_tokens: int = 0
    response_id: str | None = None  # Of an unfinished response, whose real usage a retrieval may yet show.
    prompt_tokens: float = 0  # An estimate by the request's size, in case the provider has not said.
    cache_use: CacheUse = CacheUse()  # Likewise.
    further: Mapping[str, Service] = {}  # The deployments of the further models that the usage names.
    draws: tuple[Draw, ...] = ()  # What a random balancer could have done with the request.
    settles: Estimate | None = None  # The earlier estimate that this usage replaces.
    max_output_tokens: int = 0  # It is zero if the request sets no maximum.
    seconds: float = 0  # How long the attempt ran.
    known_share: float = 0  # Of the input, that some upstream had served before, however long ago.
    idle_seconds: float | None = None  # Since that part was last used.
    reread_share: float = 0  # Of the input, that at least two earlier requests had.
    refreshed_share: float = 0  # Of the input, that was warm only because it had been refreshed.
    recent_share: float = 0  # Of the input, that had been used within the cache's shorter lifetime.
    is_lengthened: bool = False  # `cacheTtl` gave the client's markers the longer lifetime.

    @property
    def interface(self) -> Interface:
        """The one that the upstream spoke."""
        return self.target.translated_to or self.service.interface

    def counted_usage(self) -> Usage:
        """With a guess for what the provider has not reported, or a client could evade limits by cutting streams."""
        if self.usage and self.is_final:
            return self.usage
        return guessed_usage(self.usage, self.prompt_tokens, self.cache_use, self.rough_output_tokens)


class Billed(msgspec.Struct):
    """One attempt's part of the columns that a row has by the same names."""

    deployment: str
    upstream: str
    input_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    web_searches: int | None = None
    cost: Decimal | None = None
    saved: Decimal | None = None
    unconfirmed_cost: Decimal | None = None


BILLED_COLUMNS = Billed.__struct_fields__[2:]


class Row(msgspec.Struct):
    """The one list of the ledger's columns, for the table, the log and exports. docs/ledger.md explains them.

    A spool file may lack any that has a default. Programs may read the CSV by position, so a new one goes at the end.
    """

    request_id: str
    time: float
    project: Name
    interface: Word
    operation: Word = ""
    deployment: Name = ""
    upstream: Name = ""
    status: int = 0
    outcome: Word = ""
    route: Word = ""
    attempts: int = 0
    input_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    cost: Decimal | None = None
    saved: Decimal | None = None
    estimated: bool = False
    estimated_tokens: int | None = None
    estimated_cost: Decimal | None = None
    cause: Word = Cause.UNKNOWN
    changed_node: Word = ""
    matched_path: Digest = ""
    entry: Digest = ""
    request_bytes: int = 0
    first_byte_ms: int | None = None
    duration_ms: int = 0
    error: str = ""
    attempt_log: list[Attempt] = []
    key_id: int | None = None
    key_label: Name = ""
    user: Name = ""
    web_searches: int | None = None
    routing_saved: Decimal | None = None
    estimate_reason: str = ""
    unconfirmed_cost: Decimal | None = None
    waited_ms: int | None = None
    waits: tuple[Waited, ...] = ()
    markers: tuple[str, ...] = ()
    conversation: Word = ""
    session_key: Digest = ""
    model: Name = ""
    price_source: Word = ""
    lost: Decimal | None = None
    fallback_from: Name = ""
    dropped: tuple[str, ...] = ()
    billed_elsewhere: list[Billed] = []
    markers_saved: Decimal | None = None
    refresh_saved: Decimal | None = None
    unread_writes: Decimal | None = None
    keep_warm_would_save: Decimal | None = None
    long_ttl_would_save: Decimal | None = None
    markers_would_save: Decimal | None = None


def user_name(text: str) -> str:
    """A client's name for its user, made printable and short. Long names stay distinct."""
    if len(text) > MAX_USER_LENGTH:
        digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]
        text = f"{text[: MAX_USER_LENGTH - len(digest) - 1]}~{digest}"
    return text if text.isprintable() else "".join(each if each.isprintable() else "\ufffd" for each in text)


def guessed_usage(known: Usage | None, prompt_tokens: float, cache_use: CacheUse, output_tokens: int) -> Usage:
    """Fills in what the provider has not reported."""
    usage = known or Usage()
    if usage.input is None:
        tokens = min(int(prompt_tokens), MAX_ESTIMATED_INPUT)
        read, written = int(tokens * cache_use.read), int(tokens * cache_use.written)
        long_written = written if cache_use.writes_long else 0
        usage = replace(
            usage, input=tokens, cache_read=read, cache_write=written, cache_write_long=long_written, steps=()
        )
    return usage if (usage.output or 0) >= output_tokens else replace(usage, output=output_tokens, steps=())
