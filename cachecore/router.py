"""Joins the pure rules to the store: looks a request up, gives it a plan, and pins where it was served."""

import time
from collections.abc import Callable, Mapping
from random import Random

from cachecore.routing.adapter_contract import read_confirmation
from cachecore.routing.entries import LINGER_SECONDS, Entry, History, Match, Session, Warmth, positions_to_pin
from cachecore.routing.fleet import Fleet
from cachecore.routing.placement import Pool
from cachecore.routing.plan import Demand, Plan
from cachecore.store.entries import EntryStore

_Value = tuple[str, Entry | Session, float]  # A hash, what to store under it, and for how many seconds.


class Router:
    def __init__(self, store: EntryStore, fleet: Fleet, rng: Random, clock: Callable[[], float] = time.time) -> None:
        self.fleet = fleet
        self._store, self._rng, self._clock = store, rng, clock

    async def plan(self, demand: Demand) -> Plan:
        return Plan(demand, await self._look_up(demand), self.fleet, self._clock, self._rng)

    async def pin(self, plan: Plan, answer_headers: Mapping[bytes, bytes]) -> int | None:
        """Remembers where a good answer came from. Returns the tip, if there is one."""
        demand, upstream, now = plan.demand, plan.target.id, self._clock()
        prompt, service = demand.prompt, demand.service
        lifetime = max(prompt.requested_seconds, service.pin_seconds)
        tip, pin = None if service.adapter else prompt.last_candidate, Warmth(upstream, now + lifetime)
        if confirmed := read_confirmation(answer_headers, now):
            tip = prompt.keys.position_of(confirmed.path) if confirmed.expires > now else None
            pin = Warmth(upstream, confirmed.expires, confirmed.expires, confirmed.metadata)
        values = [] if tip is None else await self._pinned_entries(plan, tip, pin, now)
        if demand.session_key:
            owners = (service.deployment, service.interface, demand.project)
            session = Session(upstream, prompt.keys.node_ends, demand.agent, *owners)
            values.append((demand.session_key, session, lifetime + LINGER_SECONDS))
        if values:
            await self._store.write(values)
        plan.release()
        return tip

    async def _look_up(self, demand: Demand) -> History:
        prompt, service, now = demand.prompt, demand.service, self._clock()
        if prompt.last_candidate is None:
            return History([], await self._store.session(demand.session_key) if demand.session_key else None)

        def suffices(match: Match) -> bool:
            pool = Pool(service.targets, self.fleet.states(service.deployment), now)
            wanted = {demand.fixed.target.id} if demand.fixed else pool.pin_holders.keys()
            if service.adapter:
                return any(match.entry.confirmation(upstream, now) for upstream in wanted)
            return not wanted.isdisjoint(match.entry.warm_upstreams(now))

        return History(*await self._store.look_up(prompt.keys, prompt.last_candidate, demand.session_key, suffices))

    async def _pinned_entries(self, plan: Plan, tip: int, tip_pin: Warmth, now: float) -> list[_Value]:
        demand = plan.demand
        service, keys = demand.service, demand.prompt.keys
        matched = plan.longest.position if plan.longest else None
        positions = positions_to_pin(tip, matched)
        hashes = [keys.hash(position) for position in positions]
        # They are read afresh, because other requests may have pinned and support may have flushed since the lookup.
        stored = await self._store.read(hashes)
        if stored is None:
            return []
        rung_pin = Warmth(tip_pin.upstream, tip_pin.expires)
        values: list[_Value] = []
        for position, digest, entry in zip(positions, hashes, stored, strict=True):
            entry = entry or Entry(service.deployment, service.interface, demand.project, str(keys.path(position)))
            entry = entry.pinned(tip_pin if position == tip else rung_pin, now, matched=position == matched)
            # Metadata must go when it expires, so the position below a tip that has some lingers in its place.
            lingers = position in (tip, tip - 1) and not any(warmth.metadata for warmth in entry.warm)
            values.append((digest, entry, entry.expires - now + LINGER_SECONDS * lingers))
        return values
