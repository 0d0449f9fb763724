"""A deployment's form. It spreads the stored `interfaces` over fields, and gathers them again."""

from typing import Any

from django import forms
from django.utils.text import capfirst

from models_config import validators
from models_config.admin.base import VersionedForm
from models_config.admin.fields import NamesField, ObjectField, StatusesField, parse_as
from models_config.admin.price_form import PricedForm
from models_config.endpoints import adapter_for, lists
from models_config.interfaces import Interface, Node
from models_config.models import Deployment
from models_config.writing import checks, mistakes

ADAPTER_URLS = ("base_url", "endpoint", "responses_endpoint")
TEST, TEST_FOR_REAL, DRAIN, RESUME = "_test", "_test_for_real", "_drain", "_resume"  # Buttons that save no edit.


class DeploymentForm(PricedForm, VersionedForm[Deployment]):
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
    aliases = NamesField("Aliases", "Further names that clients may send, one on each line. One may end in *.")
    defaults = ObjectField("Chat defaults", {"temperature": 0}, "Fields to fill in where a chat request lacks them.")
    responses_defaults = ObjectField("Responses defaults", {"store": False}, "The same for Responses.")
    default_headers = ObjectField(
        "Default headers",
        {"anthropic-beta": "context-1m-2025-08-07"},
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
        if not row.pk:
            self.initial["cache_markers"] = "auto"
        # Early, so that a bad URL never reaches the row, against which the upstreams are checked.
        for name in self.fields.keys() & ADAPTER_URLS:
            self.fields[name].validators = [*self.fields[name].validators, validators.validate_url]

    @property
    def is_for_saving(self) -> bool:
        return self.data.keys().isdisjoint({TEST, TEST_FOR_REAL, DRAIN, RESUME})

    def is_valid(self) -> bool:
        """The admin shows an invalid form again with all its edits, which is what the other buttons need too."""
        return super().is_valid() and self.is_for_saving

    def clean_interface_options(self) -> Any:
        return parse_as("ModelSection", interfaces=self.cleaned_data["interface_options"]).columns()["interfaces"]

    def clean(self) -> dict[str, Any]:
        data = super().clean()
        sources = {"serves", "interface_options", *ADAPTER_URLS}
        if sources.intersection(self.changed_data) and sources <= data.keys():
            self._gather_interfaces(data)
        self.gather_prices(self.instance, is_required=self.is_for_saving)  # The interfaces say which are needed.
        for name in self.changed_data:
            if name in ADAPTER_URLS and (mistake := mistakes.in_url(data.get(name, ""), name)):
                self.add_error(name, mistake.sentence)
        if "messages_first" in self.changed_data:
            order = [Node.MESSAGES, Node.TOOLS] if data["messages_first"] else []
            self.instance.fields_hashing_order = [node.designator for node in order]
        name = data.get("name", self.instance.name)
        for problem in checks.alias_problems(name, data.get("aliases", []), checks.stored_aliases()):
            self.add_error(problem.place or None, str(capfirst(problem.message)))
        if "roles" in self.changed_data and data.get("roles") and not data["restricted"]:
            self.add_error("restricted", "Tick this too, or every key could call the deployment whatever its roles.")
        return data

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
