"""Bulk statements that work on both SQLite and PostgreSQL. They run in a database thread."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from itertools import chain
from typing import Any

from django.db import connections, models
from django.db.backends.base.base import BaseDatabaseWrapper

MAX_PARAMETERS = 999  # The oldest SQLite that Django supports takes no more in one statement.
MAX_DELETED_ROWS = 2000

_PASSED_AS_THEY_ARE = (models.CharField, models.TextField, models.IntegerField, models.FloatField, models.BooleanField)
_BLANKS: dict[object, str] = {None: "NULL", "": "''", "[]": "'[]'", "0": "'0'", 0: "'0'"}  # Zero is False too.


def insert(model: type[models.Model], rows: Sequence[dict[str, Any]], on_conflict: str | None = "DO NOTHING") -> None:
    """Takes times as Unix seconds. In `on_conflict`, the stored row is `old` and the new one is `excluded`."""
    if rows:
        names = [field.name for field in model._meta.fields if field.name in rows[0]]
        insert_columns(model, {name: [row[name] for row in rows] for name in names}, on_conflict)


def insert_columns(model: type[models.Model], columns: Mapping[str, Sequence[Any]], on_conflict: str | None) -> None:
    """Parameters are most of the cost, so a column that is blank in every row is spelled out in the statement."""
    connection = connections["default"]
    marks, passed, mark = {}, [], "?" if connection.vendor == "sqlite" else "%s"
    for field in model._meta.fields:
        if not (values := columns.get(field.name)):
            continue
        is_blank = not values[0] and values.count(values[0]) == len(values)
        blank = is_blank and _BLANKS.get(_prepared(field, values[:1], connection)[0])
        marks[f'"{field.column}"'] = blank or mark
        if not blank:
            passed.append(_prepared(field, values, connection))
    rows = list(zip(*passed, strict=True))
    head = f"INSERT INTO {model._meta.db_table} AS old ({', '.join(marks)}) VALUES "
    row, tail = f"({','.join(marks.values())})", f" ON CONFLICT {on_conflict}" if on_conflict else ""
    connection.ensure_connection()
    with connection.wrap_database_errors:  # Django's cursor would take as long to rewrite the marks as SQLite to run.
        while rows:  # executemany would contend for the GIL at every row.
            # With few sizes of statement, the database need not compile each anew.
            count = 1 << min(len(rows), MAX_PARAMETERS // len(passed)).bit_length() - 1
            connection.connection.execute(
                head + ",".join([row] * count) + tail, list(chain.from_iterable(rows[:count]))
            )
            del rows[:count]


def _prepared(field: "models.Field[Any, Any]", values: Sequence[Any], connection: BaseDatabaseWrapper) -> Sequence[Any]:
    if isinstance(field, _PASSED_AS_THEY_ARE):
        return values
    if isinstance(field, models.DateTimeField):
        offset = "+00:00" if connection.vendor == "sqlite" else ""  # Django stores times without it there.
        return [str(datetime.fromtimestamp(value, UTC)).removesuffix(offset) for value in values]
    return [None if value is None else field.get_db_prep_save(value, connection) for value in values]


def delete_some(rows: models.QuerySet[Any]) -> bool:
    """Deletes few enough rows that other writes can run soon after, and says whether more may be left."""
    deleted, _ = rows.model.objects.filter(pk__in=rows.order_by().values("pk")[:MAX_DELETED_ROWS]).delete()
    return bool(deleted == MAX_DELETED_ROWS)
