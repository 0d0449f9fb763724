"""What a worker keeps in the database, how it deletes what is out of date, and how it follows the configuration."""

import contextlib
from functools import partial

from gateway.bindings.owners import OWNERS, outdated_bindings
from gateway.db.sql import delete_some
from gateway.db.thread import DatabaseThread, DatabaseUnavailableError
from gateway.ledger.storing import BUCKETS, ESTIMATES, ROWS, outdated_rows
from models_config import revision
from models_config.loading import load_snapshot
from models_config.snapshot import Snapshot

SECTIONS = (ROWS, ESTIMATES, OWNERS, BUCKETS)
POLL_SECONDS = 0.5
LOAD_SECONDS = 30
PRUNE_SECONDS = 600


class LiveConfig:
    """While the database is down, the last snapshot stays in force."""

    def __init__(self, database: DatabaseThread, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._database = database

    async def refresh(self) -> None:
        with contextlib.suppress(DatabaseUnavailableError):
            self.snapshot = await self._database.run(self._current, LOAD_SECONDS)

    def _current(self) -> Snapshot:
        return self.snapshot if revision.current() == self.snapshot.revision else load_snapshot()


async def prune(database: DatabaseThread) -> None:
    with contextlib.suppress(DatabaseUnavailableError):
        for rows in (*outdated_rows(), outdated_bindings()):
            while await database.run(partial(delete_some, rows), LOAD_SECONDS):
                pass
