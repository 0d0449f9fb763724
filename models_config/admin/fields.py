"""Form fields for values that people type in another form than the one in which they are stored."""

import json
import re
from decimal import Decimal
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.db import models

from models_config.errors import ConfigError
from models_config.prices import PLAIN_NUMBER
from models_config.validators import validate_object, validate_statuses

_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}\.000")


def parse_as(section: str, masks_names: bool = False, **fields: Any) -> Any:
    """Reads what was typed into a JSON box as the same fields of a section in a file."""
    from models_config.schema import sections  # Workers load the admin, and should not wait for pydantic.

    try:
        return getattr(sections, section).parse(fields, masks_names=masks_names)
    except ConfigError as error:
        raise ValidationError([str(problem) for problem in error.problems]) from None


class PlainNumber(forms.Field):
    """A text box. A browser's number box drops what it cannot read, and so sends "0,50" as 50 and "100k" as 100."""

    advice = "Use digits and at most one decimal point, such as 1500 or 0.5, without commas or units."

    def __init__(self, **options: Any) -> None:
        options["widget"] = forms.TextInput({"inputmode": "decimal", "class": "config-number"})
        super().__init__(**options)

    def prepare_value(self, value: Any) -> Any:
        return f"{Decimal(str(value)).normalize():f}" if isinstance(value, Decimal | float) else value

    def to_python(self, value: Any) -> Any:
        if isinstance(value, str) and (value := value.strip()):
            if not PLAIN_NUMBER.fullmatch(value.removeprefix("-")):
                raise ValidationError(self.advice)
            if _THOUSANDS.fullmatch(value):
                raise ValidationError(f"Write {value.partition('.')[0]} or {value.replace('.', '')}, without the dot.")
        return super().to_python(value)


class WholeNumber(PlainNumber, forms.IntegerField):
    advice = "Use digits alone, such as 100000, without commas or units."


class Seconds(PlainNumber, forms.FloatField):
    pass


class Dollars(PlainNumber, forms.DecimalField):
    def to_python(self, value: Any) -> Any:
        return super().to_python(value.strip().removeprefix("$") if isinstance(value, str) else value)


NUMBER_FIELDS: Any = {
    models.IntegerField: {"form_class": WholeNumber},
    models.BigIntegerField: {"form_class": WholeNumber},
    models.FloatField: {"form_class": Seconds},
    models.DecimalField: {"form_class": Dollars},
}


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


class NamesField(forms.CharField):
    """A list of names, one on each line."""

    def __init__(self, label: str, help_text: str) -> None:
        super().__init__(label=label, required=False, help_text=help_text, widget=forms.Textarea({"rows": 2}))

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(value) if isinstance(value, list) else value

    def to_python(self, value: Any) -> Any:
        return [line.strip() for line in (value or "").splitlines() if line.strip()]


class ObjectField(forms.CharField):
    """A JSON object. An empty box is an empty object."""

    def __init__(self, label: str, example: dict[str, Any], help_text: str, **options: Any) -> None:
        attrs = {
            "rows": 3,
            "placeholder": json.dumps(example, ensure_ascii=False),
            "class": "config-json",
            "spellcheck": "false",
        }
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
