"""The one spelling in which prices are stored: rates as plain decimal text, and nothing that is unset."""

from typing import Any

from models_config.prices import RATE_NAMES, PriceError, Rate, RateTree, parse_prices

_MAX_PLACES = 40


def canonical_pricing(pricing: Any) -> Any:
    """Returns what cannot be read unchanged, since the field's validator reports it."""
    try:
        prices = parse_prices(pricing)
    except PriceError:
        return pricing
    if prices is None:
        return {}
    rates = (prices.prompt, prices.completion, prices.cache_read, prices.cache_write, prices.cache_write_long)
    return {"unit": "token"} | _set_rates(dict(zip(RATE_NAMES, rates, strict=True)))


def _set_rates(rates: dict[str, Rate]) -> dict[str, Any]:
    form: dict[str, Any] = {}
    for name, rate in rates.items():
        if isinstance(rate, RateTree):
            test = {"field": rate.field, "operator": rate.operator, "value": rate.value}
            form[name] = {"test": test} | _set_rates({"ifTrue": rate.if_true, "ifFalse": rate.if_false})
        elif rate is not None:
            text = f"{rate:f}" if rate.adjusted() > -_MAX_PLACES else str(rate)
            form[name] = text.rstrip("0").rstrip(".") if "." in text and "E" not in text else text
    return form
