"""The body check's form. It works out what the user left open: the interface, the project and the session."""

from typing import Any, NamedTuple

from asgiref.sync import async_to_sync
from django import forms
from django.conf import settings

from cachecore.admin.forms import deployment_names, project_names
from cachecore.routing.request import Request
from gateway.bindings.ownership import find_home
from gateway.interfaces.errors import ProxyError
from gateway.interfaces.parsing import ParseTask
from gateway.ledger import models
from gateway.providers.headers import SESSION_HEADERS
from gateway.proxy import admission
from gateway.proxy.dispatch import Resources
from gateway.proxy.parser import parse
from gateway.site.preview.pasted import Pasted, UnreadableError, read_pasted
from models_config.interfaces import Interface
from models_config.models import ClientKey
from models_config.snapshot import Caller, Snapshot, resolve_alias

RECENT_REQUESTS = 2000
_INTERFACES = Interface.conversational()


class CheckedBody(NamedTuple):
    document: dict[str, Any]
    request: Request


class BodyField(forms.CharField):
    # Spell check and autocomplete are off, because they let a browser send the prompt away or offer it later.
    widget = forms.Textarea({"rows": 11, "spellcheck": "false", "autocomplete": "off"})

    def clean(self, value: Any) -> Pasted | None:
        try:
            return read_pasted(text) if (text := super().clean(value)) else None
        except UnreadableError as error:
            raise forms.ValidationError(str(error)) from None


class PreviewForm(forms.Form):
    interface = forms.ChoiceField(
        required=False, choices=[("", "Tell from the body"), *((each.value, each.label) for each in _INTERFACES)]
    )
    project = forms.ChoiceField(
        required=False, choices=lambda: [("", "The latest caller"), *((name, name) for name in project_names())]
    )
    deployment = forms.ChoiceField(
        required=False, choices=lambda: [("", "The body's “model”"), *((name, name) for name in deployment_names())]
    )
    session = forms.CharField(label="Session id header (optional)", required=False, max_length=1024)
    body = BodyField(label="Request body: JSON, a curl command, a log line or a Python repr")
    second_body = BodyField(label="A later body to compare it with (optional)", required=False)

    def __init__(self, request: Any) -> None:
        initial = {name: request.GET.get(name) for name in ("interface", "project", "deployment")}
        super().__init__(request.POST or None, initial=initial, label_suffix="")
        if self.is_bound:  # They are those of the worker that serves this page.
            self.resources: Resources = request.scope["state"]["worker"].resources
        self.has_projects = ClientKey.objects.exists()
        self.max_bytes = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
        self.bodies: list[CheckedBody] = []

    def clean(self) -> None:
        if self.errors or not self.has_projects:
            return
        data, snapshot = self.cleaned_data, self.resources.config.snapshot
        pasted = {field: data[field] for field in ("body", "second_body") if data[field]}
        self.chosen_interface, self.project_name = self._sender(snapshot, list(pasted.values()))
        for field, each in pasted.items():
            if not (data["deployment"] or each.deployment or each.document.get("model")):
                self.add_error(field, "This body has no “model”. Choose its deployment below.")
                continue
            try:
                self.bodies.append(CheckedBody(each.document, async_to_sync(self._admit)(snapshot, each)))
            except ProxyError as error:
                self.add_error(field, f"The gateway would answer {error.status}: {error.message}")
        self.is_python = any(each.is_python for each in pasted.values())

    def _sender(self, snapshot: Snapshot, pasted: list[Pasted]) -> tuple[Interface, str]:
        """The interface and the project. Where the bodies do not decide, it goes by the deployment's latest request."""
        data = self.cleaned_data
        named = data["deployment"] or pasted[0].deployment or str(pasted[0].document.get("model"))
        deployment = resolve_alias(snapshot.aliases, named)
        recent = models.Request.objects.values_list("deployment", "interface", "project")[:RECENT_REQUESTS]
        _, last_interface, last_project = next((row for row in recent if row[0] == deployment), ("", "", ""))

        def fit(interface: Interface) -> tuple[object, ...]:
            is_served = deployment in snapshot.services[interface]
            return max(each.fit(interface) for each in pasted), is_served, interface == last_interface

        callers = snapshot.callers.values() if deployment in snapshot.allowed_roles else ()
        allowed = {each.project for each in callers if snapshot.may_call(each, deployment)}
        project = data["project"] or min(project_names(), key=lambda name: (name != last_project, name not in allowed))
        return Interface(data["interface"] or max(_INTERFACES, key=fit)), project

    async def _admit(self, snapshot: Snapshot, pasted: Pasted) -> Request:
        """It runs on the worker's loop, and raises the ProxyError that the client would get. Limits are not checked."""
        interface, project, data = self.chosen_interface, self.project_name, self.cleaned_data
        operation, rules = interface.main_operation, snapshot.body_rules[interface]
        named = data["deployment"] or pasted.deployment or None
        task = ParseTask(operation, named, rules, snapshot.pepper, project, snapshot.aliases)
        parsed = await parse(pasted.body, task)
        roles = (role for each in snapshot.callers.values() if each.project == project for role in each.roles)
        any_key = Caller(project, frozenset(roles), expires_at=None, revoked=False)
        service = admission.permitted_service(snapshot, any_key, interface, parsed.deployment)
        home = find_home(snapshot, service, await self.resources.owners.of(parsed.references, project))
        session = data["session"] or next(filter(None, map(pasted.headers.get, SESSION_HEADERS)), "")
        headers = {SESSION_HEADERS[0]: session.encode()} if session else {}
        return admission.request_of(service, operation, parsed, headers, home, any_key, snapshot.pepper)
