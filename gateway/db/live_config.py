"""Keeps a worker's snapshot current. Without the database, the last one stays in force."""

import contextlib

from gateway.db.thread import DatabaseThread, DatabaseUnavailableError
from models_config import revision
from models_config.loading import load_snapshot
from models_config.snapshot import Snapshot

POLL_SECONDS = 0.5
LOAD_SECONDS = 30


class LiveConfig:
    def __init__(self, database: DatabaseThread, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._database = database

    async def refresh(self) -> None:
        with contextlib.suppress(DatabaseUnavailableError):
            self.snapshot = await self._database.run(self._current, LOAD_SECONDS)

    def _current(self) -> Snapshot:
        return self.snapshot if revision.current() == self.snapshot.revision else load_snapshot()
