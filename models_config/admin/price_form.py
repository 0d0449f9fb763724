"""The prices of a deployment or an upstream, which are stored per token and typed per million."""

from decimal import Decimal
from typing import Any

from django import forms
from django.core.exceptions import ValidationError

from models_config.admin.fields import Dollars, ObjectField, parse_as
from models_config.models import Deployment
from models_config.prices import MAX_RATE, PLAIN_NUMBER, RATE_LABELS, is_free, per_million, per_token
from models_config.writing import mistakes

PRICE_FIELDS = {
    "price_input": "prompt",
    "price_output": "completion",
    "price_cache_read": "cacheRead",
    "price_cache_write": "cacheWrite",
    "price_cache_write_long": "cacheWriteLong",
}
RATE_FIELDS = PRICE_FIELDS | {"price_web_search": "webSearch"}

_TREE = {
    "test": {"field": "promptTokens", "operator": ">", "value": 200000},
    "ifTrue": "0.000006",
    "ifFalse": "0.000003",
}


class PriceField(forms.CharField):
    """USD per million tokens, as text."""

    def __init__(self, label: str, placeholder: str = "") -> None:
        attrs = {"inputmode": "decimal", "placeholder": placeholder, "class": "config-number"}
        super().__init__(label=label, required=False, widget=forms.TextInput(attrs))

    def to_python(self, value: Any) -> str:
        return str(super().to_python(value)).removeprefix("$").strip()

    def validate(self, value: str) -> None:
        if value and not (PLAIN_NUMBER.fullmatch(value) and Decimal(per_token(value)) <= MAX_RATE):
            raise ValidationError("Enter US dollars per million tokens, such as 3 or 0.25.")


class PricedForm(forms.Form):
    """A part of a model form. It spreads the row's `pricing` over fields, and `gather_prices` puts it back."""

    instance: Any

    price_input = PriceField(RATE_LABELS["prompt"])
    price_output = PriceField(RATE_LABELS["completion"])
    price_cache_read = PriceField(RATE_LABELS["cacheRead"], "as input")
    price_cache_write = PriceField(RATE_LABELS["cacheWrite"], "as input")
    price_cache_write_long = PriceField(RATE_LABELS["cacheWriteLong"], "as cache write")
    price_web_search = Dollars(label="One web search", required=False, min_value=0, max_value=MAX_RATE)
    free = forms.BooleanField(label="Free", required=False, help_text="Its calls cost nothing, as on your own server.")
    price_rules = ObjectField(
        "Price trees",
        {"prompt": _TREE},
        "For prices that depend on the request. As in the configuration file, these are per <b>single</b> token.",
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        pricing = self._stored_pricing = self.instance.pricing
        rules: dict[str, Any] = {}
        self.initial.update(free=is_free(pricing), price_rules=rules)
        for name, rate in ((name, rate) for name, rate in RATE_FIELDS.items() if rate in pricing):
            if (shown := per_million(pricing[rate])) is None:
                rules[rate] = pricing[rate]
                self.fields[name].widget.attrs["placeholder"] = "by a price tree"
            else:
                self.initial[name] = shown if name in PRICE_FIELDS else Decimal(pricing[rate])

    @property
    def has_errors_besides_prices(self) -> bool:
        """A fault in the prices does not stand in the way of a connection test."""
        return bool(self.errors.keys() - PricedForm.declared_fields.keys())

    def clean_price_rules(self) -> Any:
        return parse_as("ModelSection", pricing=self.cleaned_data["price_rules"]).pricing.stored()

    def gather_prices(self, deployment: Deployment, is_required: bool) -> None:
        data = self.cleaned_data
        if not self.errors.keys().isdisjoint({*RATE_FIELDS, "price_rules"}):
            return
        rules, field_of = data["price_rules"], {rate: name for name, rate in RATE_FIELDS.items()}
        plain = {rate: per_token(data[name]) for name, rate in PRICE_FIELDS.items() if data[name]}
        if data["price_web_search"] is not None:
            plain["webSearch"] = str(data["price_web_search"])
        for rate in plain.keys() & rules.keys():
            self.add_error(field_of[rate], f"A price tree sets this too. Remove “{rate}” there, or leave this empty.")
        given = {"unit": "none"} if data["free"] else rules | plain
        if data["free"] and (plain or rules):
            self.add_error("free", "Either give prices or tick this, not both.")
        pricing = self.instance.pricing = parse_as("ModelSection", pricing=given).pricing.stored()
        if is_required or pricing != self._stored_pricing:
            for rate in mistakes.missing_rates(pricing, deployment) if pricing or is_required else ():
                self.add_error(field_of[rate], "Enter this price, or 0. For no prices at all, tick “Free”.")
        for rate, usd in mistakes.unlikely_rates(pricing, self._stored_pricing):
            if rate in rules:
                self.add_error("price_rules", f"In “{rate}”, {mistakes.about_unlikely_rate(usd)}")
            elif usd < mistakes.LOWEST_USUAL_RATE:
                meant = f"{(usd * 10**12).normalize():f}"
                self.add_error(field_of[rate], f"This looks like one token's price. For a million, enter {meant}.")
            else:
                self.add_error(field_of[rate], "This is far above any model's price for a million tokens.")
