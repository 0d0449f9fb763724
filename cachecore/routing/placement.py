"""Which upstream gets a request first. Pure. docs/routing.md explains the rules."""

import math
from collections.abc import Mapping, Sequence
from enum import StrEnum
from random import Random
from typing import NamedTuple

from cachecore.keys import BYTES_PER_TOKEN
from cachecore.routing.entries import History, Match
from cachecore.routing.fleet import UpstreamStates
from models_config.prices import Prices, Rate, RateTree
from models_config.snapshot import Target

MAX_MATCHES_OF_OWN_PREFIX = 2
SPREAD_LOAD_RATIO = 1.25
SPREAD_PREFIX_MULTIPLE = 20
RARE_PREFIX_LOAD_RATIO = 2.5
COSTLY_PREFIX_BYTES = 4096
BURST_PREFIX_MULTIPLE = 100
TYPICAL_OUTPUT_TOKENS = 500


class RouteKind(StrEnum):
    NEW = "new"
    PINNED = "pinned"
    SPREAD = "spread"
    BOUND = "bound"
    FORCED = "forced"
    FAILOVER = "failover"
    RETURNED = "returned"


class Placement(NamedTuple):
    target: Target
    kind: RouteKind


class Pool:
    """A deployment's enabled upstreams at one moment. There must be at least one."""

    def __init__(self, targets: Sequence[Target], states: UpstreamStates, now: float) -> None:
        self.now = now
        self.states = states
        self.enabled = [target for target in targets if target.enabled]
        self._healthy = [
            target
            for target in self.enabled
            if now >= (health := states[target.id].health).ejected_until and now >= health.blocked_until
        ]
        self.pin_holders = {target.id: target for target in self._healthy or self.enabled}

    def unblocked(self) -> list[Target]:
        """If every upstream is blocked or ejected, all are tried anyway."""
        if not self._healthy:
            return self.enabled
        return [target for target in self.enabled if not self.states[target.id].health.is_blocked(self.now)]

    def holders(self, match: Match) -> list[Target]:
        """Where this prefix is warm, the upstream that last served it first."""
        return [self.pin_holders[each] for each in match.entry.warm_upstreams(self.now) if each in self.pin_holders]

    def longest(self, matches: Sequence[Match]) -> Match | None:
        return next((match for match in matches if self.holders(match)), None)

    def reluctance(self, target: Target) -> tuple[bool, bool, bool, bool]:
        """Lowest for an upstream that is open to new conversations."""
        health = self.states[target.id].health
        return health.is_blocked(self.now), health.is_ejected(self.now), target.draining, health.is_cooling(self.now)

    def load_per_weight(self, target: Target) -> float:
        """A disabled upstream has no weight, but still serves its stored state."""
        return self.states[target.id].load(self.now) / target.weight if target.enabled else math.inf

    def best_tier(self) -> list[Target]:
        ranks = {target: (self.reluctance(target), target.tier) for target in self.enabled}
        best = min(ranks.values())
        tier = [target for target, rank in ranks.items() if rank == best]
        # A hung upstream gets little load from its stalled clients, and would otherwise attract every new one.
        return [target for target in tier if not self.states[target.id].seems_hung(self.now)] or tier


def is_shared(match: Match, rivals: int = 0) -> bool:
    """`rivals` are unanswered requests with the same longest match. Without them a burst would all go one way."""
    return match.entry.matches + rivals > MAX_MATCHES_OF_OWN_PREFIX


def conversation_of(history: History) -> str | None:
    """The id under which this request's earlier turns were pinned. Support flushes a conversation by it."""
    for match in history.matches:
        owner = match.entry.conversation
        if not owner or is_shared(match):
            break
        if match.entry.ends_turn or (history.session and history.session.conversation == owner):
            return owner
    return None


def place(
    pool: Pool,
    matches: Sequence[Match],
    request_size: int,
    rng: Random,
    session_upstream: str | None = None,
    rivals: int = 0,
    opening_size: int = 0,
) -> Placement:
    """`matches` come longest first. `opening_size` is that of the request's first turn, if it has a later one."""
    longest = pool.longest(matches)
    if longest and not is_shared(longest, rivals):
        home = pool.holders(longest)[0]
        # A system prompt that has been served once is not yet known to be shared, but it is no conversation.
        if not home.draining or 0 < opening_size <= longest.size or home.id == session_upstream:
            return Placement(home, RouteKind.PINNED)

    tier = pool.best_tier()
    # Scaled so that weights of 1 and 3 mean the same as 100 and 300.
    mean_weight = sum(target.weight for target in tier) / len(tier)
    loads = {target: pool.load_per_weight(target) * mean_weight for target in tier}
    least = min(loads.values())
    idlest = rng.choice([target for target in tier if loads[target] == least])

    preferred = next((target for target in tier if target.id == session_upstream), None)
    at_stake, ratio = request_size, SPREAD_LOAD_RATIO
    if preferred is None:
        for match in matches:
            if warm := [target for target in pool.holders(match) if target in loads]:
                preferred, at_stake = min(warm, key=loads.__getitem__), match.size
                # A copy of a document that gets only a few more questions would cost as much as all of those.
                if match.size >= COSTLY_PREFIX_BYTES and match.entry.matches + rivals < SPREAD_PREFIX_MULTIPLE:
                    ratio = RARE_PREFIX_LOAD_RATIO
                break
        else:
            return Placement(idlest, RouteKind.NEW)

    load = loads[preferred]
    if load > ratio * least and load - least > SPREAD_PREFIX_MULTIPLE * at_stake:
        return Placement(idlest, RouteKind.SPREAD)
    return Placement(preferred, RouteKind.PINNED)


def follow(pool: Pool, leader: str | None, request_size: int) -> Placement | None:
    """A burst stays with the upstream that wrote its prefix, unless it is so large that a second copy is cheap."""
    target = pool.pin_holders.get(leader or "")
    if target is None:
        return None
    least = min(map(pool.load_per_weight, pool.best_tier()))
    excess = (pool.load_per_weight(target) - SPREAD_LOAD_RATIO * least) * target.weight
    return Placement(target, RouteKind.PINNED) if excess <= BURST_PREFIX_MULTIPLE * request_size else None


def cheaper_targets(pool: Pool, home: Target, tokens: float, warm_sizes: Mapping[str, int]) -> list[Target]:
    """Those of a lower tier on which a request would be no dearer than on its warm upstream, the cheapest first."""
    if not home.prices:
        return []

    def rank(target: Target, prices: Prices) -> tuple[float, int]:
        warm_size = warm_sizes.get(target.id, 0)
        return _cost(prices, tokens, warm_size / BYTES_PER_TOKEN), -warm_size  # At equal cost a cache is still faster.

    at_home = rank(home, home.prices)
    lower = [each for each in pool.best_tier() if each.tier < home.tier and not any(pool.reluctance(each))]
    ranks = {each: rank(each, each.prices) for each in lower if each.prices}
    cheaper = [each for each in ranks if ranks[each] <= at_home or not ranks[each][0]]
    return sorted(cheaper, key=lambda each: (ranks[each], pool.load_per_weight(each)))


def _cost(prices: Prices, tokens: float, warm_tokens: float) -> float:
    def rate(*choices: Rate) -> float:
        for choice in choices:
            while isinstance(choice, RateTree):  # Only the prompt's size is known before the answer.
                holds = choice.holds_for(tokens if choice.field == "promptTokens" else None)
                choice = choice.if_true if holds else choice.if_false
            if choice is not None:
                return float(choice)
        return 0

    read, write = rate(prices.cache_read, prices.prompt), rate(prices.cache_write, prices.prompt)
    return tokens * write - warm_tokens * (write - read) + TYPICAL_OUTPUT_TOKENS * rate(prices.completion)
