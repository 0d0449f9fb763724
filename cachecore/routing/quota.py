"""How much an upstream's quota would take now, as its rate-limit headers say and its 429s suggest. Pure."""

import math
import re
from collections import deque
from collections.abc import Mapping, Sequence
from datetime import datetime
from enum import StrEnum

import msgspec

from cachecore.routing.queue import Line, Need, Waiter

REFUSALS_TO_HOLD = 4
FIRST_PACE_SECONDS, PACED_REQUESTS = 0.1, 5
FIRST_PROBE_SECONDS, MAX_PROBE_SECONDS = 0.25, 1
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
_REMAINING = frozenset(names[0] for _, names in _HEADERS)
_FIELDS = {measure: measure.replace(" ", "_") for measure in Measure}  # Of a `Need`.


class Bucket(msgspec.Struct, array_like=True, gc=False):
    """A quota that refills continuously."""

    measure: Measure
    capacity: float
    rate: float  # For each second.
    level: float
    at: float

    def level_at(self, now: float) -> float:
        return min(self.capacity, self.level + self.rate * max(now - self.at, 0))

    def amount_in(self, need: Need) -> float:
        amount: float = getattr(need, _FIELDS[self.measure])
        return amount

    def share_of(self, need: Need) -> float:
        """A request that is larger than the bucket needs a full one."""
        return min(self.amount_in(need), self.capacity)

    def seconds_until(self, need: Need, ahead: Sequence[Need], now: float) -> float:
        if now - self.at > TRUSTED_SECONDS and not ahead:
            return 0
        return (max(self.share_of(need), 1) + sum(map(self.share_of, ahead)) - self.level_at(now)) / self.rate


class Receipt(msgspec.Struct, frozen=True):
    """When a request was sent, and all that this worker had sent to the upstream up to and with it."""

    serial: int
    at: float
    waiter: Waiter
    total: Need
    tokens_left: float = 0  # Before it, by the latest headers.


class Quota:
    def __init__(self) -> None:
        self.buckets: list[Bucket] = []
        self.learnt_at = 0.0
        self.line = Line()
        self._counts_output = False  # Whether it takes a request's `max_tokens` from the tokens, as OpenAI may.
        self._latest = Receipt(0, 0, Waiter(False, 0, 0, 0, ("", None), Need()), Need())
        self._refused: deque[Receipt] = deque(maxlen=REFUSALS_TO_HOLD)
        self._opens_at = self._probe_seconds = 0.0
        self._let_in: int | None = None  # It is set while refusals hold the line back.

    def need(self, tokens: float, readable_tokens: float, max_output_tokens: int, reads_count: bool) -> Need:
        total = tokens if reads_count else tokens - readable_tokens
        # An output beyond the whole limit is either refused at once or not counted.
        if self._counts_output and (bucket := self._tokens()) and max_output_tokens <= 60 * bucket.rate:
            total = max(total, max_output_tokens)
        return Need(1, total, tokens - readable_tokens)

    def cost(self, need: Need) -> float:
        """The seconds that it takes of the scarcest quota. Without headers all requests count alike."""
        return max([bucket.share_of(need) / bucket.rate for bucket in self.buckets]) if self.buckets else 1

    def seconds_until_room(self, waiter: Waiter, now: float) -> float:
        ahead = self.line.ahead_of(waiter, max(now, waiter.ready_at)) if self.line else ()
        seconds = max(0 if self._let_in is None else self._seconds_held(waiter, now), waiter.ready_at - now)
        for bucket in self.buckets:
            seconds = max(seconds, bucket.seconds_until(waiter.need, ahead, now))
        return seconds

    def take(self, waiter: Waiter, now: float) -> Receipt:
        tokens_left = tokens.level_at(now) if self.buckets and (tokens := self._tokens()) else 0
        for bucket in self.buckets:
            bucket.level, bucket.at = max(bucket.level_at(now) - bucket.share_of(waiter.need), 0), now
        latest, self.line.clock = self._latest, max(self.line.clock, waiter.turn)
        self.line.served += 1
        if self._let_in is not None and now >= self._opens_at:
            self._opens_at = now + FIRST_PACE_SECONDS / (self._let_in + 1)
            self._let_in = self._let_in + 1 if self.line and self._let_in < PACED_REQUESTS else None
        self._latest = Receipt(latest.serial + 1, now, waiter, latest.total.plus(waiter.need), tokens_left)
        return self._latest

    def give_back(self, receipt: Receipt) -> None:
        """The upstream did not run this request. Headers that are at least as new have already said so."""
        if self.learnt_at < receipt.at:
            self._latest = msgspec.structs.replace(self._latest, total=self._latest.total.plus(receipt.waiter.need, -1))
            for bucket in self.buckets:
                bucket.level += bucket.share_of(receipt.waiter.need)

    def refused(self, receipt: Receipt, now: float, seconds: float) -> None:
        """Only several refusals in a row, of more than one request, show that the next would be too."""
        self.line.served -= 1
        self._refused.append(receipt)
        serials = [each.serial for each in self._refused]
        requests = {each.waiter.serial for each in self._refused}
        if len(requests) > 1 and len(serials) == REFUSALS_TO_HOLD == max(serials) - min(serials) + 1:
            longer = 2 * self._probe_seconds if now < self._opens_at else FIRST_PROBE_SECONDS
            self._opens_at, self._let_in, self._probe_seconds = now + seconds, 0, min(longer, MAX_PROBE_SECONDS)

    def accepted(
        self, headers: Mapping[bytes, bytes], receipt: Receipt, tokens: float, output: int, now: float
    ) -> None:
        """The request had this many input tokens, and asked for at most this much output."""
        # An answer to a later request that is not much smaller shows that the refusals are over.
        if self._let_in == 0 and receipt.serial > self._refused[-1].serial and not self._is_small(receipt.waiter):
            self._opens_at = now
        left = headers.get(b"x-ratelimit-remaining-tokens", b"")
        if receipt.tokens_left and output > 2 * tokens and left.isdigit():
            self._counts_output = receipt.tokens_left - float(left) > (tokens + output) / 2

    def learn(self, headers: Mapping[bytes, bytes], receipt: Receipt, now: float) -> None:
        """Headers tell of the moment when the request arrived, which may be long before its answer began."""
        if receipt.at < self.learnt_at or _REMAINING.isdisjoint(headers):
            return
        buckets, sent_since = [], self._latest.total.plus(receipt.total, -1)
        for measure, names in _HEADERS:
            if names[0] in headers and (bucket := _bucket(measure, [headers.get(n, b"") for n in names], receipt.at)):
                level = bucket.level + bucket.rate * (now - receipt.at) - max(bucket.amount_in(sent_since), 0)
                # What did not fit was refused, so the upstream's bucket is never less than empty.
                bucket.level, bucket.at = min(max(level, 0), bucket.capacity), now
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

    def _tokens(self) -> Bucket | None:
        return next((bucket for bucket in self.buckets if bucket.measure is Measure.TOKENS), None)

    def _seconds_held(self, waiter: Waiter, now: float) -> float:
        """The line is let in one at a time, ever faster. Meanwhile a probe goes now and then, to see if it must be.

        A request's first attempt is never held, since the refusals may all have been about the others.
        """
        is_probe = not waiter.ready_at or (now - self._latest.at > self._probe_seconds and now < self._opens_at)
        if is_probe or self._is_small(waiter) or all(each.sender != waiter.sender for each in self.line):
            return 0
        ready = len(self.line.ahead_of(waiter, max(now, self._opens_at)))
        return max(self._opens_at - now, 0) + ready * FIRST_PACE_SECONDS / ((self._let_in or 0) + ready + 1)

    def _is_small(self, waiter: Waiter) -> bool:
        return waiter.need.tokens < min(each.waiter.need.tokens for each in self._refused) / 4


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
