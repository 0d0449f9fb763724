"""Which prefixes a request will write to a provider's cache, and where a marker would pay for itself. Pure."""

import bisect
from collections.abc import Sequence

from cachecore.keys import Prefix
from cachecore.routing.entries import SHORTEST_LIFETIME, Match
from cachecore.shapes import Prompt

MIN_CACHED_BYTES = 2048  # No hosted provider caches fewer than 512 tokens.
MIN_BURST_BYTES = 4096
STEPS_PER_DOUBLING = 4


def markers_for(prompt: Prompt, matches: Sequence[Match], now: float, shared: Sequence[int] = ()) -> tuple[int, ...]:
    """The positions to mark in a request that has no marker. A write costs more than plain input unless it is read."""
    if prompt.unmarkable is None or not matches:
        return markable(prompt, shared)
    longest, wanted = matches[0], [*shared]
    continues = longest.entry.ends_turn
    # A prefix that comes less often than the provider keeps it would be written each time, and never read.
    if continues or any(now - warmth.used_at < prompt.marker_seconds for warmth in longest.entry.warm):
        wanted.append(longest.position)
    if continues:
        wanted.append(len(prompt.keys) - 1)
    return markable(prompt, wanted)


def markable(prompt: Prompt, positions: Sequence[int]) -> tuple[int, ...]:
    """For each position, the nearest one at or below it that takes a marker and is long enough to be cached."""
    found = set()
    for position in positions:
        while position in (prompt.unmarkable or ()):
            position -= 1
        if position >= 0 and prompt.keys.sizes[position] >= MIN_CACHED_BYTES:
            found.add(position)
    return tuple(sorted(found))


def cold_prefixes(
    prompt: Prompt, matches: Sequence[Match], upstream: str, added_markers: Sequence[int], now: float
) -> list[Prefix]:
    """A few prefixes that are most of the request and largely cold on the upstream, by which its likes can find it."""
    keys = prompt.keys

    def is_cached(match: Match) -> bool:
        warmth = match.entry.warmth_on(upstream, now)
        if not (warmth and prompt.needs_markers):
            return warmth is not None
        # A pin outlasts a marker's lifetime, and a prefix that has been there without a marker was never cached.
        is_alive = now < max(warmth.used_at + (warmth.ttl or SHORTEST_LIFETIME), warmth.confirmed_until)
        return is_alive and (warmth.is_marked or not added_markers)

    warm_size = next((match.size for match in matches if is_cached(match)), 0)
    total = keys.sizes[-1]
    least = max(total // 2, warm_size + max(total // 4, MIN_BURST_BYTES))
    if least > total:
        return []
    if not prompt.needs_markers:
        return _steps_from(prompt, least)
    return [keys.prefix(position) for position in added_markers or keys.breakpoints() if keys.sizes[position] >= least]


def unmarked_prefixes(prompt: Prompt, added_markers: Sequence[int]) -> list[Prefix]:
    """What would deserve a marker if another request had it too."""
    if prompt.unmarkable is None:
        return []
    sizes = prompt.keys.sizes
    least = max(sizes[-1] // 2, MIN_BURST_BYTES)
    return [] if any(sizes[position] >= least for position in added_markers) else _steps_from(prompt, least)


def _steps_from(prompt: Prompt, least: int) -> list[Prefix]:
    keys = prompt.keys
    # The steps do not depend on a request's length, so requests with different endings choose the same prefixes.
    exponent = keys.sizes[-1].bit_length() * STEPS_PER_DOUBLING
    steps = [2 ** ((exponent - back) / STEPS_PER_DOUBLING) for back in range(2 * STEPS_PER_DOUBLING + 1)]
    # The steps can miss a prefix that only a short question follows, so the ends of the last positions count too.
    positions = {len(keys) - 2, len(keys) - 3, *(bisect.bisect_right(keys.sizes, step) - 1 for step in steps)}
    chosen = {keys.prefix(position) for position in positions if position >= 0}
    for step in steps:
        chosen.update([prefix for prefix in prompt.inner if prefix.size <= step][-1:])
    return sorted(prefix for prefix in chosen if prefix.size >= least)
