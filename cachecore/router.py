"""Joins the pure rules to the store: looks a request up, places it, and pins where it was served."""

import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from random import Random

from cachecore.prompt import Prompt
from cachecore.routing.adapter_contract import read_confirmation
from cachecore.routing.entries import LINGER_SECONDS, Entry, Match, Session, Warmth, positions_to_pin
from cachecore.routing.fleet import Fleet
from cachecore.routing.placement import Placement, Pool, place
from cachecore.routing.plan import CachePolicy, Route
from cachecore.store.entries import EntryStore
from models_config.snapshot import Service


@dataclass(slots=True)
class Lookup:
    """A request, and what was known of it before it was placed."""

    service: Service
    project: str
    prompt: Prompt
    size: int
    session_key: str | None
    agent: int = 0
    matches: list[Match] = field(default_factory=list)
    session: Session | None = None
    longest: Match | None = None  # The longest match on an upstream that can hold pins.
    tip: int | None = None  # The position that its answer pinned.
    contends_for: str | None = None  # The hash of that match, while the request is unanswered.


class Router:
    def __init__(self, store: EntryStore, fleet: Fleet, chance: Random) -> None:
        self.fleet = fleet
        self.chance = chance
        self._store = store
        self._unanswered: Counter[str] = Counter()  # By the hash of their longest match.

    async def look_up(self, lookup: Lookup, fixed: Placement | None) -> None:
        """Fills in the matches and the session. `fixed` is a placement that was decided beforehand."""
        if lookup.prompt.last_candidate is None:
            lookup.session = await self._store.session(lookup.session_key) if lookup.session_key else None
            return
        now = time.time()
        wanted = {fixed.target.id} if fixed else set(self._pool(lookup.service, now).pin_holders)

        def suffices(match: Match) -> bool:
            if lookup.service.adapter:
                return any(match.entry.confirmation(upstream, now) for upstream in wanted)
            return not wanted.isdisjoint(match.entry.warm_upstreams(now))

        lookup.matches, lookup.session = await self._store.look_up(
            lookup.prompt.keys, lookup.prompt.last_candidate, lookup.session_key, suffices
        )

    def begin(self, lookup: Lookup, fixed: Placement | None, policy: CachePolicy) -> Route:
        """Places the request and counts its load, with no wait between the two. Follow it with `end`."""
        now = time.time()
        pool = self._pool(lookup.service, now)
        lookup.longest = pool.longest(lookup.matches)
        rivals = 0
        if lookup.longest:
            digest = lookup.contends_for = lookup.prompt.keys.hash(lookup.longest.position)
            rivals = self._unanswered[digest]
            self._unanswered[digest] += 1
        session_upstream = lookup.session.upstream if lookup.session else None
        placement = fixed or place(pool, lookup.matches, lookup.size, self.chance, session_upstream, rivals)
        return Route(lookup.service, placement, policy, lookup.matches, pool.standings, lookup.size, now)

    def end(self, lookup: Lookup) -> None:
        """The request no longer counts as unanswered. A second call does nothing."""
        digest, lookup.contends_for = lookup.contends_for, None
        if digest:
            self._unanswered[digest] -= 1
            if not self._unanswered[digest]:
                del self._unanswered[digest]

    async def pin(self, lookup: Lookup, upstream: str, answer_headers: Mapping[bytes, bytes]) -> None:
        """Remembers where a good answer came from."""
        prompt, now = lookup.prompt, time.time()
        lifetime = max(prompt.requested_seconds, lookup.service.pin_seconds)
        tip, pin = None if lookup.service.adapter else prompt.last_candidate, Warmth(upstream, now + lifetime)
        if confirmed := read_confirmation(answer_headers, now):
            tip = prompt.keys.position_of(confirmed.path) if confirmed.expires > now else None
            pin = Warmth(upstream, confirmed.expires, confirmed.expires, confirmed.metadata)

        lookup.tip = tip
        values = [] if tip is None else await self._pinned_entries(lookup, tip, pin, now)
        if lookup.session_key:
            session = Session(upstream, prompt.keys.node_ends, lookup.agent)
            values.append((lookup.session_key, session, lifetime + LINGER_SECONDS))
        if values:
            await self._store.write(values)
        self.end(lookup)

    async def _pinned_entries(
        self, lookup: Lookup, tip: int, tip_pin: Warmth, now: float
    ) -> list[tuple[str, Entry | Session, float]]:
        service, keys = lookup.service, lookup.prompt.keys
        matched = lookup.longest.position if lookup.longest else None
        positions = positions_to_pin(tip, matched)
        hashes = [keys.hash(position) for position in positions]
        # Read afresh: since the lookup, other requests may have pinned and support may have flushed.
        stored = await self._store.read(hashes)
        if stored is None:
            return []
        rung_pin = Warmth(tip_pin.upstream, tip_pin.expires)
        values: list[tuple[str, Entry | Session, float]] = []
        for position, digest, entry in zip(positions, hashes, stored, strict=True):
            entry = entry or Entry(service.deployment, service.interface, lookup.project, str(keys.path(position)))
            entry = entry.pinned(tip_pin if position == tip else rung_pin, now, matched=position == matched)
            # Metadata must go when it expires, so the position below a tip that has some lingers in its place.
            lingers = position in (tip, tip - 1) and not any(warmth.metadata for warmth in entry.warm)
            values.append((digest, entry, entry.expires - now + LINGER_SECONDS * lingers))
        return values

    def _pool(self, service: Service, now: float) -> Pool:
        return Pool(service.targets, self.fleet.standings(service.deployment), now)
