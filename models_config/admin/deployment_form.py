"""The forms on a deployment's page: its own, and one for each upstream."""

import copy
import itertools
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from django import forms
from django.core.exceptions import ValidationError

from models_config import validators
from models_config.admin.editing import PageForm, RowsFormSet, SectionForm
from models_config.admin.fields import (
    Dollars,
    ListField,
    ObjectField,
    PriceField,
    Seconds,
    SecretField,
    WholeNumber,
    parse_as,
)
from models_config.interfaces import Interface, Node
from models_config.models import SECRET_NAMES, Deployment, Secret, Upstream
from models_config.prices import MAX_RATE, RATE_LABELS, is_free, per_million, per_token
from models_config.providers import PROVIDERS, provider_at
from models_config.providers.endpoints import adapter_for, lists, provider_of
from models_config.schema import sections
from models_config.writing import checks

TEST, TEST_FOR_REAL, DRAIN, RESUME = "_test", "_test_for_real", "_drain", "_resume"  # Buttons that save no edit.
PRICE_FIELDS = {
    "price_input": "prompt",
    "price_output": "completion",
    "price_cache_read": "cacheRead",
    "price_cache_write": "cacheWrite",
    "price_cache_write_long": "cacheWriteLong",
}
RATE_FIELDS = PRICE_FIELDS | {"price_web_search": "webSearch"}
CACHE_FIELDS = {"cache_seconds": "seconds", "cache_long_seconds": "longSeconds", "cache_minimum": "minimumTokens"}

_IS_LONG = {"field": "promptTokens", "operator": ">", "value": 200000}
_SECRETS_EXAMPLE = '{"anthropicMessages": {"key": "…"}}'


class PricedForm(SectionForm[Any]):
    """It spreads the `pricing` and the `cache_rules` of a deployment or an upstream over fields."""

    price_input = PriceField(RATE_LABELS["prompt"])
    price_output = PriceField(RATE_LABELS["completion"])
    price_cache_read = PriceField(RATE_LABELS["cacheRead"])
    price_cache_write = PriceField(RATE_LABELS["cacheWrite"])
    price_cache_write_long = PriceField(RATE_LABELS["cacheWriteLong"])
    price_web_search = Dollars(label="One web search, USD", required=False, min_value=0, max_value=MAX_RATE)
    free = forms.BooleanField(label="Free", required=False, help_text="Its calls cost nothing, as on your own server.")
    price_rules = ObjectField(
        "Price trees",
        {"prompt": {"test": _IS_LONG, "ifTrue": "0.000006", "ifFalse": "0.000003"}},
        "For prices that depend on the request. As in the configuration file, these are per <b>single</b> token.",
    )
    cache_seconds = Seconds(label="Lifetime, seconds", required=False)
    cache_long_seconds = Seconds(label="Long lifetime, seconds", required=False)
    cache_minimum = WholeNumber(label="Minimum tokens", required=False)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        pricing = self.instance.pricing
        self.initial.update({name: self.instance.cache_rules.get(rule) for name, rule in CACHE_FIELDS.items()})
        self.initial.update(free=is_free(pricing), price_rules={})
        for name, rate in ((name, rate) for name, rate in RATE_FIELDS.items() if rate in pricing):
            if (shown := per_million(pricing[rate])) is None:
                self.initial["price_rules"][rate] = pricing[rate]
                self.fields[name].widget.attrs["placeholder"] = "by a price tree"
            else:
                self.initial[name] = shown if name in PRICE_FIELDS else Decimal(pricing[rate])

    def clean_price_rules(self) -> Any:
        return parse_as(sections.MODEL, pricing=self.cleaned_data["price_rules"]).get("pricing", {})

    def clean(self) -> dict[str, Any]:
        super().clean()
        data = self.cleaned_data
        typed = {name: rate for name, rate in RATE_FIELDS.items() if data.get(name) not in (None, "")}
        for name, rate in typed.items():
            if rate in data.get("price_rules", ()):
                self.add_error(name, f"A price tree sets this too. Remove “{rate}” there, or leave this empty.")
        if data.get("free") and (typed or data.get("price_rules")):
            self.add_error("free", "Either give prices or tick this, not both.")
        return data

    def document(self) -> dict[str, Any]:
        rules = {rule: self.value(name) for name, rule in CACHE_FIELDS.items()}
        return super().document() | {"pricing": self._pricing(), "cacheRules": rules}

    def draft(self, **columns: Any) -> Any:
        """An unsaved row with what decides its prices, which can be had while other fields are missing or wrong."""
        columns |= {name: self.value(name) for name in ("name", "override_name")}
        return type(self.instance)(pricing=self._pricing(), **columns)

    def _pricing(self) -> dict[str, Any]:
        plain = {rate: per_token(self.value(name)) for name, rate in PRICE_FIELDS.items() if self.value(name)}
        search = {} if self.value("price_web_search") is None else {"webSearch": self.value("price_web_search")}
        return {"unit": "none"} if self.value("free") else search | self.value("price_rules") | plain

    def fields_by_place(self) -> dict[str, str]:
        trees = self.value("price_rules")
        plain = {f"pricing.{rate}": name for name, rate in RATE_FIELDS.items() if rate not in trees}
        rules = {f"cacheRules.{rule}": name for name, rule in CACHE_FIELDS.items()}
        return super().fields_by_place() | plain | rules | {"pricing": "price_rules"}


class DeploymentForm(PricedForm, PageForm[Deployment]):
    section, other_places = sections.MODEL, {"interfaces": "interface_options", "userRoles": "roles"}

    serves = forms.MultipleChoiceField(
        label="Only these interfaces",
        required=False,
        choices=[(each.value, f"{each.label} ({each.clients})") for each in Interface],
        widget=forms.CheckboxSelectMultiple,
        help_text="With none ticked, clients may use all but Embeddings. For an embedding model, tick that alone.",
    )
    interface_options = ObjectField(
        "Options by interface",
        {"anthropicMessages": {"defaults": {"max_tokens": 4096}}},
        "As in the configuration file: baseUrl, features, defaults, defaultHeaders and overridePaths.",
    )
    aliases = ListField("Aliases", "Further names that clients may send, one on each line. One may end in *.")
    fallbacks = ListField(
        "Fallbacks", "Other deployments, one on each line. They are tried in order when no upstream can answer."
    )
    defaults = ObjectField("Chat defaults", {"temperature": 0}, "Fields to fill in where a chat request lacks them.")
    responses_defaults = ObjectField("Responses defaults", {"store": False}, "The same for Responses.")
    default_headers = ObjectField(
        "Default headers",
        {"anthropic-beta": "context-1m-2025-08-07"},
        "They act as if the client had sent them, and the client's own win. Stored as plain text.",
    )
    retriable_error_codes = ListField("More statuses to retry", "Such as 408, besides those in the gateway settings.")
    messages_first = forms.BooleanField(
        label="Tools come after the messages",
        required=False,
        help_text="For a chat model that renders its tools last. A change of tools then keeps a conversation warm.",
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        row = self.instance
        served = (each.value for each in Interface if lists(row, each) or adapter_for(row, each))
        self.initial["serves"] = [] if row.interfaces is None else list(served)
        self.initial["interface_options"] = {name: each for name, each in (row.interfaces or {}).items() if each}
        self.initial["messages_first"] = row.resolve_fields_hashing_order(Interface.CHAT)[0] is Node.MESSAGES
        self.fields["aliases"].whole = row.aliases  # type: ignore[attr-defined]
        names = Deployment.objects.values_list("name", flat=True)
        self.fields["fallbacks"].whole = {*row.fallbacks, *names}  # type: ignore[attr-defined]
        if not row.pk:
            self.initial["cache_markers"] = "auto"

    def is_valid(self) -> bool:
        """The admin shows an invalid form again with all its edits, which is what the other buttons need too."""
        return super().is_valid() and self.data.keys().isdisjoint({TEST, TEST_FOR_REAL, DRAIN, RESUME})

    def clean_interface_options(self) -> Any:
        return parse_as(sections.MODEL, interfaces=self.cleaned_data["interface_options"])["interfaces"]

    def clean(self) -> dict[str, Any]:
        data = super().clean()
        for name in data.get("interface_options", {}).keys() - data.get("serves", Interface):
            self.add_error("serves", f"{Interface(name).label} has options. Remove them, or tick all that it serves.")
        if "roles" in self.changed_data and data.get("roles") and not data["restricted"]:
            self.add_error("restricted", "Tick this too, or every key could call the deployment whatever its roles.")
        return data

    def row_forms(self) -> Iterator[tuple[str, Any]]:
        return ((f"upstreams[{number}]", form) for number, form in enumerate(self.formset.kept_forms()))

    def drafts(self) -> tuple[Deployment, list[Upstream]]:
        self.full_clean()
        self.formset.full_clean()
        deployment, upstreams = self.draft(interfaces=self._interfaces() or None), []
        for _, form in self.row_forms():
            url = form.value("base_url") or form.value("endpoint")
            upstreams.append(form.draft(deployment=deployment, provider=form.value("provider") or provider_at(url)))
        return deployment, upstreams

    def put(self, writer: Any, stored: Any) -> Any:
        return writer.put_model(self.value("name") or self.UNNAMED, self.document(), stored)

    def document(self) -> dict[str, Any]:
        document = super().document() | {"upstreams": [form.document() for _, form in self.row_forms()]}
        if self.is_edited("serves") or self.is_edited("interface_options"):
            document["interfaces"] = self._interfaces() if self.value("serves") else None
        if self.is_edited("messages_first"):
            order = [Node.MESSAGES, Node.TOOLS] if self.value("messages_first") else []
            document["fieldsHashingOrder"] = [node.designator for node in order]
        roles = self.cleaned_data.get("roles", self.initial.get("roles", ()))
        return document | {"userRoles": [role.name for role in roles] if self.value("restricted") else None}

    def _interfaces(self) -> dict[str, Any]:
        """One that goes to an adapter's complete URL stays unlisted, since listing would move it to the base URL."""
        options = self.value("interface_options")
        urls = {Interface.CHAT: "endpoint", Interface.RESPONSES: "responses_endpoint"}
        unlisted = {each for each, url in urls.items() if self.value(url) and self.value("base_url")}
        unlisted -= {*options, *(self.instance.interfaces or ())}
        return {name: options.get(name, {}) for name in self.value("serves") if name not in unlisted}


class UpstreamForm(PricedForm):
    section = sections.UPSTREAM
    other_places = {str(Secret(*each)): "interface_secrets" for each in itertools.product(SECRET_NAMES, Interface)}

    speaks = forms.MultipleChoiceField(
        required=False,
        choices=[(each.value, each.label) for each in Interface],
        widget=forms.CheckboxSelectMultiple,
        help_text="With none ticked, those that its provider takes for this model. Other requests are translated.",
    )
    key = SecretField("API key", "Stored encrypted and never shown again. A server that needs no key can go without.")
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

    def __init__(self, *args: Any, user: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        row = self.instance
        self.entered: dict[Secret, str] = {}  # Those that were entered. An empty one is cleared.
        recipients = sorted(map(repr, checks.origins_of([row]))) if row.pk else []
        for name, field in self.fields.items():
            if isinstance(field, SecretField):
                field.widget.describe(self.initial.pop(name, ""), recipients, user)
        if own := [f"{each.name} for {each.interface.label}" for each in row.get_secrets() if each.interface]:
            self.fields["interface_secrets"].help_text += f" Stored: {', '.join(own)}."
        self.fields["name"].required = False
        provider: Any = self.fields["provider"]
        provider.widget.attrs["data-detected"] = detected = provider_of(row) if row.pk and not row.provider else ""
        told = f"Told by its URL: {PROVIDERS[detected].label}" if detected else "Choose, or leave it to the URL"
        provider.choices = [("", told), *provider.choices[1:]]
        # The page looks at a URL's host before the service has checked it.
        for name in ("base_url", "endpoint"):
            self.fields[name].validators = [*self.fields[name].validators, validators.validate_url]

    def clean_extra_data(self) -> str:
        return str(self.cleaned_data["extra_data"]).replace("\r\n", "\n")  # A browser changes line ends.

    def clean_interfaces(self) -> Any:
        given = parse_as(sections.UPSTREAM, interfaces=self.cleaned_data["interfaces"])
        if sections.split_secrets(given):
            raise ValidationError("These options are stored as plain text. Put secrets under “Secrets by interface”.")
        return given["interfaces"]

    def clean_interface_secrets(self) -> str | None:
        """Its errors quote nothing, since any part of the text may be a secret."""
        typed: str | None = self.cleaned_data["interface_secrets"]
        if typed:
            given = parse_as(sections.UPSTREAM, masks_names=True, interfaces=(parsed := validators.parsed_json(typed)))
            entered = sections.split_secrets(given)
            if parsed is None or any(given["interfaces"].values()):
                raise ValidationError(f"Enter JSON such as {_SECRETS_EXAMPLE}, with nothing but secrets.")
            self.entered = entered
        elif typed is not None:
            self.entered = {secret: "" for secret in self.instance.get_secrets() if secret.interface}
        return typed

    def value(self, name: str) -> Any:
        """A stored secret stays out of the document, where it would count as entered again."""
        if isinstance(self.fields.get(name), SecretField):
            typed = self.cleaned_data.get(name)
            return typed if self.instance.pk else typed or ""  # A new row never inherits from a deleted namesake.
        if name in checks.TYPE_OF_COLUMN and checks.TYPE_OF_COLUMN[name] != self.value("auth_type"):
            return ""  # The page hides the fields of another sign-in.
        return super().value(name)

    def document(self) -> dict[str, Any]:
        interfaces = copy.deepcopy(self.value("interfaces"))
        for secret, value in self.entered.items() if "interface_secrets" in self.cleaned_data else ():
            if value or secret.interface in interfaces:
                interfaces.setdefault(str(secret.interface), {})[secret.name] = value
        return super().document() | {"interfaces": interfaces}


class UpstreamFormSet(RowsFormSet):
    identity = "name"

    def clean(self) -> None:
        """Numbers the upstreams that were given no id, so that a test's results and the warnings can name them."""
        taken = {form.value("name") for form in self.forms}
        unused = (name for number in itertools.count(1) if (name := f"upstream-{number}") not in taken)
        for form in self.kept_forms():
            if form.cleaned_data.get("name") == "":
                form.cleaned_data["name"] = next(unused)
