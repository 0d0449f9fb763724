"""The pages that find a request and tell its story."""

from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern

from cachecore.admin.forms import FilterForm
from cachecore.admin.pages import PagesAdmin
from cachecore.admin.wording import interface_label
from cachecore.routing.causes import Cause
from gateway.ledger.admin import story
from gateway.ledger.admin.paging import MOST_ROWS_SEARCHED, find_page
from gateway.ledger.models import Request
from gateway.ledger.rows import Outcome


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
                "most_searched": MOST_ROWS_SEARCHED,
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
