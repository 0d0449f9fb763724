"""An import from start to end: all of it is saved, or none."""

import hmac
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Model

from models_config import revision
from models_config.file import dial_fields, rows
from models_config.file.errors import ConfigError, Problems, key_place
from models_config.file.parsing import parse_file
from models_config.file.read_access import KeyDraft, RoleDraft, read_key, read_role
from models_config.file.read_models import ModelDraft, read_model
from models_config.file.report import Change, ImportReport
from models_config.file.store_access import KeyStore, RoleStore
from models_config.file.store_models import ModelStore
from models_config.file.values import Value
from models_config.file.variables import substitute
from models_config.models import Deployment, Installation
from models_config.validators import validate_statuses

Draft = TypeVar("Draft")

_SECTIONS = ("models", "roles", "keys", "retriableErrorCodes")


@dataclass
class _Drafts:
    models: list[ModelDraft]
    roles: list[RoleDraft]
    keys: list[KeyDraft]


def import_file(path: Path, *, prune: bool = False, dry_run: bool = False) -> ImportReport:
    return import_document(parse_file(path), prune=prune, dry_run=dry_run)


def import_document(document: object, *, prune: bool = False, dry_run: bool = False) -> ImportReport:
    report = ImportReport(dry_run)
    sections = _sections(document, report)
    with transaction.atomic():
        _apply(sections, Installation.objects.select_for_update().get(), report, prune)
        transaction.set_rollback(dry_run)
    return report


def import_file_if_changed(path: Path) -> ImportReport | None:
    """None if this file, with these variables, is the one last imported here: edits in the admin then stay."""
    report = ImportReport()
    sections = _sections(parse_file(path), report)
    with transaction.atomic():
        installation = Installation.objects.select_for_update().get()
        content = b"imported file\0" + json.dumps(sections, sort_keys=True).encode()
        digest = hmac.digest(installation.pepper.encode(), content, "sha256").hex()
        if digest == installation.imported_digest:
            return None
        _apply(sections, installation, report, prune=False)
        Installation.objects.update(imported_digest=digest)
    return report


def _sections(document: object, report: ImportReport) -> dict[str, Any]:
    """The sections that Warmgate reads, with their variables filled in."""
    if not isinstance(document, dict):
        raise ConfigError("The file must hold an object with any of models, roles and keys.")
    if repeated := getattr(document, "repeated", None):
        raise ConfigError(f"{repeated if repeated.isalpha() else 'A section'}: is given twice.")
    # As in Compose files, "x-" sections are a home for YAML anchors.
    skipped = (*dial_fields.SKIPPED_SECTIONS, *(name for name in document if name.startswith("x-")))
    known = (*_SECTIONS, "rateLimitSchedule")
    fields = Value(document, "", report).fields(known, skipped, dial_fields.REFUSED_SECTIONS)
    if schedule := fields.pop("rateLimitSchedule", None):
        for name, value in schedule.fields(dial_fields.DEFAULT_SCHEDULE).items():
            if value.text() != dial_fields.DEFAULT_SCHEDULE[name]:
                value.fail("Warmgate's days begin at 00:00 UTC, and its weeks on Monday.")
    return substitute({name: value.raw for name, value in fields.items()})


def _apply(sections: dict[str, Any], installation: Installation, report: ImportReport, prune: bool) -> None:
    problems = Problems()
    drafts = _read(sections, report, problems)
    roles = RoleStore(report)
    models, keys = ModelStore(report, roles), KeyStore(report, roles, installation.pepper.encode())
    _put_each(drafts.roles, roles.put, problems)
    _put_each(drafts.models, models.put, problems)
    _put_each(drafts.keys, keys.put, problems)
    if "retriableErrorCodes" in sections:
        with problems.collect():
            _put_statuses(Value(sections["retriableErrorCodes"], "retriableErrorCodes", report), installation)
    problems.raise_any()
    if "models" in sections:
        _settle_unlisted("models", models.unlisted(), report, prune)
    if "keys" in sections:
        _settle_unlisted("keys", keys.unlisted(), report, prune)
    if prune and "roles" in sections:
        roles.prune({draft.row.name for draft in drafts.roles})
    _note_idle_limits(drafts.roles, report)
    if report.changes:
        revision.bump()


def _read(sections: dict[str, Any], report: ImportReport, problems: Problems) -> _Drafts:
    def read_each(section: str, read: Callable[[str, Value], Draft | None]) -> list[Draft]:
        drafts = []
        for index, (name, value) in enumerate(Value(sections.get(section, {}), section, report).entries().items()):
            with problems.collect():
                drafts.append(read(name, Value(value.raw, key_place(index), report) if section == "keys" else value))
        return [draft for draft in drafts if draft is not None]

    return _Drafts(read_each("models", read_model), read_each("roles", read_role), read_each("keys", read_key))


def _put_each(drafts: Iterable[Draft], put: Callable[[Draft], None], problems: Problems) -> None:
    for draft in drafts:
        with problems.collect():
            put(draft)


def _put_statuses(value: Value, installation: Installation) -> None:
    statuses = value.integers()
    if statuses != installation.retriable_error_codes:
        try:
            validate_statuses(statuses)
        except ValidationError as error:
            value.fail(error.messages[0])
        Installation.objects.update(retriable_error_codes=statuses)
        value.report.changes.append(Change("changed", value.place))


def _settle_unlisted(section: str, unlisted: Mapping[str, Model], report: ImportReport, prune: bool) -> None:
    if prune:
        for place, row in unlisted.items():
            rows.remove(report, place, row)
    elif unlisted:
        report.notes.append(f"stored {section} that the file does not list stay in use: {len(unlisted)} (see --prune)")


def _note_idle_limits(roles: list[RoleDraft], report: ImportReport) -> None:
    """DIAL's roles also limit applications and routes, so this is no error; but it may be a misspelt name."""
    models = set(Deployment.objects.values_list("name", flat=True))
    for draft in roles:
        idle = (place for place, row in draft.limits.items() if row.deployment not in models)
        report.notes += [f"{place} limits nothing, since there is no such model" for place in idle]
