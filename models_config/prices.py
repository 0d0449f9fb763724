"""A deployment's prices in USD per token, read from their stored form. A rate may be a decision tree."""

import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

RATE_LABELS = {
    "prompt": "Input price",
    "completion": "Output price",
    "cacheRead": "Cache read price",
    "cacheWrite": "Cache write price",
    "cacheWriteLong": "1-hour write price",
}
RATE_NAMES = (*RATE_LABELS, "webSearch")
FACT_NAMES = ("ttl", "promptTokens", "serviceTier", "cachedReadTokens", "cachedWriteTokens")
ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    ">": operator.gt,
    "<": operator.lt,
    ">=": operator.ge,
    "<=": operator.le,
}
MAX_RATE = 1000
PLAIN_NUMBER = re.compile(r"[0-9]{1,20}(\.[0-9]{0,100})?|\.[0-9]{1,100}")


@dataclass(frozen=True, slots=True)
class RateTree:
    field: str
    operator: str
    value: str
    if_true: "Rate"
    if_false: "Rate"

    def holds_for(self, fact: object) -> bool:
        """As in DIAL, a test of something that the provider did not report is false, even with `!=`."""
        if fact is None:
            return False
        if self.operator in ORDERINGS:
            return isinstance(fact, int | float) and ORDERINGS[self.operator](fact, Decimal(self.value))
        return (as_text(fact) == self.value) == (self.operator == "==")


Rate = Decimal | RateTree | None


@dataclass(frozen=True, slots=True)
class Prices:
    prompt: Rate
    completion: Rate
    cache_read: Rate
    cache_write: Rate
    cache_write_long: Rate
    web_search: Rate = None  # For one call, not for a token.

    @property
    def is_complete(self) -> bool:
        return None not in (self.prompt, self.completion, self.cache_read, self.cache_write, self.cache_write_long)


FREE = Prices(*[Decimal(0)] * 6)


def parse_prices(pricing: Mapping[str, Any]) -> Prices | None:
    """None if no rate is set. The schema has checked what is stored."""
    if not pricing:
        return None
    rates = [_rate(pricing.get(name)) for name in RATE_NAMES]
    if is_free(pricing) or (rates[:2] == [0, 0] and not any(rates)):
        return FREE
    return Prices(*rates) if any(rate is not None for rate in rates) else None


def with_cache_rates(given: Prices, listed: Prices | None, inherited: Prices | None) -> Prices:
    """Fills in the rates that an operator left out. A cache's rate keeps its ratio to the input's."""
    if listed:
        prompt, completion = given.prompt, given.completion
        given = replace(
            given,
            prompt=listed.prompt if prompt is None else prompt,
            completion=listed.completion if completion is None else completion,
        )
    # A tree for writes may tell the two lifetimes apart by itself.
    names = ("cache_read", "cache_write", *(() if isinstance(given.cache_write, RateTree) else ("cache_write_long",)))
    for other in filter(None, (listed, inherited)):
        for name in names:
            rate, base = usual_rate(getattr(other, name)), usual_rate(other.prompt)
            if getattr(given, name) is None and rate is not None and base:
                given = replace(given, **{name: scaled(given.prompt, rate / base)})
    return given


def usual_rate(rate: Rate) -> Decimal | None:
    """The rate for a short prompt with no premium."""
    while isinstance(rate, RateTree):
        rate = rate.if_true if rate.field == "promptTokens" and rate.holds_for(0) else rate.if_false
    return rate


def scaled(rate: Rate, factor: Decimal) -> Rate:
    if isinstance(rate, RateTree):
        return replace(rate, if_true=scaled(rate.if_true, factor), if_false=scaled(rate.if_false, factor))
    return None if rate is None else rate * factor


def is_free(pricing: Mapping[str, Any]) -> bool:
    """A free deployment is known to cost nothing. One without prices has a cost that nobody has given."""
    return pricing.get("unit") == "none"


def _rate(value: Any) -> Rate:
    if not isinstance(value, dict):
        return None if value is None else Decimal(str(value))
    test, if_true, if_false = value["test"], _rate(value.get("ifTrue")), _rate(value.get("ifFalse"))
    return RateTree(test["field"], test["operator"], as_text(test["value"]), if_true, if_false)


def as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def per_token(per_million_tokens: str) -> str:
    return _with_point_moved(per_million_tokens, -6)


def per_million(rate: object) -> str | None:
    """None for a rate that is no plain number, such as a tree."""
    return _with_point_moved(rate, 6) if isinstance(rate, str) and PLAIN_NUMBER.fullmatch(rate) else None


def _with_point_moved(number: str, places: int) -> str:
    return f"{Decimal(f'{number}e{places}'):f}"  # Arithmetic would round to 28 digits.
