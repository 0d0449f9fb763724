"""Ledger rows as JSON or CSV text, a row at a time. Money is written as exact decimal text."""

import csv
import json
from collections.abc import Iterable, Sequence
from datetime import date
from decimal import Decimal
from typing import Any, Protocol

from gateway.ledger.money import plain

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
