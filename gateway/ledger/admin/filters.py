"""The filters of the request list, and the ways in which people write a time."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, time, timedelta
from typing import Any

from django import forms
from django.db.models import Q
from django.utils import timezone
from django.utils.dateparse import parse_datetime

from cachecore.admin.forms import FilterForm
from cachecore.routing.causes import Cause
from gateway.ledger.admin.search import Search
from gateway.ledger.rows import MAX_USER_LENGTH, Outcome
from models_config.models import ClientKey

ANY_MISS = "miss"
MISSES = [cause for cause in Cause if cause not in (Cause.HIT, Cause.UNKNOWN)]

# A time is kept between these two, because the ends of the calendar overflow when they are converted.
_EARLIEST, _LATEST = datetime(1970, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_AGO = re.compile(r"(?:last )?(\d{1,4})? ?(s|sec|second|m|min|minute|h|hr|hour|d|day|w|week)s?(?: ago)?")
_MONTH = re.compile(r"\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*")
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I %p", " %I:%M %p")


def parse_time(text: str, now: datetime) -> datetime | None:
    """Reads ISO 8601, a time ago such as "1 hour", and each form in which the admin prints a time. Zones are UTC."""
    text = " ".join(text.lower().split()).removesuffix("utc").strip()
    if ago := _AGO.fullmatch(text):
        return now - timedelta(**{_UNITS[ago[2][0]]: int(ago[1] or 1)})
    try:
        if ":" in text[:3]:
            return datetime.combine(now, time.fromisoformat(text.zfill(5)), UTC)
        found = parse_datetime(text.upper()) or _parse_words(text, now)
    except ValueError:
        return None
    return found and found.replace(tzinfo=found.tzinfo or UTC)


def _parse_words(text: str, now: datetime) -> datetime | None:
    """Django's history pages write "Sept. 3, 2026, 4:35 p.m." and "noon", and the charts write "Sep 03, 16:00"."""
    text = _MONTH.sub(r"\1", re.sub(r"[.,]", "", text)).replace("noon", "12 pm").replace("midnight", "12 am")
    for clock in _CLOCKS:
        for written, form in ((text, f"%b %d %Y{clock}"), (f"{now.year} {text}", f"%Y %b %d{clock}")):
            try:
                return datetime.strptime(written, form)
            except ValueError:
                continue
    return None


class TimeField(forms.Field):
    widget = forms.TextInput({"placeholder": "2026-01-31 14:30", "list": "times-ago"})

    def to_python(self, value: Any) -> datetime | None:
        if not (value or "").strip():
            return None
        moment = parse_time(value, timezone.now())
        if moment is None:
            raise forms.ValidationError("Write a time as “2026-01-31 14:30”, “14:30” or “2 hours ago”.")
        return min(max(moment, _EARLIEST), _LATEST)


class LedgerFilterForm(FilterForm):
    """Adds who asked to the filters that cache entries have too."""

    key = forms.IntegerField(required=False, min_value=1, max_value=2**63 - 1, widget=forms.Select)
    user = forms.CharField(required=False, max_length=MAX_USER_LENGTH)

    def __init__(self, query: Mapping[str, Any]) -> None:
        super().__init__(query)
        keys = ClientKey.objects.order_by("project", "label")
        if project := self.cleaned_data.get("project"):
            keys = keys.filter(project=project)
        listed = keys.values_list("pk", "project", "label")
        labels = {pk: f"{project}: {label or 'no label'} (number {pk})" for pk, project, label in listed}
        if chosen := self.cleaned_data.get("key"):
            labels.setdefault(chosen, f"Number {chosen}")
        self.fields["key"].widget.choices = [("", "All"), *labels.items()]


class RequestFilterForm(LedgerFilterForm):
    cause = forms.ChoiceField(
        required=False, choices=[("", "All"), (ANY_MISS, "any miss"), *((each.value, each.value) for each in Cause)]
    )
    outcome = forms.ChoiceField(required=False, choices=[("", "All"), *((each.value, each.value) for each in Outcome)])
    since = TimeField(label="Since (UTC)", required=False)
    before = TimeField(label="Before (UTC)", required=False)

    def clean(self) -> None:
        super().clean()
        since, before = self.cleaned_data.get("since"), self.cleaned_data.get("before")
        if since and before and before <= since:
            self.add_error("before", "This must be later than “Since”.")

    def search(self) -> Search:
        wanted = {name: value for name, value in self.cleaned_data.items() if value}
        bounds = {"time__gte": wanted.pop("since", None), "time__lt": wanted.pop("before", None)}
        if "key" in wanted:
            wanted["key_id"] = wanted.pop("key")
        if wanted.get("cause") == ANY_MISS:
            del wanted["cause"]
            wanted["cause__in"] = MISSES
        return Search(Q(**{lookup: moment for lookup, moment in bounds.items() if moment}), Q(**wanted))
