"""Form fields for values that people type in another form than the one in which they are stored."""

import json
import re
from decimal import Decimal
from typing import Any

from django import forms
from django.core.exceptions import ValidationError

from models_config.prices import MAX_RATE
from models_config.validators import validate_object, validate_statuses

_PLAIN_NUMBER = re.compile(r"[0-9]{1,20}(\.[0-9]{0,100})?|\.[0-9]{1,100}")


class PriceField(forms.CharField):
    """USD per million tokens, as text."""

    def __init__(self, label: str, placeholder: str = "") -> None:
        attrs = {"inputmode": "decimal", "placeholder": placeholder, "class": "config-price"}
        super().__init__(label=label, required=False, widget=forms.TextInput(attrs))

    def to_python(self, value: Any) -> str:
        return str(super().to_python(value)).removeprefix("$").strip()

    def validate(self, value: str) -> None:
        if value and not (_PLAIN_NUMBER.fullmatch(value) and Decimal(per_token(value)) <= MAX_RATE):
            raise ValidationError("Enter US dollars per million tokens, such as 3 or 0.25.")


def per_token(per_million_tokens: str) -> str:
    return _with_point_moved(per_million_tokens, -6)


def per_million(rate: object) -> str | None:
    """None for a rate that is no plain number, such as a tree."""
    return _with_point_moved(rate, 6) if isinstance(rate, str) and _PLAIN_NUMBER.fullmatch(rate) else None


def _with_point_moved(number: str, places: int) -> str:
    return f"{Decimal(f'{number}e{places}'):f}"  # Arithmetic would round to 28 digits.


class StatusesField(forms.CharField):
    def __init__(self, label: str, help_text: str) -> None:
        super().__init__(label=label, required=False, help_text=help_text)

    def prepare_value(self, value: Any) -> Any:
        return ", ".join(map(str, value)) if isinstance(value, list) else value

    def to_python(self, value: Any) -> Any:
        words = re.findall(r"[^\s,\[\]]+", value or "")
        try:
            statuses = [int(word) for word in words]
            validate_statuses(statuses)
        except (ValueError, ValidationError):
            raise ValidationError("Enter HTTP statuses from 400 to 599, such as 408, 425.") from None
        return statuses


class ObjectField(forms.CharField):
    """A JSON object. An empty box is an empty object."""

    def __init__(self, label: str, example: dict[str, Any], help_text: str, **options: Any) -> None:
        attrs = {"rows": 3, "placeholder": json.dumps(example), "class": "config-json", "spellcheck": "false"}
        super().__init__(label=label, required=False, help_text=help_text, widget=forms.Textarea(attrs), **options)

    def prepare_value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return json.dumps(value, indent=2, ensure_ascii=False) if value else ""
        return value

    def to_python(self, value: Any) -> Any:
        try:
            parsed = json.loads((value or "").strip() or "{}")
        except json.JSONDecodeError as error:
            raise ValidationError(
                f"This is not JSON. {error.msg}: line {error.lineno}, column {error.colno}."
            ) from None
        except (ValueError, RecursionError):
            raise ValidationError("This JSON is too deep, or has a number that is too long.") from None
        if not isinstance(parsed, dict):
            raise ValidationError(f"Enter an object, such as {self.widget.attrs['placeholder']}.")
        validate_object(parsed)
        return parsed

    def has_changed(self, initial: Any, data: Any) -> bool:
        try:  # As text, since in Python 1 == True.
            return json.dumps(initial or {}, sort_keys=True) != json.dumps(self.to_python(data), sort_keys=True)
        except ValidationError:
            return True
