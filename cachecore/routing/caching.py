"""What an upstream's prompt cache would do with a request, by that upstream's rules. Pure.

`forecast` is the one definition of warm. Waits, prices, markers, bursts, causes and estimates all start from it.
"""

import bisect
from collections.abc import Sequence

import msgspec

from cachecore.keys import BYTES_PER_TOKEN, Prefix
from cachecore.routing.entries import Entry, Match
from cachecore.routing.request import Request
from cachecore.shapes import Prompt
from models_config.interfaces import Interface
from models_config.snapshot import CacheRules, Target

# These are from Anthropic's and OpenAI's guides to prompt caching.
SHORT_TTL, LONG_TTL, DAY = 300, 3600, 86_400
USUAL_RETENTION = 1800  # OpenAI's "24h" is only a ceiling. A longer lifetime than this has a price of its own.
LOOK_BACK = 20  # The blocks that Anthropic searches from each marker.

MIN_BURST_BYTES = 4096
STEPS_PER_DOUBLING = 4
BRIDGED_LIFETIMES = 4  # Refreshes through a pause of this many cost about half of what they save.


class Forecast(msgspec.Struct, frozen=True):
    """Sizes are bytes of the prompt."""

    readable: int = 0
    cacheable: int = 0  # What is in the cache afterwards, whether it is read or written.
    seconds: float = 0  # How long that stays.
    ttl: int = 0  # The lifetime that the request asks for, if any.
    marked: Sequence[int] | None = None  # The positions that are cached. None means that every prefix is.
    added_markers: tuple[int, ...] = ()

    @property
    def writes_long(self) -> bool:
        return USUAL_RETENTION < self.ttl < DAY

    def reaches(self, position: int) -> bool:
        """Whether the provider would look for a prefix that ends there."""
        return self.marked is None or any(0 <= marker - position < LOOK_BACK for marker in self.marked)


def forecast(
    request: Request, matches: Sequence[Match], target: Target, now: float, shared: Sequence[int] | None = ()
) -> Forecast:
    """`shared` has the positions that other requests under way have too. With None, no marker is added."""
    prompt, rules = request.prompt, target.cache_rules
    if not (sizes := prompt.keys.sizes):
        return Forecast()
    added: tuple[int, ...] = ()
    if shared is not None and takes_markers(request, target):
        worthwhile = _worth_marking(request, matches, now, lifetime(rules, prompt.marker_seconds))
        added = _markable(prompt, rules, [*worthwhile, *shared])
    ttl = prompt.marker_seconds if added else prompt.requested_seconds
    # An adapter says itself what it has cached.
    needs_markers = (rules.needs_markers or prompt.is_explicit) and not request.service.adapter
    marked = (added or prompt.keys.breakpoints()) if needs_markers else None
    if marked is not None and not marked and prompt.has_marker:  # Its markers are not at positions of ours.
        marked = None
    cacheable = sizes[-1] if marked is None else sizes[marked[-1]] if marked else 0
    cold = Forecast(0, cacheable, lifetime(rules, ttl), ttl, marked, added)
    for match in matches:
        if match.size < rules.minimum_tokens * BYTES_PER_TOKEN:
            break
        if (pin := match.entry.pin_on(target.id, now)) and pin.is_cached(now) and cold.reaches(match.position):
            return msgspec.structs.replace(cold, readable=match.size)
    return cold


def lifetime(rules: CacheRules, ttl: int) -> float:
    if ttl == DAY:
        return max(rules.seconds, USUAL_RETENTION)
    return rules.long_seconds if ttl == LONG_TTL else rules.seconds if ttl in (0, SHORT_TTL) else ttl


def takes_markers(request: Request, target: Target) -> bool:
    """A client of another interface cannot be expected to mark, so a translated request is marked unasked."""
    service, prompt = request.service, request.prompt
    if prompt.has_marker or not (service.body_rules.auto_markers or target.translated_to):
        return False
    return (target.translated_to or service.interface) is Interface.MESSAGES and prompt.last_candidate is not None


def cold_prefixes(prompt: Prompt, rules: CacheRules, cache: Forecast) -> list[Prefix]:
    """A few prefixes that are most of the request and largely cold, by which the others of a burst can find it."""
    keys = prompt.keys
    total, minimum = keys.sizes[-1], rules.minimum_tokens * BYTES_PER_TOKEN
    least = max(total // 2, cache.readable + max(total // 4, MIN_BURST_BYTES), minimum)
    if least > total:
        return []
    if cache.marked is None:
        return _steps_from(prompt, least)
    return [keys.prefix(position) for position in cache.marked if keys.sizes[position] >= least]


def unmarked_prefixes(prompt: Prompt, cache: Forecast) -> list[Prefix]:
    """What would deserve a marker if another request had it too."""
    least = max(prompt.keys.sizes[-1] // 2, MIN_BURST_BYTES)
    return [] if cache.cacheable >= least else [each for each in _steps_from(prompt, least) if not each.offset]


def _worth_marking(request: Request, matches: Sequence[Match], now: float, seconds: float) -> list[int]:
    """A write costs more than plain input, so it is for what has been coming back sooner than the cache forgets."""

    def is_in_time(entry: Entry) -> bool:
        """Only what is cached can be kept warm, so with `keepWarm` a slower prefix is given a trial."""
        is_trial = request.service.keep_warm and not any(pin.cached_until for pin in entry.warm)
        is_refreshed = any(now < pin.refreshed_until for pin in entry.warm)
        return is_refreshed or now - entry.used_at < seconds * (BRIDGED_LIFETIMES if is_trial else 1)

    whole = [match for match in matches if not match.offset]
    wanted = [match.position for match in whole if is_in_time(match.entry)][:1]
    if whole and (longest := whole[0].entry).ends_turn:
        turns = {each.entry.used_at for each in whole if each.entry.conversation == longest.conversation != ""}
        latest, *earlier = sorted({longest.used_at, *turns}, reverse=True)
        # One long pause does not make a conversation slow, so the pause before it counts too.
        if is_in_time(longest) or now - latest < seconds or (earlier and latest - earlier[0] < seconds):
            wanted += [whole[0].position, len(request.prompt.keys) - 1]
    return wanted


def _markable(prompt: Prompt, rules: CacheRules, positions: Sequence[int]) -> tuple[int, ...]:
    """For each position, the nearest one at or below it that takes a marker and may be long enough to be cached."""
    found = set()
    for position in positions:
        while position in (prompt.unmarkable or ()):
            position -= 1
        # Some texts have twice the usual tokens for their bytes, and a marker on too few costs nothing.
        if position >= 0 and 2 * prompt.keys.sizes[position] >= rules.minimum_tokens * BYTES_PER_TOKEN:
            found.add(position)
    return tuple(sorted(found))


def _steps_from(prompt: Prompt, least: int) -> list[Prefix]:
    keys = prompt.keys
    # The steps do not depend on a request's length, so requests with different endings choose the same prefixes.
    exponent = keys.sizes[-1].bit_length() * STEPS_PER_DOUBLING
    steps = [2 ** ((exponent - back) / STEPS_PER_DOUBLING) for back in range(2 * STEPS_PER_DOUBLING + 1)]
    # The steps can miss a prefix that only a short question follows, so the ends of the last positions count too.
    positions = {len(keys) - 2, len(keys) - 3, *[bisect.bisect_right(keys.sizes, step) - 1 for step in steps]}
    chosen = {keys.prefix(position) for position in positions if position >= 0 and keys.sizes[position] >= least}
    for step in steps if prompt.inner else ():
        chosen.update([prefix for prefix in prompt.inner if least <= prefix.size <= step][-1:])
    return sorted(chosen)
