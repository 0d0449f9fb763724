"""Each route in plain words, for all the pages that name one. Pure."""

from cachecore.routing.request import RouteKind

ROUTES: dict[str, str] = {
    RouteKind.NEW: "No upstream in the best available tier is warm for it, so it takes the least loaded.",
    RouteKind.PINNED: "Its prefix is warm there, or its client session was last there.",
    RouteKind.SPREAD: "Its usual upstream is much busier than this one.",
    RouteKind.BOUND: "It names a stored response or encrypted content, which only this upstream's account can read.",
    RouteKind.FORCED: "The X-UPSTREAM-ID header chooses this upstream.",
    RouteKind.FAILOVER: "Its first choice has failed, has no room or is out of service.",
    RouteKind.RETURNED: "It had spilled to a higher tier. This upstream is in a lower one, has room and is no dearer.",
}
