"""Registers the operators' pages, with what only the running gateway knows: health, connection tests and spending."""

import time
from typing import Any

from django.contrib import admin
from django.contrib.auth.models import Group, User
from django.http import HttpRequest
from django.urls import URLPattern, path

from cachecore.admin.wording import trouble_of
from gateway.ledger.standing import limits_in_effect, spend_of
from gateway.site.connection_test import connection_test, findings_for
from gateway.site.home.upstreams import read_fleet
from gateway.site.people import GroupAdmin, UserAdmin
from gateway.site.templatetags.figures import dollars
from models_config.admin.client_keys import ClientKeyAdmin
from models_config.admin.deployment_form import TEST, TEST_FOR_REAL, DeploymentForm
from models_config.admin.deployments import DeploymentAdmin
from models_config.admin.upstreams import Troubles, UpstreamAdmin
from models_config.loading import services_of
from models_config.models import ClientKey, Deployment, Installation, Upstream

admin.site.unregister([User, Group])
admin.site.register(User, UserAdmin)
admin.site.register(Group, GroupAdmin)


def _read_troubles() -> Troubles:
    now = time.time()
    if (fleet := read_fleet(now)) is None:
        return lambda deployment, upstream: ("unknown", "Health unknown: Redis does not answer")
    return lambda deployment, upstream: trouble_of(fleet.states(deployment)[upstream].health, now)


@admin.register(Upstream)
class UpstreamPage(UpstreamAdmin):
    read_troubles = staticmethod(_read_troubles)


@admin.register(Deployment)
class DeploymentPage(DeploymentAdmin):
    read_troubles = staticmethod(_read_troubles)

    def get_urls(self) -> list[URLPattern]:
        test = path("<int:pk>/test/", self.admin_site.admin_view(connection_test), name="test_upstreams")
        return [test, *super().get_urls()]

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        response = super().changeform_view(request, *args, **kwargs)
        context = getattr(response, "context_data", None)
        chosen = request.POST.get(TEST, request.POST.get(TEST_FOR_REAL))
        if context and chosen is not None and self.has_change_permission(request):
            context |= _tested(context["adminform"].form, chosen, real=TEST_FOR_REAL in request.POST)
        return response


def _tested(form: DeploymentForm, chosen: str, real: bool) -> dict[str, Any]:
    """Tests the page's values, for one upstream's form or for all. A form with an error may send a key astray."""
    if form.tried is None:
        return {"not_tested": "Nothing was tested. Correct the errors first."}
    names = [each.value("name") for _, each in form.row_forms() if chosen in ("", each.prefix)]
    services = services_of(form.tried, Installation.objects.get()).values()
    findings = findings_for(services, names, real) if names or not chosen else []
    return {"findings": findings, "tested": chosen} if findings else {"not_tested": "There is no upstream to test."}


@admin.register(ClientKey)
class ClientKeyPage(ClientKeyAdmin):
    list_display = ["name", "role_names", "spent_today", "spent_this_month", "expires", "state"]

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        changelist = super().get_changelist_instance(request)
        for key, period, usd, unpriced in spend_of(changelist.result_list):
            spent = dollars(usd) if usd or not unpriced else "Unknown"
            setattr(key, f"spent_in_{period}", f"{spent} ({unpriced:,} unpriced)" if unpriced else spent)
        return changelist

    @admin.display(description="spent today")
    def spent_today(self, row: Any) -> str:
        return str(row.spent_in_day)

    @admin.display(description="this month")
    def spent_this_month(self, row: Any) -> str:
        return str(row.spent_in_month)

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if context["original"]:
            context["limits"] = limits_in_effect(context["original"])
        return super().render_change_form(request, context, *args, **kwargs)
