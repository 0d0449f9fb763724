"""All upstreams in one list, and draining. They are edited on their deployment's page."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import get_object_or_404, redirect
from django.template.loader import render_to_string
from django.urls import URLPattern, path, reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_POST

from models_config.admin.base import ConfigAdmin, sole_writer
from models_config.endpoints import provider_url
from models_config.interfaces import Interface
from models_config.models import Deployment, Upstream


@dataclass(frozen=True)
class Summary:
    """What pages show of an upstream. It holds no secret, so a template cannot leak one."""

    pk: int
    deployment_pk: int
    name: str
    hosts: str
    has_key: bool
    weight: int
    tier: int
    draining: bool

    @property
    def state(self) -> str:
        return "disabled" if self.weight <= 0 else "draining" if self.draining else "enabled"


def summary_of(row: Upstream) -> Summary:
    urls = (provider_url(row, interface, through_adapter=True) for interface in Interface)
    hosts = ", ".join(dict.fromkeys(urlsplit(url).netloc for url in urls if url))
    has_key = any(secret.name == "key" for secret in row.get_secrets())
    return Summary(row.pk, row.deployment_id, row.name, hosts, has_key, row.weight, row.tier, row.draining)


@admin.register(Upstream)
class UpstreamAdmin(ConfigAdmin[Upstream]):
    list_display = ["name", "deployment", "host", "weight", "tier", "state"]
    list_select_related = ["deployment"]
    ordering = ["deployment__name", "tier", "pk"]
    search_fields = ["name", "deployment__name", "account"]
    actions = ["drain", "resume"]

    def get_urls(self) -> list[URLPattern]:
        """None of the stock pages for one row, which would show its secrets."""
        guarded, drain = self.admin_site.admin_view, require_POST(self.drain_view)
        return [
            path("", guarded(self.changelist_view), name="models_config_upstream_changelist"),
            path("<int:pk>/change/", guarded(self.edit_view), name="models_config_upstream_change"),
            path("<int:pk>/drain/", guarded(drain), {"draining": True}, name="models_config_upstream_drain"),
            path("<int:pk>/resume/", guarded(drain), {"draining": False}, name="models_config_upstream_resume"),
        ]

    def get_list_display(self, request: HttpRequest) -> Any:
        return [*self.list_display, *(["buttons"] if self.has_change_permission(request) else [])]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def edit_view(self, request: HttpRequest, pk: int) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        return redirect("admin:models_config_deployment_change", get_object_or_404(Upstream, pk=pk).deployment_id)

    def drain_view(self, request: HttpRequest, pk: int, draining: bool) -> HttpResponse:
        if not self.has_change_permission(request):
            raise PermissionDenied
        with sole_writer(request):
            self._set_draining(request, get_object_or_404(Upstream, pk=pk), draining)
        came_from = request.headers.get("Referer", "")
        is_ours = url_has_allowed_host_and_scheme(came_from, {request.get_host()})
        return HttpResponseRedirect(came_from if is_ours else reverse("admin:models_config_upstream_changelist"))

    @admin.action(description="Drain selected upstreams", permissions=["change"])
    def drain(self, request: HttpRequest, queryset: QuerySet[Upstream]) -> None:
        for row in queryset:
            self._set_draining(request, row, True)

    @admin.action(description="Resume selected upstreams", permissions=["change"])
    def resume(self, request: HttpRequest, queryset: QuerySet[Upstream]) -> None:
        for row in queryset:
            self._set_draining(request, row, False)

    def _set_draining(self, request: HttpRequest, row: Upstream, draining: bool) -> None:
        if row.draining != draining:
            row.draining = draining
            row.save(update_fields=["draining"])
            deployments = self.admin_site.get_model_admin(Deployment)
            deployments.log_change(request, row.deployment, f"{'Drained' if draining else 'Resumed'} upstream “{row}”.")
        which = f"“{row}” of “{row.deployment}”"
        if not draining:
            self.message_user(request, f"{which} is no longer draining.")
        elif row.deployment.upstreams.filter(weight__gt=0, draining=False).exists():
            self.message_user(request, f"{which} is draining: it keeps its conversations and takes no new ones.")
        else:
            warning = f"{which} is draining. With no other upstream to take them, it still gets new conversations."
            self.message_user(request, warning, messages.WARNING)

    @admin.display(description="host")
    def host(self, row: Upstream) -> str:
        return summary_of(row).hosts

    @admin.display(description="state")
    def state(self, row: Upstream) -> str:
        return render_to_string("admin/models_config/state.html", {"state": summary_of(row).state})

    @admin.display(description="")
    def buttons(self, row: Upstream) -> str:
        return render_to_string("admin/models_config/upstream/buttons.html", {"upstream": summary_of(row)})
