"""The page on which support pastes one or two request bodies."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from redis.exceptions import RedisError

from cachecore.admin.pages import VIEW_ENTRIES, PagesAdmin
from cachecore.routing.plan import Demand
from cachecore.store.catalog import Catalog, trouble_in
from gateway.site.preview import report
from gateway.site.preview.forms import PreviewForm
from gateway.site.preview.models import Preview
from gateway.site.preview.rehearsal import Rehearsal, rehearse


@admin.register(Preview)
class PreviewAdmin(PagesAdmin):
    permission = VIEW_ENTRIES

    def get_urls(self) -> list[URLPattern]:
        return [self.route("", self.preview_view, "changelist")]

    def preview_view(self, request: HttpRequest) -> HttpResponse:
        initial = {name: request.GET.get(name) for name in ("interface", "project")}
        form = PreviewForm(request.POST or None, initial=initial)
        context = {"title": "Check a request body", "form": form}
        return self.show(request, "preview", context | (_results(form.admitted) if form.is_valid() else {}))


def _results(bodies: list[Demand]) -> dict[str, Any]:
    results: dict[str, Any] = {}
    parting = None
    if len(bodies) == 2:
        results["comparison"] = report.compare(*bodies)
        parting = report.shared_positions(*(body.prompt.keys for body in bodies))
    rehearsals: list[Rehearsal | None]
    try:
        rehearsals = [rehearse(body, Catalog()) for body in bodies]
    except RedisError as error:
        rehearsals, results["trouble"] = [None] * len(bodies), trouble_in(error)
    results["reports"] = [
        {
            "deployment": body.service.deployment,
            "warnings": report.warnings(body),
            "destination": rehearsal and report.destination(body, rehearsal),
            "upstreams": rehearsal and report.upstream_rows(body, rehearsal),
            "positions": report.position_rows(body, rehearsal, parting),
        }
        for body, rehearsal in zip(bodies, rehearsals, strict=True)
    ]
    return results
