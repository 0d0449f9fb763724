"""A deployment and its upstreams, on one page."""

from collections.abc import Iterable
from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils.html import format_html

from models_config.admin.base import ConfigAdmin
from models_config.admin.deployment_form import ADAPTER_URLS, PRICE_FIELDS, DeploymentForm
from models_config.admin.fields import ask_for_secrets_again
from models_config.admin.upstream_form import UpstreamForm, UpstreamFormSet
from models_config.admin.upstreams import summary_of
from models_config.loading import services_of
from models_config.models import ClientKey, Deployment, Installation, Upstream
from models_config.prices import is_free, per_million

_TIMEOUTS = ("connect_timeout", "header_timeout", "idle_timeout", "first_output_timeout")
_DEFAULTS = ("defaults", "responses_defaults", "default_headers", "request_stream_usage")
_PINNING = ("auto_caching_supported", "cache_supported", "pin_seconds", "cache_policy", "max_wait_seconds")


def _folded(title: str, *fields: str, description: str = "") -> Any:
    return title, {"classes": ["collapse"], "fields": fields, "description": description}


class UpstreamInline(admin.StackedInline[Upstream, Deployment]):
    model = Upstream
    form = UpstreamForm
    formset: Any = UpstreamFormSet
    fieldsets = [
        (None, {"fields": ["name", "base_url", "key"]}),
        _folded("Its own model name, prices and headers", "override_name", "pricing", "headers"),
        _folded(
            "Cloud format and sign-in",
            *("format", "auth_type", "auth_name", "auth_region", "auth_access_key_id"),
            *("auth_tenant_id", "auth_client_id", "auth_scope"),
        ),
        _folded("Share of the load", "weight", "tier", "draining"),
        _folded(
            "Other URLs, headers and data",
            *("endpoint", "responses_endpoint", "auth_header", "account"),
            *("extra_data", "secret_extra_data", "interfaces", "interface_secrets"),
        ),
    ]

    def get_extra(self, request: HttpRequest, obj: Deployment | None = None, **kwargs: Any) -> int:
        return 0 if obj and obj.upstreams.exists() else 1


@admin.register(Deployment)
class DeploymentAdmin(ConfigAdmin[Deployment]):
    form = DeploymentForm
    list_display = ["name", "provider_model", "interfaces_served", "upstream_states", "prices", "open_to"]
    search_fields = ["name", "override_name", "upstreams__name"]
    # The template puts the upstreams after the first of these.
    fieldsets = [
        (None, {"fields": ["name", "override_name", "serves", "cache_markers"]}),
        (
            "Prices",
            {
                "classes": ["config-columns"],
                "fields": [tuple(PRICE_FIELDS), "price_web_search", "free"],
                "description": "US dollars per million tokens. Without prices, costs and savings are not counted.",
            },
        ),
        _folded("Other names", "aliases"),
        _folded("Who may call it", "restricted", "roles"),
        _folded("Pinning", *_PINNING, "cache_ttl", "messages_first"),
        _folded("Retries and timeouts", "max_retry_attempts", "retriable_error_codes", *_TIMEOUTS),
        _folded("Request defaults", *_DEFAULTS),
        _folded("DIAL adapter", *ADAPTER_URLS, description="An adapter is sent the upstreams' keys."),
        _folded("Price trees and options by interface", "price_rules", "interface_options"),
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Deployment]:
        return super().get_queryset(request).prefetch_related("upstreams", "roles")

    def has_add_permission(self, request: HttpRequest) -> bool:
        return super().has_add_permission(request) and request.user.has_perm("models_config.add_upstream")

    def has_change_permission(self, request: HttpRequest, obj: Deployment | None = None) -> bool:
        """An adapter's URL decides where the upstreams' keys go."""
        return super().has_change_permission(request, obj) and request.user.has_perm("models_config.change_upstream")

    def get_readonly_fields(self, request: HttpRequest, obj: Deployment | None = None) -> Any:
        return ["name"] if obj else []

    def get_inlines(self, request: HttpRequest, obj: Deployment | None) -> Any:
        """Django shows a read-only field's stored value, even a secret one."""
        return [] if self._is_read_only(request, obj) else [UpstreamInline]

    def get_fieldsets(self, request: HttpRequest, obj: Deployment | None = None) -> Any:
        if not self._is_read_only(request, obj):
            return self.fieldsets
        summary = ["name", "provider_model", "interfaces_served", "prices", "open_to"]
        return [(None, {"fields": [*summary, *_PINNING, "max_retry_attempts", *_TIMEOUTS]})]

    def _is_read_only(self, request: HttpRequest, obj: Deployment | None) -> bool:
        return obj is not None and not self.has_change_permission(request, obj)

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if context["errors"]:
            for inline in context["inline_admin_formsets"]:
                for form in inline.formset.forms:
                    ask_for_secrets_again(form)
        elif context["original"]:
            context["upstreams"] = [summary_of(each) for each in context["original"].upstreams.all()]
        return super().render_change_form(request, context, *args, **kwargs)

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        saved = self.get_queryset(request).get(pk=form.instance.pk)
        for warning in _warnings(saved, form.cleaned_data["serves"]):
            self.message_user(request, warning, messages.WARNING)

    def response_add(self, request: HttpRequest, obj: Deployment, *args: Any, **kwargs: Any) -> HttpResponse:
        response = super().response_add(request, obj, *args, **kwargs)
        step = format_html('Next, <a href="{}">test its upstreams</a>', reverse("test_upstreams", args=[obj.pk]))
        if not ClientKey.objects.exists():
            add_key = reverse("admin:models_config_clientkey_add")
            step = format_html('{} and <a href="{}">create a client key</a>', step, add_key)
        self.message_user(request, format_html("{}.", step))
        return response

    def consequences_of_deleting(self, row: Deployment) -> list[str]:
        upstreams = [f"Its upstream “{each}” is deleted too, with its key." for each in row.upstreams.all()]
        return ["Clients that ask for it get a 404. Its past usage and the roles' limits on it stay.", *upstreams]

    @admin.display(description="provider's model", ordering="override_name")
    def provider_model(self, row: Deployment) -> str:
        return row.override_name or row.name

    @admin.display(description="interfaces")
    def interfaces_served(self, row: Deployment) -> str:
        return ", ".join(each.label for each in services_of(row, Installation())) or "None"

    @admin.display(description="upstreams")
    def upstream_states(self, row: Deployment) -> str:
        context = {"upstreams": [summary_of(each) for each in row.upstreams.all()], "deployment": row}
        return render_to_string("admin/models_config/deployment/upstream_states.html", context)

    @admin.display(description="USD per million tokens")
    def prices(self, row: Deployment) -> str:
        if is_free(row.pricing):
            return "Free"
        names = {"prompt": "in", "cacheRead": "cached", "completion": "out"}
        rates = {name: row.pricing[rate] for rate, name in names.items() if rate in row.pricing}
        return ", ".join(f"{per_million(rate) or 'varying'} {name}" for name, rate in rates.items()) or "Not set"

    @admin.display(description="open to")
    def open_to(self, row: Deployment) -> str:
        return (", ".join(role.name for role in row.roles.all()) or "Nobody") if row.restricted else "Every key"


def _warnings(deployment: Deployment, ticked: Iterable[Any]) -> list[str]:
    """States that are allowed, but seldom meant."""
    services = services_of(deployment, Installation())
    found = [f"No upstream has a URL for {each.label}, so it is not served." for each in ticked if each not in services]
    if not any(target.enabled for service in services.values() for target in service.targets):
        found.append(f"“{deployment}” has no enabled upstream, so its requests fail.")
    if deployment.restricted and not deployment.roles.all():
        found.append(f"“{deployment}” is only for some roles and names none, so nobody can call it.")
    return found
