"""Batched inserts with a conflict clause that SQLite and PostgreSQL share and the ORM cannot express."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from django.db import connections, models

MOST_PARAMETERS = 999  # In one statement, on the oldest SQLite that Django supports.

_PASSED_AS_THEY_ARE = (models.CharField, models.TextField, models.IntegerField, models.FloatField, models.BooleanField)


def insert(model: type[models.Model], rows: Sequence[dict[str, Any]], on_conflict: str | None = "DO NOTHING") -> None:
    """In `on_conflict` the stored row is `old` and the new one `excluded`. Times are given as Unix seconds."""
    if not rows:
        return
    connection = connections["default"]
    fields = [field for field in model._meta.fields if field.name in rows[0]]
    columns = [[row[field.name] for row in rows] for field in fields]
    for field, values in zip(fields, columns, strict=True):
        if isinstance(field, models.DateTimeField):
            values[:] = [datetime.fromtimestamp(value, UTC) for value in values]
        if not isinstance(field, _PASSED_AS_THEY_ARE):
            values[:] = [field.get_db_prep_save(value, connection) for value in values]
    names, marks = ", ".join(f'"{field.column}"' for field in fields), f"({', '.join(['%s'] * len(fields))})"
    parameters = [value for row in zip(*columns, strict=True) for value in row]
    step = MOST_PARAMETERS // len(fields) * len(fields)
    with connection.cursor() as cursor:
        for start in range(0, len(parameters), step):  # executemany would contend for the GIL at every row.
            some = parameters[start : start + step]
            cursor.execute(
                f"INSERT INTO {model._meta.db_table} AS old ({names}) "
                f"VALUES {', '.join([marks] * (len(some) // len(fields)))} "
                + (f"ON CONFLICT {on_conflict}" if on_conflict else ""),
                some,
            )
