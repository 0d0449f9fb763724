"""Why a provider read less than half of a request from its cache. Pure. docs/ledger.md lists the rules in order."""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

from cachecore.keys import BYTES_PER_TOKEN
from cachecore.routing.caching import Forecast
from cachecore.routing.entries import History, Match, Session
from cachecore.routing.plan import Step
from cachecore.routing.request import Request, RouteKind

HIT_SHARE = 0.5
TELLING_SHARE = 0.25  # A known prefix below this share of the prompt explains nothing: the request is mostly new.

HIGHEST_MIN_TOKENS = 4096  # Some of Anthropic's models cache nothing shorter, by its guide to prompt caching.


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

    @classmethod
    def of(cls, request: Request, cache: Forecast) -> "CacheUse":
        """Only a write that the request asks for is foreseen, by a marker or a long lifetime."""
        total = request.tokens * BYTES_PER_TOKEN or 1
        is_asked = cache.marked is not None or cache.writes_long
        return cls(cache.readable / total, is_asked * (cache.cacheable - cache.readable) / total, cache.writes_long)


class Explanation(NamedTuple):
    cause: Cause
    changed_node: str = ""  # A node of the prompt, or a setting.


_CAUSE_OF_MOVE = {
    RouteKind.FORCED: Cause.FORCED,
    RouteKind.BOUND: Cause.FORCED,
    RouteKind.SPREAD: Cause.SPREAD,
    RouteKind.RETURNED: Cause.SPREAD,
}


def explain(request: Request, history: History, step: Step, reading: Reading, continues_stored: bool) -> Explanation:
    if reading.cache_read and reading.cache_read >= HIT_SHARE * reading.tokens:
        return Explanation(Cause.HIT)
    return _Miss(request, history, step, reading).explain(continues_stored)


class _Miss:
    def __init__(self, request: Request, history: History, step: Step, reading: Reading) -> None:
        self._prompt, self._history, self._step, self._reading = request.prompt, history, step, reading
        session = history.session
        self._previous: Session | None = session if session and session.agent == request.agent else None

    def explain(self, continues_stored: bool) -> Explanation:
        reading, prompt = self._reading, self._prompt
        if reading.changed:
            return Explanation(Cause.CHANGED, reading.changed)
        if self._is_too_short():
            return Explanation(Cause.SHORT)
        if continues_stored:  # The history is at the provider, so the body says nothing about it.
            changed = self._changed_setting(self._previous.settings if self._previous else None)
            return changed or Explanation(Cause.NEW if reading.cache_read else Cause.PROVIDER)
        if prompt.last_candidate is None and prompt.keys:
            return Explanation(Cause.UNMARKED)
        if prompt.last_candidate is None or not self._history.is_known:
            return Explanation(Cause.FORCED if self._step.kind is RouteKind.FORCED else Cause.UNROUTED)
        if known := [match for match in self._history.matches if self._is_telling(match)]:
            return self._despite(known)
        if changed := self._changed_node():
            return changed
        # Without automatic caching nothing past the last marker is looked up, but a session shows that it repeats.
        stops_early = prompt.keys.sizes[prompt.last_candidate] < HIT_SHARE * prompt.keys.sizes[-1]
        return Explanation(Cause.UNMARKED if self._previous and stops_early else Cause.NEW)

    def _despite(self, known: list[Match]) -> Explanation:
        """Explains the miss of a prompt that was mostly served before. The longest match comes first."""
        target, kind, cache, began = self._step.target, self._step.kind, self._step.cache, self._step.began
        written = next((match for match in known if any(pin.cached_until for pin in match.entry.warm)), None)
        if not written or cache.cacheable < min(known[0].size, HIT_SHARE * self._prompt.keys.sizes[-1]):
            return Explanation(Cause.UNMARKED)
        kept = {pin.upstream: pin for pin in written.entry.warm if pin.is_cached(began)}
        if not kept:
            return Explanation(Cause.EXPIRED)
        earlier = known[0].entry.settings
        if changed := self._changed_setting(self._previous.settings if earlier is None and self._previous else earlier):
            return changed
        if target.id not in kept:
            usual = Cause.FAILOVER if written.entry.expires > began else Cause.UNROUTED
            return Explanation(_CAUSE_OF_MOVE.get(kind, usual))
        if changed := self._changed_node():
            return changed
        warm_tokens = self._tokens_in(written.size)
        if not self._reading.cache_read and warm_tokens < target.cache_rules.minimum_tokens:
            return Explanation(Cause.SHORT)
        if not cache.reaches(written.position):
            return Explanation(Cause.UNMARKED)
        got_what_was_warm = self._reading.cache_read >= warm_tokens / 2
        return Explanation(Cause.NEW if got_what_was_warm else Cause.PROVIDER)

    def _is_too_short(self) -> bool:
        """Anthropic writes whatever is marked and long enough, so a marked prompt that it did not write was not."""
        (tokens, read, written, _), rules = self._reading, self._step.target.cache_rules
        if read or written:
            return False
        if written == 0 and rules.needs_markers and self._step.cache.marked:
            marked = self._tokens_in(self._step.cache.cacheable)
            return tokens < rules.minimum_tokens or HIT_SHARE * tokens <= marked < HIGHEST_MIN_TOKENS
        return tokens < rules.minimum_tokens

    def _is_telling(self, match: Match) -> bool:
        return match.size >= (HIT_SHARE if match.is_shared() else TELLING_SHARE) * self._prompt.keys.sizes[-1]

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
