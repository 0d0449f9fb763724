"""The worker's one writer. Requests add to a batch; it goes to the database, or to disk while that is down."""

import asyncio
import contextlib
import logging
from functools import partial

from gateway.db.batch import Batch
from gateway.db.spool import Spool
from gateway.db.thread import DatabaseThread, DatabaseUnavailableError

logger = logging.getLogger(__name__)

GATHER_SECONDS = 0.25
WRITE_SECONDS = 5
SPOOL_CHECK_SECONDS = 2


class Journal:
    def __init__(self, database: DatabaseThread, spool: Spool) -> None:
        self._database = database
        self._spool = spool
        self._batch = Batch()
        self._has_news = asyncio.Event()
        self._writing = asyncio.Lock()

    @property
    def next_batch(self) -> Batch:
        """Add to it at once, without an await between."""
        self._has_news.set()
        return self._batch

    async def run(self) -> None:
        while True:
            await self._has_news.wait()
            await asyncio.sleep(GATHER_SECONDS)
            await self.flush()

    async def flush(self) -> None:
        """Returns once all that was added before is in the database or the spool. Cancelling it loses nothing."""
        await asyncio.shield(self._write())

    async def empty_spool(self) -> None:
        with contextlib.suppress(DatabaseUnavailableError):
            for path in self._spool.waiting():
                await self._database.run(partial(self._spool.store, path), WRITE_SECONDS)

    async def _write(self) -> None:
        async with self._writing:
            batch, self._batch = self._batch, Batch()
            self._has_news.clear()
            if not batch:
                return
            try:
                await self._database.run(batch.store, WRITE_SECONDS)
            except DatabaseUnavailableError:
                try:
                    await asyncio.to_thread(self._spool.put, batch)
                except OSError as error:
                    logger.error("Lost %d ledger rows: no database, and no spool: %s", len(batch.rows), error)
