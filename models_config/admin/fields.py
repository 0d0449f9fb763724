"""Form fields for values that people type in another form than the one in which they are stored."""

import base64
import json
import re
from collections.abc import Collection, Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any

from cryptography.fernet import Fernet, InvalidToken
from django import forms
from django.core.exceptions import ValidationError
from django.db import models
from django.forms.utils import flatatt
from django.utils import timezone
from django.utils.crypto import salted_hmac
from django.utils.html import format_html
from django.utils.safestring import SafeString

from models_config.admin.typed_times import UnclearTime, parse_time
from models_config.prices import MAX_RATE, PLAIN_NUMBER, per_token
from models_config.schema.kinds import Section
from models_config.schema.report import ConfigError
from models_config.validators import validate_storable

SEALED_SECONDS = 86_400

_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}\.000")


def parse_as(section: Section, masks_names: bool = False, **fields: Any) -> Any:
    """Reads what was typed into a JSON box as the same fields of a section in a file."""
    try:
        return section.parse(fields, masks_names=masks_names)
    except ConfigError as error:
        raise ValidationError([str(problem) for problem in error.problems]) from None


class NumberBox(forms.TextInput):
    """A text box. A browser's number box drops what it cannot read, and so sends "0,50" as 50 and "100k" as 100."""

    def render(self, name: str, value: Any, attrs: Any = None, renderer: Any = None) -> SafeString:
        """Without Django's three templates for each box, since a role's page can have thousands."""
        attrs = self.build_attrs(self.attrs, attrs) | {"name": name, "value": self.format_value(value)}
        return format_html('<input type="text" inputmode="decimal" class="config-number"{}>', flatatt(attrs))


class PlainNumber(forms.Field):
    widget: Any = NumberBox
    advice = "Use digits and at most one decimal point, such as 1500 or 0.5, without commas or units."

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


class PriceField(forms.CharField):
    """USD per million tokens, as text."""

    def __init__(self, label: str) -> None:
        super().__init__(label=label, required=False, widget=NumberBox)

    def to_python(self, value: Any) -> str:
        return str(super().to_python(value)).removeprefix("$").strip()

    def validate(self, value: str) -> None:
        if value and not (PLAIN_NUMBER.fullmatch(value) and Decimal(per_token(value)) <= MAX_RATE):
            raise ValidationError("Enter US dollars per million tokens, such as 3 or 0.25.")


def number_fields(**attrs: str) -> Any:
    """The `formfield_overrides` of a page."""
    box = {"widget": NumberBox(attrs)}
    return {
        **dict.fromkeys((models.IntegerField, models.BigIntegerField), box | {"form_class": WholeNumber}),
        models.FloatField: box | {"form_class": Seconds},
        models.DecimalField: box | {"form_class": Dollars, "min_value": 0},
    }


class ListField(forms.CharField):
    """Words between commas, spaces or lines, also as a pasted JSON or YAML list."""

    whole: Collection[str] = ()  # Names that exist already, and may hold such characters.

    def __init__(self, label: str, help_text: str) -> None:
        super().__init__(label=label, required=False, help_text=help_text, widget=forms.Textarea({"rows": 1}))

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(map(str, value)) if isinstance(value, list) else value

    def to_python(self, value: Any) -> Any:
        words: list[str] = []
        for line in map(str.strip, (super().to_python(value) or "").splitlines()):
            unlisted = re.sub(r"^- |^\[(.*)\]$", r"\1", line)
            words += [line] if line in self.whole else re.findall(r"""[^\s,;"']+""", unlisted)
        return words

    def has_changed(self, initial: Any, data: Any) -> bool:
        return bool([str(each) for each in initial or ()] != self.to_python(data))


class ExpiryField(forms.Field):
    widget = forms.TextInput({"placeholder": "never"})

    def prepare_value(self, value: Any) -> Any:
        return str(value.replace(tzinfo=None)).removesuffix(":00") if isinstance(value, datetime) else value

    def to_python(self, value: Any) -> Any:
        text, now = (value or "").strip(), timezone.now()
        try:
            return parse_time(text, now, after=now) if text else None
        except UnclearTime as error:
            raise ValidationError(str(error)) from None


class ObjectField(forms.CharField):
    """A JSON object. An empty box is an empty object."""

    def __init__(self, label: str, example: dict[str, Any], help_text: str) -> None:
        self.example = json.dumps(example, ensure_ascii=False)
        box = forms.Textarea({"rows": 3, "placeholder": self.example, "class": "config-json", "spellcheck": "false"})
        super().__init__(label=label, required=False, help_text=help_text, widget=box)

    def prepare_value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return json.dumps(value, indent=2, ensure_ascii=False) if value else ""
        return value

    def to_python(self, value: Any) -> Any:
        try:
            parsed = json.loads((value or "").strip() or "{}")
        except json.JSONDecodeError as error:
            where = f"line {error.lineno}, column {error.colno}"
            raise ValidationError(f"This is not JSON. {error.msg}: {where}.") from None
        except (ValueError, RecursionError):
            raise ValidationError("This JSON is too deep, or has a number that is too long.") from None
        if not isinstance(parsed, dict):
            raise ValidationError(f"Enter an object, such as {self.example}.")
        validate_storable(parsed)
        return parsed

    def has_changed(self, initial: Any, data: Any) -> bool:
        try:  # As text, since in Python 1 == True.
            return json.dumps(initial or {}, sort_keys=True) != json.dumps(self.to_python(data), sort_keys=True)
        except ValidationError:
            return True


class SecretInput(forms.PasswordInput):
    """What was typed and not yet saved travels sealed in a hidden field, and counts as typed again."""

    template_name = "models_config/secret_input.html"
    wants_clearing = False
    unopened = ""  # A sealed value that is too old, or another user's.
    fingerprint: str  # It changes with the stored secret, and with where that is sent.

    def __init__(self) -> None:
        # Without "new-password", browsers fill in the operator's own login, which would go to the provider.
        super().__init__({"autocomplete": "new-password", "class": "vTextField"})

    def describe(self, stored: str, hosts: list[str], user: Any) -> None:
        """What it seals opens only on this server and for this user, who may have to log in again meanwhile."""
        key = salted_hmac("typed secrets", str(user.pk), algorithm="sha256").digest()
        self.cipher, self.is_stored = Fernet(base64.urlsafe_b64encode(key)), bool(stored)
        self.fingerprint = salted_hmac("stored secrets", repr([stored, hosts]), algorithm="sha256").hexdigest()

    def value_from_datadict(self, data: Mapping[str, Any], files: Any, name: str) -> str:
        self.wants_clearing = f"{name}-clear" in data
        typed, sealed = str(data.get(name) or "").strip(), data.get(f"{name}-sealed")
        if typed or not sealed or f"{name}-forget" in data:
            return typed
        try:
            return self.cipher.decrypt(sealed.encode(), SEALED_SECONDS).decode()
        except InvalidToken:
            self.unopened = sealed
            return ""

    def get_context(self, name: str, value: Any, attrs: dict[str, Any] | None) -> dict[str, Any]:
        sealed = self.cipher.encrypt(value.encode()).decode() if value else self.unopened
        hint = "What you typed is kept until you save." if value else "Stored. Leave empty to keep it." * self.is_stored
        context = super().get_context(name, None, (attrs or {}) | ({"placeholder": hint} if hint else {}))
        return context | {"is_stored": self.is_stored, "clear": self.wants_clearing, "sealed": sealed}


class SecretField(forms.CharField):
    """No page shows its value. It cleans to None to keep what is stored, to "" to clear it, or to the new secret."""

    widget: SecretInput

    def __init__(self, label: str, help_text: str) -> None:
        super().__init__(label=label, required=False, help_text=help_text, widget=SecretInput())

    def clean(self, value: Any) -> str | None:
        typed: str = super().clean(value)
        if self.widget.unopened:
            raise ValidationError("Enter this again. What you typed is kept for a day, and only for you.")
        if typed and self.widget.wants_clearing:
            raise ValidationError("Either enter a new value or tick “Clear”, not both.")
        return typed or ("" if self.widget.wants_clearing else None)

    def has_changed(self, initial: Any, data: Any) -> bool:
        return bool(data or self.widget.wants_clearing or self.widget.unopened)
