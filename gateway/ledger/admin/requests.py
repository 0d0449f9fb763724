"""The pages that find a request and tell its story."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

from django import forms
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern

from cachecore.admin.forms import FilterForm
from cachecore.admin.pages import PagesAdmin
from cachecore.admin.wording import interface_label
from cachecore.routing.causes import Cause
from gateway.ledger.admin import story
from gateway.ledger.models import Request
from gateway.ledger.rows import Outcome

PAGE_SIZE = 50
MAX_ROWS_SEARCHED = 100_000  # Only the time has an index, so a rare filter would read the whole table.


class Page(NamedTuple):
    rows: list[Request]
    older_than: datetime | None  # Where the next page begins, if there is one.


def find_page(wanted: Mapping[str, str], before: datetime | None) -> Page:
    """Uses no count and no offset, so that its cost does not grow with the ledger."""
    rows = Request.objects.filter(time__lt=before) if before else Request.objects.all()
    horizon = _time_of_row(rows, MAX_ROWS_SEARCHED) if wanted else None
    matching = (rows.filter(time__gte=horizon) if horizon else rows).filter(**wanted)
    # A page ends at a time and not at a row, so that rows of the same instant stay together.
    end = _time_of_row(matching, PAGE_SIZE) or horizon
    has_older = end is not None and rows.filter(time__lt=end).exists()
    return Page(list(matching.filter(time__gte=end) if end else matching), end if has_older else None)


def _time_of_row(rows: QuerySet[Request], number: int) -> datetime | None:
    return next(iter(rows.values_list("time", flat=True)[number - 1 : number]), None)


class RequestFilterForm(FilterForm):
    cause = forms.ChoiceField(required=False, choices=[("", "All"), *((each.value, each.value) for each in Cause)])
    outcome = forms.ChoiceField(required=False, choices=[("", "All"), *((each.value, each.value) for each in Outcome)])
    before = forms.DateTimeField(
        label="Before (UTC)", required=False, widget=forms.TextInput({"placeholder": "YYYY-MM-DD HH:MM", "size": 16})
    )


class RequestAdmin(PagesAdmin):
    permission = "ledger.view_request"

    def get_urls(self) -> list[URLPattern]:
        return [
            self.route("", self.list_view, "changelist"),
            self.route(r"(?P<object_id>[\w-]+)/change/", self.story_view, "change"),
        ]

    def list_view(self, request: HttpRequest) -> HttpResponse:
        # People paste the id with its header's name, in quotes or with spaces.
        sought = request.GET.get("q", "").rpartition(":")[2].strip().strip("\"',").lower()
        if sought.isalnum() and Request.objects.filter(pk=sought).exists():
            return redirect("admin:ledger_request_change", sought)
        form = RequestFilterForm(request.GET)
        context: dict[str, Any] = {"title": "Requests", "form": form, "sought": sought}
        if form.is_valid() and not sought:
            wanted = {name: value for name, value in form.cleaned_data.items() if value and name != "before"}
            page = find_page(wanted, form.cleaned_data["before"])
            context |= {
                "rows": [(row, story.cached_percent(row), story.dollars(row.cost)) for row in page.rows],
                "older_than": page.older_than and page.older_than.replace(tzinfo=None).isoformat(" "),
                "max_searched": MAX_ROWS_SEARCHED,
            }
        return self.show(request, "list", context)

    def story_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        row = Request.objects.filter(pk=object_id).first()
        if row is None:
            context = {"title": "Requests", "form": RequestFilterForm({}), "sought": object_id}
            return self.show(request, "list", context, status=404)
        context = {
            "title": f"Request {row.request_id}",
            "row": row,
            "interface": interface_label(row.interface),
            "operation": row.operation.replace("_", " "),
            "verdicts": story.verdicts(row),
            "route": story.route_story(row),
            "percent": story.cached_percent(row),
            "cost": story.dollars(row.cost),
            "saved": story.dollars(row.saved),
            "estimated_cost": story.dollars(row.estimated_cost),
        }
        return self.show(request, "story", context)
