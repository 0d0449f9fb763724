"""The ways of choosing an upstream that are compared. Pure."""

from collections.abc import Sequence
from random import Random

from cachecore.routing.entries import Entry, Match, Warmth, positions_to_pin
from cachecore.routing.fleet import Fleet
from cachecore.routing.placement import Pool, place
from cachecore.simulation.prefixes import Prefix, Request
from models_config.snapshot import Target

_UNPINNED = Entry(deployment="", interface="", project="", path="")


class Strategy:
    name: str

    def __init__(self, upstreams: int, pin_seconds: float, chance: Random) -> None:
        self.upstreams = upstreams
        self._pin_seconds = pin_seconds
        self._chance = chance

    def route(self, request: Request, positions: Sequence[Prefix]) -> int:
        """The number of the upstream that serves this request. It is answered before the next one comes."""
        raise NotImplementedError


class Warmgate(Strategy):
    """The gateway's own rules, called as `Router` calls them, with a dictionary in the place of Redis."""

    name = "Warmgate"

    def __init__(self, upstreams: int, pin_seconds: float, chance: Random) -> None:
        super().__init__(upstreams, pin_seconds, chance)
        self._targets = [Target(str(number)) for number in range(upstreams)]
        self._standings = Fleet().standings("")
        self._entries: dict[Prefix, Entry] = {}

    def route(self, request: Request, positions: Sequence[Prefix]) -> int:
        now, entries = request.seconds, self._entries
        pool = Pool(self._targets, self._standings, now)
        matches = [Match(at, key.tokens, entries[key]) for at, key in enumerate(positions) if key in entries][::-1]
        longest = pool.longest(matches)
        upstream = place(pool, matches, request.tokens, self._chance).target.id
        self._standings[upstream].add_load(request.tokens, now)
        if positions:
            pin, matched = Warmth(upstream, now + self._pin_seconds), longest.position if longest else None
            for at in positions_to_pin(len(positions) - 1, matched):
                entries[positions[at]] = entries.get(positions[at], _UNPINNED).pinned(pin, now, matched=at == matched)
        return int(upstream)


class RandomBalancing(Strategy):
    name = "Random balancing"

    def route(self, request: Request, positions: Sequence[Prefix]) -> int:
        return self._chance.randrange(self.upstreams)


class OnePin(Strategy):
    """Pins a request's tip alone, and follows the longest live pin whatever the load. With none it goes at random."""

    name = "One pin, longest match"

    def __init__(self, upstreams: int, pin_seconds: float, chance: Random) -> None:
        super().__init__(upstreams, pin_seconds, chance)
        self._pins: dict[Prefix, tuple[int, float]] = {}  # An upstream and an expiry.

    def route(self, request: Request, positions: Sequence[Prefix]) -> int:
        pins = (self._pins[key] for key in reversed(positions) if key in self._pins)
        upstream = next((holder for holder, expires in pins if expires > request.seconds), None)
        if upstream is None:
            upstream = self._chance.randrange(self.upstreams)
        self._pins[request.tip] = upstream, request.seconds + self._pin_seconds
        return upstream


class IdealCache(Strategy):
    """One upstream serves everything. No routing can hit more."""

    name = "One ideal cache"

    def __init__(self, upstreams: int, pin_seconds: float, chance: Random) -> None:
        super().__init__(1, pin_seconds, chance)

    def route(self, request: Request, positions: Sequence[Prefix]) -> int:
        return 0
