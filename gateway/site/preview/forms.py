"""The body check's form. It works out what the user left open: the interface, the project and the session."""

import time
from typing import Any, NamedTuple

from asgiref.sync import async_to_sync
from django import forms
from django.conf import settings

from cachecore.admin.forms import deployment_names, project_names
from cachecore.routing.request import Request
from gateway.bindings.owners import DIGESTS_PER_QUERY, load_owners
from gateway.bindings.ownership import Owner, find_home, owners_of
from gateway.interfaces.errors import ProxyError
from gateway.interfaces.parsing import ParseTask
from gateway.ledger import models
from gateway.providers.headers import SESSION_HEADERS
from gateway.proxy import admission
from gateway.proxy.parser import parse
from gateway.site.preview.pasted import Pasted, UnreadableError, read_pasted
from models_config.interfaces import Interface
from models_config.loading import load_snapshot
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

    def __init__(self, data: Any, initial: dict[str, Any]) -> None:
        super().__init__(data, initial=initial, label_suffix="")
        self.has_projects = bool(project_names())
        self.max_bytes = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
        self.bodies: list[CheckedBody] = []

    def clean(self) -> None:
        if self.errors or not self.has_projects:
            return
        data, snapshot = self.cleaned_data, load_snapshot()
        pasted = {field: data[field] for field in ("body", "second_body") if data[field]}
        self.chosen_interface, self.project_name = self._sender(snapshot, list(pasted.values()))
        for field, each in pasted.items():
            if not (data["deployment"] or each.deployment or each.document.get("model")):
                self.add_error(field, "This body has no “model”. Choose its deployment below.")
                continue
            try:
                self.bodies.append(CheckedBody(each.document, self._admit(snapshot, each)))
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

    def _admit(self, snapshot: Snapshot, pasted: Pasted) -> Request:
        """Raises the ProxyError that the client would get. Limits are not checked."""
        interface, project, operation = self.chosen_interface, self.project_name, self.chosen_interface.main_operation
        named, rules = self.cleaned_data["deployment"] or pasted.deployment or None, snapshot.body_rules[interface]
        # A heavy body goes to another process, because in this thread it would stall the worker's streams.
        task = ParseTask(operation, named, rules, snapshot.pepper, project, snapshot.aliases)
        parsed = async_to_sync(parse)(pasted.body, task)
        roles = (role for each in snapshot.callers.values() if each.project == project for role in each.roles)
        any_key = Caller(project, frozenset(roles), expires_at=None, revoked=False)
        service = admission.permitted_service(snapshot, any_key, interface, parsed.deployment)
        # The owners come from the database alone: the proxy's own look-up would write them to Redis.
        digests, owners = [reference.digest for reference in parsed.references], dict[str, Owner]()
        for start in range(0, len(digests), DIGESTS_PER_QUERY):
            owners |= load_owners(digests[start : start + DIGESTS_PER_QUERY])
        home = find_home(snapshot, service, owners_of(parsed.references, owners, project, time.time()))
        session = self.cleaned_data["session"] or next(filter(None, map(pasted.headers.get, SESSION_HEADERS)), "")
        headers = {SESSION_HEADERS[0]: session.encode()} if session else {}
        return admission.request_of(service, operation, parsed, headers, home, any_key, snapshot.pepper)
