"""The exact cost of a request, what caching saved of it, and what could not be priced. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from decimal import Decimal
from functools import lru_cache

import msgspec

from gateway.interfaces.errors import quoted
from gateway.interfaces.usage import Usage, dig
from gateway.ledger.rows import BILLED_COLUMNS, Billed, Charge, Row, user_name
from models_config.interfaces import Interface
from models_config.prices import FREE, Prices, Rate, RateTree

ZERO = Decimal(0)
MAX_REASON_LENGTH = 500
USUAL_SEARCH_PRICE = Decimal("0.01")  # Anthropic and OpenAI both list $10 for a thousand searches.
_TIERS_WITH_OWN_RATES = ("priority", "fast", "ultrafast", "flex", "batch")
_TIER_FIELDS = frozenset({"serviceTier", "$.service_tier", "$.usage.service_tier"})
_USAGE_FIELDS = {
    "promptTokens": "input",
    "cachedReadTokens": "cache_read",
    "cachedWriteTokens": "cache_write",
    "serviceTier": "service_tier",
}


class Rates(msgspec.Struct, frozen=True):
    """The prices of tokens for one usage, with any trees resolved."""

    plain: Decimal
    read: Decimal
    write: Decimal
    long_write: Decimal
    output: Decimal

    def cost(self, usage: Usage) -> Decimal:
        read, written = usage.cache_read or 0, usage.cache_write or 0
        if not (read or written):
            return self.uncached_cost(usage)
        long_written = min(usage.cache_write_long or 0, written)
        return (
            max((usage.input or 0) - read - written, 0) * self.plain
            + read * self.read
            + (written - long_written) * self.write
            + long_written * self.long_write
            + (usage.output or 0) * self.output
        )

    def uncached_cost(self, usage: Usage) -> Decimal:
        return (usage.input or 0) * self.plain + (usage.output or 0) * self.output


class Bill(msgspec.Struct):
    cost: Decimal = ZERO
    saved: Decimal = ZERO  # It is negative where a cache was written and not yet read.
    unpriced: tuple[str, ...] = ()  # What was reported and has no price, in words.
    guessed: Decimal = ZERO  # What that may cost on top.


def enter_charges(row: Row, charges: Sequence[Charge]) -> None:
    """A request costs the sum of its attempts, and is an estimate if any of them is."""
    reasons: list[str] = []
    for charge in charges:
        billed = _bill_attempt(charge, reasons)
        for name in BILLED_COLUMNS:
            if (amount := getattr(billed, name)) is not None:
                setattr(row, name, (getattr(row, name) or 0) + amount)
        if billed.upstream != row.upstream or billed.deployment != row.deployment:
            row.billed_elsewhere.append(billed)
        row.price_source = charge.target.price_source or row.price_source
    if len(charges) > 1 and row.cost is not None:
        targets = [charge.target for charge in charges]
        reasons += [f"There is no price for the upstream {target.id}." for target in targets if not target.prices]
    if reasons:
        row.estimated, row.estimated_tokens = True, sum(charge.counted_usage().total for charge in charges)
        row.estimate_reason = " ".join(dict.fromkeys(reasons))[:MAX_REASON_LENGTH]
        if row.unconfirmed_cost is not None or row.cost is not None:
            row.estimated_cost = (row.cost or ZERO) + (row.unconfirmed_cost or ZERO)


def _bill_attempt(charge: Charge, reasons: list[str]) -> Billed:
    """Adds to the reasons why the row is an estimate."""
    usage, target, known_reasons = charge.usage, charge.target, len(reasons)
    billed, priced = Billed(charge.service.deployment, target.id), None
    by_model = {model: each.prices for model, each in charge.further.items() if each.prices} if charge.further else {}
    if usage:
        billed.input_tokens, billed.output_tokens, billed.web_searches = usage.input, usage.output, usage.web_searches
        billed.cache_read_tokens, billed.cache_write_tokens = usage.cache_read, usage.cache_write
        if target.prices:
            priced = bill(usage, target.prices, charge.interface, by_model)
            billed.cost, billed.saved = priced.cost, priced.saved
    if not (usage and charge.is_final):
        reasons.append("The provider's usage did not come in full.")
    if not (prices := target.prices) and (prices := target.assumed_prices):
        reasons.append("The model's prices are not known, so those of the provider's flagship stand in.")
    if prices and (len(reasons) > known_reasons or (priced and priced.unpriced)):
        priced = bill(charge.counted_usage(), prices, charge.interface, by_model)
        billed.unconfirmed_cost = priced.cost + priced.guessed - (billed.cost or ZERO)
        if priced.unpriced:
            reasons.append(f"There is no price for {', '.join(map(user_name, priced.unpriced))}.")
    return billed


def bill(usage: Usage, prices: Prices, interface: Interface, by_model: Mapping[str, Prices] = {}) -> Bill:
    """A step on another model has that model's prices. Where those are not known, the request's own stand in."""
    total, unpriced = Bill(), list(usage.extras)
    for step in usage.steps or (usage,):
        if step.model and step.model not in by_model:
            unpriced.append(f"the model {quoted(step.model)}")
        rates = rates_for(step, by_model.get(step.model, prices), interface)
        total.cost += (cost := rates.cost(step))
        if step.cache_read or step.cache_write:
            total.saved += rates.uncached_cost(step) - cost
    if usage.web_searches and (search_price := _resolve(usage, None, prices.web_search)) is not None:
        total.cost += usage.web_searches * search_price
    elif usage.web_searches:
        unpriced.append("web search")
        total.guessed = usage.web_searches * USUAL_SEARCH_PRICE
    unpriced += _without_rate(usage, prices)
    if unpriced and prices != FREE:
        total.unpriced = tuple(dict.fromkeys(unpriced))
    return total


def token_cost(usage: Usage, prices: Prices, interface: Interface) -> Decimal:
    return rates_for(usage, prices, interface).cost(usage)


def rates_for(usage: Usage, prices: Prices, interface: Interface) -> Rates:
    return _flat_rates(prices) or _resolved_rates(usage, prices, interface)


@lru_cache(maxsize=4096)
def _flat_rates(prices: Prices) -> Rates | None:
    """Without a tree, the rates are the same for any usage."""
    has_tree = any(isinstance(getattr(prices, each.name), RateTree) for each in fields(prices))
    return None if has_tree else _resolved_rates(Usage(), prices, Interface.CHAT)


def _resolved_rates(usage: Usage, prices: Prices, interface: Interface) -> Rates:
    """A missing price of the cache is that of the plainer kind of token."""
    short_ttl, long_ttl = ("5m", "1h") if interface is Interface.MESSAGES else ("30m", "12h")
    ttl = None if not usage.cache_write else long_ttl if usage.cache_write_long else short_ttl
    return Rates(
        _resolve(usage, ttl, prices.prompt) or ZERO,
        _resolve(usage, ttl, prices.cache_read, prices.prompt) or ZERO,
        _resolve(usage, short_ttl, prices.cache_write, prices.prompt) or ZERO,
        _resolve(usage, long_ttl, prices.cache_write_long, prices.cache_write, prices.prompt) or ZERO,
        _resolve(usage, ttl, prices.completion) or ZERO,
    )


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


def _resolve(usage: Usage, ttl: str | None, *choices: Rate) -> Decimal | None:
    """The first of the choices that gives a rate."""
    for rate in choices:
        while isinstance(rate, RateTree):
            rate = rate.if_true if rate.holds_for(_fact(rate.field, usage, ttl)) else rate.if_false
        if rate is not None:
            return rate
    return None


def _fact(field: str, usage: Usage, ttl: str | None) -> object:
    if field in _USAGE_FIELDS:
        return getattr(usage, _USAGE_FIELDS[field])
    return dig({"ttl": ttl, "$": {"service_tier": usage.service_tier, "usage": usage.reported}}, *field.split("."))
