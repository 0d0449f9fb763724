"""What routing and the attempts tell the ledger: what a request may use, what it did use, and why it missed."""

import time

from cachecore.routing.causes import CacheUse, Reading, explain
from cachecore.routing.counterfactual import draws
from cachecore.routing.plan import Plan, Step
from gateway.interfaces.parsing import ParsedRequest
from gateway.interfaces.usage import Usage
from gateway.ledger import rows
from gateway.ledger.accounts import Forecast
from gateway.ledger.rows import Charge, Row
from gateway.proxy.attempts import Attempt
from models_config.interfaces import Interface


def logged(attempt: Attempt, arrived: float, fallback: str = "") -> rows.Attempt:
    ms, began_ms = ((attempt.opened or time.time()) - attempt.began) * 1000, (attempt.began - arrived) * 1000
    entry = rows.Attempt(attempt.target.id, attempt.status, ms=round(ms), began_ms=round(began_ms), deployment=fallback)
    if failure := attempt.failure:
        entry.problem, entry.verdict, entry.message = failure.reason, failure.verdict, failure.message
        entry.error_type, entry.error_code = failure.error_type, failure.error_code
    return entry


def forecast_of(plan: Plan, choices: int) -> Forecast:
    """Limits need the plan, because a warm prefix is cheap."""
    request, first = plan.request, plan.first.target
    targets = [first] if request.fixed else [target for target in request.service.targets if target.enabled]
    cached = CacheUse.of(request, plan.forecast(first))
    return Forecast(request.service, targets, request.tokens, cached, request.max_output_tokens, choices)


def charge_for(plan: Plan, step: Step, attempt: Attempt, usual_output: int) -> Charge:
    """`usual_output` is given for a background response, on which the provider goes on after it has answered."""
    request, reader, answer = plan.request, attempt.reader, attempt.answer
    charge = Charge(request.service, step.target, reader.usage, reader.usage_is_final)
    if charge.is_final:
        return charge
    if answer and answer.has_output and request.service.interface is not Interface.EMBEDDINGS:  # Vectors are no tokens.
        charge.rough_output_tokens = answer.rough_output_tokens
    if usual_output and reader.response_id:
        # Not its whole maximum: a cancelled response may never show its usage, and then the estimate stays.
        expected = min(usual_output, request.max_output_tokens or usual_output)
        charge.rough_output_tokens = max(charge.rough_output_tokens, expected)
    charge.response_id = reader.response_id if answer and answer.is_relayed else None
    charge.prompt_tokens, charge.max_output_tokens = request.tokens, request.max_output_tokens
    charge.cache_use = CacheUse.of(request, step.cache)
    charge.seconds = ((attempt.failure and attempt.opened) or time.time()) - attempt.began
    return charge


def explain_reads(row: Row, charge: Charge, plan: Plan, step: Step, usage: Usage, parsed: ParsedRequest) -> None:
    """Enters why the request missed, what routing saved, and how much of the prompt had come before."""
    request, history, own, began = plan.request, plan.history, usage.first_step, step.began
    if own.input is None or own.cache_read is None or not request.service.interface.node_order:
        return
    reading = Reading(own.input, own.cache_read, own.cache_write, usage.changed)
    row.cause, row.changed_node = explain(request, history, step, reading, parsed.continues_stored)
    charge.draws = draws(request, history, step, reading)
    if not history.matches:
        return
    total, lapsed_at = request.prompt.keys.sizes[-1], began - step.target.cache_rules.seconds
    unrefreshed = reread = recent = 0
    for match in history.matches:  # Each size is that of the longest match of its kind.
        entry, pin = match.entry, match.entry.pin_on(step.target.id, began)
        unrefreshed = unrefreshed or (match.size if pin and began < pin.cached_until else 0)
        reread = reread or (match.size if entry.matches else 0)
        recent = recent or (match.size if entry.used_at > lapsed_at else 0)
        if unrefreshed and reread and recent:
            break
    charge.known_share = history.matches[0].size / total
    charge.idle_seconds = max(began - history.matches[0].entry.used_at, 0)
    charge.reread_share, charge.recent_share = reread / total, recent / total
    charge.refreshed_share = max(step.cache.readable - unrefreshed, 0) / total
