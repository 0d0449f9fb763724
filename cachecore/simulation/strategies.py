"""The ways of choosing an upstream, and their comparison against modelled provider caches. Pure."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from cachecore.routing.entries import Entry, History, Match, Warmth, positions_to_pin
from cachecore.routing.fleet import Fleet
from cachecore.routing.plan import Demand, Plan
from cachecore.simulation.traces import Prefix, Request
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


class ProviderCache:
    """One upstream. It has no size limit, and keeps every prefix of a request for a fixed time after its last use."""

    def __init__(self, lifetime_seconds: float) -> None:
        self.input_tokens = 0
        self.hit_tokens = 0
        self._lifetime_seconds = lifetime_seconds
        self._expiries: dict[Prefix, float] = {}

    def serve(self, request: Request, positions: Sequence[Prefix]) -> None:
        now, expiries = request.seconds, self._expiries
        self.input_tokens += request.tokens
        self.hit_tokens += next((key.tokens for key in reversed(positions) if expiries.get(key, -1) >= now), 0)
        expiries.update(dict.fromkeys(positions, now + self._lifetime_seconds))


@dataclass(frozen=True, slots=True)
class Setting:
    """The defaults are those of Anthropic's five-minute cache. Prices are multiples of the plain input price."""

    upstreams: int = 8
    cache_seconds: int = 300
    read_price: float = 0.1
    write_price: float = 1.25
    seed: int = 1


class Score(NamedTuple):
    strategy: str
    hit_rate: float  # Of input tokens.
    of_ideal_hits: float | None  # None: the ideal cache had no hit either.
    cost: float  # As a multiple of the ideal cache's.
    busiest: float | None  # Its input tokens, as a multiple of an even share. None for the ideal cache.


def compare(requests: Iterable[Request], setting: Setting) -> list[Score]:
    """`requests` come in order of time. Warmgate's score is the first and the ideal cache's the last."""
    pin_seconds = max(setting.cache_seconds, Interface.MESSAGES.default_pin_seconds)
    kinds = (Warmgate, RandomBalancing, OnePin, IdealCache)
    strategies = [kind(setting.upstreams, pin_seconds, Random(setting.seed)) for kind in kinds]
    caches = {each: [ProviderCache(setting.cache_seconds) for _ in range(each.upstreams)] for each in strategies}
    for request in requests:
        positions = request.tip.positions()
        for strategy, upstreams in caches.items():
            upstreams[strategy.route(request, positions)].serve(request, positions)

    (ideal,) = caches[strategies[-1]]
    return [_score(strategy.name, upstreams, ideal, setting) for strategy, upstreams in caches.items()]


def _score(name: str, upstreams: list[ProviderCache], ideal: ProviderCache, setting: Setting) -> Score:
    total, hits = ideal.input_tokens, sum(cache.hit_tokens for cache in upstreams)

    def cost(hit_tokens: int) -> float:
        return hit_tokens * setting.read_price + (total - hit_tokens) * setting.write_price

    return Score(
        name,
        hit_rate=hits / total,
        of_ideal_hits=hits / ideal.hit_tokens if ideal.hit_tokens else None,
        cost=cost(hits) / cost(ideal.hit_tokens),
        busiest=None if ideal in upstreams else max(each.input_tokens for each in upstreams) * len(upstreams) / total,
    )
