"""Why a provider read less than half of a request from its cache. Pure. docs/ledger.md lists the rules in order."""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

from cachecore.routing.entries import SHORTEST_LIFETIME, Match, Session, Warmth
from cachecore.routing.placement import RouteKind, is_shared
from cachecore.routing.plan import Plan
from models_config.interfaces import Interface

HIT_SHARE = 0.5
TELLING_SHARE = 0.25  # A known prefix below this share of the prompt explains nothing: the request is mostly new.

# These are from Anthropic's and OpenAI's guides to prompt caching.
USUAL_MIN_TOKENS = 1024
HIGHEST_MIN_TOKENS = 4096  # Some of Anthropic's models cache nothing shorter.
PAID_OPENAI_LIFETIME = 1800  # From GPT-5.6 on, which charges for writes. A retention of "24h" is usually as short.
LONGEST_CHEAP_LIFETIME = 1800  # A write that lasts longer has a price of its own.
LOOK_BACK = 20  # The blocks that Anthropic searches from each marker.
_DAY = 86_400


class Cause(StrEnum):
    HIT = "hit"
    NEW = "new"
    EXPIRED = "expired"
    FAILOVER = "failover"
    SPREAD = "spread"
    CHANGED = "changed"
    UNMARKED = "unmarked"
    SHORT = "short"
    FORCED = "forced"
    UNROUTED = "unrouted"
    PROVIDER = "provider"
    UNKNOWN = "unknown"


class Reading(NamedTuple):
    """What the provider said of a request's input."""

    tokens: int
    cache_read: int
    cache_write: int | None = None
    changed: str = ""  # The part that its own diagnostics blame.


class CacheUse(NamedTuple):
    """The shares of a prompt that an upstream should read from its cache, and write to it at a price."""

    read: float = 0
    written: float = 0
    writes_long: bool = False


class Explanation(NamedTuple):
    cause: Cause
    changed_node: str = ""  # A node of the prompt, or a setting.


_CAUSE_OF_MOVE = {
    RouteKind.FORCED: Cause.FORCED,
    RouteKind.BOUND: Cause.FORCED,
    RouteKind.SPREAD: Cause.SPREAD,
    RouteKind.RETURNED: Cause.SPREAD,
}


def explain(plan: Plan, reading: Reading, continues_stored: bool) -> Explanation:
    if reading.cache_read and reading.cache_read >= HIT_SHARE * reading.tokens:
        return Explanation(Cause.HIT)
    return _Miss(plan, reading).explain(continues_stored)


def expected_cache_use(plan: Plan) -> CacheUse:
    """Only a write that the request asks for is foreseen, by a marker or a long lifetime."""
    prompt, read = plan.demand.prompt, _warm_share(plan)
    is_long = asks_for_long_writes(plan)
    if not (prompt.keys and (prompt.needs_markers or is_long)):
        return CacheUse(read)
    return CacheUse(read, _cacheable_size(plan) / prompt.keys.sizes[-1] - read, is_long)


def asks_for_long_writes(plan: Plan) -> bool:
    prompt = plan.demand.prompt
    lifetime = prompt.marker_seconds if plan.markers else prompt.requested_seconds
    return LONGEST_CHEAP_LIFETIME < lifetime < _DAY  # OpenAI's retention of a day costs nothing more.


def _warm_share(plan: Plan) -> float:
    prompt, now = plan.demand.prompt, plan.began
    for match in plan.history.matches:
        warmth = next((each for each in match.entry.warm if each.upstream == plan.target.id), None)
        if warmth and warmth.expires > now:
            if _is_anthropic(plan) and warmth.used_at + (warmth.ttl or SHORTEST_LIFETIME) <= now:
                continue
            return min(match.size, _cacheable_size(plan)) / prompt.keys.sizes[-1]
    return 0


def _is_anthropic(plan: Plan) -> bool:
    return plan.demand.service.interface is Interface.MESSAGES and not plan.demand.service.adapter


def _cacheable_size(plan: Plan) -> int:
    """The bytes up to the last marker, where the provider needs one."""
    prompt = plan.demand.prompt
    if plan.markers:
        return prompt.keys.sizes[max(plan.markers)]
    if prompt.lacks_needed_marker or not prompt.keys:
        return 0
    last = prompt.keys.last_breakpoint if prompt.needs_markers else None
    return prompt.keys.sizes[-1 if last is None else last]


class _Miss:
    def __init__(self, plan: Plan, reading: Reading) -> None:
        self._plan, self._reading, self._prompt = plan, reading, plan.demand.prompt
        session = plan.history.session
        self._previous: Session | None = session if session and session.agent == plan.demand.agent else None

    def explain(self, continues_stored: bool) -> Explanation:
        plan, reading, prompt = self._plan, self._reading, self._prompt
        if reading.changed:
            return Explanation(Cause.CHANGED, reading.changed)
        if self._is_too_short():
            return Explanation(Cause.SHORT)
        if continues_stored:  # The history is at the provider, so the body says nothing about it.
            changed = self._changed_setting(self._previous.settings if self._previous else None)
            return changed or Explanation(Cause.NEW if reading.cache_read else Cause.PROVIDER)
        if prompt.last_candidate is None and prompt.lacks_needed_marker:
            return Explanation(Cause.UNMARKED)
        if prompt.last_candidate is None or not plan.history.is_known:
            return Explanation(Cause.FORCED if plan.kind is RouteKind.FORCED else Cause.UNROUTED)
        if known := [match for match in plan.history.matches if self._is_telling(match)]:
            return self._despite(known)
        if changed := self._changed_node():
            return changed
        # Without automatic caching nothing past the last marker is looked up, but a session shows that it repeats.
        stops_early = prompt.keys.sizes[prompt.last_candidate] < HIT_SHARE * prompt.keys.sizes[-1]
        return Explanation(Cause.UNMARKED if self._previous and stops_early else Cause.NEW)

    def _despite(self, known: list[Match]) -> Explanation:
        """Explains the miss of a prompt that was mostly served before. The longest match comes first."""
        plan, longest, cacheable = self._plan, known[0], _cacheable_size(self._plan)
        if cacheable < min(longest.size, HIT_SHARE * self._prompt.keys.sizes[-1]):
            return Explanation(Cause.UNMARKED)
        kept = [warmth for warmth in longest.entry.warm if self._is_kept(warmth)]
        if not kept:
            return Explanation(Cause.EXPIRED)
        earlier = longest.entry.settings
        if changed := self._changed_setting(self._previous.settings if earlier is None and self._previous else earlier):
            return changed
        if all(warmth.upstream != plan.target.id for warmth in kept):
            if plan.kind in _CAUSE_OF_MOVE:
                return Explanation(_CAUSE_OF_MOVE[plan.kind])
            return Explanation(Cause.FAILOVER if longest.entry.expires > plan.began else Cause.UNROUTED)
        if changed := self._changed_node():
            return changed
        if _is_anthropic(plan) and not self._has_marker_to_read(known):
            return Explanation(Cause.UNMARKED)
        warm_tokens = self._tokens_in(longest.size)
        if not self._reading.cache_read and warm_tokens < USUAL_MIN_TOKENS:
            return Explanation(Cause.SHORT)
        got_what_was_warm = self._reading.cache_read >= warm_tokens / 2
        return Explanation(Cause.NEW if got_what_was_warm else Cause.PROVIDER)

    def _is_too_short(self) -> bool:
        """Anthropic writes whatever is marked and long enough, so a marked prompt that it did not write was not."""
        tokens, read, written, _ = self._reading
        if read or written:
            return False
        if written == 0 and _is_anthropic(self._plan) and (size := _cacheable_size(self._plan)):
            marked = self._tokens_in(size)
            return tokens < USUAL_MIN_TOKENS or HIT_SHARE * tokens <= marked < HIGHEST_MIN_TOKENS
        return tokens < USUAL_MIN_TOKENS

    def _is_telling(self, match: Match) -> bool:
        return match.size >= (HIT_SHARE if is_shared(match) else TELLING_SHARE) * self._prompt.keys.sizes[-1]

    def _is_kept(self, warmth: Warmth) -> bool:
        """Whether the lifetime that the provider promises was still running. An adapter states its own."""
        plan = self._plan
        if plan.demand.service.adapter:
            return warmth.expires > plan.began
        pays_for_writes = self._reading.cache_write and not _is_anthropic(plan)
        usual = PAID_OPENAI_LIFETIME if pays_for_writes else SHORTEST_LIFETIME
        return warmth.used_at + (PAID_OPENAI_LIFETIME if warmth.ttl == _DAY else warmth.ttl or usual) > plan.began

    def _has_marker_to_read(self, known: list[Match]) -> bool:
        """Anthropic reads only where an earlier request had a marker, and looks only a little way back for it."""
        keys, entries = self._prompt.keys, {match.position: match.entry for match in self._plan.history.matches}
        written = [match.position for match in known if any(warmth.is_marked for warmth in match.entry.warm)]
        for marker in self._plan.markers or keys.breakpoints():
            if any(0 <= marker - position < LOOK_BACK for position in written):
                return True
            # Not every position has an entry. A marker in the known part has probably been there before.
            if (
                marker < known[0].position
                and marker not in entries
                and keys.sizes[marker] >= HIT_SHARE * keys.sizes[-1]
            ):
                return True
        return False

    def _changed_setting(self, earlier: Mapping[str, int] | None) -> Explanation | None:
        now = self._prompt.settings
        if earlier is None or earlier == now:
            return None
        return Explanation(Cause.CHANGED, min(name for name in {*earlier, *now} if earlier.get(name) != now.get(name)))

    def _changed_node(self) -> Explanation | None:
        node = self._prompt.keys.first_changed_node(self._previous.node_ends) if self._previous else None
        return Explanation(Cause.CHANGED, node) if node else None

    def _tokens_in(self, size: int) -> float:
        return self._reading.tokens * size / self._prompt.keys.sizes[-1]
