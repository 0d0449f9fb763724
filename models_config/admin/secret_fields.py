"""Write-only fields. Their value is None to keep what is stored, "" to clear it, or the new secret."""

from collections.abc import Mapping
from typing import Any

from django import forms
from django.core.exceptions import ValidationError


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
    widget: SecretInput

    def __init__(self, label: str, help_text: str, **options: Any) -> None:
        super().__init__(label=label, required=False, help_text=help_text, widget=SecretInput(), **options)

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
