"""The pages that find a request and tell its story."""

from datetime import UTC, datetime
from typing import Any

from django.core.exceptions import BadRequest, ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern

from cachecore.admin.pages import PagesAdmin
from cachecore.admin.wording import interface_label
from cachecore.store.catalog import Scope
from gateway.ledger.admin import story
from gateway.ledger.admin.filters import RequestFilterForm, TimeField
from gateway.ledger.admin.search import MAX_ROWS_SEARCHED, requests_named_in
from gateway.ledger.models import Request


class RequestAdmin(PagesAdmin):
    permission = "ledger.view_request"

    def get_urls(self) -> list[URLPattern]:
        return [
            self.route("", self.list_view, "changelist"),
            self.route(r"(?P<object_id>[\w-]+)/change/", self.story_view, "change"),
        ]

    def list_view(self, request: HttpRequest) -> HttpResponse:
        # The search box posts, because pasted headers may hold a key, which must not end up in a URL.
        if sought := (request.POST.get("q") or request.GET.get("q", "")).strip():
            return self._find(request, sought)
        form = RequestFilterForm(request.GET)
        context: dict[str, Any] = {"title": "Requests", "form": form}
        if form.is_valid():
            search, cursor = form.search(), _cursor(request)
            page = search.page(cursor)
            totals = search.totals() if form.changed_data else None
            context |= {
                "rows": _listed(page.rows),
                "page": page,
                "is_first_page": cursor is None,
                "older": _spelled(page.older),
                "newer": _spelled(page.newer),
                "totals": totals,
                "total_percent": totals and story.cached_percent(totals),
                "total_cost": totals and story.dollars(totals.cost),
                "total_estimate": totals and story.dollars(totals.unconfirmed_cost),
                "max_searched": MAX_ROWS_SEARCHED,
            }
        return self.show(request, "list", context)

    def _find(self, request: HttpRequest, sought: str) -> HttpResponse:
        found = requests_named_in(sought)
        if len(found) == 1:
            return redirect("admin:ledger_request_change", found[0].pk)
        if found and request.method == "POST":
            return redirect(f"{request.path}?q={'+'.join(row.pk for row in found)}")
        return self.show(request, "list", {"title": "Requests", "sought": sought, "rows": _listed(found)})

    def story_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        row = Request.objects.filter(pk=object_id).first()
        if row is None:
            return self.show(request, "list", {"title": "Requests", "sought": object_id}, status=404)
        context = {
            "title": f"Request {row.request_id}",
            "row": row,
            "interface": interface_label(row.interface),
            "operation": row.operation.replace("_", " "),
            "findings": story.findings(row),
            "failure": story.last_failure(row),
            "attempts": story.attempts(row),
            "waits": story.waits(row),
            "conversation": Scope(conversation=row.conversation, session=row.session_key),
            "route": story.route_story(row),
            "percent": story.cached_percent(row),
            "cost": story.dollars(row.cost),
            "saved": story.dollars(row.saved),
            "routing_saved": story.dollars(row.routing_saved),
            "estimated_cost": story.dollars(row.estimated_cost),
        }
        return self.show(request, "story", context)


def _listed(rows: list[Request]) -> list[tuple[Request, int | None, str]]:
    return [(row, story.cached_percent(row), story.dollars(row.cost)) for row in rows]


def _cursor(request: HttpRequest) -> datetime | None:
    try:
        return TimeField().to_python(request.GET.get("cursor"))
    except ValidationError:
        raise BadRequest("Invalid cursor.") from None


def _spelled(cursor: datetime | None) -> str | None:
    return cursor.astimezone(UTC).replace(tzinfo=None).isoformat() if cursor else None
