"""A deployment's prices in USD per token, read from their configuration form. A rate may be a decision tree."""

import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any

RATE_NAMES = ("prompt", "completion", "cacheRead", "cacheWrite", "cacheWriteLong")
FACT_NAMES = ("ttl", "promptTokens", "serviceTier", "cachedReadTokens", "cachedWriteTokens")
MAX_TREE_DEPTH = 32
MAX_RATE = 1000

_ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    ">": operator.gt,
    "<": operator.lt,
    ">=": operator.ge,
    "<=": operator.le,
}
_OPERATORS = ("==", "!=", *_ORDERINGS)
_ANSWER_PATH = re.compile(r"\$\.(service_tier|usage(\.\w+)+)")


class PriceError(ValueError):
    def __init__(self, place: str, problem: str) -> None:
        super().__init__(f"{place}: {problem}" if place else problem)
        self.place, self.problem = place, problem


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
        if self.operator in _ORDERINGS:
            return isinstance(fact, int | float) and _ORDERINGS[self.operator](fact, Decimal(self.value))
        return (_as_text(fact) == self.value) == (self.operator == "==")


Rate = Decimal | RateTree | None


@dataclass(frozen=True, slots=True)
class Prices:
    prompt: Rate
    completion: Rate
    cache_read: Rate
    cache_write: Rate
    cache_write_long: Rate


def parse_prices(pricing: object) -> Prices | None:
    """None if no rate is set. Raises PriceError."""
    fields = _object(pricing, "", ("unit", *RATE_NAMES))
    if fields.get("unit", "token") != "token":
        raise PriceError("unit", f"only 'token' is supported, not {fields['unit']!r}")
    rates = [_rate(fields.get(name), name, depth=0) for name in RATE_NAMES]
    return Prices(*rates) if any(rate is not None for rate in rates) else None


def _rate(value: object, place: str, depth: int) -> Rate:
    if value is None:
        return None
    if not isinstance(value, Mapping):
        rate = _number(value, place)
        if not 0 <= rate <= MAX_RATE:
            raise PriceError(place, f"{value} is not between 0 and {MAX_RATE} USD per token")
        return rate
    if depth == MAX_TREE_DEPTH:
        raise PriceError(place, f"a price tree may be {MAX_TREE_DEPTH} levels deep")
    tree = _object(value, place, ("test", "ifTrue", "ifFalse"))
    if_true, if_false = (_rate(tree.get(name), f"{place}.{name}", depth + 1) for name in ("ifTrue", "ifFalse"))
    return RateTree(*_test(tree.get("test"), f"{place}.test"), if_true, if_false)


def _test(value: object, place: str) -> tuple[str, str, str]:
    test = _object(value, place, ("field", "operator", "value"))
    field, comparison, expected = str(test.get("field")), str(test.get("operator")), test.get("value")
    if field not in FACT_NAMES and not _ANSWER_PATH.fullmatch(field):
        known = ", ".join(FACT_NAMES)
        raise PriceError(f"{place}.field", f"{field!r} is none of {known}, $.service_tier or $.usage.NAME")
    if comparison not in _OPERATORS:
        raise PriceError(f"{place}.operator", f"{comparison!r} is none of {' '.join(_OPERATORS)}")
    if expected is None or isinstance(expected, Mapping | list):
        raise PriceError(f"{place}.value", "expected text or a number")
    if comparison in _ORDERINGS:
        _number(expected, f"{place}.value")
    return field, comparison, _as_text(expected)


def _object(value: object, place: str, known: tuple[str, ...]) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise PriceError(place, f"expected an object with {', '.join(known)}")
    for name in value:
        if name not in known:
            raise PriceError(f"{place}.{name}".lstrip("."), f"unknown field; expected one of {', '.join(known)}")
    return value


def _number(value: object, place: str) -> Decimal:
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        number = Decimal("NaN")
    if not number.is_finite():
        raise PriceError(place, f"{value!r} is not a number")
    return number


def _as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
