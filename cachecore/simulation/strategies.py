"""The ways of choosing an upstream that are compared. Pure."""

from collections.abc import Sequence
from random import Random

from cachecore.routing.entries import Entry, History, Match, Warmth, positions_to_pin
from cachecore.routing.fleet import Fleet
from cachecore.routing.plan import Demand, Plan
from cachecore.simulation.prefixes import Prefix, Request
from models_config.interfaces import Interface
from models_config.snapshot import Service, Target

_UNPINNED = Entry(deployment="", interface="", project="", path="")


class Strategy:
    name: str

    def __init__(self, upstreams: int, pin_seconds: float, rng: Random) -> None:
        self.upstreams = upstreams
        self._pin_seconds = pin_seconds
        self._rng = rng

    def route(self, request: Request, positions: Sequence[Prefix]) -> int:
        """The number of the upstream that serves this request. It is answered before the next one comes."""
        raise NotImplementedError


class Warmgate(Strategy):
    """The gateway's own plan, with a dictionary in the place of Redis."""

    name = "Warmgate"

    def __init__(self, upstreams: int, pin_seconds: float, rng: Random) -> None:
        super().__init__(upstreams, pin_seconds, rng)
        self.service = Service("", Interface.MESSAGES, targets=tuple(map(Target, map(str, range(upstreams)))))
        self._fleet = Fleet()
        self._entries: dict[Prefix, Entry] = {}

    def route(self, request: Request, positions: Sequence[Prefix]) -> int:
        now, entries = request.seconds, self._entries
        matches = [Match(at, key.tokens, entries[key]) for at, key in enumerate(positions) if key in entries][::-1]
        plan = Plan(Demand(self.service, request.tokens), History(matches), self._fleet, lambda: now, self._rng)
        plan.next()
        plan.release()
        upstream, longest = plan.target.id, plan.longest
        if positions:
            pin, matched = Warmth(upstream, now + self._pin_seconds), longest.position if longest else None
            for at in positions_to_pin(len(positions) - 1, matched):
                entries[positions[at]] = entries.get(positions[at], _UNPINNED).pinned(pin, now, matched=at == matched)
        return int(upstream)


class RandomBalancing(Strategy):
    name = "Random balancing"

    def route(self, request: Request, positions: Sequence[Prefix]) -> int:
        return self._rng.randrange(self.upstreams)


class OnePin(Strategy):
    """Pins a request's tip alone, and follows the longest live pin whatever the load. With none it goes at random."""

    name = "One pin, longest match"

    def __init__(self, upstreams: int, pin_seconds: float, rng: Random) -> None:
        super().__init__(upstreams, pin_seconds, rng)
        self._pins: dict[Prefix, tuple[int, float]] = {}  # An upstream and an expiry.

    def route(self, request: Request, positions: Sequence[Prefix]) -> int:
        pins = (self._pins[key] for key in reversed(positions) if key in self._pins)
        upstream = next((holder for holder, expires in pins if expires > request.seconds), None)
        if upstream is None:
            upstream = self._rng.randrange(self.upstreams)
        self._pins[request.tip] = upstream, request.seconds + self._pin_seconds
        return upstream


class IdealCache(Strategy):
    """One upstream serves everything. No routing can hit more."""

    name = "One ideal cache"

    def __init__(self, upstreams: int, pin_seconds: float, rng: Random) -> None:
        super().__init__(1, pin_seconds, rng)

    def route(self, request: Request, positions: Sequence[Prefix]) -> int:
        return 0
