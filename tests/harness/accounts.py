"""A provider's account that caches, bills and throttles by the providers' published rules.

On Messages it is Anthropic's. On chat and Responses it is OpenAI's before GPT-5.6, which caches by itself at no fee.
The cache and the quotas are the simulator's. The prompt is read without the gateway's keys, so that it can judge them.
"""

import heapq
import math
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from cachecore.simulation.provider import PromptCache, Quota
from tests.harness import samples
from tests.harness.prompts import MESSAGES_LIFETIMES, prefixes
from tests.harness.provider import Reply
from tests.harness.samples import MESSAGES

MIN_CACHED_TOKENS = 1024
MAX_MARKERS = 4
LOOK_BACK = 20  # The blocks that are searched from each marker, its own included.
READ_PRICE = 0.1  # Prices are multiples of the price of an input token.
WRITE_PRICE = 1.25
LONG_WRITE_PRICE = 2


class Charge(NamedTuple):
    """The input tokens of one answer, by how they were billed."""

    plain: int
    read: int
    written: int = 0
    written_long: int = 0

    @property
    def cost(self):
        writes = WRITE_PRICE * self.written + LONG_WRITE_PRICE * self.written_long
        return self.plain + READ_PRICE * self.read + writes


class Write(NamedTuple):
    readable_at: float
    digest: bytes
    began: float
    lifetime: float


@dataclass
class Account:
    """Every field but the quotas may be changed while it serves."""

    tokens_a_minute: float | None = None
    requests_a_minute: float | None = None
    burst_seconds: float = 60
    sends_limit_headers: bool = True
    min_cached_tokens: int = MIN_CACHED_TOKENS
    lifetime_scale: float = 1  # With 0.01, five minutes last three seconds.
    first_output_seconds: float = 0  # What is written becomes readable only then.
    seconds_per_fresh_token: float = 0
    charges: list[Charge] = field(default_factory=list)
    refusals: int = 0
    cache: PromptCache = field(default_factory=PromptCache)  # Each entry's note is its lifetime.

    def __post_init__(self):
        quotas = {"tokens": self.tokens_a_minute, "requests": self.requests_a_minute}
        self._quotas = {name: Quota(amount, self.burst_seconds) for name, amount in quotas.items() if amount}
        self._unreadable = []

    @property
    def bill(self):
        return sum(charge.cost for charge in self.charges)

    def answer(self, interface, body):
        now, places = time.time(), prefixes(interface, body)
        if interface is MESSAGES and (fault := _marker_fault(places)):
            return Reply(400, body={"type": "error", "error": {"type": "invalid_request_error", "message": fault}})
        markers = [at for at, each in enumerate(places) if each.lifetime and each.tokens >= self.min_cached_tokens]
        hit = self._longest_hit(places, markers, now)
        total, read = places[-1].tokens, hit.tokens if hit else 0

        # Anthropic does not count cache reads. OpenAI counts them, or the requested output if that is more.
        requested = body.get("max_tokens") or body.get("max_completion_tokens") or body.get("max_output_tokens") or 0
        needs = {"tokens": total - read if interface is MESSAGES else max(total, requested), "requests": 1}
        if wait := max((quota.seconds_until(needs[name], now) for name, quota in self._quotas.items()), default=0):
            return self._refuse(interface, wait, now)
        for name, quota in self._quotas.items():
            quota.level -= needs[name]

        delay = self.first_output_seconds + (total - read) * self.seconds_per_fresh_token
        if hit:
            self._keep(hit.digest, now)
        for at in markers:
            write = Write(now + delay, places[at].digest, now, places[at].lifetime * self.lifetime_scale)
            if delay:
                heapq.heappush(self._unreadable, write)
            else:
                self._keep(*write[1:])
        paid_writes = [places[at] for at in markers] if interface is MESSAGES else []
        self.charges.append(charge := _charge(total, read, paid_writes))
        counts, headers = _usage(interface, charge), self._limit_headers(interface, now)
        if body.get("stream"):
            return Reply(headers=headers, after=delay, stream=samples.events(interface, counts))
        return Reply(headers=headers, after=delay, body=samples.whole(interface, counts))

    def _longest_hit(self, places, markers, now):
        while self._unreadable and self._unreadable[0].readable_at <= now:
            self._keep(*heapq.heappop(self._unreadable)[1:])
        searched = sorted({at - back for at in markers for back in range(min(LOOK_BACK, at + 1))}, reverse=True)
        by_digest = {places[at].digest: places[at] for at in searched}
        return by_digest.get(self.cache.longest(by_digest, now))

    def _keep(self, digest, began, lifetime=0):
        """A lifetime runs from the start of the last request that wrote or read the entry, and never gets shorter."""
        expires, earlier = self.cache[digest] if self.cache.longest([digest], began) else (0, 0)
        lifetime = max(lifetime, earlier)
        self.cache.keep([digest], began, max(lifetime, expires - began), note=lifetime)

    def _refuse(self, interface, wait, now):
        self.refusals += 1
        if interface is MESSAGES:
            body = {"type": "error", "error": {"type": "rate_limit_error", "message": "Rate limit reached."}}
        else:
            message = f"Rate limit reached. Please try again in {wait:.3f}s."
            body = {"error": {"type": "tokens", "code": "rate_limit_exceeded", "message": message}}
            if "requests" in self._quotas:  # OpenAI counts a refused request too.
                self._quotas["requests"].level -= 1
        return Reply(429, self._limit_headers(interface, now) | {"retry-after": str(math.ceil(wait))}, body)

    def _limit_headers(self, interface, now):
        told = self._quotas.items() if self.sends_limit_headers else ()
        return {name: value for unit, quota in told for name, value in quota.headers(interface, unit, now).items()}


def _marker_fault(places):
    lifetimes = [each.lifetime for each in places if each.lifetime]
    if len(lifetimes) > MAX_MARKERS:
        return f"A maximum of {MAX_MARKERS} blocks with cache_control may be provided. Found {len(lifetimes)}."
    if lifetimes != sorted(lifetimes, reverse=True):
        return "A ttl='1h' cache_control block must not come after a ttl='5m' cache_control block."
    return None


def _charge(total, read, paid_writes):
    """Past the hit, tokens are written for an hour up to the last such marker, and then up to the last marker."""
    long_end = max([read, *(each.tokens for each in paid_writes if each.lifetime == MESSAGES_LIFETIMES["1h"])])
    end = max([read, *(each.tokens for each in paid_writes)])
    return Charge(total - end, read, end - long_end, long_end - read)


def _usage(interface, charge):
    counts = samples.usage(interface, sum(charge), charge.read)
    if interface is MESSAGES:
        by_lifetime = {"ephemeral_5m_input_tokens": charge.written, "ephemeral_1h_input_tokens": charge.written_long}
        counts |= {"input_tokens": charge.plain, "cache_creation_input_tokens": sum(by_lifetime.values())}
        counts["cache_creation"] = by_lifetime
    return counts
