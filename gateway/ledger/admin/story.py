"""A ledger row in plain words. Pure."""

from decimal import Decimal
from typing import NamedTuple

import msgspec

from cachecore.routing.causes import Cause
from cachecore.routing.placement import RouteKind
from gateway.ledger.admin.search import Totals
from gateway.ledger.models import Request
from gateway.ledger.money import plain
from gateway.ledger.rows import Attempt, Outcome, Waited
from models_config.interfaces import Interface, Operation


class Finding(NamedTuple):
    headline: str
    why: str
    advice: str = ""


_CAUSES: dict[str, Finding] = {
    Cause.HIT: Finding("Cached", "The provider read at least half of the input from its cache."),
    Cause.NEW: Finding(
        "Not cached: the prompt was new",
        "The gateway knew of no warm prefix that covers much of this prompt. That is normal for a first turn, after a "
        "large addition, and after a flush.",
        "If this was a later turn, its start has changed, or it came with another project's key. Keep what varies, "
        "such as the time, at the end of the prompt. Comparing two request bodies shows where they part.",
    ),
    Cause.EXPIRED: Finding(
        "Not cached: the prefix had expired",
        "This prompt had been served before, but the provider's cache lifetime ran out before this request came.",
        "Send the next turn sooner, or ask for a longer lifetime: “ttl” in “cache_control” on Messages, "
        "“prompt_cache_retention” on OpenAI's interfaces. On Messages an operator can set “cacheTtl” for all clients.",
    ),
    Cause.FAILOVER: Finding(
        "Not cached: it had to go to another upstream",
        "The upstream that should have served it failed, had no room or was out of service, and this one did not have "
        "the prompt.",
        "If this happens often, an operator should check that upstream's state and rate limits. Under the policy "
        "“cost-priority” a request waits for its warm upstream only if that is short beside what a move loses. A "
        "client that never wants to move can send “X-DIAL-CACHE-POLICY: cache-priority”.",
    ),
    Cause.SPREAD: Finding(
        "Not cached: it was moved to even out the load",
        "The upstream on which its prefix was warm was much busier than this one, or in a higher tier and no cheaper. "
        "The prefix is now warm here too.",
        "Nothing needs to change: a busy prefix costs one miss for each upstream that it is copied to.",
    ),
    Cause.CHANGED: Finding(
        "Not cached: “{node}” changed",
        "This request differs from the conversation's previous one in “{node}”. A provider can reuse nothing after a "
        "difference in the prompt, and some settings split its cache too.",
        "Keep “{node}” the same from turn to turn, in the same order, and only add to the end of the conversation. "
        "Comparing the two request bodies shows the difference.",
    ),
    Cause.UNMARKED: Finding(
        "Not cached: a cache marker is missing or too early",
        "This provider or deployment caches only up to a marker, and the request has none near the end of its prompt.",
        "Mark the end of the part that repeats: “cache_control” on a block or at the top level on Messages, "
        "“prompt_cache_breakpoint” or DIAL's “custom_fields.cache_breakpoint” on chat completions. With "
        "“cacheMarkers: auto” an operator can have Messages requests marked that have no marker.",
    ),
    Cause.SHORT: Finding(
        "Not cached: the prompt was too short",
        "A provider caches nothing below a minimum length, which is 512 to 4,096 tokens, depending on the model.",
        "Nothing needs to change: so short a prompt costs little.",
    ),
    Cause.FORCED: Finding(
        "Not cached: the client chose the upstream",
        "Its X-UPSTREAM-ID header sent it to an upstream that did not have the prompt.",
        "Leave the header out, so that the gateway can send the request to where its prefix is warm.",
    ),
    Cause.UNROUTED: Finding(
        "Not cached: it was not routed by its prompt",
        "The gateway did not know where the prompt was warm. Pinning is off for this deployment, Redis did not answer, "
        "or the pin ended before the provider's cache did.",
        "An operator should check that Redis is running, and the deployment's pinning and “pinSeconds”.",
    ),
    Cause.PROVIDER: Finding(
        "Not cached: the provider missed",
        "The request went to the upstream that had served its prefix, and the provider still read less than half from "
        "its cache. The gateway found no other cause.",
        "A provider may drop a prompt early, which routing cannot prevent. If this happens on every turn, compare two "
        "request bodies to rule out a change.",
    ),
    Cause.UNKNOWN: Finding(
        "Not known whether it was cached",
        "The provider did not say how many tokens it read from its cache.",
        "Check that the provider reports cached tokens. On a chat stream, the client or the deployment must ask for "
        "usage.",
    ),
}
_ROUTES: dict[str, str] = {
    RouteKind.NEW: "No upstream in the best available tier was warm for it, so it went to the least loaded, {here}.",
    RouteKind.PINNED: "It went to {here}, where its prefix was warm or its client session had last been.",
    RouteKind.SPREAD: "Its usual upstream was much busier than the others, so it went to the least loaded, {here}.",
    RouteKind.BOUND: "It names a stored response or encrypted content, which only the account of {here} can read.",
    RouteKind.RETURNED: "It had spilled to a higher tier, and returned to {here}, which had room and was no dearer.",
    RouteKind.FORCED: "The client chose {here} with the X-UPSTREAM-ID header.",
    RouteKind.FAILOVER: "It went to {first} first, which failed, and ended on {here}.",
}
_UNANSWERED: dict[str, Finding] = {
    Outcome.REFUSED: Finding("Refused by the gateway", "The client got status {status}. No upstream was called."),
    Outcome.FAILED: Finding("Failed", "No upstream gave a good answer. The client got status {status}."),
    Outcome.BROKEN: Finding("Broken off", "The answer began and did not end."),
    Outcome.ABANDONED: Finding("Abandoned", "The client left before the answer was complete."),
}
_FAULTS = {
    "request": "The request itself was at fault, so no other upstream was tried. The client has to change it.",
    "throttled": "The upstreams were over their rate limits. The client should try again later.",
    "account": "The upstream's account was at fault. An operator has to check its key, its credit and its models.",
    "server": "The provider's server was at fault. The client can try again.",
}
_WAITS = {
    "retry": "to try “{upstream}” again",
    "warm": "for room on “{upstream}”, where its prefix was warm",
    "room": "for an upstream to have room",
    "burst": "for another request, which was writing the same prefix to the cache",
}
_RUN_MODEL = {operation.ledger_name for operation in Operation if operation.runs_model}


def findings(row: Request) -> list[Finding]:
    """What went wrong, if anything did, and what became of the cache, if that can be said."""
    told = []
    if row.outcome in _UNANSWERED:
        told.append(_unanswered(row))
    elif row.operation not in _RUN_MODEL:
        told.append(Finding("Nothing to cache", "This kind of request runs no model."))
    elif row.interface == Interface.EMBEDDINGS:
        told.append(Finding("Nothing to cache", "Providers keep no prompt cache for embeddings."))
    if row.cause in _CAUSES and (row.cause != Cause.UNKNOWN or not told):
        told.append(_CAUSES[row.cause])
    return [Finding(*(text.format(node=row.changed_node, status=row.status) for text in each)) for each in told]


def _unanswered(row: Request) -> Finding:
    finding = _UNANSWERED[row.outcome]
    if row.outcome == Outcome.FAILED and row.status < 300:
        finding = finding._replace(why="The answer had status {status}, but it held an error.")
    failure = last_failure(row)
    return finding._replace(advice=_FAULTS.get(failure.verdict, "")) if failure else finding


def attempts(row: Request) -> list[Attempt]:
    return msgspec.convert(row.attempt_log, list[Attempt])


def last_failure(row: Request) -> Attempt | None:
    """Returns the attempt whose failure the client got. When all fail, that need not be the last one."""
    failed = [attempt for attempt in attempts(row) if attempt.has_failed and attempt.upstream == row.upstream]
    return failed[-1] if failed and row.outcome in (Outcome.FAILED, Outcome.BROKEN) else None


def waits(row: Request) -> list[str]:
    waited = msgspec.convert(row.waits, list[Waited])
    return [f"{each.ms:,} ms {_WAITS.get(each.reason, '').format(upstream=each.upstream)}" for each in waited]


def route_story(row: Request) -> str:
    called = [attempt.upstream for attempt in attempts(row)] or [row.upstream]
    if row.route == RouteKind.FAILOVER and len(set(called)) == 1:
        return f"Its first choice had no room or was out of service, so it went to “{called[0]}”."
    return _ROUTES.get(row.route, "").format(here=f"“{called[-1]}”", first=f"“{called[0]}”")


def cached_percent(row: Request | Totals) -> int | None:
    if not row.input_tokens or row.cache_read_tokens is None:
        return None
    return 100 * row.cache_read_tokens // row.input_tokens


def dollars(amount: Decimal | None) -> str:
    """Exact, with at least the cents."""
    if amount is None:
        return ""
    whole, _, fraction = plain(abs(amount)).partition(".")
    return f"{'-' if amount < 0 else ''}${whole}.{fraction:0<2}"
