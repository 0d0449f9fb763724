"""Validates and saves a row of any kind, in the file's terms."""

import json
from collections.abc import Sequence
from typing import Any, TypeVar

from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.db.models import JSONField, Model

from models_config.file.columns import file_name_of
from models_config.file.errors import ConfigError
from models_config.file.report import Change, ImportReport

Row = TypeVar("Row", bound=Model)


def validate(row: Model, place: str) -> None:
    links = [field.name for field in row._meta.fields if field.is_relation]
    try:
        # Names are unique in a file, and rows are matched by them, so those queries are spared.
        row.full_clean(exclude=links, validate_unique=False, validate_constraints=False)
    except ValidationError as error:
        found = error.message_dict.items()
        raise ConfigError(*(_problem(row, place, column, text) for column, texts in found for text in texts)) from None


def save(row: Row, stored: Row | None) -> list[str]:
    """Puts the row in the stored one's place, and returns the fields that differed."""
    if stored is None:
        row.save()
        return []
    row.pk, row._state.adding = stored.pk, False
    columns = [field for field in row._meta.fields if not field.is_relation]
    changed = [field.name for field in columns if _comparable(row, field) != _comparable(stored, field)]
    if changed:
        row.save(update_fields=changed)
    return [file_name_of(column) for column in changed]


def record(report: ImportReport, place: str, stored: Model | None, changed: Sequence[str]) -> None:
    if stored is None:
        report.changes.append(Change("added", place))
    elif changed:
        report.changes.append(Change("changed", place, tuple(dict.fromkeys(changed))))


def remove(report: ImportReport, place: str, row: Model) -> None:
    row.delete()
    report.changes.append(Change("removed", place))


def _comparable(row: Model, field: Any) -> object:
    value = getattr(row, field.name)
    return json.dumps(value, sort_keys=True) if isinstance(field, JSONField) else value  # In Python, 1 == True.


def _problem(row: Model, place: str, column: str, text: str) -> str:
    if column == NON_FIELD_ERRORS:
        starts_with_place = text.split(" ")[0].endswith(":")
        return f"{place}.{text}" if starts_with_place else f"{place}: {text}"
    is_entry_name = column == "deployment" or (column == "name" and row._meta.model_name != "upstream")
    return f"{place}: {text}" if is_entry_name else f"{place}.{file_name_of(column)}: {text}"
