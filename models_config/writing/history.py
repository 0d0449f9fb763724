"""What the history says of an edit. It gives values only for the columns that cannot hold a credential."""

import json
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from typing import Any, TypeVar

from django.contrib.admin.models import CHANGE, DELETION, LogEntry
from django.db import models
from django.utils.text import capfirst

from models_config.encryption import EncryptedTextField
from models_config.interfaces import Interface
from models_config.models import Deployment, Role
from models_config.prices import RATE_LABELS, is_free, per_million
from models_config.schema.sections import Whole

Row = TypeVar("Row", bound=models.Model)

_PLAIN_TEXTS = (
    *("name", "override_name", "project", "label", "aliases", "fallbacks", "speaks", "cache_rules"),
    *("auth_name", "auth_region", "retriable_error_codes"),
)


def as_stored(row: Row) -> Row | None:
    """Reads a row afresh, with its roles and the rows that it owns, so that later writes leave the copy alone."""
    links = [link for link in ("roles", "upstreams", "limits") if hasattr(type(row), link)]
    return type(row)._default_manager.prefetch_related(*links).filter(pk=row.pk).first()


def changed_columns(before: models.Model, after: models.Model) -> list[Any]:
    own = (column for column in after._meta.fields if not column.is_relation)
    return [column for column in own if _differ(getattr(before, column.name), getattr(after, column.name))]


def record(user: Any, row: models.Model, action: int, message: str = "") -> None:
    """Adds a line to the history that the admin shows. `action` is Django's ADDITION, CHANGE or DELETION."""
    if user is None:  # Imports are not listed.
        return
    token = getattr(user, "acting_token", None)  # The management API sets it.
    way = f" Through the API token “{token}”." if token else ""
    LogEntry.objects.log_actions(user.pk, [row], action, (message + way).strip())
    if isinstance(row, Role) and action == DELETION:
        for holders in (row.keys.all(), row.deployments.all()):
            LogEntry.objects.log_actions(user.pk, holders, CHANGE, f"Lost the role “{row}”, which was deleted.{way}")


def describe_change(old: Whole, new: Whole) -> str:
    """`old` has no row if the edit added one."""
    roles = [_from_to("Roles", old.roles, new.roles)] if old.roles != new.roles else []
    sentences = ["; ".join([*_edits(old.row, new.row), *roles]) if old.row else "Added"]
    for name, part in (new.parts | old.parts).items():
        named = f"{part._meta.verbose_name} “{new.parts.get(name, part)}”"
        if name not in old.parts or name not in new.parts:
            sentences.append(f"{'Added' if name in new.parts else 'Removed'} {named}")
        elif edits := "; ".join(_edits(part, new.parts[name])):
            sentences.append(f"{named}: {edits}")
    return " ".join(f"{capfirst(each)}." for each in sentences if each) or "Nothing changed."


def _edits(before: models.Model, after: models.Model) -> Iterator[str]:
    for column in changed_columns(before, after):
        label, old, new = capfirst(column.verbose_name), getattr(before, column.name), getattr(after, column.name)
        is_text = isinstance(column, models.CharField | models.TextField | models.JSONField)
        if isinstance(column, EncryptedTextField):
            yield f"{label} {'entered' if new else 'cleared'}"
        elif column.name == "pricing":
            yield from _price_edits(old, new)
        elif isinstance(after, Deployment) and column.name == "interfaces" and set(old or ()) != set(new or ()):
            yield _from_to(label, *([Interface(name).label for name in each or Interface] for each in (old, new)))
        elif not is_text or column.choices or column.name in _PLAIN_TEXTS:
            yield _from_to(label, old, new)
        else:
            yield f"{label} changed"


def _price_edits(old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    if is_free(old) != is_free(new):
        yield _from_to("Free", is_free(old), is_free(new))
    for name, label in (RATE_LABELS | {"webSearch": "Web search price"}).items():
        if (rates := (old.get(name), new.get(name)))[0] != rates[1]:
            scaled = (per_million(rate) or rate for rate in rates) if name in RATE_LABELS else rates
            yield _from_to(label, *("a price tree" if isinstance(rate, dict) else rate for rate in scaled))


def _from_to(label: object, *values: object) -> str:
    return f"{label} from {' to '.join(map(_shown, values))}"


def _shown(value: object) -> str:
    match value:
        case bool():
            return "on" if value else "off"
        case list():
            return ", ".join(map(_shown, value)) or "none"
        case dict():
            return _shown([f"{name} {each:g}" for name, each in sorted(value.items())])
        case None | "":
            return "none"
        case datetime():
            return f"{value:%Y-%m-%d %H:%M %Z}"
        case Decimal():
            return f"{value.normalize():f}"
    return str(value)


def _differ(old: object, new: object) -> bool:
    if old and isinstance(old, dict):  # In Python, 1 == True.
        return json.dumps(old, sort_keys=True) != json.dumps(new, sort_keys=True)
    return old != new
