"""Form fields for values that people type in another form than the one in which they are stored, and for secrets."""

import json
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from django import forms
from django.core.exceptions import ValidationError

from models_config.errors import ConfigError
from models_config.prices import MAX_RATE, PLAIN_NUMBER, per_token
from models_config.validators import on_one_line, validate_object, validate_statuses


def parse_as(section: str, masks_names: bool = False, **fields: Any) -> Any:
    """Reads what was typed into a JSON box as the same fields of a section in a file."""
    from models_config.schema import sections  # Workers load the admin, and should not wait for pydantic.

    try:
        return getattr(sections, section).parse(fields, masks_names=masks_names)
    except ConfigError as error:
        raise ValidationError([str(problem) for problem in error.problems]) from None


class PriceField(forms.CharField):
    """USD per million tokens, as text."""

    def __init__(self, label: str, placeholder: str = "") -> None:
        attrs = {"inputmode": "decimal", "placeholder": placeholder, "class": "config-price"}
        super().__init__(label=label, required=False, widget=forms.TextInput(attrs))

    def to_python(self, value: Any) -> str:
        return str(super().to_python(value)).removeprefix("$").strip()

    def validate(self, value: str) -> None:
        if value and not (PLAIN_NUMBER.fullmatch(value) and Decimal(per_token(value)) <= MAX_RATE):
            raise ValidationError("Enter US dollars per million tokens, such as 3 or 0.25.")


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


class SecretInput(forms.PasswordInput):
    template_name = "models_config/secret_input.html"
    is_stored = False
    wants_clearing = False

    def __init__(self) -> None:
        # Without "new-password", browsers fill in the operator's own login, which would go to the provider.
        super().__init__({"autocomplete": "new-password", "class": "vTextField"})

    def value_from_datadict(self, data: Mapping[str, Any], files: Any, name: str) -> Any:
        self.wants_clearing = f"{name}-clear" in data
        return data.get(name)

    def get_context(self, name: str, value: Any, attrs: dict[str, Any] | None) -> dict[str, Any]:
        attrs = (attrs or {}) | ({"placeholder": "Stored. Leave empty to keep it."} if self.is_stored else {})
        return super().get_context(name, None, attrs) | {"is_stored": self.is_stored, "clear": self.wants_clearing}


class SecretField(forms.CharField):
    """It cleans to None to keep what is stored, to "" to clear it, or to the new secret."""

    widget: SecretInput

    def __init__(self, label: str, help_text: str, **options: Any) -> None:
        super().__init__(label=label, required=False, help_text=help_text, widget=SecretInput(), **options)

    def to_python(self, value: Any) -> Any:
        return on_one_line(super().to_python(value) or "")

    def clean(self, value: Any) -> str | None:
        typed: str = super().clean(value)
        if typed and self.widget.wants_clearing:
            raise ValidationError("Either enter a new value or tick “Clear”, not both.")
        return typed or ("" if self.widget.wants_clearing else None)

    def has_changed(self, initial: Any, data: Any) -> bool:
        return bool(self.to_python(data)) or self.widget.wants_clearing


def ask_for_secrets_again(form: forms.BaseForm) -> None:
    """For a form that is shown again, or the next save would quietly go without what was typed."""
    for name, field in form.fields.items():
        if isinstance(field, SecretField) and form[name].data and name not in form.errors:
            form.add_error(name, "Enter this again. It was not saved, and a secret is never sent back to the browser.")
