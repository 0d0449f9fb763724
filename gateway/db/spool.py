"""Batches of records: how one is stored in the database, and how it waits on disk while the database is down.

A spool file is a JSON object with `version` and a list of records for each section. Records name their fields, so a
new field with a default needs no new version. Files of version 1 have no `version`.
"""

import logging
import os
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
from django.db import DataError, transaction

logger = logging.getLogger(__name__)

VERSION = 2

R = TypeVar("R")


@dataclass(frozen=True, eq=False)
class Section(Generic[R]):
    """One kind of record that an app writes through the journal."""

    name: str  # Its key in spool files.
    record_type: type[R]
    store: Callable[[list[R]], None]
    # A commit can succeed although its answer is lost. This drops the records that must not be stored a second time.
    not_yet_stored: Callable[[list[R]], list[R]] = list
    from_version_1: Callable[[Any], list[Any]] = list


Batch = dict[Section[Any], list[Any]]


def store(batch: Batch, *, may_be_stored: bool = False) -> None:
    with transaction.atomic():
        if may_be_stored:
            batch = {section: section.not_yet_stored(records) for section, records in batch.items()}
        for section, records in batch.items():
            section.store(records)


class Spool:
    """Any worker that shares the folder may store its files."""

    def __init__(self, folder: Path, sections: Sequence[Section[Any]]) -> None:
        self.sections = sections  # All workers store them in this order, so that their transactions cannot deadlock.
        self._folder = folder

    def put(self, batch: Batch) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        draft = self._folder / f"{time.time_ns()}-{uuid.uuid4().hex}.draft"
        with draft.open("wb") as file:
            file.write(msgspec.json.encode({"version": VERSION} | {each.name: batch[each] for each in batch}))
            file.flush()
            os.fsync(file.fileno())
        draft.rename(draft.with_suffix(".json"))

    def waiting(self) -> list[Path]:
        return sorted(self._folder.glob("*.json"))

    def store(self, path: Path) -> None:
        try:
            document = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
            if document.get("version", 1) > VERSION:  # A newer Warmgate wrote it, and will store it.
                return
            store({section: _records(section, document) for section in self.sections}, may_be_stored=True)
        except FileNotFoundError:  # Another worker stored it first.
            return
        except (ValueError, TypeError, DataError):  # It would fail for ever, and hold up the batches behind it.
            logger.error("Cannot store the spooled records in %s", path.rename(path.with_suffix(".refused")))
        path.unlink(missing_ok=True)


def _records(section: Section[R], document: dict[str, Any]) -> list[R]:
    records = document.get(section.name) or []
    if records and "version" not in document:
        records = section.from_version_1(records)
    return [msgspec.convert(record, section.record_type) for record in records]
