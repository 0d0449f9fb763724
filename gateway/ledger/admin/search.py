"""Finds requests by a pasted id or by filters, at a cost that does not grow with the ledger."""

import re
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from django.db.models import Count, Q, QuerySet, Sum

from gateway.ledger.models import Request
from gateway.ledger.money import MoneySum

PAGE_SIZE = 50
MAX_ROWS_SEARCHED = 100_000  # Only the time has an index, so a rare filter would read the whole table.

# After the header's name an id may run into the next header, since a one-line field can drop pasted line breaks.
_ID = re.compile(r"warmgate-request-id\W{0,9}([0-9a-f]{32})|(?<![0-9a-f])([0-9a-f]{32})(?![0-9a-f])")


def requests_named_in(text: str) -> list[Request]:
    """Finds ids in any text, such as quotes, JSON, a log or an answer's headers."""
    ids = [named or bare for named, bare in _ID.findall(text.lower())]
    return list(Request.objects.filter(pk__in=ids[:PAGE_SIZE]))


class Page(NamedTuple):
    """A cursor is a time: its page has the rows just before it."""

    rows: list[Request]
    older: datetime | None  # The cursor of the next page, if there is one.
    newer: datetime | None  # The cursor of the previous page, unless that is the first.


class Totals(NamedTuple):
    requests: int
    input_tokens: int | None
    cache_read_tokens: int | None
    cost: Decimal | None
    unconfirmed_cost: Decimal | None
    back_to: datetime | None  # It is set if the period has older rows, which were not searched.


@dataclass(frozen=True)
class Search:
    period: Q
    wanted: Q

    def page(self, cursor: datetime | None) -> Page:
        rows = Request.objects.filter(self.period)
        below = rows.filter(time__lt=cursor) if cursor else rows
        horizon = _horizon(below) if self.wanted else None
        matching = (below.filter(time__gte=horizon) if horizon else below).filter(self.wanted)
        # A page ends at a time and not at a row, so that rows of the same instant stay together.
        end = _time_of_row(matching, PAGE_SIZE)
        if end is None or not matching.filter(time__lt=end).exists():
            end = horizon
        shown = list(matching.filter(time__gte=end) if end else matching)
        return Page(shown, end, self._cursor_above(cursor) if cursor else None)

    def totals(self) -> Totals:
        rows = Request.objects.filter(self.period)
        horizon = _horizon(rows)
        matching = (rows.filter(time__gte=horizon) if horizon else rows).filter(self.wanted)
        requests, inputs, read, cost, unconfirmed = matching.aggregate(
            Count("time"), Sum("input_tokens"), Sum("cache_read_tokens"), MoneySum("cost"), MoneySum("unconfirmed_cost")
        ).values()
        return Totals(requests, inputs, read, cost, unconfirmed, horizon)

    def _cursor_above(self, cursor: datetime) -> datetime | None:
        above = Request.objects.filter(self.period, time__gte=cursor).order_by("time")
        horizon = _time_of_row(above, MAX_ROWS_SEARCHED) if self.wanted else None
        matching = (above.filter(time__lt=horizon) if horizon else above).filter(self.wanted)
        last = _time_of_row(matching, PAGE_SIZE)
        return (last and _time_of_row(matching.filter(time__gt=last), 1)) or horizon


def _horizon(rows: QuerySet[Request]) -> datetime | None:
    """Returns the time at which a search must stop, or None if it may read all of these rows."""
    time = _time_of_row(rows, MAX_ROWS_SEARCHED)
    return time if time and rows.filter(time__lt=time).exists() else None


def _time_of_row(rows: QuerySet[Request], number: int) -> datetime | None:
    return next(iter(rows.values_list("time", flat=True)[number - 1 : number]), None)
