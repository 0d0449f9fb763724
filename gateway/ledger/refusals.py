"""What a client is told when a limit does not admit its request. Pure."""

from decimal import Decimal

from gateway.interfaces.errors import ProxyError, quoted, rate_limited
from gateway.ledger.limits import Excess
from gateway.ledger.money import plain


def over_limit(excess: Excess, project: str, deployment: str) -> ProxyError:
    measure, period, amount, per, _ = excess.limit
    scope = "all deployments" if measure == "cost" else quoted(deployment)
    limit = f"${plain(Decimal(amount))} per {period}" if measure == "cost" else f"{amount} {measure} per {period}"
    if not amount:
        return ProxyError(403, "permission_denied", f"This key's role allows {limit} on {scope}.")
    payer = f"Project {quoted(project)}" if per == "project" else f"This {per}"
    message = f"{payer} has reached its {measure} limit of {limit} on {scope}"
    if excess.is_provisional:
        message += ", if its requests under way are counted by an estimate. Try again when some have ended."
        headers = {"retry-after": str(excess.retry_after), "x-should-retry": "true"}
        return ProxyError(429, "rate_limit_exceeded", message, headers)
    # Codex sleeps out any Retry-After in silence, unless it sees OpenAI's code for a spent budget.
    code = "rate_limit_exceeded" if period == "minute" else "insufficient_quota"
    return rate_limited(code, f"{message}.", excess.retry_after, is_long=period != "minute")
