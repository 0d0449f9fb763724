"""Spells rows and totals as JSON or CSV. Both go a page at a time, so that memory does not grow with the ledger."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from decimal import Decimal
from itertools import chain
from typing import Any

from django.db.models import ExpressionWrapper, F, JSONField, TextField

from gateway.ledger.models import MONEY_COLUMNS, Request
from gateway.ledger.money import MoneyField, plain
from gateway.ledger.reports import Report, Selection
from gateway.ledger.rows import Row

ROWS_PER_QUERY = 2000
ROW_COLUMNS = Row.__struct_fields__
# A spreadsheet would run what follows. In many countries it also begins a cell after each semicolon.
_BEFORE_FORMULA = re.compile(r"^(?=[\t\r])|(?:^|;)(?=\s*[-=+@])")

Page = Sequence[Sequence[Any]]


def row_pages(selection: Selection, *, for_csv: bool) -> Iterator[Page]:
    """Oldest first. Each page is a query of its own, since a pooler allows no lasting cursor."""
    # CSV takes lists and money as the text that is stored. Parsing them only to write them again is most of the work.
    columns = [
        ExpressionWrapper(F(field.name), TextField())
        if for_csv and isinstance(field, JSONField | MoneyField)
        else field.name
        for field in map(Request._meta.get_field, ROW_COLUMNS)
    ]
    rows = selection.rows()
    while page := list(rows.order_by("time", "request_id").values_list(*columns)[:ROWS_PER_QUERY]):
        yield page
        request_id, time, *_ = page[-1]
        rows = selection.within(since=time).rows().exclude(time=time, request_id__lte=request_id)


def report_pages(report: Report) -> list[Page]:
    return [[[line[name] for name in report.columns] for line in report.lines]]


def as_json(columns: Sequence[str], pages: Iterable[Page]) -> Iterator[str]:
    yield "["
    for number, values in enumerate(values for page in pages for values in page):
        yield (",\n" if number else "\n") + json.dumps(dict(zip(columns, values, strict=True)), default=_as_text)
    yield "\n]\n"


def as_csv(columns: Sequence[str], pages: Iterable[Page]) -> Iterator[str]:
    for page in filter(None, chain([[columns]], pages)):
        csv.writer(text := io.StringIO()).writerows(zip(*map(_cells, columns, zip(*page, strict=True)), strict=True))
        yield text.getvalue()


def _cells(column: str, values: Sequence[Any]) -> Iterable[Any]:
    """Spells one column of a page. All its values that are not null have one type."""
    sample = next((value for value in values if value is not None), None)
    if isinstance(sample, bool):
        return ["true" if value else "false" for value in values]
    if isinstance(sample, Decimal | date):
        return [None if value is None else _as_text(value) for value in values]
    if not isinstance(sample, str) or column in MONEY_COLUMNS:
        return values
    # The pattern is slow on long text, and can match past the start only after a semicolon.
    risky = (text for text in set(values) if ";" in text or _BEFORE_FORMULA.match(text))
    spelled = {text: _BEFORE_FORMULA.sub(r"\g<0>'", text) for text in risky}
    return [spelled.get(text, text) for text in values] if spelled else values


def _as_text(value: Decimal | date) -> str:
    return plain(value) if isinstance(value, Decimal) else value.isoformat()
