"""The page that totals the ledger for chargeback, and its CSV."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from django import forms
from django.conf import settings
from django.core.validators import MaxValueValidator, MinValueValidator
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern

from cachecore.admin.pages import PagesAdmin
from gateway.ledger import reports
from gateway.ledger.admin.filters import LedgerFilterForm

MAX_LINES_SHOWN = 500
USUAL_GROUPS = ["month", "project"]
_BYTE_ORDER_MARK = "\ufeff"  # Without it, Excel garbles every name that is not ASCII.


def _day_field(label: str) -> forms.DateField:
    bounds = [MinValueValidator(date(1970, 1, 1)), MaxValueValidator(date(9000, 1, 1))]
    return forms.DateField(label=label, required=False, validators=bounds, widget=forms.DateInput({"type": "date"}))


class UsageForm(LedgerFilterForm):
    interface = None  # type: ignore[assignment]
    first = _day_field("First day (UTC)")
    last = _day_field("Last day (UTC)")
    by = forms.MultipleChoiceField(
        label="Total by",
        required=False,
        choices=[(group, group.capitalize()) for group in reports.GROUPS],
        widget=forms.CheckboxSelectMultiple,
    )

    def clean(self) -> None:
        super().clean()
        first, last = self.cleaned_data.get("first"), self.cleaned_data.get("last")
        if first and last and last < first:
            self.add_error("last", "This must not be earlier than the first day.")

    def selection(self) -> reports.Selection:
        wanted = {name: value for name, value in self.cleaned_data.items() if value and name != "by"}
        for day, bound, days_later in (("first", "since", 0), ("last", "until", 1)):
            if day in wanted:
                wanted[bound] = datetime.combine(wanted.pop(day), time(), UTC) + timedelta(days=days_later)
        return reports.Selection(key_id=wanted.pop("key", None), **wanted)

    def chosen_groups(self) -> list[str]:
        return [group for group in reports.GROUPS if group in self.cleaned_data["by"]]


class UsageAdmin(PagesAdmin):
    permission = "ledger.view_request"

    def get_urls(self) -> list[URLPattern]:
        return [self.route("", self.totals_view, "changelist")]

    def totals_view(self, request: HttpRequest) -> HttpResponse:
        form = UsageForm({**request.GET.dict(), "by": request.GET.getlist("by") or USUAL_GROUPS})
        context: dict[str, Any] = {"title": "Usage", "form": form}
        if not form.is_valid():
            return self.show(request, "usage", context, status=400)
        selection, groups = form.selection(), form.chosen_groups()
        if request.GET.get("format") == "csv":
            return _csv(selection, groups)
        lines = reports.totals(selection, groups, MAX_LINES_SHOWN + 1)
        is_cut = len(lines) > MAX_LINES_SHOWN
        overall = reports.totals(selection, [])[0] if is_cut else _sum_of(lines)
        lacks_rows = reports.needs_rows(selection, groups) and reports.lacks_rows(selection)
        context |= {
            "groups": groups,
            "lines": [([(group, _name(line, group)) for group in groups], line) for line in lines[:MAX_LINES_SHOWN]],
            "overall": overall,
            "is_cut": is_cut,
            "kept_days": settings.LEDGER_RETENTION_DAYS if lacks_rows else None,
        }
        return self.show(request, "usage", context)


def _csv(selection: reports.Selection, groups: list[str]) -> HttpResponse:
    disposition = f'attachment; filename="usage-by-{"-".join(groups)}.csv"'
    response = HttpResponse(content_type="text/csv; charset=utf-8", headers={"Content-Disposition": disposition})
    response.write(_BYTE_ORDER_MARK)
    reports.write_csv(response, reports.total_columns(groups), reports.totals(selection, groups))
    return response


def _sum_of(lines: list[reports.Line]) -> dict[str, int | Decimal]:
    return {name: sum(line[name] for line in lines) for name in reports.SUM_COLUMNS}


def _name(line: reports.Line, group: str) -> str:
    if group != "key":
        return str(line[group])
    if line["key_id"] is None:
        return ""
    return f"{line['key_label'] or 'no label'} (number {line['key_id']})"
