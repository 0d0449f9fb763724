"""A page of requests, newest first, at a cost that does not grow with the ledger: no count and no offset."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from django.db.models import QuerySet

from gateway.ledger.models import Request

PAGE_SIZE = 50
MOST_ROWS_SEARCHED = 100_000  # Only the time has an index, so a rare filter would read the whole table.


class Page(NamedTuple):
    rows: list[Request]
    older_than: datetime | None  # Where the next page begins, if there is one.


def find_page(wanted: Mapping[str, str], before: datetime | None) -> Page:
    rows = Request.objects.filter(time__lt=before) if before else Request.objects.all()
    horizon = _time_of_row(rows, MOST_ROWS_SEARCHED) if wanted else None
    matching = (rows.filter(time__gte=horizon) if horizon else rows).filter(**wanted)
    # A page ends at a time and not at a row, so that rows of the same instant stay together.
    end = _time_of_row(matching, PAGE_SIZE) or horizon
    has_older = end is not None and rows.filter(time__lt=end).exists()
    return Page(list(matching.filter(time__gte=end) if end else matching), end if has_older else None)


def _time_of_row(rows: QuerySet[Request], number: int) -> datetime | None:
    return next(iter(rows.values_list("time", flat=True)[number - 1 : number]), None)
