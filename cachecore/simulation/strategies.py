"""The ways of choosing an upstream that the simulator compares, each with its own clients and upstreams."""

import asyncio
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from random import Random
from typing import NamedTuple

from cachecore.keys import BYTES_PER_TOKEN
from cachecore.router import Router
from cachecore.routing.entries import Entry, History, Match, Session
from cachecore.routing.fleet import Fleet
from cachecore.routing.queue import Wait
from cachecore.routing.request import Request
from cachecore.routing.verdicts import Failure, Fault, Verdict
from cachecore.simulation.provider import Arrival, PromptCache, Quota, Setting
from cachecore.store.entries import EntryStore
from cachecore.store.locks import LOCK_SECONDS, Holder, Locks, Writer
from models_config.interfaces import Interface
from models_config.snapshot import CachePolicy, CacheRules, Service, Target

MAX_SENDS = 3  # The providers' SDKs send a refused request twice more.
MAX_RETRY_AFTER = 60


class Score(NamedTuple):
    strategy: str
    hit_rate: float  # It is a share of the input tokens that were served.
    of_ideal_hits: float | None  # None means that the ideal cache had no hit either.
    cost: float  # It is the cost of a served token, as a multiple of the ideal cache's.
    busiest: float | None  # It is that upstream's input as a multiple of an even share. The ideal cache has none.
    failed: float  # It is the share of requests whose client gave up.
    mean_wait: float  # It is in seconds, in the gateway and in the client together.


class Strategy:
    name: str

    def __init__(self, setting: Setting, clock: Callable[[], float]) -> None:
        self.setting, self.clock, self.rng = setting, clock, Random(setting.seed)
        self.upstreams = range(setting.upstreams)
        self.served = [0 for _ in self.upstreams]  # Input tokens.
        self._caches = [PromptCache() for _ in self.upstreams]
        self._quotas = [Quota(setting.tokens_per_minute) for _ in self.upstreams if setting.tokens_per_minute]
        self.requests = self._failures = self._hit_tokens = 0
        self.last_seconds = self._waited = 0.0

    async def serve(self, request: Arrival) -> None:
        """Plays the client."""
        began = self.last_seconds = self.clock()
        self.requests += 1
        for sends in range(1, MAX_SENDS + 1):
            if (wait := await self.send(request)) is None:
                began += self.setting.first_output_seconds
                break
            if sends == MAX_SENDS:
                self._failures += 1
            else:
                await asyncio.sleep(min(wait, MAX_RETRY_AFTER))
        self._waited += self.clock() - began

    async def send(self, request: Arrival) -> int | None:
        """Returns None once the answer begins, or else the Retry-After of the 429 that the client gets."""
        raise NotImplementedError

    async def call(self, upstream: int, request: Arrival) -> tuple[int | None, dict[bytes, bytes]]:
        """Plays the upstream, which returns as `send` does, and with its headers."""
        setting, cache, now, headers = self.setting, self._caches[upstream], self.clock(), {}
        hit_tokens = cache.readable_tokens(request.prefixes, now)
        if self._quotas:  # Only on Messages are cache reads free of it.
            quota = self._quotas[upstream]
            needed = request.tokens - (hit_tokens if request.interface is Interface.MESSAGES else 0)
            if not (wait := quota.seconds_until(needed, now)):
                quota.level -= needed
            told = quota.headers(request.interface, "tokens", now) if setting.limit_headers else {}
            headers = {name.encode(): value.encode() for name, value in told.items()}
            if wait:
                return math.ceil(wait), headers
        self.served[upstream] += request.tokens
        self._hit_tokens += hit_tokens
        if setting.first_output_seconds:  # What it writes is readable only then.
            await asyncio.sleep(setting.first_output_seconds)
        cache.keep(request.prefixes, self.clock(), max(setting.cache_seconds, request.prompt.requested_seconds))
        return None, headers

    def pin_seconds(self, interface: Interface) -> int:
        return max(self.setting.cache_seconds, interface.default_pin_seconds)

    @property
    def hit_rate(self) -> float:
        return self._hit_tokens / sum(self.served)

    def score(self, ideal_rate: float) -> Score:
        def cost(rate: float) -> float:
            return rate * self.setting.read_price + (1 - rate) * self.setting.write_price

        return Score(
            self.name,
            self.hit_rate,
            of_ideal_hits=self.hit_rate / ideal_rate if ideal_rate else None,
            cost=cost(self.hit_rate) / cost(ideal_rate),
            busiest=None if type(self) is IdealCache else max(self.served) * len(self.served) / sum(self.served),
            failed=self._failures / self.requests,
            mean_wait=max(self._waited / self.requests, 0),
        )


class MemoryStore(EntryStore):
    """It stands in for Redis, and keeps objects, since encoding would double the router's time.

    Shorter matches than the longest live one count only for a request that may wait, or be refused.
    """

    def __init__(self, clock: Callable[[], float], *, finds_all: bool) -> None:
        self._clock, self._finds_all, self._stored = clock, finds_all, PromptCache()

    async def look_up(self, request: Request, suffices: Callable[[Match], bool]) -> History:
        prompt, now, matches = request.prompt, self._clock(), []
        prefixes = map(prompt.keys.prefix, reversed(range(len(prompt.keys))))
        for size, at, digest, offset in sorted([*prefixes, *prompt.inner], reverse=True) if prompt.inner else prefixes:
            if (found := self._stored.get(digest)) and found[0] > now:
                matches.append(Match(at, size, found[1], digest, offset))
                if not self._finds_all and found[1].warm[0].expires > now:
                    break
        return History(matches)

    async def read(self, hashes: list[str]) -> list[Entry | None]:
        now = self._clock()
        return [found[1] if found and found[0] > now else None for found in map(self._stored.get, hashes)]

    async def write(self, values: Sequence[tuple[str, Entry | Session, float]]) -> None:
        self._stored.sweep(now := self._clock())
        self._stored.update({digest: (now + seconds, value) for digest, value, seconds in values})


class MemoryLocks(Locks):
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock, self._held = clock, PromptCache()

    async def acquire(self, names: Sequence[str], writer: Writer) -> Holder | None:
        if holders := await self.holders(names):
            return holders[-1]
        self._held.keep(names, self._clock(), LOCK_SECONDS, writer)
        return None

    async def holders(self, names: Sequence[str]) -> list[Holder]:
        return [Holder(name, self._held[name][1]) for name in names if self._held.longest([name], self._clock())]

    async def _delete(self, names: Sequence[str]) -> None:
        for name in names:
            del self._held[name]


class Warmgate(Strategy):
    """The gateway's own router and plan, as one worker runs them."""

    name = "Warmgate"

    def __init__(self, setting: Setting, clock: Callable[[], float]) -> None:
        super().__init__(setting, clock)
        self._services = {interface: self._service(interface) for interface in Interface}
        store = MemoryStore(clock, finds_all=not setting.is_instant)
        self._router = Router(store, MemoryLocks(clock), Fleet(), self.rng, clock)

    async def send(self, request: Arrival) -> int | None:
        service, size = self._services[request.interface], request.tokens * BYTES_PER_TOKEN
        route = await self._router.route(Request(service, size, request.prompt, CachePolicy.COST))
        plan, waits = route.plan, []
        try:
            await route.lead_or_follow()
            while step := plan.next():
                if isinstance(step, Wait):
                    await route.sleep(step.seconds)
                    continue
                wait, headers = await self.call(int(step.target.id), request)
                plan.note_headers(step, 200 if wait is None else 429, headers)
                if wait is None:
                    plan.note_output(step)
                    await route.pin(step, headers)
                    plan.note_whole_answer(step, self.clock() - step.began, step.cache.readable)
                    return None
                waits.append(wait)
                plan.note_failure(step, Failure(Verdict.THROTTLED, Fault.REFUSED, "is rate-limited", 429, wait))
            return math.ceil(plan.too_late.wait if plan.too_late else min(waits))
        finally:
            await route.close()

    def _service(self, interface: Interface) -> Service:
        setting, pin_seconds = self.setting, self.pin_seconds(interface)
        rules = CacheRules(setting.cache_seconds, minimum_tokens=0, reads_use_quota=interface is not Interface.MESSAGES)
        targets = tuple(Target(str(upstream), cache_rules=rules) for upstream in self.upstreams)
        max_wait = 0 if setting.is_instant else setting.max_wait_seconds  # Without bursts it need not look for one.
        return Service("", interface, targets, pin_seconds=pin_seconds, max_wait_seconds=max_wait)


class RandomBalancing(Strategy):
    """After a 429 it tries the other upstreams at once, in random order."""

    name = "Random balancing"

    async def send(self, request: Arrival) -> int | None:
        waits = []
        for upstream in self._in_turn(self.first_choice(request)):
            wait, _ = await self.call(upstream, request)
            if wait is None:
                self.note_answer(upstream, request)
                return None
            waits.append(wait)
        return min(waits)

    def first_choice(self, request: Arrival) -> int:
        return self.rng.choice(self.upstreams)

    def note_answer(self, upstream: int, request: Arrival) -> None:
        pass

    def _in_turn(self, first: int) -> Iterator[int]:
        yield first
        yield from (each for each in self.rng.sample(self.upstreams, len(self.upstreams)) if each != first)


class OnePin(RandomBalancing):
    """Pins a request's tip alone, and follows the longest live pin whatever the load. With none it goes at random."""

    name = "One pin, longest match"

    def __init__(self, setting: Setting, clock: Callable[[], float]) -> None:
        super().__init__(setting, clock)
        self._pins = PromptCache()  # Each one's note is its upstream.

    def first_choice(self, request: Arrival) -> int:
        pinned = self._pins.longest(request.prefixes, self.clock())
        return int(self._pins[pinned][1]) if pinned else super().first_choice(request)

    def note_answer(self, upstream: int, request: Arrival) -> None:
        self._pins.keep([*request.prefixes][:1], self.clock(), self.pin_seconds(request.interface), upstream)


class IdealCache(RandomBalancing):
    """One upstream without a quota serves everything, and what it writes is readable at once."""

    name = "One ideal cache"

    def __init__(self, setting: Setting, clock: Callable[[], float]) -> None:
        super().__init__(replace(setting, upstreams=1, tokens_per_minute=0, first_output_seconds=0), clock)
