"""Joins the pure rules to the store and to time: looks a request up, sits out its waits, and pins where it went."""

import asyncio
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from random import Random, randbytes

from msgspec.structs import replace

from cachecore.keys import BYTES_PER_TOKEN, Prefix
from cachecore.routing import caching
from cachecore.routing.adapter_contract import read_confirmation
from cachecore.routing.entries import LINGER_SECONDS, Entry, History, Match, Pin, Session, positions_to_pin
from cachecore.routing.fleet import Fleet
from cachecore.routing.placement import Pool
from cachecore.routing.plan import Plan, Step
from cachecore.routing.queue import Wait, WaitReason
from cachecore.routing.request import Request
from cachecore.store.entries import EntryStore
from cachecore.store.locks import Locks, Writer

MAX_SLEEP_SECONDS = 0.5  # Room can come sooner than foreseen, and the worker may be told to stop.
MIN_SLEEP_SECONDS = 0.005
LOCK_POLL_SECONDS = 0.1
MIN_BURST_WAIT_SECONDS, MAX_BURST_WAIT_SECONDS = 4, 10
PREFILL_TOKENS_PER_SECOND = 10_000
MAX_FAILED_LEADERS = 2  # The first may have been at fault itself. After the second, the whole burst goes at once.
MISSES_TO_DISTRUST = 3

_Value = tuple[str, Entry | Session, float]  # A hash, what to store under it, and for how many seconds.


class Router:
    """What the requests of one worker share of routing."""

    def __init__(
        self, store: EntryStore, locks: Locks, fleet: Fleet, rng: Random, clock: Callable[[], float] = time.time
    ) -> None:
        self.store, self.locks, self.fleet, self.rng, self.clock = store, locks, fleet, rng, clock
        self.is_stopping = False

    async def route(self, request: Request) -> "Route":
        """Close the route when the request ends."""
        return Route(self, Plan(request, await self.look_up(request), self.fleet, self.clock, self.rng))

    async def look_up(self, request: Request) -> History:
        service = request.service
        if not request.runs_model:
            return History([])

        def suffices(match: Match) -> bool:
            now = self.clock()
            pool = Pool(request, History([]), self.fleet.states(service.deployment), now)
            wanted = [request.fixed.target] if request.fixed else pool.healthy or pool.enabled
            find = match.entry.confirmation if service.adapter else match.entry.pin_on
            return any(find(target.id, now) for target in wanted)

        return await self.store.look_up(request, suffices)


class Route:
    """One request's plan, carried out in time and against the store."""

    def __init__(self, router: Router, plan: Plan) -> None:
        self.plan = plan
        self.tip: int | None = None  # The position that its answer pinned.
        self.pinned: Sequence[Prefix] = ()
        self.conversation = plan.history.conversation(plan.request.prompt) or randbytes(8).hex()
        self._router = router
        self._locks: dict[Writer, list[str]] = {}
        self._written: Sequence[Prefix] = ()

    async def lead_or_follow(self) -> None:
        """Of simultaneous requests with one cold prefix, one goes on and writes it. The others wait and follow it."""
        plan, failed_leaders = self.plan, 0
        request, prompt = plan.request, plan.request.prompt
        is_large = prompt.last_candidate is not None and request.tokens * BYTES_PER_TOKEN >= caching.MIN_BURST_BYTES
        if not (is_large and request.goes_by_price and plan.waiting.max_seconds) or request.fixed:
            return
        await self._mark_if_shared()
        while failed_leaders < MAX_FAILED_LEADERS:
            target = plan.first.target
            prefixes = caching.cold_prefixes(prompt, target.cache_rules, plan.forecast(target))
            if not prefixes or plan.states[target.id].misses >= MISSES_TO_DISTRUST:
                return
            if (held := await self._acquire([prefix.hash for prefix in prefixes])) is None:
                self._written = prefixes
                return
            name, leader = held
            has_ended = await self._wait_for(name, leader)
            history = await self._router.look_up(request)
            written = next((match.entry.warm[0] for match in history.matches if match.hash == name), None)
            if written and written.used_at >= leader.since - 1:  # The leader may have ended on another upstream.
                plan.place(history, leader=written.upstream)
                if plan.first.target.id == written.upstream:
                    return
            elif has_ended:
                plan.place(history)
                state, now = plan.states[leader.upstream], self._router.clock()
                if state.failures or state.health.is_cooling(now):  # The upstream refused it, and would another.
                    return
                failed_leaders += 1
            else:
                followed, avoided = ("", leader.upstream) if self._is_overdue(leader) else (leader.upstream, "")
                plan.place(history, followed, avoided)
                return

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(min(max(seconds, MIN_SLEEP_SECONDS), MAX_SLEEP_SECONDS))
        if self._router.is_stopping:
            self.plan.waiting.max_seconds = 0

    async def pin(self, step: Step, answer_headers: Mapping[bytes, bytes]) -> None:
        """Remembers where a good answer came from."""
        request, upstream, now = self.plan.request, step.target.id, self._router.clock()
        prompt, service = request.prompt, request.service
        lifetime = max(step.cache.ttl, service.pin_seconds, step.cache.seconds if step.cache.writes_long else 0)
        tip = None if service.adapter else prompt.last_candidate
        began = round(step.began, 3)
        pin = Pin(upstream, round(now, 3) + lifetime, used_at=began, cached_until=began + step.cache.seconds)
        if confirmed := read_confirmation(answer_headers, now):
            tip = prompt.keys.position_of(confirmed.path) if confirmed.expires > now else None
            pin = Pin(upstream, confirmed.expires, confirmed.expires, confirmed.metadata, began, confirmed.expires)
        self.tip, values = tip, []
        if tip is not None:
            prefixes = self._prefixes_to_pin(step, tip, pin, now)
            # They are read afresh, because others may have pinned and support may have flushed since the lookup.
            if (stored := await self._router.store.read([prefix.hash for prefix in prefixes])) is not None:
                self.pinned, values = prefixes, self._with_pin(step, tip, pin, now, zip(prefixes, stored, strict=True))
        if request.session_key:
            scope = service.deployment, service.interface, request.project, self.conversation
            session = Session(upstream, prompt.keys.node_ends, request.agent, *scope, dict(prompt.settings))
            values.append((request.session_key, session, lifetime + LINGER_SECONDS))
        if values:
            await self._router.store.write(values)
        await self.release()

    async def close(self) -> None:
        plan = self.plan
        await self.release()
        if plan.unanswered != plan.history.unanswered:  # The client's next try may come to another worker.
            await self._router.store.write_unanswered(plan.request.fingerprint, plan.unanswered)

    async def release(self) -> None:
        """Nobody waits for this request any longer. A second call does nothing."""
        self.plan.release()
        if self._locks:
            held, self._locks = self._locks, {}
            await asyncio.shield(self._router.locks.release(held))

    async def _acquire(self, names: list[str]) -> tuple[str, Writer] | None:
        writer = Writer(self.plan.first.target.id, self._router.clock())
        self._locks[writer] = names  # If it is cancelled now, it may hold them.
        if held := await self._router.locks.acquire(names, writer):
            del self._locks[writer]
        return held

    async def _mark_if_shared(self) -> None:
        """A prefix that is in an unanswered request too has been seen before, though it has no entry yet."""
        plan, target = self.plan, self.plan.first.target
        if caching.takes_markers(plan.request, target):
            prefixes = caching.unmarked_prefixes(plan.request.prompt, plan.forecast(target))
            unmarked = {f"seen:{prefix.hash}": prefix.position for prefix in prefixes}
            if unmarked and (held := await self._acquire(list(unmarked))):
                plan.shared = (unmarked[held[0]],)

    async def _wait_for(self, name: str, leader: Writer) -> bool:
        """True if the leader has had its first output or has failed, and False if this request can wait no longer."""
        waiting = self.plan.waiting
        self.plan.expect_load(None)
        patience = min(self._time_allowed(leader), MAX_BURST_WAIT_SECONDS)
        while True:
            waited = max(self._router.clock() - leader.since, sum(waiting.waited.values()))
            seconds = min(patience - waited, waiting.seconds_left)
            if seconds <= 0 or not waiting.begin(Wait(seconds, WaitReason.BURST, leader.upstream)):
                return False
            await self.sleep(min(seconds, LOCK_POLL_SECONDS))
            holders = await self._router.locks.holders([name])
            waiting.end()
            if [leader] != [holder.writer for holder in holders]:
                return True

    def _time_allowed(self, leader: Writer) -> float:
        """A leader that has no output after this long is silent, by its upstream's habits and the prompt's size."""
        usual = self.plan.states[leader.upstream].latency.typical
        prefill = self.plan.request.tokens / PREFILL_TOKENS_PER_SECOND
        return MIN_BURST_WAIT_SECONDS + 2 * (usual if usual < math.inf else 1) + prefill

    def _is_overdue(self, leader: Writer) -> bool:
        """A follower that only ran out of its own time, as in a full queue, has no reason to doubt the leader."""
        allowed = min(self._time_allowed(leader), self.plan.request.service.max_wait_seconds)
        return self._router.clock() - leader.since >= 0.9 * allowed

    def _prefixes_to_pin(self, step: Step, tip: int, pin: Pin, now: float) -> list[Prefix]:
        longest, prompt = self.plan.longest, self.plan.request.prompt
        matched = (longest.position,) if longest and not longest.offset else ()
        positions = positions_to_pin(tip).union(matched, step.cache.marked or ())
        prefixes = {*map(prompt.keys.prefix, positions), *self._written}
        if prompt.inner:  # They are many, so one that is cached here is renewed only in the second half of its life.
            halfway = (now + min(pin.expires, pin.cached_until)) / 2
            others = (match for match in self.plan.history.matches if match.offset and match is not longest)
            pins = ((match.hash, match.entry.pin_on(pin.upstream, halfway)) for match in others)
            fresh = {digest for digest, old in pins if old and old.is_cached(halfway)}
            prefixes.update(prefix for prefix in prompt.inner if prefix.hash not in fresh)
        return list(prefixes)

    def _with_pin(
        self, step: Step, tip: int, tip_pin: Pin, now: float, stored: Iterable[tuple[Prefix, Entry | None]]
    ) -> list[_Value]:
        plan, marked, conversation = self.plan, step.cache.marked, self.conversation
        request, matched, flushed = plan.request, plan.longest and plan.longest.hash, plan.history.flushed
        scope, keys = (request.service.deployment, request.service.interface, request.project), request.prompt.keys
        rung_pin = replace(tip_pin, confirmed_until=0, metadata=None)
        lingering = {tip, tip - 1, *(marked or ())}
        values: list[_Value] = []
        for (size, at, digest, offset), entry in stored:
            position = None if offset else at
            if entry is None or (flushed and entry.conversation == flushed):
                entry = Entry(*scope, f"{keys.path_text(at)}[:{offset}]" if offset else keys.path_text(at))
            pin = tip_pin if position == tip else rung_pin
            if marked is not None and position not in marked:
                # Only what is marked is written, but an earlier write lives on when a request reads through it.
                old = entry.pin_on(pin.upstream, now) if size <= step.cache.readable else None
                if not (old and old.is_cached(step.began)):
                    pin = replace(pin, cached_until=0)
            entry = entry.pinned(pin, now, conversation)
            if digest == matched:
                entry = entry.matched(now)
            if position == tip:
                entry = replace(entry, ends_turn=True, settings=dict(request.prompt.settings))
            values.append((digest, entry, entry.expires - now + LINGER_SECONDS * (position in lingering)))
        return values
