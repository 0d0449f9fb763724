"""Reads the ledger for people, as JSON or CSV: rows one by one, or totals by day."""

import csv
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Any, Protocol

from django.db.models import Q, Sum
from django.db.models.functions import TruncDate

from gateway.ledger.models import HourlyTotal, Request
from gateway.ledger.money import MoneySum, plain
from gateway.ledger.storing import MONEY_COLUMNS, TOKEN_COLUMNS

ROWS_PER_QUERY = 2000
ROW_COLUMNS = tuple(field.name for field in Request._meta.fields)
TOTAL_COLUMNS = ("day", "project", "deployment", "requests", *TOKEN_COLUMNS, *MONEY_COLUMNS)


@dataclass(frozen=True)
class Selection:
    since: datetime | None = None
    until: datetime | None = None  # Not included.
    project: str | None = None
    deployment: str | None = None

    def condition(self, time_column: str) -> Q:
        wanted = {
            f"{time_column}__gte": self.since,
            f"{time_column}__lt": self.until,
            "project": self.project,
            "deployment": self.deployment,
        }
        return Q(**{lookup: value for lookup, value in wanted.items() if value is not None})


def rows(selection: Selection) -> Iterator[tuple[Any, ...]]:
    """Oldest first, in constant memory."""
    selected = Request.objects.filter(selection.condition("time")).order_by("time")
    return selected.values_list(*ROW_COLUMNS).iterator(ROWS_PER_QUERY)


def daily_totals(selection: Selection) -> Iterator[tuple[Any, ...]]:
    """From the hourly totals, so a selection counts the hours that begin inside it."""
    groups = HourlyTotal.objects.filter(selection.condition("hour")).annotate(day=TruncDate("hour"))
    sums = {f"sum_{name}": (MoneySum if name in MONEY_COLUMNS else Sum)(name) for name in TOTAL_COLUMNS[3:]}
    names = TOTAL_COLUMNS[:3]
    days = groups.values(*names).annotate(**sums).order_by(*names)
    yield from days.values_list(*names, *sums).iterator(ROWS_PER_QUERY)


_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Output(Protocol):
    def write(self, text: str, /) -> object: ...


def write_json(out: Output, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    out.write("[")
    for number, row in enumerate(rows):
        out.write((",\n" if number else "\n") + json.dumps(dict(zip(columns, row, strict=True)), default=_as_text))
    out.write("\n]\n")


def write_csv(out: Output, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    writer = csv.writer(out)
    writer.writerow(columns)
    writer.writerows(map(_cell, row) for row in rows)


def _as_text(value: Decimal | date) -> str:
    return plain(value) if isinstance(value, Decimal) else value.isoformat()


def _cell(value: object) -> object:
    if isinstance(value, str):
        return f"'{value}" if value.startswith(_FORMULA_STARTS) else value  # Or a spreadsheet would run it.
    if isinstance(value, Decimal | date):
        return _as_text(value)
    return json.dumps(value) if isinstance(value, list | bool) else value
