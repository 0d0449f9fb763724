"""The ledger's pages: the list of requests, one request's story, and the totals for chargeback."""

from collections.abc import Mapping
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

import msgspec
from django import forms
from django.contrib import admin
from django.core.exceptions import BadRequest
from django.core.validators import MaxValueValidator, MinValueValidator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern
from django.utils import timezone

from cachecore.admin.forms import FilterForm
from cachecore.admin.pages import PagesAdmin
from cachecore.store.catalog import Scope
from gateway.ledger import exports, search
from gateway.ledger.models import HourlyTotal, Request
from gateway.ledger.reports import ANY_MISS, CAUSES, GROUPS, SHOWN_SUMS, Report, Selection
from gateway.ledger.rows import MAX_USER_LENGTH, RUNS_AND_REFRESHES, Attempt, Outcome
from gateway.ledger.wording import ROUTES
from models_config.admin.typed_times import UnclearTime, parse_time
from models_config.models import ClientKey

MAX_LINES_SHOWN = 500
USUAL_GROUPS = ["month", "project"]
_BYTE_ORDER_MARK = "\ufeff"  # Without it, Excel garbles every name that is not ASCII.


class LedgerFilterForm(FilterForm):
    """Adds who asked to the filters that cache entries have too, and offers names that are no longer configured."""

    key = forms.IntegerField(required=False, min_value=1, max_value=2**63 - 1, widget=forms.Select)
    user = forms.CharField(required=False, max_length=MAX_USER_LENGTH, strip=False)

    def __init__(self, query: Mapping[str, Any]) -> None:
        super().__init__(query)
        deployment, project = self.cleaned_data.get("deployment"), self.cleaned_data.get("project")
        used = HourlyTotal.objects.values_list("deployment", "upstream", "project", "key_id", "key_label").distinct()
        self.offer("deployment", (each[0] for each in used))
        self.offer("upstream", (upstream for owner, upstream, *_ in used if owner == deployment))
        self.offer("project", (each[2] for each in used))
        keys = [*(each[2:] for each in used), *ClientKey.objects.values_list("project", "pk", "label")]
        labels = {
            pk: f"{owner}: {label or 'no label'} (number {pk})"
            for owner, pk, label in keys
            if pk and project in (owner, "", None)
        }
        if chosen := self.cleaned_data.get("key"):
            labels.setdefault(chosen, f"Number {chosen}")
        self.fields["key"].widget.choices = [("", "All"), *sorted(labels.items(), key=lambda each: each[1])]

    def selection(self) -> Selection:
        given, names = self.cleaned_data, ("project", "deployment", "upstream", "user", "interface", "cause", "outcome")
        wanted: dict[str, Any] = {name: given.get(name) or None for name in (*names, "since")}
        return Selection(until=given["before"], key_id=given["key"], only_requests=bool(given.get("only")), **wanted)


def _time_field(label: str) -> forms.CharField:
    widget = forms.TextInput({"placeholder": "2026-01-31 14:30", "list": "times-ago"})
    return forms.CharField(label=label, required=False, max_length=100, widget=widget)


class RequestFilterForm(LedgerFilterForm):
    cause = forms.ChoiceField(
        required=False, choices=[("", "All"), (ANY_MISS, "any miss"), *((each, each) for each in CAUSES)]
    )
    outcome = forms.ChoiceField(required=False, choices=[("", "All"), *((each.value, each.value) for each in Outcome)])
    only = forms.ChoiceField(label="Calls", required=False, choices=[("", "All"), ("requests", "requests only")])
    since = _time_field("Since (UTC)")
    before = _time_field("Before (UTC)")

    def clean_since(self) -> datetime | None:
        return self._moment("since", after=None)

    def clean_before(self) -> datetime | None:
        since = self.cleaned_data.get("since")
        before = self._moment("before", after=since)
        if since and before and before <= since:
            raise forms.ValidationError("This must be later than “Since”.")
        return before

    def _moment(self, field: str, after: datetime | None) -> datetime | None:
        try:
            return parse_time(text, timezone.now(), after) if (text := self.cleaned_data[field]) else None
        except UnclearTime as error:
            raise forms.ValidationError(str(error)) from None


def _day_field(label: str) -> forms.DateField:
    bounds = [MinValueValidator(date(1970, 1, 1)), MaxValueValidator(date(9000, 1, 1))]
    return forms.DateField(label=label, required=False, validators=bounds, widget=forms.DateInput({"type": "date"}))


class UsageForm(LedgerFilterForm):
    interface = None  # type: ignore[assignment]
    first = _day_field("First day (UTC)")
    last = _day_field("Last day (UTC)")
    by = forms.MultipleChoiceField(
        label="Total by", choices=[(group, group.capitalize()) for group in GROUPS], widget=forms.CheckboxSelectMultiple
    )

    def clean(self) -> None:
        super().clean()
        first, last = self.cleaned_data.get("first"), self.cleaned_data.get("last")
        if first and last and last < first:
            self.add_error("last", "This must not be earlier than the first day.")
        self.cleaned_data["since"] = first and datetime.combine(first, time(), UTC)
        self.cleaned_data["before"] = last and datetime.combine(last + timedelta(days=1), time(), UTC)


@admin.register(Request)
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
        context: dict[str, Any] = {"title": "Requests", "form": form, "max_searched": search.MAX_ROWS_SEARCHED}
        if form.is_valid():
            try:
                cursor = parse_time(text, timezone.now()) if (text := request.GET.get("cursor")) else None
            except UnclearTime:
                raise BadRequest("Invalid cursor.") from None
            page = search.page(form.selection(), cursor)
            other_calls = {row.operation for row in page.rows} - RUNS_AND_REFRESHES
            context |= {"page": page, "rows": page.rows, "lists_other_calls": bool(other_calls)}
            context["sums"] = search.totals(form.selection()) if form.changed_data else None
        return self.show(request, "list", context)

    def _find(self, request: HttpRequest, sought: str) -> HttpResponse:
        found = search.requests_named_in(sought)
        if len(found) == 1:
            return redirect("admin:ledger_request_change", found[0].pk)
        if found and request.method == "POST":
            return redirect(f"{request.path}?q={'+'.join(row.pk for row in found)}")
        return self.show(request, "list", {"title": "Requests", "sought": sought, "rows": found})

    def story_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        row = Request.objects.filter(pk=object_id).first()
        if row is None:
            return self.show(request, "list", {"title": "Requests", "sought": object_id}, status=404)
        attempts = msgspec.convert(row.attempt_log, list[Attempt])
        # When all fail, the failure that the client got need not be the last one.
        failures = [attempt for attempt in attempts if attempt.has_failed and attempt.upstream == row.upstream]
        context = {
            "title": f"Request {row.request_id}",
            "row": row,
            "operation": row.operation.replace("_", " "),
            "runs_model": row.operation in RUNS_AND_REFRESHES,
            "attempts": attempts,
            "has_moved": len({attempt.upstream for attempt in attempts}) > 1,
            "failure": failures[-1] if failures and row.outcome in (Outcome.FAILED, Outcome.BROKEN) else None,
            "conversation": Scope(conversation=row.conversation if row.entry else "", entry=row.entry),
            "route": ROUTES.get(row.route, ""),
        }
        return self.show(request, "story", context)


@admin.register(HourlyTotal)
class UsageAdmin(PagesAdmin):
    permission = "ledger.view_request"

    def get_urls(self) -> list[URLPattern]:
        return [self.route("", self.totals_view, "changelist")]

    def totals_view(self, request: HttpRequest) -> HttpResponse:
        form = UsageForm({**request.GET.dict(), "by": request.GET.getlist("by") or USUAL_GROUPS})
        context: dict[str, Any] = {"title": "Usage", "form": form}
        if not form.is_valid():
            return self.show(request, "usage", context, status=400)
        by = ",".join(group for group in GROUPS if group in form.cleaned_data["by"])
        if request.GET.get("format") == "csv":
            return _csv(Report(form.selection(), by))
        report = Report(form.selection(), by, MAX_LINES_SHOWN + 1, SHOWN_SUMS)
        lines = [([(group, line.get(group)) for group in report.groups], line) for line in report.lines]
        return self.show(request, "usage", context | {"report": report, "lines": lines[:MAX_LINES_SHOWN]})


def _csv(report: Report) -> HttpResponse:
    headers = {"Content-Disposition": f'attachment; filename="usage-by-{"-".join(report.groups)}.csv"'}
    text = [_BYTE_ORDER_MARK, *exports.as_csv(report.columns, exports.report_pages(report))]
    return HttpResponse(text, content_type="text/csv; charset=utf-8", headers=headers)
