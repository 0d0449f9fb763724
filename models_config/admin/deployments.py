"""A deployment and its upstreams, on one page."""

from collections.abc import Callable
from functools import cache
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.utils import unquote
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.template.loader import render_to_string
from django.template.response import TemplateResponse

from models_config.admin import quotes
from models_config.admin.base import fieldset, sole_writer
from models_config.admin.deployment_form import (
    CACHE_FIELDS,
    DRAIN,
    RATE_FIELDS,
    RESUME,
    DeploymentForm,
    UpstreamForm,
    UpstreamFormSet,
)
from models_config.admin.editing import EditingAdmin
from models_config.admin.fields import number_fields
from models_config.admin.upstreams import Summary, Troubles, set_draining, warn_of_oddities
from models_config.loading import services_of
from models_config.models import ClientKey, Deployment, Installation, Upstream
from models_config.providers import PROVIDERS
from models_config.writing.checks import TYPE_OF_COLUMN

_ADAPTER_URLS = ("base_url", "endpoint", "responses_endpoint")
_RULES = tuple(CACHE_FIELDS)
_TIMEOUTS = ("connect_timeout", "header_timeout", "idle_timeout", "first_output_timeout")
_DEFAULTS = ("defaults", "responses_defaults", "default_headers", "request_stream_usage")
_PINNING = ("auto_caching_supported", "cache_supported", "pin_seconds", "cache_policy", "max_wait_seconds")
# The page's script shows those of these that the chosen provider needs.
_BY_PROVIDER = (
    *("provider", "format", "base_url", "endpoint", "responses_endpoint", "override_name", "auth_type"),
    *(*TYPE_OF_COLUMN, "key", "name", "speaks", "auth_header", "headers", "account"),
    *("extra_data", "secret_extra_data", "interfaces", "interface_secrets"),
)


def _prices(title: str, advice: str) -> Any:
    unit = "US dollars per million tokens."
    return fieldset(title, tuple(RATE_FIELDS), "free", "price_rules", description=f"{unit} {advice}")


class UpstreamInline(admin.StackedInline[Upstream, Deployment]):
    model = Upstream
    form = UpstreamForm
    formset: Any = UpstreamFormSet
    formfield_overrides = number_fields()
    fieldsets = [
        (None, {"classes": ["config-by-provider"], "fields": _BY_PROVIDER}),
        fieldset("Share of the load", "weight", "tier", "draining"),
        _prices("Its own prices", "Leave them empty to use the deployment's."),
        fieldset("Its own cache rules", _RULES, description="Leave them empty to use the deployment's."),
    ]


class DeploymentAdmin(EditingAdmin[Deployment]):
    read_troubles: Callable[..., Troubles]  # Only the running gateway can supply it.
    form = DeploymentForm
    search_fields = ["name", "override_name", "upstreams__name"]
    # The template puts the upstreams after the first of these.
    fieldsets = [
        (None, {"fields": ["name", "override_name"]}),
        _prices("Prices of your own", "They beat the catalog's. Cache prices left empty follow the input price."),
        ("Saving and failing over", {"fields": ["cache_markers", "keep_warm", "fallbacks"]}),
        fieldset("Other names", "aliases"),
        fieldset("Interfaces", "serves", "interface_options"),
        fieldset("Who may call it", "restricted", "roles"),
        fieldset("Pinning and waiting", *_PINNING, "cache_ttl", "messages_first"),
        fieldset("Cache rules", _RULES, description="How long and from what size it caches. Empty: as its provider."),
        fieldset("Retries and timeouts", "max_retry_attempts", "retriable_error_codes", *_TIMEOUTS),
        fieldset("Request defaults", *_DEFAULTS),
        fieldset("DIAL adapter", *_ADAPTER_URLS, description="An adapter is sent the upstreams' keys."),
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
        return [UpstreamInline] if obj is None or self.has_change_permission(request, obj) else []

    def get_fieldsets(self, request: HttpRequest, obj: Deployment | None = None) -> Any:
        if obj is None or self.has_change_permission(request, obj):
            return self.fieldsets
        summary = ["name", "provider_model", "interfaces_served", "fallback_names", "open_to"]
        caching = ["cache_markers", "cache_ttl", "keep_warm", "cache_rules"]
        return [(None, {"fields": [*summary, *caching, *_PINNING, "max_retry_attempts", *_TIMEOUTS]})]

    def get_list_display(self, request: HttpRequest) -> Any:
        troubles = cache(self.read_troubles)

        @admin.display(description="upstreams")
        def upstream_states(row: Deployment) -> str:
            context = {"upstreams": [Summary(each, troubles()) for each in row.upstreams.all()], "deployment": row}
            return render_to_string("admin/models_config/deployment/upstream_states.html", context)

        return ["name", "provider_model", "interfaces_served", upstream_states, "prices", "open_to"]

    def get_formset_kwargs(self, request: HttpRequest, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return super().get_formset_kwargs(request, *args, **kwargs) | {"form_kwargs": {"user": request.user}}

    def changeform_view(self, request: HttpRequest, object_id: str | None = None, *args: Any, **kwargs: Any) -> Any:
        if "_prices" in request.POST:
            return self._prices_as_typed(request, object_id)
        is_draining = not request.POST.keys().isdisjoint({DRAIN, RESUME})
        if is_draining:
            self._drain(request)
        response = super().changeform_view(request, object_id, *args, **kwargs)
        if not isinstance(response, TemplateResponse) or not (context := response.context_data):
            return response
        # This comes after the lock, since it waits for Redis and for providers.
        form = context["adminform"].form
        if form.formset and form.is_bound:
            context["has_unsaved_edits"] = form.has_changed() or form.formset.has_changed()
            if is_draining and not context["has_unsaved_edits"]:
                return redirect(request.get_full_path())
        if context["original"]:
            prefixes = {each.instance.pk: each.prefix for each in form.formset or ()}
            stored, troubles = context["original"].upstreams.all(), self.read_troubles()
            context["upstreams"] = [(Summary(each, troubles), prefixes.get(each.pk)) for each in stored]
            context["price_lines"] = quotes.price_lines(context["original"], stored)
        known = ("url", "url_hint", "formats", "identity")
        table = {name: {each: getattr(provider, each) for each in known} for name, provider in PROVIDERS.items()}
        context["for_script"] = {"providers": table, "typeOfField": TYPE_OF_COLUMN}
        return response

    def _prices_as_typed(self, request: HttpRequest, object_id: str | None) -> HttpResponse:
        row = self.get_object(request, unquote(object_id or ""))
        if not (self.has_change_permission(request, row) and (row or self.has_add_permission(request))):
            raise PermissionDenied
        form = self.get_form(request, row)(request.POST, instance=row)
        self._create_formsets(request, form.instance, change=bool(row))  # type: ignore[attr-defined]
        deployment, upstreams = form.drafts()
        lines = quotes.price_lines(deployment, upstreams) if deployment.name and upstreams else []
        return render(request, "admin/models_config/deployment/prices.html", {"price_lines": lines})

    def _drain(self, request: HttpRequest) -> None:
        """Drains or resumes at once, whatever is wrong with the form."""
        if not self.has_change_permission(request):
            raise PermissionDenied
        pk = request.POST.get(DRAIN) or request.POST.get(RESUME, "")
        with sole_writer(request):
            if row := self.admin_site.get_model_admin(Upstream).get_object(request, pk):
                set_draining(request, row, DRAIN in request.POST)
            else:
                self.message_user(request, "That upstream no longer exists.", messages.ERROR)

    def save_model(self, request: HttpRequest, obj: Deployment, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        warn_of_oddities(request, obj)

    def response_add(self, request: HttpRequest, obj: Deployment, *args: Any, **kwargs: Any) -> HttpResponse:
        response = super().response_add(request, obj, *args, **kwargs)
        context = {"deployment": obj, "has_keys": ClientKey.objects.exists()}
        self.message_user(request, render_to_string("admin/models_config/deployment/next_steps.html", context))
        return response

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        lines, counts, missing_permissions, protected = super().get_deleted_objects(objs, request)
        if any(row.upstreams.all() for row in objs) and not request.user.has_perm("models_config.delete_upstream"):
            missing_permissions.add("upstream")
        return lines, counts, missing_permissions, protected

    def consequences_of_deleting(self, row: Deployment) -> list[str]:
        upstreams = [f"Its upstream “{each}” is deleted too, with its key." for each in row.upstreams.all()]
        fallbacks = Deployment.objects.exclude(fallbacks=[]).values_list("name", "fallbacks")
        others = (name for name, its_own in fallbacks if {row.name, *row.aliases}.intersection(its_own))
        upstreams += [f"“{each}” can no longer fall back on it." for each in others]
        return ["Clients that ask for it get a 404. Its past usage and the roles' limits on it stay.", *upstreams]

    @admin.display(description="provider's model", ordering="override_name")
    def provider_model(self, row: Deployment) -> str:
        return row.override_name or row.name

    @admin.display(description="interfaces")
    def interfaces_served(self, row: Deployment) -> str:
        return ", ".join(each.label for each in services_of(row, Installation())) or "None"

    @admin.display(description="USD per million tokens")
    def prices(self, row: Deployment) -> str:
        return quotes.in_brief(row)

    @admin.display(description="fallbacks")
    def fallback_names(self, row: Deployment) -> str:
        return ", ".join(row.fallbacks)

    @admin.display(description="open to")
    def open_to(self, row: Deployment) -> str:
        return (", ".join(role.name for role in row.roles.all()) or "Nobody") if row.restricted else "Every key"
