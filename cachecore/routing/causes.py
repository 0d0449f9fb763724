"""Why a provider read less than half of a request from its cache. Pure."""

from enum import StrEnum
from typing import NamedTuple

from cachecore.routing.entries import Match
from cachecore.routing.placement import RouteKind, is_shared
from cachecore.routing.plan import Plan

# A known prefix below this share of the prompt explains nothing: the request is mostly new.
TELLING_SHARE = 0.25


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


class Explanation(NamedTuple):
    cause: Cause
    changed_node: str = ""


def explain(plan: Plan, read_share: float | None, continues_stored: bool, asked_at: float) -> Explanation:
    """`read_share` is the part of the input that came from the cache, if the provider said."""
    kind, upstream, (matches, previous, _) = plan.kind, plan.target.id, plan.history
    if read_share is None:
        return Explanation(Cause.UNKNOWN)
    if read_share >= 0.5:
        return Explanation(Cause.HIT)
    if kind in (RouteKind.FAILOVER, RouteKind.SPREAD):
        return Explanation(Cause(kind))
    if continues_stored:  # The history is at the provider, so the body says nothing about it.
        return Explanation(Cause.PROVIDER)
    prompt = plan.demand.prompt
    if prompt.last_candidate is None:
        return Explanation(Cause.UNMARKED if prompt.lacks_needed_marker else Cause.NEW)

    def share(match: Match) -> float:
        return match.size / prompt.keys.sizes[-1]

    def is_telling(match: Match) -> bool:
        return share(match) >= (0.5 if is_shared(match) else TELLING_SHARE)

    known = matches[0] if matches else None
    if known and is_telling(known):
        warm_on = known.entry.warm_upstreams(asked_at)
        if not warm_on:
            return Explanation(Cause.EXPIRED)
        if upstream not in warm_on and kind in (RouteKind.NEW, RouteKind.PINNED):  # Its home was out of service.
            return Explanation(Cause.FAILOVER)
    if (
        previous
        and previous.agent == plan.demand.agent
        and (node := prompt.keys.first_changed_node(previous.node_ends))
    ):
        return Explanation(Cause.CHANGED, node)
    warm_here = next((match for match in matches if upstream in match.entry.warm_upstreams(asked_at)), None)
    if not warm_here or not is_telling(warm_here):
        return Explanation(Cause.NEW)
    if prompt.lacks_needed_marker:
        return Explanation(Cause.UNMARKED)
    got_what_was_warm = share(warm_here) < 0.5 and read_share >= share(warm_here) / 2
    return Explanation(Cause.NEW if got_what_was_warm else Cause.PROVIDER)
