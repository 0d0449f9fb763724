"""What a request would have read from a cache, had every request gone to an upstream drawn by weight. Pure.

Such a balancer finds a part of the prompt cached if one of the earlier requests with that part drew the same upstream,
within the provider's lifetime. For n such requests and an upstream with the share w, the chance is 1 - (1 - w) ** n.
The entries along the prompt say what n is: a request that matched at a position had everything before it too.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from cachecore.routing.causes import Reading
from cachecore.routing.entries import Entry, History, Match
from cachecore.routing.placement import tier_of
from cachecore.routing.plan import Step
from cachecore.routing.request import Request, RouteKind
from models_config.prices import Prices
from models_config.snapshot import Target


class Draw(NamedTuple):
    """The upstreams that have one weight and one price list."""

    chance: float
    prices: Prices | None
    cache_read: int  # The tokens that such an upstream would have read, on average.
    writes_long: bool = False


def draws(request: Request, history: History, step: Step, reading: Reading) -> tuple[Draw, ...]:
    """There are no draws where routing had no choice."""
    target, cache, asked_at, prompt = step.target, step.cache, step.began, request.prompt
    kinds = _kinds_of_upstream(request.service.targets, tier_of(target))
    if not kinds or step.kind is RouteKind.FORCED:
        return ()
    (input_tokens, cache_read, cache_write, _), lifetime = reading, cache.seconds
    matches = [match for match in history.matches if match.entry.used_at > asked_at - lifetime]
    tokens_per_byte = input_tokens / prompt.keys.sizes[-1] if matches else 0

    # The provider's own count says how much could be read, unless routing took the request away from its prefix.
    readable: float = cache_read
    if matches and not matches[0].entry.pin_on(target.id, asked_at):
        cacheable = input_tokens if cache.marked is None else cache_read + (cache_write or 0)
        readable = max(cache_read, min(matches[0].size * tokens_per_byte, cacheable))
    parts = list(_parts(matches, readable, tokens_per_byte, asked_at, lifetime))

    def expected_read(share: float) -> int:
        return round(sum(tokens * (1 - (1 - share) ** uses) for tokens, uses in parts)) if matches else cache_read

    writes_long = cache.writes_long
    return tuple(Draw(share * number, prices, expected_read(share), writes_long) for (share, prices), number in kinds)


@lru_cache(maxsize=1024)
def _kinds_of_upstream(targets: tuple[Target, ...], tier: object) -> list[tuple[tuple[float, Prices | None], int]]:
    """Counts the tier's upstreams by their share of its weight and their prices. One alone leaves nothing to draw."""
    pool = [target for target in targets if target.enabled and tier_of(target) == tier]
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
    times, since = entry.matched_at, now - lifetime
    if times and times[-1] > since:
        return min(entry.matches, len(times) * lifetime / max(now - times[-1], 1))
    return sum(moment > since for moment in times) if times else 0
