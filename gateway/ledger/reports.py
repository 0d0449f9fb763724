"""Selects and sums the ledger, for the command, the admin, the home page and the API alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from django.conf import settings
from django.db.models import Aggregate, BigIntegerField, Case, Count, F, Max, Q, QuerySet, Sum, TextField, When
from django.db.models.functions import Cast, Coalesce, Left
from django.template.defaultfilters import pluralize
from django.utils import timezone

from cachecore.routing.causes import Cause
from gateway.ledger.models import MONEY_COLUMNS, SUM_COLUMNS, HourlyTotal, Request
from gateway.ledger.money import MoneySum
from gateway.ledger.rows import MODEL_RUNS, REFRESH
from models_config.models import ClientKey

HOUR = timedelta(hours=1)
GROUPS = ("month", "day", "project", "key", "user", "deployment", "upstream", "cause")
DAILY = "day,project,deployment"
CAUSES = [*(cause.value for cause in Cause), REFRESH]
ANY_MISS = "miss"
MISSES = [cause for cause in Cause if cause not in (Cause.HIT, Cause.UNKNOWN)]
# Each sum of many rows takes its time, so the admin asks only for those that it shows.
SHOWN_SUMS = (
    *("requests", "refreshes", "unpriced_requests", "input_tokens", "cache_read_tokens", "output_tokens"),
    *("cost", "unconfirmed_cost", "lost", "saved", "routing_saved"),
)
# A time's text begins with these units. Truncating the time itself would call Python for each of SQLite's rows.
_LENGTH_OF_UNIT = {"month": 7, "day": 10, "hour": 13, "minute": 16, "second": 19}
# These count rows as `storing.add_to_totals` does.
_COUNTED = {
    "requests": Q(operation__in=sorted(MODEL_RUNS)),
    "refreshes": Q(operation=REFRESH),
    "estimated_requests": Q(estimated=True),
    "unpriced_requests": Q(cost__isnull=True) & (Q(estimated=True) | Q(input_tokens__isnull=False)),
}
_IS_TOTALLED = _COUNTED["requests"] | _COUNTED["refreshes"] | Q(input_tokens__isnull=False)  # A retrieval may settle.

Line = dict[str, Any]
Sums = Sequence[str]  # Some of SUM_COLUMNS.


def round_down(moment: datetime, step: timedelta = HOUR) -> datetime:
    return moment - (moment - datetime.fromtimestamp(0, UTC)) % step


def round_up(moment: datetime) -> datetime:
    return round_down(moment - timedelta.resolution) + HOUR


@dataclass(frozen=True)
class Selection:
    since: datetime | None = None
    until: datetime | None = None  # This moment itself is left out.
    project: str | None = None
    deployment: str | None = None
    upstream: str | None = None
    key_id: int | None = None
    user: str | None = None
    interface: str | None = None
    cause: str | None = None
    outcome: str | None = None
    only_requests: bool = False  # It leaves out refreshes, and calls that run no model.

    def rows(self) -> QuerySet[Request]:
        return Request.objects.filter(self._condition("time"), _COUNTED["requests"] if self.only_requests else Q())

    def hours(self) -> QuerySet[HourlyTotal]:
        """The stored totals whose hour begins inside the selection."""
        return HourlyTotal.objects.filter(self._condition("hour"), ~Q(cause=REFRESH) if self.only_requests else Q())

    @property
    def needs_rows(self) -> bool:
        """The stored totals have no interface. Nor have they a user, since those names may be personal."""
        return self.user is not None or self.interface is not None

    def within(self, since: datetime | None = None, until: datetime | None = None) -> Self:
        since = max(filter(None, (self.since, since)), default=None)
        return replace(self, since=since, until=min(filter(None, (self.until, until)), default=None))

    def horizon(self, most: int, order: str = "-time") -> datetime | None:
        """The time of the last of its first rows in this order, or None if it has no more than that many."""
        last_and_next = list(self.rows().order_by(order).values_list("time", flat=True)[most - 1 : most + 1])
        return last_and_next[0] if len(last_and_next) == 2 else None

    def _condition(self, time_column: str) -> Q:
        lookups = {"since": f"{time_column}__gte", "until": f"{time_column}__lt"}
        wanted = {name: value for name, value in vars(self).items() if value is not None and name != "only_requests"}
        if self.cause == ANY_MISS:
            lookups["cause"], wanted["cause"] = "cause__in", MISSES
        return Q(**{lookups.get(name, name): value for name, value in wanted.items()})


class OffTheHourError(ValueError):
    def __init__(self, bound: str) -> None:
        super().__init__("Totals are kept by the UTC hour, so this must be on the hour.")
        self.bound = bound


class Report:
    """A line of totals for each combination of the groups, in their order. A cost of which nothing is known is None."""

    def __init__(self, selection: Selection, by: str, limit: int | None = None, sums: Sums = SUM_COLUMNS) -> None:
        """Raises ValueError for a group that does not exist, and OffTheHourError."""
        self.groups = _groups_in(by)
        self.columns, from_rows = total_columns(self.groups), selection.needs_rows or "user" in self.groups
        for bound, moment in (("since", selection.since), ("until", selection.until)):
            if moment and moment.timestamp() % 3600 and not from_rows:
                raise OffTheHourError(bound)
        self.lines = lines = _summed(selection, self.groups, sums, from_rows, limit)
        self.total = added_up(_summed(selection, [], sums, from_rows) if len(lines) == limit else lines, sums)
        for line in lines:
            if line["unpriced_requests"] and not line["cost"]:
                line["cost"] = None
        notes, days = [], settings.LEDGER_RETENTION_DAYS
        if from_rows and replace(selection, user=None).within(until=timezone.now() - timedelta(days)).hours().exists():
            notes.append(f"Only single requests name a user, and they are kept for {days} days. Older use is left out.")
        if count := self.total["unpriced_requests"]:
            notes.append(f"The cost leaves out {count:,} request{pluralize(count)} whose price or usage is unknown.")
        self.notes = notes  # They say what the totals leave out.


def _groups_in(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",") if name.strip()]
    if unknown := [name for name in names if name not in GROUPS]:
        raise ValueError(f"{unknown[0]!r} is none of {', '.join(GROUPS)}.")
    if "upstream" in names and "deployment" not in names:  # An upstream's id means something only in its deployment.
        names.insert(names.index("upstream"), "deployment")
    return list(dict.fromkeys(names))


def total_columns(groups: Sequence[str]) -> list[str]:
    names = (name for group in groups for name in (("key_id", "key_label") if group == "key" else [group]))
    return [*names, *SUM_COLUMNS]


def added_up(lines: Sequence[Line], columns: Sums) -> Line:
    return {name: sum(line[name] for line in lines) for name in columns}


def exact_parts(selection: Selection, groups: Sequence[str], columns: Sums) -> list[Line]:
    """Lines that add up to a selection with any bounds. Its whole hours come from the totals, the rest from rows."""
    since, until = selection.since, selection.until
    first, last = since and round_up(since), until and round_down(until)
    if selection.needs_rows or (first and last and first >= last):
        return _summed(selection, groups, columns, from_rows=True)
    lines = _summed(selection.within(first, last), groups, columns, from_rows=False)
    for begins, ends in ((since, first), (last, until)):
        if begins != ends:
            lines += _summed(selection.within(begins, ends), groups, columns, from_rows=True)
    return lines


def _summed(
    selection: Selection, groups: Sequence[str], columns: Sums, from_rows: bool, limit: int | None = None
) -> list[Line]:
    source: QuerySet[Any] = selection.rows().filter(_IS_TOTALLED) if from_rows else selection.hours()
    # Django gives no annotation the name of a field, so each has an underscore before it.
    by = {f"_{group}": _expression(group, "time" if from_rows else "hour") for group in groups}
    sums = {f"_{name}": _sum(name, from_rows) for name in columns}
    sums |= {"_key_label": Max("key_label")} if "key" in groups else {}
    found = source.values(**by).annotate(**sums).order_by(*by)[:limit] if by else [source.aggregate(**sums)]
    lines = [{name[1:]: value for name, value in each.items()} for each in found]
    if "key" in groups:  # A key that still exists goes by its present label.
        labels = dict(ClientKey.objects.values_list("pk", "label"))
        for line in lines:
            line |= {"key_label": labels.get(line["key"], line["key_label"]), "key_id": line.pop("key") or None}
    return lines


def _sum(name: str, of_rows: bool) -> Aggregate:
    if of_rows and name in _COUNTED:
        return Count("time", filter=_COUNTED[name])
    if of_rows and name == "refresh_cost":
        return MoneySum(Case(When(_COUNTED["refreshes"], "cost")))
    return MoneySum(name) if name in MONEY_COLUMNS else Sum(name, default=0)


def _expression(group: str, time_column: str) -> Any:
    if group in _LENGTH_OF_UNIT:
        return Left(Cast(time_column, TextField()), _LENGTH_OF_UNIT[group])
    return Coalesce("key_id", 0, output_field=BigIntegerField()) if group == "key" else F(group)
