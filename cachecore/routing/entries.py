"""What is stored for a prefix, and how a good answer changes it. Pure."""

from typing import NamedTuple

import msgspec

from cachecore.keys import NodeEnd

# An expired tip stays this long, so that a miss can be told "expired" and not "new".
LINGER_SECONDS = 3600


class Warmth(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """One upstream's hold on a prefix. An adapter's confirmation has its own expiry, which nothing else extends."""

    upstream: str
    expires: float
    confirmed_until: float = 0
    metadata: str | None = None


class Entry(msgspec.Struct, frozen=True, gc=False):
    deployment: str
    interface: str
    project: str
    path: str
    matches: int = 0  # Successful requests whose longest match this was.
    warm: tuple[Warmth, ...] = ()  # The upstream that last served it comes first.

    @property
    def expires(self) -> float:
        return max((warmth.expires for warmth in self.warm), default=0)

    def warm_upstreams(self, now: float) -> list[str]:
        return [warmth.upstream for warmth in self.warm if warmth.expires > now]

    def confirmation(self, upstream: str, now: float) -> Warmth | None:
        return next((each for each in self.warm if each.upstream == upstream and each.confirmed_until > now), None)

    def pinned(self, pin: Warmth, now: float, *, matched: bool) -> "Entry":
        """A confirmed pin replaces the upstream's record. Any other renews it, and never shortens it."""
        others = []
        for warmth in self.warm:
            if warmth.expires <= now:
                continue
            if 0 < warmth.confirmed_until <= now:
                warmth = Warmth(warmth.upstream, warmth.expires)
            if warmth.upstream != pin.upstream:
                others.append(warmth)
            elif not pin.confirmed_until:
                pin = Warmth(pin.upstream, max(pin.expires, warmth.expires), warmth.confirmed_until, warmth.metadata)
        matches = (self.matches if self.expires > now else 0) + matched
        return Entry(self.deployment, self.interface, self.project, self.path, matches, (pin, *others))


class Session(msgspec.Struct, frozen=True):
    """A client session's previous request."""

    upstream: str
    node_ends: list[NodeEnd]
    agent: int = 0  # Subagents share their parent's session, but each has a prompt of its own.
    deployment: str = ""
    interface: str = ""
    project: str = ""


class Match(NamedTuple):
    """A stored entry for one of a request's positions. It may have expired."""

    position: int
    size: int
    entry: Entry


class History(NamedTuple):
    """What earlier requests left behind for this one."""

    matches: list[Match]  # The longest comes first.
    session: Session | None = None


def positions_to_pin(tip: int, matched: int | None) -> list[int]:
    """The tip, the match, and the 1st, 2nd, 4th ... position from each end, so that edits and branches find home."""
    positions = {tip} if matched is None else {tip, matched}
    step = 1
    while step <= tip:
        positions.update((step - 1, tip - step))
        step *= 2
    return sorted(positions)
