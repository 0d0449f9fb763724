"""How the admin's pages spell money, shares, times and interfaces."""

import time
from decimal import Decimal

from django.template import Library

from cachecore.admin.wording import duration, interface_label
from gateway.ledger.money import plain

register = Library()
register.filter(interface_label)


@register.filter
def time_left(expires: float) -> str:
    seconds = expires - time.time()
    return f"{duration(seconds)} left" if seconds > 0 else f"expired {duration(-seconds)} ago"


@register.filter
def percent(share: float | None) -> str:
    """Only all reads as 100%, and only none as 0%."""
    if share is None:
        return "\N{EN DASH}"
    if share in (0, 1):
        return f"{share:.0%}"
    exact = (text for text in (f"{share:.0%}", f"{share:.1%}") if float(text[:-1]) not in (0, 100))
    return next(exact, "<0.1%" if share < 0.5 else ">99.9%")


@register.filter
def dollars(amount: Decimal | float) -> str:
    """Rounds to cents, or to two significant digits if cents would hide the amount."""
    size = abs(Decimal(amount))
    places = max(2, 1 - size.adjusted()) if size else 2
    whole, fraction = f"{size:,.{places}f}".split(".")
    sign = "\N{MINUS SIGN}" if amount < 0 else ""
    return f"{sign}${whole}.{fraction[:2]}{fraction[2:].rstrip('0')}"


@register.filter
def round_dollars(amount: float) -> str:
    return dollars(amount).removesuffix(".00")


@register.filter
def exact_dollars(amount: Decimal | str) -> str:
    whole, _, fraction = plain(abs(Decimal(amount))).partition(".")
    return f"{'-' if Decimal(amount) < 0 else ''}${whole}.{fraction:0<2}"


@register.filter
def percent_of(part: int | None, whole: int | None) -> str:
    """It rounds down, so that only all reads as 100%."""
    return f"{100 * part // whole}%" if whole and part is not None else ""
