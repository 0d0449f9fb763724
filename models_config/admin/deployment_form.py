"""A deployment's form. It spreads the stored `pricing` and `interfaces` over fields, and gathers them again."""

from decimal import Decimal
from typing import Any

from django import forms
from django.utils.text import capfirst

from models_config import validators
from models_config.admin.base import VersionedForm
from models_config.admin.fields import NamesField, ObjectField, PriceField, StatusesField, parse_as
from models_config.endpoints import adapter_for, lists
from models_config.interfaces import Interface, Node
from models_config.models import Deployment
from models_config.prices import RATE_LABELS, is_free, per_million, per_token
from models_config.writing import checks

ADAPTER_URLS = ("base_url", "endpoint", "responses_endpoint")
PRICE_FIELDS = {
    "price_input": "prompt",
    "price_output": "completion",
    "price_cache_read": "cacheRead",
    "price_cache_write": "cacheWrite",
    "price_cache_write_long": "cacheWriteLong",
}

_TREE = {
    "test": {"field": "promptTokens", "operator": ">", "value": 200000},
    "ifTrue": "0.000006",
    "ifFalse": "0.000003",
}


class DeploymentForm(VersionedForm[Deployment]):
    serves = forms.TypedMultipleChoiceField(
        label="Interfaces",
        choices=[(each.value, f"{each.label} ({each.clients})") for each in Interface],
        coerce=Interface,
        widget=forms.CheckboxSelectMultiple,
        help_text="Tick those that the provider speaks. Warmgate does not translate between them.",
        error_messages={"required": "Tick at least one interface."},
    )
    interface_options = ObjectField(
        "Options by interface",
        {"anthropicMessages": {"defaults": {"max_tokens": 4096}}},
        "As in the configuration file: baseUrl, features, defaults, defaultHeaders and overridePaths.",
    )
    price_input = PriceField(RATE_LABELS["prompt"])
    price_output = PriceField(RATE_LABELS["completion"])
    price_cache_read = PriceField(RATE_LABELS["cacheRead"], "as input")
    price_cache_write = PriceField(RATE_LABELS["cacheWrite"], "as input")
    price_cache_write_long = PriceField(RATE_LABELS["cacheWriteLong"], "as cache write")
    price_web_search = forms.DecimalField(
        label="Web search price", required=False, min_value=0, max_value=1000, help_text="US dollars for one search."
    )
    free = forms.BooleanField(label="Free", required=False, help_text="Its calls cost nothing, as on your own server.")
    aliases = NamesField("Aliases", "Further names that clients may send, one on each line. One may end in *.")
    price_rules = ObjectField(
        "Price trees",
        {"prompt": _TREE},
        "For prices that depend on the request. As in the configuration file, these are per <b>single</b> token.",
    )
    defaults = ObjectField("Chat defaults", {"temperature": 0}, "Fields to fill in where a chat request lacks them.")
    responses_defaults = ObjectField("Responses defaults", {"store": False}, "The same for Responses.")
    default_headers = ObjectField(
        "Default headers",
        {"X-DIAL-CACHE-POLICY": "cache-priority"},
        "They act as if the client had sent them, and the client's own win. Stored as plain text.",
    )
    retriable_error_codes = StatusesField("More statuses to retry", "Besides those in the gateway settings.")
    messages_first = forms.BooleanField(
        label="Tools come after the messages",
        required=False,
        help_text="For a chat model that renders its tools last. A change of tools then keeps a conversation warm.",
    )

    class Meta:
        labels = {"restricted": "Only for some roles"}
        help_texts = {
            "name": "What clients send as “model”. It cannot be changed later, since usage and limits refer to it.",
            "roles": "A client key needs one of these.",
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        row = self.instance
        self.initial["serves"] = [each for each in Interface if _offers(row, each)]
        self.initial["interface_options"] = {name: each for name, each in (row.interfaces or {}).items() if each}
        self.initial["messages_first"] = row.resolve_fields_hashing_order(Interface.CHAT)[0] is Node.MESSAGES
        self.initial["price_rules"] = {}
        for name, rate in PRICE_FIELDS.items():
            self.initial[name] = per_million(row.pricing.get(rate))
            if rate in row.pricing and self.initial[name] is None:
                self.initial["price_rules"][rate] = row.pricing[rate]
                self.fields[name].widget.attrs["placeholder"] = "by a price tree"
        if isinstance(search := row.pricing.get("webSearch"), dict):
            self.initial["price_rules"]["webSearch"] = search
        else:
            self.initial["price_web_search"] = search and Decimal(search)
        self.initial["free"] = is_free(row.pricing)
        if not row.pk:
            self.initial["cache_markers"] = "auto"
        # Early, so that a bad URL never reaches the row, against which the upstreams are checked.
        for name in self.fields.keys() & ADAPTER_URLS:
            self.fields[name].validators = [*self.fields[name].validators, validators.validate_url]

    def clean_price_rules(self) -> Any:
        return parse_as("ModelSection", pricing=self.cleaned_data["price_rules"]).pricing.stored()

    def clean_interface_options(self) -> Any:
        return parse_as("ModelSection", interfaces=self.cleaned_data["interface_options"]).columns()["interfaces"]

    def clean(self) -> dict[str, Any]:
        data = super().clean()
        self._gather_prices(data)
        sources = {"serves", "interface_options", *ADAPTER_URLS}
        if sources.intersection(self.changed_data) and sources <= data.keys():
            self._gather_interfaces(data)
        if "messages_first" in self.changed_data:
            order = [Node.MESSAGES, Node.TOOLS] if data["messages_first"] else []
            self.instance.fields_hashing_order = [node.designator for node in order]
        name = data.get("name", self.instance.name)
        for problem in checks.alias_problems(name, data.get("aliases", []), checks.stored_aliases()):
            self.add_error(problem.place or None, str(capfirst(problem.message)))
        if "roles" in self.changed_data and data.get("roles") and not data["restricted"]:
            self.add_error("restricted", "Tick this too, or every key could call the deployment whatever its roles.")
        return data

    def _gather_prices(self, data: dict[str, Any]) -> None:
        rules = data.get("price_rules", {})
        plain = {rate: per_token(data[name]) for name, rate in PRICE_FIELDS.items() if data.get(name)}
        if data.get("price_web_search") is not None:
            plain["webSearch"] = str(data["price_web_search"])
        for name, rate in (PRICE_FIELDS | {"price_web_search": "webSearch"}).items():
            if rate in plain and rate in rules:
                self.add_error(name, f"A price tree sets this too. Remove “{rate}” there, or leave this empty.")
        if data["free"] and (plain or rules):
            self.add_error("free", "Either give prices or tick this, not both.")
        pricing = {"unit": "none"} if data["free"] else rules | plain
        self.instance.pricing = parse_as("ModelSection", pricing=pricing).pricing.stored()

    def _gather_interfaces(self, data: dict[str, Any]) -> None:
        options, ticked = data["interface_options"], data["serves"]
        edited = Deployment(**{name: data[name] for name in ADAPTER_URLS})
        complete = {Interface.CHAT: edited.endpoint, Interface.RESPONSES: edited.responses_endpoint}
        # Listing an interface would move it from its complete URL to the base URL.
        unlisted = {each for each, url in complete.items() if url and edited.base_url}
        unlisted -= {*options, *(self.instance.interfaces or ())}
        edited.interfaces = {each.value: options.get(each, {}) for each in ticked if each not in unlisted}
        for each in Interface:
            if each not in ticked and (options.get(each) or _offers(edited, each)):
                self.add_error("serves", f"{each.label} has options or an adapter URL. Remove them, or tick it.")
            elif each in ticked and not _offers(edited, each):
                self.add_error("serves", f"{each.label} has no adapter URL. Give it one, or untick it.")
        for problem in checks.deployment_problems(edited):
            self.add_error("interface_options", str(problem))
        self.instance.interfaces = edited.interfaces


def _offers(deployment: Deployment, interface: Interface) -> bool:
    if deployment.uses_adapter:
        return adapter_for(deployment, interface) is not None
    return lists(deployment, interface)
