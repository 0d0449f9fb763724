"""Joins the pure rules to the store and to time: looks a request up, sits out its waits, and pins where it went."""

import asyncio
import os
import time
from collections.abc import Callable, Mapping, Sequence
from random import Random

from msgspec.structs import replace

from cachecore.keys import Prefix
from cachecore.routing import writes
from cachecore.routing.adapter_contract import read_confirmation
from cachecore.routing.demand import Demand
from cachecore.routing.entries import LINGER_SECONDS, Entry, History, Match, Session, Use, Warmth, positions_to_pin
from cachecore.routing.fleet import Fleet
from cachecore.routing.placement import Placement, Pool, conversation_of
from cachecore.routing.plan import Plan
from cachecore.routing.waiting import Wait
from cachecore.store.entries import EntryStore
from cachecore.store.locks import Locks, Writer

MAX_SLEEP_SECONDS = 0.5  # Room can come sooner than foreseen, and the worker may be told to stop.
MIN_SLEEP_SECONDS = 0.005
LOCK_POLL_SECONDS = 0.1

_Value = tuple[str, Entry | Session, float]  # A hash, what to store under it, and for how many seconds.


class Router:
    """What the requests of one worker share of routing."""

    def __init__(
        self, store: EntryStore, locks: Locks, fleet: Fleet, rng: Random, clock: Callable[[], float] = time.time
    ) -> None:
        self.store, self.locks, self.fleet, self.rng, self.clock = store, locks, fleet, rng, clock
        self.is_stopping = False

    async def route(self, demand: Demand) -> "Route":
        """Close the route when the request ends."""
        return Route(self, Plan(demand, await self.look_up(demand), self.fleet, self.clock, self.rng))

    async def look_up(self, demand: Demand) -> History:
        service, now = demand.service, self.clock()
        if not demand.runs_model:
            return History([])

        def suffices(match: Match) -> bool:
            pool = Pool(service.targets, self.fleet.states(service.deployment), now)
            wanted = {demand.fixed.target.id} if demand.fixed else pool.pin_holders.keys()
            if service.adapter:
                return any(match.entry.confirmation(upstream, now) for upstream in wanted)
            return not wanted.isdisjoint(match.entry.warm_upstreams(now))

        return await self.store.look_up(demand, suffices)


class Route:
    """One request's plan, carried out in time and against the store."""

    def __init__(self, router: Router, plan: Plan) -> None:
        self.plan = plan
        self.tip: int | None = None  # The position that its answer pinned.
        self.conversation = conversation_of(plan.history) or os.urandom(8).hex()
        self._router = router
        self._locks: list[str] = []
        self._written: Sequence[Prefix] = ()

    @property
    def is_stopping(self) -> bool:
        return self._router.is_stopping

    async def lead_or_follow(self) -> None:
        """Of simultaneous requests with one cold prefix, one goes on and writes it. The others wait and follow it."""
        plan, router = self.plan, self._router
        if not plan.may_join_burst:
            return
        await self._mark_if_shared()
        while prefixes := plan.cold_prefixes():
            names = [prefix.hash for prefix in prefixes]
            held = await self._acquire(names)
            if held is None:
                self._written = prefixes
                return
            name, leader = held
            has_ended = await self._wait_for(name, leader)
            history = await router.look_up(plan.demand)
            written = next((match.entry.warm[0] for match in history.matches if match.hash == name), None)
            followed = None if has_ended else leader.upstream
            if written and written.used_at >= leader.since - 1:  # The leader may have ended on another upstream.
                followed = written.upstream
            plan.place(history, followed)
            if plan.target.id == followed or not has_ended:
                return

    async def next_attempt(self) -> Placement | None:
        while isinstance(step := self.plan.next(), Wait):
            await self._sleep(min(step.seconds, MAX_SLEEP_SECONDS))
        return step

    async def pin(self, answer_headers: Mapping[bytes, bytes]) -> None:
        """Remembers where a good answer came from."""
        plan, now = self.plan, self._router.clock()
        demand, upstream = plan.demand, plan.target.id
        prompt, service = demand.prompt, demand.service
        ttl = max(prompt.requested_seconds, prompt.marker_seconds if plan.markers else 0)
        lifetime = max(ttl, service.pin_seconds)
        tip = None if service.adapter else prompt.last_candidate
        pin = Warmth(upstream, round(now + lifetime, 3), used_at=round(plan.began, 3), ttl=ttl)
        if confirmed := read_confirmation(answer_headers, now):
            tip = prompt.keys.position_of(confirmed.path) if confirmed.expires > now else None
            pin = replace(
                pin, expires=confirmed.expires, confirmed_until=confirmed.expires, metadata=confirmed.metadata
            )
        self.tip = tip
        values = [] if tip is None else await self._pinned_entries(tip, pin, now)
        if demand.session_key:
            scope = service.deployment, service.interface, demand.project, self.conversation
            session = Session(upstream, prompt.keys.node_ends, demand.agent, *scope, dict(prompt.settings))
            values.append((demand.session_key, session, lifetime + LINGER_SECONDS))
        if values:
            await self._router.store.write(values)
        await self._release()

    async def close(self) -> None:
        plan = self.plan
        await self._release()
        if plan.unanswered != plan.history.unanswered:  # The client's next try may come to another worker.
            await self._router.store.write_unanswered(plan.demand.fingerprint, plan.unanswered)

    async def _release(self) -> None:
        """Nobody waits for this request any longer. A second call does nothing."""
        self.plan.release()
        if self._locks:
            names, self._locks = self._locks, []
            await asyncio.shield(self._router.locks.release(names))

    async def _acquire(self, names: list[str]) -> tuple[str, Writer] | None:
        before, self._locks = self._locks, self._locks + names  # If it is cancelled now, it may hold them.
        held = await self._router.locks.acquire(names, Writer(self.plan.target.id, self._router.clock()))
        if held:
            self._locks = before
        return held

    async def _mark_if_shared(self) -> None:
        """A prefix that is in an unanswered request too has been seen before, though it has no entry yet."""
        plan = self.plan
        unmarked = {f"seen:{each.hash}": each for each in writes.unmarked_prefixes(plan.demand.prompt, plan.markers)}
        if unmarked and (held := await self._acquire(list(unmarked))):
            plan.mark(unmarked[held[0]].position)

    async def _wait_for(self, name: str, leader: Writer) -> bool:
        """True if the leader has had its first output or has failed, and False if this request can wait no longer."""
        try:
            while wait := self.plan.wait_for_leader(leader.upstream, leader.since):
                await self._sleep(min(wait.seconds, LOCK_POLL_SECONDS))
                if [leader] != [holder.writer for holder in await self._router.locks.holders([name])]:
                    return True
            return False
        finally:
            self.plan.waiting.end()

    async def _sleep(self, seconds: float) -> None:
        await asyncio.sleep(max(seconds, MIN_SLEEP_SECONDS))
        if self._router.is_stopping:
            self.plan.waiting.max_seconds = 0

    async def _pinned_entries(self, tip: int, tip_pin: Warmth, now: float) -> list[_Value]:
        plan = self.plan
        demand, matched = plan.demand, plan.longest.hash if plan.longest else None
        service, keys = demand.service, demand.prompt.keys
        positions = positions_to_pin(tip, plan.longest.position if plan.longest and not plan.longest.offset else None)
        prefixes = [*{*map(keys.prefix, (*positions, *plan.markers)), *self._written, *self._inner_due(tip_pin, now)}]
        # They are read afresh, because other requests may have pinned and support may have flushed since the lookup.
        stored = await self._router.store.read([prefix.hash for prefix in prefixes])
        if stored is None:
            return []
        rung_pin, rung_use = replace(tip_pin, confirmed_until=0, metadata=None), Use(self.conversation)
        marked = plan.markers or (tuple(keys.breakpoints()) if demand.prompt.needs_markers else ())
        values: list[_Value] = []
        for (_, position, digest, offset), entry in zip(prefixes, stored, strict=True):
            if entry is None:
                path = f"{keys.path(position)}[:{offset}]" if offset else str(keys.path(position))
                entry = Entry(service.deployment, service.interface, demand.project, path)
            is_tip, pin, use = position == tip and not offset, rung_pin, rung_use
            if is_tip or digest == matched:
                pin = tip_pin if is_tip else pin
                use = Use(self.conversation, digest == matched, demand.prompt.settings if is_tip else None)
            entry = entry.pinned(replace(pin, is_marked=True) if position in marked else pin, now, use)
            lingers = tip - 1 <= position <= tip and not offset
            values.append((digest, entry, entry.expires - now + LINGER_SECONDS * lingers))
        return values

    def _inner_due(self, pin: Warmth, now: float) -> list[Prefix]:
        """Keys inside a message are many, so one that is pinned here is renewed only in the second half of its life."""
        plan, halfway = self.plan, (now + pin.expires) / 2
        fresh = {
            match.hash
            for match in plan.history.matches
            if match.offset and match.entry.is_warm_on(pin.upstream, halfway)
        }
        fresh.discard(plan.longest.hash if plan.longest else "")
        return [prefix for prefix in plan.demand.prompt.inner if prefix.hash not in fresh]
