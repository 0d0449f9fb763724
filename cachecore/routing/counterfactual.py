"""What a request would have read from a cache, had every request gone to an upstream drawn by weight. Pure.

Such a balancer finds a part of the prompt cached if one of the earlier requests with that part drew the same upstream,
within the provider's lifetime. For n such requests and an upstream with the share w, the chance is 1 - (1 - w) ** n.
The entries along the prompt say what n is: a request that matched at a position had everything before it too.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from cachecore.routing.causes import Reading, asks_for_long_writes
from cachecore.routing.entries import SHORTEST_LIFETIME, Entry, Match
from cachecore.routing.placement import RouteKind
from cachecore.routing.plan import Plan
from models_config.interfaces import Interface
from models_config.prices import Prices
from models_config.snapshot import Target


class Draw(NamedTuple):
    """The upstreams that have one weight and one price list."""

    chance: float
    prices: Prices | None
    cache_read: int  # The tokens that such an upstream would have read, on average.
    writes_long: bool = False


def draws(plan: Plan, reading: Reading) -> tuple[Draw, ...]:
    """There are no draws where routing had no choice."""
    service, prompt = plan.demand.service, plan.demand.prompt
    kinds = _kinds_of_upstream(service.targets, plan.target.tier)
    if not kinds or plan.kind is RouteKind.FORCED:
        return ()
    (input_tokens, cache_read, cache_write, _), asked_at = reading, plan.began
    usual = SHORTEST_LIFETIME if service.interface is Interface.MESSAGES else service.pin_seconds
    lifetime = max(prompt.requested_seconds, prompt.marker_seconds if plan.markers else 0) or usual
    matches = [match for match in plan.history.matches if _last_used(match.entry) > asked_at - lifetime]
    tokens_per_byte = input_tokens / prompt.keys.sizes[-1] if matches else 0

    # The provider's own count says how much could be read, unless routing took the request away from its prefix.
    readable: float = cache_read
    if matches and plan.target.id not in matches[0].entry.warm_upstreams(asked_at):
        cacheable = cache_read + (cache_write or 0) if service.interface is Interface.MESSAGES else input_tokens
        readable = max(cache_read, min(matches[0].size * tokens_per_byte, cacheable))
    parts = list(_parts(matches, readable, tokens_per_byte, asked_at, lifetime))

    def expected_read(share: float) -> int:
        return round(sum(tokens * (1 - (1 - share) ** uses) for tokens, uses in parts)) if matches else cache_read

    writes_long = asks_for_long_writes(plan)
    return tuple(Draw(share * number, prices, expected_read(share), writes_long) for (share, prices), number in kinds)


@lru_cache(maxsize=1024)
def _kinds_of_upstream(targets: tuple[Target, ...], tier: int) -> list[tuple[tuple[float, Prices | None], int]]:
    """Counts the tier's upstreams by their share of its weight and their prices. One alone leaves nothing to draw."""
    pool = [target for target in targets if target.enabled and target.tier == tier]
    total = sum(target.weight for target in pool)
    return list(Counter((each.weight / total, each.prices) for each in pool).items()) if len(pool) > 1 else []


def _parts(
    matches: Sequence[Match], readable: float, tokens_per_byte: float, now: float, lifetime: float
) -> Iterator[tuple[float, float]]:
    """Cuts the readable tokens into parts, from the end, and says of each how many recent requests had it."""
    end, uses, later_matches = readable, 0.0, 0.0
    for match in matches:
        later_matches += _recent_matches(match.entry, now, lifetime)
        uses_here = max(later_matches + (match.entry.created_at > now - lifetime), 1)
        if uses_here > uses:
            start = min(match.size * tokens_per_byte, end) if uses else end
            yield end - start, uses
            end, uses = start, uses_here
    yield end, uses


def _recent_matches(entry: Entry, now: float, lifetime: float) -> float:
    """An entry keeps the times of its latest few matches only. If all of those are recent, their rate tells."""
    recent = [moment for moment in entry.matched_at if moment > now - lifetime]
    if not recent or len(recent) < len(entry.matched_at):
        return len(recent)
    return min(entry.matches, len(recent) * lifetime / max(now - recent[-1], 1))


def _last_used(entry: Entry) -> float:
    return max((warmth.used_at for warmth in entry.warm), default=0)
