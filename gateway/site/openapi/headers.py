"""The headers that Warmgate reads and adds."""

from typing import Any

from cachecore.routing.placement import RouteKind
from cachecore.routing.plan import MAX_WAIT_SECONDS, CachePolicy

KEY_SCHEMES = {
    "bearer": {"type": "http", "scheme": "bearer", "description": "A client key. Any one of the three forms will do."},
    "api-key": {"type": "apiKey", "in": "header", "name": "api-key"},
    "x-api-key": {"type": "apiKey", "in": "header", "name": "x-api-key"},
}


def _header(description: str, kind: str = "string", **schema: object) -> dict[str, Any]:
    return {"description": description, "schema": {"type": kind, **schema}}


def _parameter(name: str, description: str, **schema: Any) -> dict[str, Any]:
    return {"name": name, "in": "header", **_header(description, **schema)}


CACHE_POLICY = _parameter(
    "X-DIAL-CACHE-POLICY",
    f"What follows when the pinned upstream fails. `{CachePolicy.AVAILABILITY}` tries each other upstream once. "
    f"`{CachePolicy.CACHE}` tries the same one again, and waits up to {MAX_WAIT_SECONDS} seconds in all. "
    f"The default is `{CachePolicy.AVAILABILITY}`, unless the deployment sets another.",
    enum=list(CachePolicy),
)
UPSTREAM_ID = _parameter(
    "X-UPSTREAM-ID", "Sends the request to this upstream, in one attempt. An unknown or disabled id gets 400."
)
ANTHROPIC_VERSION = _parameter("anthropic-version", "Passed on. Anthropic requires it.", example="2023-06-01")

OF_EVERY_ANSWER = {"X-Warmgate-Request-Id": _header("Names the request in the ledger, the log and the admin.")}
OF_RELAYED_ANSWER = OF_EVERY_ANSWER | {
    "X-Warmgate-Upstream": _header("The id of the upstream that answered."),
    "X-Warmgate-Route": _header(
        "Why it was chosen. `new`: nothing was warm. `pinned`: the prefix or the session was there. "
        "`spread`: the warm upstream was too busy. `bound`: it holds stored state that the request names. "
        "`forced`: X-UPSTREAM-ID. `failover`: the first choice failed.",
        enum=list(RouteKind),
    ),
    "X-UPSTREAM-ATTEMPTS": _header("The number of upstream calls, from 1.", "integer"),
}
RETRY_AFTER = {"Retry-After": _header("When to try again: in seconds, unless an upstream gave a date.")}
