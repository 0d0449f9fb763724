"""All upstreams in one list, and draining. They are edited on their deployment's page."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest
from django.template.loader import render_to_string
from django.urls import reverse

from models_config.admin.base import for_nobody
from models_config.admin.editing import EditingAdmin
from models_config.admin.issuing import SecretSearch
from models_config.interfaces import Interface
from models_config.loading import services_of
from models_config.models import Deployment, Installation, Upstream
from models_config.providers.endpoints import provider_url
from models_config.writing.keys import candidates_in
from models_config.writing.service import writing

# What keeps an upstream from taking requests now, as a tone and a text, by its deployment and id.
Troubles = Callable[[str, str], tuple[str, str] | None]


class Summary(NamedTuple):
    """What pages show of an upstream."""

    row: Upstream
    troubles: Troubles = lambda deployment, upstream: None

    @property
    def state(self) -> str:
        return "disabled" if self.row.weight <= 0 else "draining" if self.row.draining else "enabled"

    @property
    def trouble(self) -> tuple[str, str] | None:
        return self.troubles(self.row.deployment.name, self.row.name)

    @property
    def hosts(self) -> str:
        urls = (provider_url(self.row, interface, through_adapter=True) for interface in Interface)
        return ", ".join(dict.fromkeys(urlsplit(url).netloc for url in urls if url))


def warn_of_oddities(request: HttpRequest, deployment: Deployment) -> None:
    """These are states that are allowed, but seldom meant."""
    services = services_of(deployment, Installation())
    for each in map(Interface, deployment.interfaces or ()):
        if each not in services:
            messages.warning(request, f"No upstream of “{deployment}” can take {each.label}, so it is not served.")
    if not any(target.enabled for service in services.values() for target in service.targets):
        messages.warning(request, f"“{deployment}” has no enabled upstream, so its requests fail.")
    if deployment.restricted and not deployment.roles.all():
        messages.warning(request, f"“{deployment}” is only for some roles and names none, so nobody can call it.")


def set_draining(request: HttpRequest, row: Upstream, draining: bool) -> None:
    with writing(request.user) as writer:
        writer.drain(row, draining)
    which = f"“{row}” of “{row.deployment}”"
    if not draining:
        messages.success(request, f"{which} is no longer draining.")
    elif row.deployment.upstreams.filter(weight__gt=0, draining=False).exists():
        messages.success(request, f"{which} is draining: it keeps its conversations and takes no new ones.")
    else:
        messages.warning(request, f"{which} is draining. With no other to take them, it still gets new conversations.")


class UpstreamAdmin(SecretSearch[Upstream], EditingAdmin[Upstream]):
    read_troubles: Callable[..., Troubles]  # Only the running gateway can supply it.
    list_display = ["name", "deployment", "host", "weight", "tier"]
    list_select_related = ["deployment"]
    ordering = ["deployment__name", "tier", "pk"]
    search_fields = ["name", "deployment__name", "account"]
    search_help_text = (
        "An id, a deployment, an account, or a provider's key itself. Edit upstreams on their deployment's page."
    )
    actions, buttons_template = ["drain", "resume"], "admin/models_config/upstream/buttons.html"
    lacks_pages = ("add", "change", "delete", "history")  # The stock ones would show its secrets.
    has_add_permission = for_nobody

    def get_list_display(self, request: HttpRequest) -> Any:
        troubles = cache(self.read_troubles)

        @admin.display(description="state")
        def state(row: Upstream) -> str:
            return render_to_string("admin/models_config/upstream/state.html", {"upstream": Summary(row, troubles())})

        name, deployment, *others = super().get_list_display(request)
        return [name, deployment, state, *others]

    def rows_with_secret(self, text: str) -> QuerySet[Upstream]:
        words = set(candidates_in(text))
        holders = (row.pk for row in Upstream.objects.all() if not words.isdisjoint(row.get_secrets().values()))
        return Upstream.objects.filter(pk__in=list(holders))

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        rows: Any = super().get_changelist_instance(request)
        rows.url_for_result = lambda row: reverse("admin:models_config_deployment_change", args=[row.deployment_id])
        return rows

    @admin.action(description="Drain selected upstreams", permissions=["change"])
    def drain(self, request: HttpRequest, queryset: QuerySet[Upstream]) -> None:
        for row in queryset:
            set_draining(request, row, True)

    @admin.action(description="Resume selected upstreams", permissions=["change"])
    def resume(self, request: HttpRequest, queryset: QuerySet[Upstream]) -> None:
        for row in queryset:
            set_draining(request, row, False)

    def consequences_of_deleting(self, row: Upstream) -> list[str]:
        lost = f"The deployment “{row.deployment}” loses it, and its key is deleted."
        return [lost, "Its conversations move to other upstreams, where they start cold."]

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Upstream]) -> None:
        deployments = {row.deployment for row in queryset}
        super().delete_queryset(request, queryset)
        for each in deployments:
            warn_of_oddities(request, each)

    @admin.display(description="host")
    def host(self, row: Upstream) -> str:
        return Summary(row).hosts
