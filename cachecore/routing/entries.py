"""What is stored for a prefix, and how a good answer changes it. Pure."""

import math
from collections.abc import Collection
from functools import lru_cache
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from cachecore.keys import NodeEnd
from cachecore.shapes import Prompt

# An expired tip stays this long, so that a miss can be told "expired" and not "new".
LINGER_SECONDS = 3600
KEPT_MATCH_TIMES = 8
MAX_MATCHES_OF_OWN_PREFIX = 2


class Pin(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """One upstream's hold on a prefix. It may outlast the upstream's cache, and is then only a preference."""

    upstream: str
    expires: float
    confirmed_until: float = 0  # An adapter's confirmation has its own expiry, which nothing else extends.
    metadata: str | None = None
    used_at: float = 0  # When the latest request for it began.
    cached_until: float = 0  # It is zero if the upstream has been sent the prefix, but was never asked to cache it.
    refreshed_until: float = 0

    def renewed(self, by: "Pin") -> "Pin":
        is_later = by.expires >= self.expires and by.used_at >= self.used_at and by.cached_until >= self.cached_until
        if is_later and not (self.confirmed_until or self.refreshed_until):
            return by
        used_at, cached_until = max(by.used_at, self.used_at), max(by.cached_until, self.cached_until)
        return replace(self, expires=max(by.expires, self.expires), used_at=used_at, cached_until=cached_until)

    def is_cached(self, now: float) -> bool:
        return now < self.cached_until or now < self.refreshed_until


class Entry(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    deployment: str
    interface: str
    project: str
    path: str
    matches: int = 0  # Successful requests whose longest match this was.
    warm: tuple[Pin, ...] = ()  # The upstream that last served it comes first.
    conversation: str = ""  # The one conversation that has pinned it. It is empty once two have.
    ends_turn: bool = False  # It was the tip of some request.
    settings: dict[str, int] | None = None  # Of the latest such request.
    created_at: int = 0
    matched_at: tuple[int, ...] = ()  # The times of the latest matches, the newest first.

    @property
    def expires(self) -> float:
        return self.warm[0].expires if len(self.warm) == 1 else max([0, *map(attrgetter("expires"), self.warm)])

    @property
    def used_at(self) -> float:
        return self.warm[0].used_at if len(self.warm) == 1 else max([0, *map(attrgetter("used_at"), self.warm)])

    def pin_on(self, upstream: str, now: float) -> Pin | None:
        for pin in self.warm:
            if pin.upstream == upstream and pin.expires > now:
                return pin
        return None

    def confirmation(self, upstream: str, now: float) -> Pin | None:
        return next((each for each in self.warm if each.upstream == upstream and each.confirmed_until > now), None)

    def pinned(self, pin: Pin, now: float, conversation: str = "") -> "Entry":
        """A confirmed pin replaces the upstream's record. Any other renews it, and never shortens it."""
        others, is_live = [], False
        for old in self.warm:
            if old.expires <= now:
                continue
            is_live = True
            if 0 < old.confirmed_until <= now:
                old = replace(old, confirmed_until=0, metadata=None)
            if old.upstream != pin.upstream:
                others.append(old)
            elif not pin.confirmed_until:
                pin = old.renewed(pin)
        if not is_live:
            return replace(self, warm=(pin,), conversation=conversation, matches=0, created_at=int(now))
        owner = conversation if self.conversation == conversation else ""
        return replace(self, warm=(pin, *others), conversation=owner)

    def matched(self, now: float) -> "Entry":
        return replace(self, matches=self.matches + 1, matched_at=(int(now), *self.matched_at[: KEPT_MATCH_TIMES - 1]))


class Session(msgspec.Struct, frozen=True):
    """A client session's previous request."""

    upstream: str
    node_ends: list[NodeEnd]
    agent: int = 0  # Subagents share their parent's session, but each has a prompt of its own.
    deployment: str = ""
    interface: str = ""
    project: str = ""
    conversation: str = ""
    settings: dict[str, int] = {}


class Match(msgspec.Struct, frozen=True):
    """A stored entry for one of a request's prefixes. It may have expired."""

    position: int
    size: int
    entry: Entry
    hash: str = ""
    offset: int = 0  # If set, the prefix ends inside the position.

    def is_shared(self, rivals: int = 0) -> bool:
        """`rivals` are unanswered requests with the same longest match. Without them a burst would all go one way."""
        return self.entry.matches + rivals > MAX_MATCHES_OF_OWN_PREFIX


class History(msgspec.Struct, frozen=True):
    """What earlier requests left behind for this one."""

    matches: list[Match]  # The longest comes first.
    session: Session | None = None
    is_known: bool = True  # Redis answered.
    unanswered: tuple[str, ...] = ()  # An upstream for each time that this same request was left without an answer.
    flushed: str = ""  # The conversation that it would have continued, had support not flushed it.

    def conversation(self, prompt: Prompt) -> str | None:
        """The id under which this request's earlier turns were pinned. Support flushes a conversation by it."""
        whole = [match for match in self.matches if not match.offset] if prompt.opening_size else []
        if not (whole and (owner := (longest := whole[0]).entry.conversation)):
            return None
        is_in_session = self.session is not None and self.session.conversation == owner
        if longest.size <= prompt.opening_size:  # Many can start alike, so only the first to go on keeps the id.
            return owner if (longest.entry.ends_turn or is_in_session) and not longest.entry.matches else None
        has_earlier_turn = any(each.entry.ends_turn and each.entry.conversation == owner for each in whole)
        # A turn that ended in the time never comes again, but its reply and a further message do.
        has_later_turn = len(prompt.keys) - longest.position > 3 and not longest.is_shared()
        return owner if has_earlier_turn or has_later_turn or is_in_session else None

    def owners(self, before: float = math.inf) -> set[str]:
        """The conversations whose flush at that time would change where this request goes."""
        longest = self.matches[0].entry if self.matches else None
        owners = {self.session.conversation if self.session else ""}
        if longest:
            (owners.add if longest.used_at <= before else owners.discard)(longest.conversation)
        return owners - {""}

    def after_flush(self, flushed: Collection[str]) -> "History":
        if self.matches and (owner := self.matches[0].entry.conversation) in flushed:
            return replace(self, matches=[], session=None, flushed=owner)
        return replace(self, session=None) if self.session and self.session.conversation in flushed else self


@lru_cache(maxsize=4096)
def positions_to_pin(tip: int) -> frozenset[int]:
    """The tip, and the 1st, 2nd, 4th ... position from each end, so that edits and branches find home."""
    positions, step = {tip}, 1
    while step <= tip:
        positions.update((step - 1, tip - step))
        step *= 2
    return frozenset(positions)
