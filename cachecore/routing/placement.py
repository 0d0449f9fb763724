"""Which upstream is a request's first choice, by its prefix and the load. Pure. docs/routing.md explains the rules."""

import math
from collections.abc import Callable
from functools import lru_cache
from operator import attrgetter
from random import Random
from typing import Any

from cachecore.routing.entries import History, Match
from cachecore.routing.fleet import HEALTHY, UpstreamStates
from cachecore.routing.health import Health
from cachecore.routing.request import Placement, Request, RouteKind
from models_config.snapshot import Target

SPREAD_LOAD_RATIO = 1.25
SPREAD_PREFIX_MULTIPLE = 20
RARE_PREFIX_LOAD_RATIO = 2.5
COSTLY_PREFIX_BYTES = 4096
BURST_PREFIX_MULTIPLE = 100
SLOW_RATIO, SLOW_SECONDS = 5, 1
# These are multiples of an upstream's share of new conversations.
SLOW_SHARE = 0.15
FIRST_RECOVERY_SHARE, LAST_RECOVERY_SHARE = 0.3, 1.3
RAMP_SECONDS, RECOVERY_SECONDS = 30, 360

_troubled_until, _avoided_at = attrgetter("troubled_until"), attrgetter("avoided_at")


@lru_cache(maxsize=1024)
def _enabled(targets: tuple[Target, ...]) -> dict[str, Target]:
    return {target.id: target for target in targets if target.enabled}


@lru_cache(maxsize=1024)
def _usual_tier(targets: tuple[Target, ...]) -> list[Target]:
    return _least(list(_enabled(targets).values()), lambda target: (target.draining, tier_of(target)))


def _least(targets: list[Target], rank_of: Callable[[Target], Any]) -> list[Target]:
    ranks = {target: rank_of(target) for target in targets}
    best = min(ranks.values())
    return [target for target, rank in ranks.items() if rank == best]


class Pool:
    """The enabled upstreams that a request could go to, at one moment."""

    def __init__(self, request: Request, history: History, states: UpstreamStates, now: float) -> None:
        self.request, self.history, self.states, self.now = request, history, states, now
        self._slow: list[Target] | None = None
        self._able = _enabled(request.service.targets)  # Those whose pins count.
        self.enabled = self.healthy = list(self._able.values())
        self._is_calm = not states or now >= max(map(_troubled_until, states.values()))
        if not self._is_calm:
            self.healthy = list(filter(self.is_in_service, self.enabled))
            self._able = {target.id: target for target in self.healthy} or self._able

    def health(self, target: Target) -> Health:
        state = self.states[target.id]
        return state.health_for(self.request.service, target) if state.healths else HEALTHY

    def is_in_service(self, target: Target) -> bool:
        health = self.health(target)
        return health is HEALTHY or not (health.is_ejected(self.now) or health.is_blocked(self.now))

    def holders(self, match: Match) -> list[Target]:
        """Where this prefix is pinned, the upstream that last served it first."""
        now, able = self.now, self._able
        return [able[pin.upstream] for pin in match.entry.warm if pin.expires > now and pin.upstream in able]

    @property
    def longest(self) -> Match | None:
        for match in self.history.matches:
            for pin in match.entry.warm:
                if pin.expires > self.now and pin.upstream in self._able:
                    return match
        return None

    def penalty(self, target: Target) -> int:
        """It is zero for an upstream that is open to new conversations. Where prices decide, a 429 is only a cost."""
        health, now = self.health(target), self.now
        is_cooling = health.is_cooling(now) and not self.request.goes_by_price
        return 4 if health.is_blocked(now) else 3 if health.is_ejected(now) else 2 if target.draining else is_cooling

    def load_per_weight(self, target: Target) -> float:
        """A disabled upstream has no weight, but still serves its stored state."""
        return self.states[target.id].load(self.now) / target.weight if target.weight else math.inf

    def delay(self, target: Target) -> float:
        """It is zero unless the upstream is silent, breaks its answers, or is far slower than another of its tier."""
        if (delay := self.states[target.id].latency.delay(self.now)) <= SLOW_SECONDS or not target.weight:
            return 0
        peers = [each for each in self.healthy if each.tier == target.tier and each is not target]
        latencies = (self.states[each.id].latency for each in peers)
        usual = min((max(each.typical, each.delay(self.now)) for each in latencies), default=math.inf)
        return delay if delay >= SLOW_RATIO * usual + SLOW_SECONDS else 0

    def slow(self) -> list[Target]:
        if self._slow is None:
            self._slow = list(filter(self.delay, self.enabled))
        return self._slow

    def best_tier(self, luck: float = math.inf) -> list[Target]:
        """A slow upstream belongs to it only with luck, which lets it show that it has recovered."""
        if self._is_calm and not self.slow():
            return _usual_tier(self.request.service.targets)
        unlucky = [target for target in self.slow() if luck > SLOW_SHARE * self._share(target)]
        return _least(self.enabled, lambda target: (self.penalty(target), target in unlucky, tier_of(target)))

    def welcoming(self, tier: list[Target], luck: float) -> list[Target]:
        if self.now - max(map(_avoided_at, self.states.values())) > RECOVERY_SECONDS:
            return tier
        return [target for target in tier if self._takes_newcomer(target, luck)] or tier

    def _takes_newcomer(self, target: Target, luck: float) -> bool:
        """An upstream that has been avoided has the least load, and would otherwise get every new conversation."""
        state = self.states[target.id]
        if (seconds := self.now - state.avoided_at) > RECOVERY_SECONDS:
            return True
        needs_probe = bool(self.health(target).failures) and not state.latency.pending
        share = min(FIRST_RECOVERY_SHARE + seconds / RAMP_SECONDS, LAST_RECOVERY_SHARE) * self._share(target)
        return needs_probe or luck <= share

    def _share(self, target: Target) -> float:
        return target.weight / sum(each.weight for each in self.enabled if each.tier == target.tier)


def tier_of(target: Target) -> tuple[int, bool]:
    """Within a tier, an upstream that speaks the client's interface comes first."""
    return target.tier, target.translated_to is not None


def place(pool: Pool, longest: Match | None, rng: Random, rivals: int = 0, avoided: str = "") -> Placement:
    """`avoided` gets the request only if its tier has no other upstream."""
    session = pool.history.session
    is_own = longest is not None and not longest.is_shared(rivals)
    if longest and is_own:
        home = pool.holders(longest)[0]
        # A system prompt that has been served once is not yet known to be shared, but it is no conversation.
        is_conversation = 0 < pool.request.prompt.opening_size <= longest.size
        is_in_session = session is not None and session.upstream == home.id
        if is_conversation or is_in_session or not (home.draining or home.id == avoided or pool.delay(home)):
            return Placement(home, RouteKind.PINNED, is_own)

    luck = rng.random()
    tier = pool.best_tier(luck)
    if avoided:
        tier = [target for target in tier if target.id != avoided] or tier
    loads = dict(zip(tier, map(pool.load_per_weight, tier), strict=True))
    welcoming = pool.welcoming(tier, luck)
    least = min(map(loads.__getitem__, welcoming))

    def idlest(kind: RouteKind) -> Placement:
        return Placement(rng.choice([target for target in welcoming if loads[target] == least]), kind)

    preferred = next((target for target in tier if target.id == session.upstream), None) if session else None
    at_stake, ratio = pool.request.size, SPREAD_LOAD_RATIO
    if preferred is None:
        for match in pool.history.matches:
            if holders := [*filter(loads.__contains__, pool.holders(match))]:
                preferred, at_stake = min(holders, key=loads.__getitem__), match.size
                # A copy of a document that gets only a few more questions would cost as much as all of those.
                if match.size >= COSTLY_PREFIX_BYTES and match.entry.matches + rivals < SPREAD_PREFIX_MULTIPLE:
                    ratio = RARE_PREFIX_LOAD_RATIO
                break
        else:
            return idlest(RouteKind.NEW)

    if (load := loads[preferred]) > ratio * least:
        # Scaled so that weights of 1 and 3 mean the same as 100 and 300.
        mean_weight = sum(target.weight for target in tier) / len(tier)
        if (load - least) * mean_weight > SPREAD_PREFIX_MULTIPLE * at_stake:
            return idlest(RouteKind.SPREAD)
    return Placement(preferred, RouteKind.PINNED)


def follow(pool: Pool, leader: str) -> Placement | None:
    """A burst stays with the upstream that wrote its prefix, unless it is so large that a second copy is cheap."""
    target = next((each for each in pool.healthy or pool.enabled if each.id == leader), None)
    if target is None:
        return None
    least = min(map(pool.load_per_weight, pool.best_tier()))
    excess = (pool.load_per_weight(target) - SPREAD_LOAD_RATIO * least) * target.weight
    return Placement(target, RouteKind.PINNED) if excess <= BURST_PREFIX_MULTIPLE * pool.request.size else None
