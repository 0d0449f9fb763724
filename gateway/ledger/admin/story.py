"""A ledger row in plain words. Pure."""

from decimal import Decimal
from typing import NamedTuple

from cachecore.routing.causes import Cause
from cachecore.routing.placement import RouteKind
from gateway.ledger.admin.search import Totals
from gateway.ledger.models import Request
from gateway.ledger.money import plain
from gateway.ledger.rows import Outcome
from models_config.interfaces import Operation


class Verdict(NamedTuple):
    headline: str
    why: str
    advice: str = ""


_VERDICTS: dict[str, Verdict] = {
    Cause.HIT: Verdict("Cached", "The provider read at least half of the input from its cache."),
    Cause.NEW: Verdict(
        "Not cached: the prompt was new",
        "The gateway knew of no warm prefix that covers much of this prompt. That is normal for a first turn, after a "
        "large addition, and after a flush.",
        "If this was a later turn, its start has changed, or it came with another project's key. Keep what varies, "
        "such as the time, at the end of the prompt. Comparing two request bodies shows where they part.",
    ),
    Cause.EXPIRED: Verdict(
        "Not cached: the prefix had expired",
        "This prompt had been served before, but its lifetime ran out before this request came.",
        "Send the next turn sooner, or ask for a longer lifetime: “ttl” in “cache_control” on Messages, "
        "“prompt_cache_retention” on OpenAI's interfaces. If the provider keeps prompts for longer than the gateway "
        "assumes, an operator can raise the deployment's pin lifetime.",
    ),
    Cause.FAILOVER: Verdict(
        "Not cached: it had to go to another upstream",
        "The upstream that should have served it failed or was out of service, and this one did not have the prompt. "
        "The conversation now stays here.",
        "A client that would rather wait for its own upstream can send “X-DIAL-CACHE-POLICY: cache-priority”. If this "
        "happens often, an operator should check that upstream's health and rate limits.",
    ),
    Cause.SPREAD: Verdict(
        "Not cached: it was moved to even out the load",
        "The upstream on which its prefix was warm was much busier than this one. The prefix is now warm here too.",
        "Nothing needs to change: a busy prefix costs one miss for each upstream that it is copied to.",
    ),
    Cause.CHANGED: Verdict(
        "Not cached: “{node}” changed",
        "The previous request of the same client session had another prefix. The first difference is in “{node}”, and "
        "a provider can reuse nothing after a difference.",
        "Keep “{node}” the same from turn to turn, in the same order, and only add to the end of the conversation. "
        "Comparing the two request bodies shows the exact position.",
    ),
    Cause.UNMARKED: Verdict(
        "Not cached: the request has no cache marker",
        "This provider or deployment caches only a prefix that the request marks.",
        "Mark the end of the part that repeats: “cache_control” on a block or at the top level on Messages, "
        "“prompt_cache_breakpoint” or DIAL's “custom_fields.cache_breakpoint” on chat completions.",
    ),
    Cause.PROVIDER: Verdict(
        "Not cached: the provider missed",
        "The request went to the upstream that had served its prefix, and the provider still read less than half from "
        "its cache.",
        "Check that the prompt is above the model's minimum for caching, and that settings such as thinking or tool "
        "choice stay the same. A provider may also drop a prompt early, which routing cannot prevent.",
    ),
    Cause.UNKNOWN: Verdict(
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
    RouteKind.BOUND: "It names a stored response or encrypted content, which only {here} can read, so it went there.",
    RouteKind.FORCED: "The client chose {here} with the X-UPSTREAM-ID header.",
    RouteKind.FAILOVER: "It went to {first} first, which failed, and ended on {here}.",
}
_UNANSWERED: dict[str, Verdict] = {
    Outcome.REFUSED: Verdict("Refused by the gateway", "The client got status {status}. No upstream was called."),
    Outcome.FAILED: Verdict("Failed", "No upstream gave a good answer. The client got status {status}."),
    Outcome.BROKEN: Verdict("Broken off", "The answer began and did not end."),
    Outcome.ABANDONED: Verdict("Abandoned", "The client left before the answer was complete."),
}
_RUN_MODEL = {operation.ledger_name for operation in Operation if operation.runs_model}


def verdicts(row: Request) -> list[Verdict]:
    """What went wrong, if anything did, and what became of the cache, if that can be said."""
    told = []
    if row.outcome in _UNANSWERED:
        told.append(_UNANSWERED[row.outcome])
    elif row.operation not in _RUN_MODEL:
        told.append(Verdict("Nothing to cache", "This kind of request runs no model."))
    if row.cause in _VERDICTS and (row.cause != Cause.UNKNOWN or not told):
        told.append(_VERDICTS[row.cause])
    return [Verdict(*(text.format(node=row.changed_node, status=row.status) for text in each)) for each in told]


def route_story(row: Request) -> str:
    first = row.attempt_log[0]["upstream"] if row.attempt_log else row.upstream
    return _ROUTES.get(row.route, "").format(here=f"“{row.upstream}”", first=f"“{first}”")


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
