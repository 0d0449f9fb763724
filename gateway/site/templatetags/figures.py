"""How the home page spells its numbers."""

from decimal import Decimal

from django.template import Library

register = Library()


@register.filter
def percent(share: float | None) -> str:
    return "\N{EN DASH}" if share is None else f"{share:.0%}"


@register.filter
def dollars(amount: Decimal | float) -> str:
    """Rounds to cents, or to two significant digits if cents would hide the amount."""
    size = abs(Decimal(amount))
    places = max(2, 1 - size.adjusted()) if size else 2
    whole, fraction = f"{size:,.{places}f}".split(".")
    sign = "\N{MINUS SIGN}" if amount < 0 else ""
    return f"{sign}${whole}.{fraction[:2]}{fraction[2:].rstrip('0')}"
