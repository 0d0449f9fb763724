"""The worker's one writer. It gathers records and stores them in batches, on disk while the database is down.

A spool file is a JSON object with `version` and a list of records for each section. Records name their fields, so a
file may lack any that has a default. New fields raise the version all the same, or an older worker that shares the
folder would store the records without them. Files of version 1 have no `version`.
"""

import asyncio
import contextlib
import logging
import os
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
from django.conf import settings
from django.db import DataError, Error, transaction

from gateway.db.thread import DatabaseThread, DatabaseUnavailableError

logger = logging.getLogger(__name__)

GATHER_SECONDS = 0.25
WRITE_SECONDS = 5
SPOOL_CHECK_SECONDS = 2
VERSION = 3
MAX_BYTES_IN_MEMORY = 64 << 20
STALE_DRAFT_SECONDS = 600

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
    """Any worker that shares the folder may store its files. What the disk cannot take waits in memory."""

    def __init__(self, folder: Path, sections: Sequence[Section[Any]]) -> None:
        self.sections = sections  # All workers store them in this order, so that their transactions cannot deadlock.
        self._folder = folder
        self._in_memory: dict[Path, bytes] = {}  # The content of each file that could not be written.
        self._is_failing = False

    @property
    def batches_in_memory(self) -> int:
        return len(self._in_memory)

    def put(self, batch: Batch) -> int:
        """Returns the number of records that are lost, because they are no JSON or neither disk nor memory has room."""
        path = self._folder / f"{time.time_ns()}-{uuid.uuid4().hex}.json"
        kept = {section.name: list(_encoded(records)) for section, records in batch.items()}
        content, count = msgspec.json.encode({"version": VERSION} | kept), sum(map(len, batch.values()))
        if not self._write(path, content):
            if sum(map(len, list(self._in_memory.values()))) + len(content) > MAX_BYTES_IN_MEMORY:
                return count
            self._in_memory[path] = content
        return count - sum(map(len, kept.values()))

    def tidy(self) -> None:
        """Moves batches from memory to disk, and deletes old refused files and the drafts of killed workers."""
        retention = settings.LEDGER_RETENTION_DAYS * 86_400
        for pattern, seconds in (("*.draft", STALE_DRAFT_SECONDS), ("*.refused", retention)):
            for leftover in self._folder.glob(pattern):
                with contextlib.suppress(OSError):
                    if time.time() - leftover.stat().st_mtime > seconds:
                        leftover.unlink()
        for path, content in list(self._in_memory.items()):
            if not self._write(path, content):
                return
            self._in_memory.pop(path, None)

    def waiting(self) -> list[Path]:
        return sorted([*self._in_memory, *self._folder.glob("*.json")])

    def store(self, path: Path) -> None:
        try:
            document = msgspec.json.decode(self._in_memory.get(path) or path.read_bytes(), type=dict[str, Any])
            if document.get("version", 1) > VERSION:  # A newer Warmgate wrote it, and will store it.
                return
            batch = {section: _records(section, document) for section in self.sections}
            problem = _refusal_of(batch)
        except FileNotFoundError:  # Another worker stored it first.
            return
        except (ValueError, TypeError) as error:
            batch, problem = {}, error
        if problem:  # It would fail for ever, and hold up the batches behind it.
            if path in self._in_memory:  # It is set aside once the disk has taken it.
                return
            # An estimate counts as stored once its row is, so rows, which are the first section, go last.
            for section, records in reversed(batch.items()):
                for record in records:
                    _refusal_of({section: [record]})
            refused = path.rename(path.with_suffix(".refused"))
            logger.error("Cannot store all the spooled records in %s: %s", refused, type(problem).__name__)
            return
        if not self._in_memory.pop(path, None):
            path.unlink(missing_ok=True)

    def _write(self, path: Path, content: bytes) -> bool:
        draft = path.with_suffix(".draft")
        try:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.rename(path)
        except OSError as error:
            with contextlib.suppress(OSError):
                draft.unlink()
            if not self._is_failing:
                logger.error("Cannot write to %s; ledger rows wait in memory: %s", self._folder, error.strerror)
            self._is_failing = True
            return False
        self._is_failing = False
        return True


class Journal:
    def __init__(self, database: DatabaseThread, spool: Spool, count_dropped: Callable[[int], None]) -> None:
        self._database, self._spool, self._count_dropped = database, spool, count_dropped
        self._batch: Batch = {section: [] for section in spool.sections}
        self._has_records = asyncio.Event()
        self._writing = asyncio.Lock()

    def add(self, section: Section[R], *records: R) -> None:
        if records:
            self._batch[section] += records
            self._has_records.set()

    async def run(self) -> None:
        while True:
            await self._has_records.wait()
            await asyncio.sleep(GATHER_SECONDS)
            await self.flush()

    async def flush(self) -> None:
        """Returns once all that was added before is in the database or the spool. Cancelling it loses nothing."""
        await asyncio.shield(self._write())

    async def close(self) -> None:
        await self.flush()
        await self.empty_spool()
        if lost := self._spool.batches_in_memory:
            logger.error("Lost %d batches of ledger rows, which neither the database nor the disk would take", lost)

    async def empty_spool(self) -> None:
        await asyncio.to_thread(self._spool.tidy)
        with contextlib.suppress(DatabaseUnavailableError):
            for path in self._spool.waiting():
                await self._database.run(partial(self._spool.store, path), WRITE_SECONDS)

    async def _write(self) -> None:
        async with self._writing:
            batch, self._batch = self._batch, {section: [] for section in self._batch}
            self._has_records.clear()
            if not any(batch.values()):
                return
            try:
                await self._database.run(partial(store, batch), WRITE_SECONDS)
            except Exception:  # If a record is at fault and not the database, the spool stores the others.
                self._count_dropped(await asyncio.to_thread(self._spool.put, batch))


def _refusal_of(batch: Batch) -> Exception | None:
    """Stores the batch, or returns the fault in its records. A fault of the database is raised."""
    try:
        store(batch, may_be_stored=True)
    except Exception as error:
        if isinstance(error, Error) and not isinstance(error, DataError):
            raise
        return error
    return None


def _encoded(records: list[Any]) -> Iterator[msgspec.Raw]:
    for record in records:
        with contextlib.suppress(ValueError, TypeError):
            yield msgspec.Raw(msgspec.json.encode(record))


def _records(section: Section[R], document: dict[str, Any]) -> list[R]:
    records = document.get(section.name) or []
    if records and "version" not in document:
        records = section.from_version_1(records)
    return [msgspec.convert(record, section.record_type) for record in records]
