"""Client keys: made here, shown once, then expired or revoked."""

import json
import shlex
from collections.abc import Mapping, Sequence
from datetime import datetime, time
from typing import Any, NamedTuple

from django import forms
from django.contrib import admin
from django.contrib.admin.widgets import AdminSplitDateTime
from django.core.exceptions import PermissionDenied, ValidationError
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.loader import render_to_string
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils import timezone
from django.utils.html import format_html

from models_config.admin.base import ConfigAdmin, VersionedForm, sole_writer
from models_config.interfaces import Interface
from models_config.loading import load_snapshot
from models_config.models import ClientKey
from models_config.snapshot import Caller, Snapshot


class ExpiryField(forms.SplitDateTimeField):
    """As in the file, a date alone means the start of that day."""

    def compress(self, data_list: Any) -> datetime | None:
        return super().compress((data_list[0], data_list[1] or time()) if data_list else None)


class ClientKeyForm(VersionedForm[ClientKey]):
    expires_at = ExpiryField(
        label="Expires",
        required=False,
        widget=AdminSplitDateTime,
        help_text="In UTC. A date alone means the start of that day. Leave it empty for a key that lasts.",
    )

    class Meta:
        help_texts = {"roles": "Optional. Roles set limits, and open deployments that are only for some roles."}

    def clean_expires_at(self) -> datetime | None:
        expiry: datetime | None = self.cleaned_data["expires_at"]
        if expiry and not self.instance.pk and expiry <= timezone.now():
            raise ValidationError("This is in the past, so the key would never work.")
        return expiry


@admin.register(ClientKey)
class ClientKeyAdmin(ConfigAdmin[ClientKey]):
    form = ClientKeyForm
    list_display = ["name", "role_names", "created", "expires", "state"]
    list_filter = ["revoked", "project", "roles"]
    search_fields = ["project", "label"]
    actions = ["revoke"]

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.revoke_view)
        return [path("<int:pk>/revoke/", view, name="models_config_clientkey_revoke"), *super().get_urls()]

    def get_queryset(self, request: HttpRequest) -> QuerySet[ClientKey]:
        return super().get_queryset(request).prefetch_related("roles")

    def get_list_display(self, request: HttpRequest) -> Any:
        return [*self.list_display, *(["buttons"] if self.has_change_permission(request) else [])]

    def get_fields(self, request: HttpRequest, obj: ClientKey | None = None) -> Any:
        return [*self.get_readonly_fields(request, obj), "project", "label", "roles", "expires_at"]

    def get_readonly_fields(self, request: HttpRequest, obj: ClientKey | None = None) -> Any:
        return ["state", "created"] if obj else []

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if context["original"] is None:
            context["title"] = "Create a client key"
        return super().render_change_form(request, context, *args, **kwargs)

    def save_model(self, request: HttpRequest, obj: ClientKey, form: Any, change: bool) -> None:
        if not change:
            vars(request)["new_client_key"] = obj.generate()  # It lives only as long as this request.
        super().save_model(request, obj, form, change)

    def response_add(self, request: HttpRequest, obj: ClientKey, *args: Any, **kwargs: Any) -> HttpResponse:
        """Answers the POST itself: to survive a redirect, the key would have to be stored. The admin sends no-store."""
        key, snapshot = vars(request).pop("new_client_key"), load_snapshot()
        deployments = callable_deployments(snapshot, snapshot.callers[obj.digest])
        context = {
            "title": "Your new client key",
            "original": obj,
            "key": key,
            "deployments": deployments,
            "clients": settings_for(key, request.build_absolute_uri("/").rstrip("/"), deployments),
        }
        return self._page(request, "created.html", context)

    def revoke_view(self, request: HttpRequest, pk: int) -> HttpResponse:
        if not self.has_change_permission(request):
            raise PermissionDenied
        with sole_writer(request):
            return self._confirm_and_revoke(request, [get_object_or_404(ClientKey, pk=pk)])

    @admin.action(description="Revoke selected client keys", permissions=["change"])
    def revoke(self, request: HttpRequest, queryset: QuerySet[ClientKey]) -> HttpResponse:
        return self._confirm_and_revoke(request, list(queryset))

    def _confirm_and_revoke(self, request: HttpRequest, keys: Sequence[ClientKey]) -> HttpResponse:
        if "confirmed" not in request.POST:
            title = "Revoke this client key?" if len(keys) == 1 else f"Revoke {len(keys)} client keys?"
            return self._page(request, "revoke.html", {"title": title, "keys": keys})
        for key in keys:
            if not key.revoked:
                key.revoked = True
                key.save(update_fields=["revoked"])
                self.log_change(request, key, "Revoked.")
        self.message_user(request, f"“{keys[0]}” is revoked." if len(keys) == 1 else f"{len(keys)} keys are revoked.")
        return redirect("admin:models_config_clientkey_changelist")

    def _page(self, request: HttpRequest, template: str, context: dict[str, Any]) -> HttpResponse:
        context = self.admin_site.each_context(request) | {"opts": self.opts} | context
        return TemplateResponse(request, f"admin/models_config/clientkey/{template}", context)

    def consequences_of_deleting(self, row: ClientKey) -> list[str]:
        return [
            "It stops working, but a configuration file that lists it would bring it back. A revoked key stays out."
        ]

    @admin.display(description="project and label", ordering="project")
    def name(self, row: ClientKey) -> str:
        return str(row)

    @admin.display(description="roles")
    def role_names(self, row: ClientKey) -> str:
        return ", ".join(role.name for role in row.roles.all())

    @admin.display(description="created", ordering="created_at")
    def created(self, row: ClientKey) -> str:
        return f"{row.created_at:%Y-%m-%d}"

    @admin.display(description="expires", ordering="expires_at")
    def expires(self, row: ClientKey) -> str:
        return f"{row.expires_at:%Y-%m-%d %H:%M} UTC" if row.expires_at else "Never"

    @admin.display(description="state")
    def state(self, row: ClientKey) -> str:
        has_expired = row.expires_at and row.expires_at <= timezone.now()
        state = "revoked" if row.revoked else "expired" if has_expired else "active"
        return render_to_string("admin/models_config/state.html", {"state": state})

    @admin.display(description="", empty_value="")
    def buttons(self, row: ClientKey) -> str:
        url = reverse("admin:models_config_clientkey_revoke", args=[row.pk])
        return "" if row.revoked else format_html('<a class="config-button" href="{}">Revoke</a>', url)


PLACEHOLDER = "DEPLOYMENT"

Deployments = Mapping[str, list[Interface]]


class Snippet(NamedTuple):
    where: str
    text: str


class ClientSettings(NamedTuple):
    client: str
    interface: Interface
    deployment: str | None  # None if the key can call none on this interface.
    snippets: list[Snippet]


def callable_deployments(snapshot: Snapshot, caller: Caller) -> Deployments:
    names = (name for name in sorted(snapshot.allowed_roles) if snapshot.may_call(caller, name))
    return {name: [each for each in Interface if name in snapshot.services[each]] for name in names}


def settings_for(key: str, origin: str, deployments: Deployments) -> list[ClientSettings]:
    clients = {
        "curl": (_curl, [Interface.CHAT, Interface.MESSAGES, Interface.RESPONSES]),
        "OpenAI SDK": (_openai_sdk, [Interface.CHAT, Interface.RESPONSES]),
        "Anthropic SDK": (_anthropic_sdk, [Interface.MESSAGES]),
        "Claude Code": (_claude_code, [Interface.MESSAGES]),
        "Codex": (_codex, [Interface.RESPONSES]),
    }
    found = []
    for client, (write, interfaces) in clients.items():
        interface, name = _example(interfaces, deployments)
        found.append(ClientSettings(client, interface, name, write(key, origin, interface, name or PLACEHOLDER)))
    return found


def _example(interfaces: list[Interface], deployments: Deployments) -> tuple[Interface, str | None]:
    """A deployment that names few interfaces is the likeliest to really speak them."""
    pairs = [(each, name) for each in interfaces for name, served in deployments.items() if each in served]
    return min(pairs, key=lambda pair: len(deployments[pair[1]])) if pairs else (interfaces[0], None)


def _curl(key: str, origin: str, interface: Interface, model: str) -> list[Snippet]:
    headers = [f"Authorization: Bearer {key}", "Content-Type: application/json"]
    headers += ["anthropic-version: 2023-06-01"] if interface is Interface.MESSAGES else []
    lines = [
        f"curl {shlex.quote(origin + interface.prefixed_route)}",
        *(f"-H {shlex.quote(header)}" for header in headers),
        f"-d {shlex.quote(_literal(_greeting(interface, model)))}",
    ]
    return [Snippet("In a shell", " \\\n  ".join(lines))]


def _openai_sdk(key: str, origin: str, interface: Interface, model: str) -> list[Snippet]:
    is_chat = interface is Interface.CHAT
    method, text = ("chat.completions", "choices[0].message.content") if is_chat else ("responses", "output_text")
    return [_python("OpenAI", key, f"{origin}/openai/v1", method, _greeting(interface, model), text)]


def _anthropic_sdk(key: str, origin: str, interface: Interface, model: str) -> list[Snippet]:
    return [
        _python("Anthropic", key, f"{origin}/anthropic", "messages", _greeting(interface, model), "content[-1].text")
    ]


def _python(client: str, key: str, url: str, method: str, body: dict[str, Any], text: str) -> Snippet:
    lines = [
        f"from {client.lower()} import {client}",
        "",
        f"client = {client}(",
        f"    base_url={_literal(url)},",
        f"    api_key={_literal(key)},",
        ")",
        f"answer = client.{method}.create(",
        *(f"    {name}={_literal(value)}," for name, value in body.items()),
        ")",
        f"print(answer.{text})",
    ]
    return Snippet("In Python", "\n".join(lines))


def _claude_code(key: str, origin: str, _: Interface, model: str) -> list[Snippet]:
    # It picks other models by itself for subagents and background work, and the gateway would not know their names.
    models = ["ANTHROPIC_MODEL", *(f"ANTHROPIC_DEFAULT_{family}_MODEL" for family in ("OPUS", "SONNET", "HAIKU"))]
    variables = {"ANTHROPIC_BASE_URL": f"{origin}/anthropic", "ANTHROPIC_AUTH_TOKEN": key}
    return [_shell(variables | dict.fromkeys(models, model), "claude")]


def _codex(key: str, origin: str, _: Interface, model: str) -> list[Snippet]:
    lines = [
        f"model = {_literal(model)}",
        'model_provider = "warmgate"',
        "",
        "[model_providers.warmgate]",
        'name = "Warmgate"',
        f"base_url = {_literal(f'{origin}/openai/v1')}",
        'env_key = "WARMGATE_KEY"',
        'wire_api = "responses"',
    ]
    return [Snippet("At the top of ~/.codex/config.toml", "\n".join(lines)), _shell({"WARMGATE_KEY": key}, "codex")]


def _shell(variables: Mapping[str, str], command: str) -> Snippet:
    exports = (f"export {name}={shlex.quote(value)}" for name, value in variables.items())
    return Snippet("In a shell", "\n".join([*exports, command]))


def _greeting(interface: Interface, model: str) -> dict[str, Any]:
    if interface is Interface.RESPONSES:
        return {"model": model, "input": "Hello"}
    limit = {"max_tokens": 1024} if interface is Interface.MESSAGES else {}
    return {"model": model, **limit, "messages": [{"role": "user", "content": "Hello"}]}


def _literal(value: object) -> str:
    """JSON, which for printable text is also Python and TOML. JSON's escape of an emoji would be neither."""
    return json.dumps(value, ensure_ascii=False)
