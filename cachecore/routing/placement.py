"""Which upstream gets a request first. Pure. docs/routing.md explains the rules."""

from collections.abc import Sequence
from enum import StrEnum
from random import Random
from typing import NamedTuple

from cachecore.routing.entries import Match
from cachecore.routing.fleet import UpstreamStates
from models_config.snapshot import Target

MAX_MATCHES_OF_OWN_PREFIX = 2
SPREAD_LOAD_RATIO = 1.25
SPREAD_PREFIX_MULTIPLE = 20


class RouteKind(StrEnum):
    NEW = "new"
    PINNED = "pinned"
    SPREAD = "spread"
    BOUND = "bound"
    FORCED = "forced"
    FAILOVER = "failover"


class Placement(NamedTuple):
    target: Target
    kind: RouteKind


class Pool:
    """A deployment's enabled upstreams at one moment. There must be at least one."""

    def __init__(self, targets: Sequence[Target], states: UpstreamStates, now: float) -> None:
        self.now = now
        self.states = states
        self.enabled = [target for target in targets if target.enabled]
        healthy = [target for target in self.enabled if not states[target.id].health.is_ejected(now)]
        self.pin_holders = {target.id: target for target in healthy or self.enabled}

    def holders(self, match: Match) -> list[Target]:
        """Where this prefix is warm, the upstream that last served it first."""
        return [self.pin_holders[each] for each in match.entry.warm_upstreams(self.now) if each in self.pin_holders]

    def longest(self, matches: Sequence[Match]) -> Match | None:
        return next((match for match in matches if self.holders(match)), None)

    def reluctance(self, target: Target) -> tuple[bool, bool, bool]:
        """Lowest for an upstream that is open to new conversations."""
        health = self.states[target.id].health
        return health.is_ejected(self.now), target.draining, health.is_cooling(self.now)

    def load_per_weight(self, target: Target) -> float:
        return self.states[target.id].load(self.now) / target.weight

    def best_tier(self) -> list[Target]:
        ranks = {target: (self.reluctance(target), target.tier) for target in self.enabled}
        best = min(ranks.values())
        return [target for target, rank in ranks.items() if rank == best]


def is_shared(match: Match, rivals: int = 0) -> bool:
    """`rivals` are unanswered requests with the same longest match. Without them a burst would all go one way."""
    return match.entry.matches + rivals > MAX_MATCHES_OF_OWN_PREFIX


def place(
    pool: Pool,
    matches: Sequence[Match],
    request_size: int,
    rng: Random,
    session_upstream: str | None = None,
    rivals: int = 0,
) -> Placement:
    """`matches` come longest first."""
    longest = pool.longest(matches)
    if longest and not is_shared(longest, rivals):
        return Placement(pool.holders(longest)[0], RouteKind.PINNED)

    tier = pool.best_tier()
    # Scaled so that weights of 1 and 3 mean the same as 100 and 300.
    mean_weight = sum(target.weight for target in tier) / len(tier)
    loads = {target: pool.load_per_weight(target) * mean_weight for target in tier}
    least = min(loads.values())
    idlest = rng.choice([target for target in tier if loads[target] == least])

    preferred = next((target for target in tier if target.id == session_upstream), None)
    at_stake = request_size
    if preferred is None:
        for match in matches:
            if warm := [target for target in pool.holders(match) if target in loads]:
                preferred, at_stake = min(warm, key=loads.__getitem__), match.size
                break
        else:
            return Placement(idlest, RouteKind.NEW)

    load = loads[preferred]
    if load > SPREAD_LOAD_RATIO * least and load - least > SPREAD_PREFIX_MULTIPLE * at_stake:
        return Placement(idlest, RouteKind.SPREAD)
    return Placement(preferred, RouteKind.PINNED)
