"""The exact cost of a request, and what caching saved of it. Pure."""

from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple

from gateway.interfaces.usage import Usage, dig
from models_config.interfaces import Interface
from models_config.prices import Prices, Rate, RateTree


class Bill(NamedTuple):
    cost: Decimal
    saved: Decimal  # Negative where a cache was written and not yet read.


def bill(usage: Usage, prices: Prices, interface: Interface) -> Bill:
    cost = _cost(usage, prices, interface)
    uncached = replace(usage, cache_read=0, cache_write=0, cache_write_long=0)
    return Bill(cost, _cost(uncached, prices, interface) - cost)


def _cost(usage: Usage, prices: Prices, interface: Interface) -> Decimal:
    short_ttl, long_ttl = ("5m", "1h") if interface is Interface.MESSAGES else ("30m", "12h")
    read, written = usage.cache_read or 0, usage.cache_write or 0
    long_written = min(usage.cache_write_long or 0, written)
    overall_ttl = long_ttl if long_written else short_ttl if written else None

    def rate(*choices: Rate, ttl: str | None = overall_ttl) -> Decimal:
        for choice in choices:
            if (resolved := _resolve(choice, usage, ttl)) is not None:
                return resolved
        return Decimal(0)

    return (
        max((usage.input or 0) - read - written, 0) * rate(prices.prompt)
        + read * rate(prices.cache_read, prices.prompt)
        + (written - long_written) * rate(prices.cache_write, prices.prompt, ttl=short_ttl)
        + long_written * rate(prices.cache_write_long, prices.cache_write, prices.prompt, ttl=long_ttl)
        + (usage.output or 0) * rate(prices.completion)
    )


def _resolve(rate: Rate, usage: Usage, ttl: str | None) -> Decimal | None:
    while isinstance(rate, RateTree):
        facts = {
            "ttl": ttl,
            "promptTokens": usage.input,
            "cachedReadTokens": usage.cache_read,
            "cachedWriteTokens": usage.cache_write,
            "serviceTier": usage.service_tier,
            "$": {"service_tier": usage.service_tier, "usage": usage.reported},
        }
        rate = rate.if_true if rate.holds_for(dig(facts, *rate.field.split("."))) else rate.if_false
    return rate
