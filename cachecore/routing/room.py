"""How much an upstream's quota would take now, and the queue of requests that wait for more. Pure."""

import bisect
import itertools
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

import msgspec

MAX_WAITING_REQUESTS = 1024
MAX_WAITING_BYTES = 128 << 20
FIRST_PACE_SECONDS = 0.2
PEER_LEAD_SECONDS = 1
TRUSTED_SECONDS = 60  # After this long with nothing sent, one request goes and brings new headers.
MAX_RESET_SECONDS = 86_400  # No quota takes longer to fill, so a larger number is something else, such as a Unix time.

_DURATION = re.compile(rb"([0-9.]+)(ms|[hms]?)")
_UNIT_SECONDS = {b"h": 3600, b"m": 60, b"s": 1, b"ms": 0.001, b"": 1}  # Azure gives bare numbers.


class Measure(StrEnum):
    REQUESTS = "requests"
    TOKENS = "tokens"
    UNCACHED_TOKENS = "uncached tokens"
    OUTPUT_TOKENS = "output tokens"


def _names(template: str) -> tuple[bytes, ...]:
    return tuple(template.format(part).encode() for part in ("remaining", "limit", "reset"))


# Anthropic does not count cache reads. OpenAI and Azure count them in full.
_HEADERS = (
    (Measure.REQUESTS, _names("anthropic-ratelimit-requests-{}")),
    (Measure.UNCACHED_TOKENS, _names("anthropic-ratelimit-input-tokens-{}")),
    (Measure.UNCACHED_TOKENS, _names("anthropic-ratelimit-tokens-{}")),
    (Measure.OUTPUT_TOKENS, _names("anthropic-ratelimit-output-tokens-{}")),
    (Measure.REQUESTS, _names("x-ratelimit-{}-requests")),
    (Measure.TOKENS, _names("x-ratelimit-{}-tokens")),
    (Measure.TOKENS, _names("x-ratelimit-{}-project-tokens")),
)


class Need(NamedTuple):
    """What one or more requests take of a quota. Output is not reserved, so it only needs to be there."""

    requests: int = 0
    tokens: float = 0
    uncached_tokens: float = 0

    def of(self, measure: Measure) -> float:
        if measure is Measure.OUTPUT_TOKENS:
            return 0
        if measure is Measure.REQUESTS:
            return self.requests
        return self.tokens if measure is Measure.TOKENS else self.uncached_tokens

    def plus(self, other: "Need") -> "Need":
        return Need(self[0] + other[0], self[1] + other[1], self[2] + other[2])


class Bucket(msgspec.Struct, array_like=True, gc=False):
    """A quota that refills continuously."""

    measure: Measure
    capacity: float
    rate: float  # For each second.
    level: float
    at: float

    def level_at(self, now: float) -> float:
        return min(self.capacity, self.level + self.rate * max(now - self.at, 0))

    def seconds_until(self, need: Need, ahead: Need, now: float) -> float:
        """A request that is larger than the bucket needs a full one."""
        if now - self.at > TRUSTED_SECONDS and not ahead.requests:
            return 0
        wanted = min(max(need.of(self.measure), 1), self.capacity) + ahead.of(self.measure)
        return (wanted - self.level_at(now)) / self.rate


class Receipt(NamedTuple):
    """When a request was sent, and all that this worker had sent to the upstream up to and with it."""

    at: float
    need: Need
    total: Need


class Ticket(NamedTuple):
    """A place in the line of one upstream."""

    turn: tuple[float, int]
    need: Need
    ready_at: float
    project: str


class Room:
    """One upstream's quotas, as its rate-limit headers describe them and its 429s suggest."""

    def __init__(self) -> None:
        self.buckets: list[Bucket] = []
        self.learnt_at = 0.0
        self.line: list[Ticket] = []
        self._sent = Need()
        self._refused_at = self._opens_at = 0.0
        self._refused_tokens = 0.0
        self._let_in: int | None = None  # Since the last 429, for as long as a line has waited.

    def need(self, tokens: float, warm_tokens: float, max_output_tokens: int) -> Need:
        """OpenAI charges the requested output if that is more than the input. No request takes over a bucket."""
        total, uncached = max(tokens, max_output_tokens), tokens - warm_tokens
        for bucket in self.buckets:
            if bucket.measure is Measure.TOKENS:
                # An output beyond the whole limit is either refused at once or not counted.
                is_beyond = max_output_tokens > max(bucket.capacity, 60 * bucket.rate)
                total = min(tokens if is_beyond else total, total, bucket.capacity)
            elif bucket.measure is Measure.UNCACHED_TOKENS:
                uncached = min(uncached, bucket.capacity)
        return Need(1, total, uncached)

    def turn_after(self, own_last: float, need: Need, now: float) -> float:
        """Fair queueing by a virtual clock: when a request would be served if its project had the upstream alone."""
        if self.buckets:
            return max(now, own_last) + max(need.of(bucket.measure) / bucket.rate for bucket in self.buckets)
        # Without headers the line's pace is not known, so all requests count alike, from the head of the line.
        return max(self.line[0].turn[0] if self.line else now, own_last + FIRST_PACE_SECONDS)

    def seconds_by_headers(self, ticket: Ticket, now: float) -> float:
        if not self.buckets:
            return 0
        ahead = Need(*map(sum, zip(*(each.need for each in self._ahead_of(ticket)), strict=True)))
        return max(0, *(bucket.seconds_until(ticket.need, ahead, now) for bucket in self.buckets))

    def seconds_by_refusals(self, ticket: Ticket, now: float) -> float:
        """After a 429 the line is let in one at a time, ever faster, so that the next 429 stops most of it."""
        if self._let_in is None or ticket.need.tokens < self._refused_tokens / 4:  # A much smaller one may well fit.
            return 0
        ready = sum(each.ready_at <= max(now, self._opens_at) for each in self._ahead_of(ticket))
        return max(self._opens_at - now, 0) + ready * FIRST_PACE_SECONDS / (self._let_in + ready + 1)

    def take(self, need: Need, now: float) -> Receipt:
        for bucket in self.buckets:
            bucket.level, bucket.at = max(bucket.level_at(now) - need.of(bucket.measure), 0), now
        if self._let_in is not None and now >= self._opens_at:
            self._opens_at = now + FIRST_PACE_SECONDS / (self._let_in + 1)
            self._let_in = self._let_in + 1 if self.line else None
        self._sent = self._sent.plus(need)
        return Receipt(now, need, self._sent)

    def give_back(self, receipt: Receipt) -> None:
        """The upstream did not run this request. Headers that are at least as new have already said so."""
        if self.learnt_at < receipt.at:
            self._sent = self._sent.plus(Need(-1, -receipt.need.tokens, -receipt.need.uncached_tokens))
            for bucket in self.buckets:
                bucket.level += receipt.need.of(bucket.measure)

    def refused(self, need: Need, now: float, seconds: float) -> None:
        self._refused_at, self._opens_at, self._refused_tokens, self._let_in = now, now + seconds, need.tokens, 0

    def answered(self, receipt: Receipt) -> None:
        """An answer to a later request that is not much smaller shows that the last 429 no longer holds."""
        if not self.line and receipt.at > self._refused_at and receipt.need.tokens >= self._refused_tokens / 4:
            self._let_in = None

    def learn(self, headers: Mapping[bytes, bytes], receipt: Receipt, now: float) -> None:
        """Headers tell of the moment when the request arrived, which may be long before its answer began."""
        if receipt.at < self.learnt_at:
            return
        buckets = []
        for measure, names in _HEADERS:
            if names[0] in headers and (bucket := _bucket(measure, [headers.get(n, b"") for n in names], receipt.at)):
                sent_since = max(self._sent.of(measure) - receipt.total.of(measure), 0)
                refilled = bucket.rate * (now - receipt.at)
                # What did not fit was refused, so the upstream's bucket is never less than empty.
                bucket.level, bucket.at = min(max(bucket.level + refilled - sent_since, 0), bucket.capacity), now
                buckets.append(bucket)
        # Anthropic's `tokens` repeats the tightest of its other limits, which may be the one on output.
        if sum(bucket.measure is Measure.UNCACHED_TOKENS for bucket in buckets) == 2:
            buckets.remove([bucket for bucket in buckets if bucket.measure is Measure.UNCACHED_TOKENS][1])
        if buckets:
            self.buckets, self.learnt_at = buckets, receipt.at

    def adopt(self, buckets: Sequence[Bucket], learnt_at: float) -> None:
        """Takes another worker's view if it is clearly newer. Our own also knows what we have sent since."""
        if learnt_at > self.learnt_at + PEER_LEAD_SECONDS:
            self.buckets, self.learnt_at = list(buckets), learnt_at

    def has_in_line(self, project: str) -> bool:
        return any(ticket.project == project for ticket in self.line)

    def join(self, ticket: Ticket) -> None:
        bisect.insort(self.line, ticket)

    def leave(self, ticket: Ticket) -> None:
        del self.line[bisect.bisect_left(self.line, ticket)]

    def _ahead_of(self, ticket: Ticket) -> list[Ticket]:
        return self.line[: bisect.bisect_left(self.line, (ticket.turn,))]


class Queue:
    """Bounds the requests that wait in one worker, and gives projects their turns."""

    def __init__(self) -> None:
        self._requests: Counter[str] = Counter()
        self._bytes: Counter[str] = Counter()
        self._last_turns: dict[str, dict[str, float]] = {}  # By project and deployment.
        self._serial = itertools.count()

    def __len__(self) -> int:
        return self._requests.total()

    def next_turn(self, project: str, deployment: str, room: Room, need: Need, now: float) -> tuple[float, int]:
        return room.turn_after(self._last_turns.get(project, {}).get(deployment, 0), need, now), next(self._serial)

    def enter(self, project: str, size: int) -> bool:
        """A project may hold no more than is still free, so that there is always space for another."""
        free_requests, free_bytes = MAX_WAITING_REQUESTS - len(self), MAX_WAITING_BYTES - self._bytes.total()
        if self._requests[project] >= free_requests or self._bytes[project] + size > free_bytes:
            return False
        self._requests[project] += 1
        self._bytes[project] += size
        return True

    def note_turn(self, project: str, deployment: str, turn: tuple[float, int]) -> None:
        turns = self._last_turns.setdefault(project, {})
        turns[deployment] = max(turn[0], turns.get(deployment, 0))

    def leave(self, project: str, size: int) -> None:
        self._requests[project] -= 1
        self._bytes[project] -= size
        if not self._requests[project]:
            del self._requests[project], self._bytes[project]
            self._last_turns.pop(project, None)


def _bucket(measure: Measure, values: list[bytes], at: float) -> Bucket | None:
    try:
        remaining, limit = float(values[0]), float(values[1])
        until_full = _seconds_until(values[2], at)
    except ValueError:
        return None
    if not (0 <= remaining <= limit < math.inf and limit):
        return None
    # Limits are for a minute, unless filling up takes longer than that. One can be enforced over less than a minute.
    is_slow = until_full is not None and 61 < until_full <= MAX_RESET_SECONDS and remaining < limit
    rate = (limit - remaining) / until_full if until_full and is_slow else limit / 60
    capacity = limit if until_full is None else min(remaining + rate * until_full, limit)
    return Bucket(measure, capacity, rate, remaining, at)


def _seconds_until(reset: bytes, now: float) -> float | None:
    """Anthropic gives a time, and OpenAI a duration such as 6m0s. Raises ValueError."""
    if b"T" in reset:
        return max(datetime.fromisoformat(reset.decode()).timestamp() - now, 0)
    parts = _DURATION.findall(reset)
    return sum(float(amount) * _UNIT_SECONDS[unit] for amount, unit in parts) if parts else None
