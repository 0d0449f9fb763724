"""The upstreams on a deployment's page."""

import copy
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils.text import capfirst

from models_config import validators
from models_config.admin import providers
from models_config.admin.fields import ObjectField, parse_as
from models_config.admin.price_form import PricedForm
from models_config.admin.secret_field import SecretField, cipher_for
from models_config.models import Deployment, Secret, Upstream
from models_config.writing import checks, mistakes
from models_config.writing.cloud_checks import PLACES

_OWN_SECRETS = {"key": Secret("key"), "secret_extra_data": Secret("secretExtraData")}
_SECRETS_EXAMPLE = '{"anthropicMessages": {"key": "…"}}'


class UpstreamForm(PricedForm, forms.ModelForm[Upstream]):
    provider = forms.ChoiceField(
        required=False, choices=[("", "Choose…"), *((name, each.label) for name, each in providers.PRESETS.items())]
    )
    key = SecretField(
        "API key",
        "Stored encrypted and never shown again. A server that needs no key can go without.",
        validators=[validators.validate_header_value],
    )
    secret_extra_data = SecretField("Secret extra data", "Like extra data, but encrypted and never shown again.")
    interface_secrets = SecretField(
        "Secrets by interface",
        f"A key or secretExtraData for one interface, as {_SECRETS_EXAMPLE}. Those that you leave out are kept.",
    )
    interfaces = ObjectField(
        "Options by interface",
        {"anthropicMessages": {"endpoint": "https://example.com/anthropic/v1/messages"}},
        "As in the configuration file: endpoint and extraData.",
    )

    headers = ObjectField(
        "Headers", {"anthropic-workspace-id": "wrkspc_…"}, "Always sent, over the client's. Stored as plain text."
    )

    class Meta:
        widgets = {"extra_data": forms.Textarea({"rows": 2, "class": "config-json"})}
        help_texts = {
            "name": "Such as “east”. Clients and support staff see it, and it cannot be changed later.",
            "base_url": "As in the provider's manual, with or without /v1.",
            "auth_type": "",
            "format": "",
        }

    def __init__(self, *args: Any, session_key: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.stored_secrets = self.instance.get_secrets()
        self.entered_secrets: dict[Secret, str] = {}  # An empty one is cleared.
        for name, field in self.fields.items():
            if isinstance(field, SecretField):
                field.widget.is_stored = bool(self.initial.pop(name, None))
                field.widget.cipher = cipher_for(session_key)
        if stored := [f"{each.name} for {each.interface.label}" for each in self.stored_secrets if each.interface]:
            self.fields["interface_secrets"].help_text += f" Stored: {', '.join(stored)}."
        if self.instance.pk:
            self.fields["name"].disabled, self.fields["name"].help_text = True, ""
            self.initial["provider"] = providers.preset_of(self.instance)
        # A browser changes line ends, which is no edit.
        self.initial["extra_data"] = _as_from_textarea(self.instance.extra_data)

    @property
    def changed_data(self) -> list[str]:
        same = _as_from_textarea(self["extra_data"].data or "") == self.initial["extra_data"]
        return [name for name in super().changed_data if not (name == "extra_data" and same)]

    def clean_extra_data(self) -> str:
        return str(self.cleaned_data["extra_data"] if "extra_data" in self.changed_data else self.instance.extra_data)

    def clean_interfaces(self) -> Any:
        given = parse_as("UpstreamSection", interfaces=self.cleaned_data["interfaces"])
        if given.secrets():
            raise ValidationError("These options are stored as plain text. Put secrets under “Secrets by interface”.")
        return given.columns()["interfaces"]

    def clean_interface_secrets(self) -> str | None:
        typed: str | None = self.cleaned_data["interface_secrets"]
        if typed:
            self.entered_secrets |= _read_interface_secrets(typed)
        elif typed is not None:
            self.entered_secrets |= {secret: "" for secret in self.stored_secrets if secret.interface}
        return typed

    def clean(self) -> dict[str, Any]:
        super().clean()
        data = self.cleaned_data
        self.entered_secrets |= {each: data[name] for name, each in _OWN_SECRETS.items() if data.get(name) is not None}
        for secret, value in self.entered_secrets.items():
            if secret.interface and value and "interfaces" in data:
                data["interfaces"].setdefault(secret.interface.value, {})
        providers.complete(data, self.changed_data)
        return data

    def _post_clean(self) -> None:
        """Django would copy the secret fields to the row as they came, where an empty one means “keep”."""
        typed = {name: self.cleaned_data.pop(name, None) for name in (*_OWN_SECRETS, "interface_secrets")}
        self.instance.set_secrets(self.stored_secrets | self.entered_secrets)
        super()._post_clean()  # type: ignore[misc]
        self.cleaned_data |= typed

    def check(self, stored: Upstream | None) -> None:
        """Shows the write service's objections, each beside its field."""
        row = self.instance
        self.gather_prices(row.deployment, is_required=False)
        if self.cleaned_data.get("provider") == providers.ADAPTER and not row.deployment.uses_adapter:
            self.add_error("provider", "Enter the adapter's base URL under “DIAL adapter”, further down.")
            return
        fields = {str(secret): "interface_secrets" for secret in self.stored_secrets | self.entered_secrets}
        fields |= {str(secret): name for name, secret in _OWN_SECRETS.items()}
        fields |= {place: column for column, place in (PLACES | mistakes.URL_PLACES).items()}
        found = [mistake.problem for mistake in mistakes.in_address_and_keys(row, stored)]
        for problem in (*checks.upstream_problems(row, stored, self.entered_secrets), *found):
            field = fields.get(problem.place)
            self.add_error(field, str(capfirst(problem.message) if field else problem))


class UpstreamFormSet(forms.BaseInlineFormSet[Upstream, Deployment, UpstreamForm]):
    def clean(self) -> None:
        pks = [form.instance.pk for form in self.forms if form.instance.pk]
        if len(set(pks)) < len(pks):  # Two forms would share one row, and each would vouch for the other's edit.
            raise ValidationError("An upstream is listed twice. Open this page again.")
        # Read afresh, with the deployment as stored: the forms' rows already hold the edit.
        stored = Upstream.objects.filter(deployment=self.instance.pk).select_related("deployment").in_bulk()
        removed = [form for form in self.forms if getattr(form, "cleaned_data", {}).get("DELETE")]
        kept = {pk: stored[pk] for pk in stored.keys() - {form.instance.pk for form in removed}}
        names = {row.name for row in kept.values()}
        for form in self.forms:
            if form in removed or form.has_errors_besides_prices or not form.cleaned_data:
                continue
            if form.instance.pk not in kept and form.instance.name in names:
                form.add_error("name", "Another upstream of this deployment has this id.")
            form.instance.deployment = self.instance
            form.check(stored.get(form.instance.pk))
            names.add(form.instance.name)
        for pk in kept.keys() - {form.instance.pk for form in self.forms}:
            self._refuse_new_adapter(kept[pk])
        super().clean()

    def kept_forms(self) -> list[UpstreamForm]:
        """Those that are neither deleted nor left empty."""
        filled = (form for form in self.forms if form.instance.pk or form.has_changed())
        return [form for form in filled if not form.cleaned_data.get("DELETE")]

    def _refuse_new_adapter(self, stored: Upstream) -> None:
        """For an upstream that the request left out."""
        edited = copy.copy(stored)
        edited.deployment = self.instance
        if checks.secrets_to_enter_again(stored, edited):
            raise ValidationError(f"The secrets of “{stored}” would go to a new host. Open this page again.")


def _read_interface_secrets(text: str) -> Any:
    """Its errors quote nothing, since any part of the text may be a secret."""
    typed = validators.parsed_json(text)
    given = parse_as("UpstreamSection", masks_names=True, interfaces=typed)
    if typed is None or any(given.columns()["interfaces"].values()):
        raise ValidationError(f"Enter JSON such as {_SECRETS_EXAMPLE}, with nothing but secrets.")
    return given.secrets()


def _as_from_textarea(text: str) -> str:
    return "\n".join(text.strip().splitlines())
