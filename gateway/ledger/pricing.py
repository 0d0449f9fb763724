"""The exact cost of a request, what caching saved of it, and what could not be priced. Pure."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import NamedTuple

from msgspec.structs import replace

from gateway.interfaces.errors import quoted
from gateway.interfaces.usage import Usage, dig
from models_config.interfaces import Interface
from models_config.prices import FREE, Prices, Rate, RateTree

ZERO = Decimal(0)
USUAL_SEARCH_PRICE = Decimal("0.01")  # Anthropic and OpenAI both list $10 for a thousand searches.
_TIERS_WITH_OWN_RATES = ("priority", "fast", "ultrafast", "flex", "batch")
_TIER_FIELDS = frozenset({"serviceTier", "$.service_tier", "$.usage.service_tier"})


class Bill(NamedTuple):
    cost: Decimal
    saved: Decimal  # It is negative where a cache was written and not yet read.
    unpriced: tuple[str, ...] = ()  # What was reported and has no price, in words.
    guessed: Decimal = ZERO  # What that may cost on top.


def bill(usage: Usage, prices: Prices, interface: Interface, by_model: Mapping[str, Prices] = {}) -> Bill:
    """A step on another model has that model's prices. Where those are not known, the request's own stand in."""
    cost = saved = guessed = ZERO
    unpriced = list(usage.extras)
    for step in usage.steps or (usage,):
        if step.model and step.model not in by_model:
            unpriced.append(f"the model {quoted(step.model)}")
        step_prices = by_model.get(step.model, prices)
        cost += (step_cost := token_cost(step, step_prices, interface))
        if step.cache_read or step.cache_write:
            uncached = replace(step, cache_read=0, cache_write=0, cache_write_long=0)
            saved += token_cost(uncached, step_prices, interface) - step_cost
    if usage.web_searches:
        search_price = _resolve(prices.web_search, usage, None)
        if search_price is None:
            unpriced.append("web search")
            guessed = usage.web_searches * USUAL_SEARCH_PRICE
        else:
            cost += usage.web_searches * search_price
    unpriced += _without_rate(usage, prices)
    return Bill(cost, saved, tuple(dict.fromkeys(unpriced)) if unpriced and prices != FREE else (), guessed)


def token_cost(usage: Usage, prices: Prices, interface: Interface) -> Decimal:
    read, written = usage.cache_read or 0, usage.cache_write or 0
    long_written = min(usage.cache_write_long or 0, written)
    short_ttl, long_ttl = ("5m", "1h") if interface is Interface.MESSAGES else ("30m", "12h")
    overall_ttl = long_ttl if long_written else short_ttl if written else None
    cost = ZERO
    for tokens, ttl, choices in (
        ((usage.input or 0) - read - written, overall_ttl, (prices.prompt,)),
        (read, overall_ttl, (prices.cache_read, prices.prompt)),
        (written - long_written, short_ttl, (prices.cache_write, prices.prompt)),
        (long_written, long_ttl, (prices.cache_write_long, prices.cache_write, prices.prompt)),
        (usage.output or 0, overall_ttl, (prices.completion,)),
    ):
        for choice in choices if tokens > 0 else ():
            if (rate := _resolve(choice, usage, ttl)) is not None:
                cost += tokens * rate
                break
    return cost


def _without_rate(usage: Usage, prices: Prices) -> Iterator[str]:
    """A premium that the usage names counts as priced if a price tree tests for it."""
    if usage.input and prices.prompt is None:
        yield "input"
    if usage.output and prices.completion is None:
        yield "output"
    if usage.service_tier in _TIERS_WITH_OWN_RATES and _TIER_FIELDS.isdisjoint(_tested_fields(prices.prompt)):
        yield f"the {usage.service_tier} tier"
    if usage.reported.get("speed") == "fast" and "$.usage.speed" not in _tested_fields(prices.prompt):
        yield "fast mode"
    if usage.reported.get("inference_geo") == "us" and "$.usage.inference_geo" not in _tested_fields(prices.prompt):
        yield "inference in the US"


def _tested_fields(rate: Rate) -> set[str]:
    if not isinstance(rate, RateTree):
        return set()
    return {rate.field} | _tested_fields(rate.if_true) | _tested_fields(rate.if_false)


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
