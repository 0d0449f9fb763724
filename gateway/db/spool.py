"""Batches that wait on disk for the database to return. Any worker that shares the folder may store them."""

import logging
import os
import time
import uuid
from pathlib import Path

import msgspec
from django.db import DataError

from gateway.db.batch import Batch

logger = logging.getLogger(__name__)


class Spool:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def put(self, batch: Batch) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        draft = self._folder / f"{time.time_ns()}-{uuid.uuid4().hex}.draft"
        with draft.open("wb") as file:
            file.write(msgspec.json.encode(batch))
            file.flush()
            os.fsync(file.fileno())
        draft.rename(draft.with_suffix(".json"))

    def waiting(self) -> list[Path]:
        return sorted(self._folder.glob("*.json"))

    def store(self, path: Path) -> None:
        try:
            msgspec.json.decode(path.read_bytes(), type=Batch).store(may_be_stored=True)
        except FileNotFoundError:  # Another worker was first.
            return
        except (ValueError, DataError):  # It would fail for ever, and hold up the batches behind it.
            logger.error("Cannot store the spooled ledger rows in %s", path.rename(path.with_suffix(".refused")))
        path.unlink(missing_ok=True)
