"""Finds requests by a pasted id or by filters, at a cost that does not grow with the ledger."""

import re
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import islice
from typing import NamedTuple

from django.db.models import Min
from django.utils import timezone

from cachecore.routing.causes import Cause
from gateway.ledger.models import Request
from gateway.ledger.reports import HOUR, SHOWN_SUMS, Line, Selection, added_up, exact_parts, round_down

PAGE_SIZE = 50
MAX_ROWS_SEARCHED = 100_000  # Only the time has an index, so a rare filter would read the whole table.
INSTANT = timedelta.resolution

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


def page(selection: Selection, cursor: datetime | None) -> Page:
    rows, end = _first(selection.within(until=cursor), "-time", PAGE_SIZE + 1)
    if len(rows) > PAGE_SIZE:
        # A page ends at a time and not at a row, so that rows of the same instant stay together.
        last = rows[PAGE_SIZE - 1].time
        end = last if rows[-1].time < last or any(_first(selection.within(until=last), "-time", 1)) else None
        rows = [*(row for row in rows if row.time > last), *selection.within(last, last + INSTANT).rows()]
    return Page(rows, end, _cursor_above(selection, cursor) if cursor else None)


def totals(selection: Selection) -> Line:
    """The sums that Usage and the home page give, as far back as there are rows or as `back_to`, if that is set."""
    horizon = _horizon(selection, "-time") if selection.needs_rows else None
    parts = exact_parts(selection.within(since=horizon or _kept_since()), [], SHOWN_SUMS)
    return added_up(parts, SHOWN_SUMS) | {"back_to": horizon}


def _cursor_above(selection: Selection, cursor: datetime) -> datetime | None:
    rows, horizon = _first(selection.within(since=cursor), "time", PAGE_SIZE)
    if len(rows) == PAGE_SIZE:
        rows, horizon = _first(selection.within(since=rows[-1].time + INSTANT), "time", 1)
        return rows[0].time if rows else horizon
    return horizon


def _first(selection: Selection, order: str, count: int) -> tuple[list[Request], datetime | None]:
    """Returns the first matches in this order, and the time at which the search gave up, if it did."""
    horizon = None
    if (selection.only_requests or selection.cause not in (None, Cause.UNKNOWN)) and not selection.needs_rows:
        # Every such row is in the totals, so they say which hours are worth reading.
        whole_hours = replace(selection, since=round_down(max(filter(None, (selection.since, _kept_since())))))
        hours = whole_hours.hours().order_by(order.replace("time", "hour")).values_list("hour", flat=True).distinct()
        stretches = [selection.within(hour, hour + HOUR) for hour in hours[: count + 2]]
        if len(stretches) == count + 2:  # An hour may have a total and no row, where only an attempt failed.
            horizon = stretches[-1].since if order == "-time" else stretches[-1].until
    else:
        if selection != Selection(selection.since, selection.until):
            horizon = _horizon(selection, order)
        stretches = [selection.within(since=horizon) if order == "-time" else selection.within(until=horizon)]
    rows = islice((row for each in stretches for row in each.rows().order_by(order)[:count]), count)
    return list(rows), horizon


def _horizon(selection: Selection, order: str) -> datetime | None:
    """Returns the time at which a search must stop, or None if it may read the whole period."""
    return Selection(selection.since, selection.until).horizon(MAX_ROWS_SEARCHED, order)


def _kept_since() -> datetime:
    """Totals outlast their rows."""
    return Request.objects.aggregate(at=Min("time"))["at"] or timezone.now()
