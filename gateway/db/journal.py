"""The worker's one writer. It gathers records and stores them in batches, on disk while the database is down."""

import asyncio
import contextlib
import logging
from functools import partial

from gateway.db.spool import Batch, R, Section, Spool, store
from gateway.db.thread import DatabaseThread, DatabaseUnavailableError

logger = logging.getLogger(__name__)

GATHER_SECONDS = 0.25
WRITE_SECONDS = 5
SPOOL_CHECK_SECONDS = 2


class Journal:
    def __init__(self, database: DatabaseThread, spool: Spool) -> None:
        self._database = database
        self._spool = spool
        self._batch = self._empty_batch()
        self._has_records = asyncio.Event()
        self._writing = asyncio.Lock()

    def add(self, section: Section[R], *records: R) -> None:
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

    async def empty_spool(self) -> None:
        with contextlib.suppress(DatabaseUnavailableError):
            for path in self._spool.waiting():
                await self._database.run(partial(self._spool.store, path), WRITE_SECONDS)

    def _empty_batch(self) -> Batch:
        return {section: [] for section in self._spool.sections}

    async def _write(self) -> None:
        async with self._writing:
            batch, self._batch = self._batch, self._empty_batch()
            self._has_records.clear()
            if not any(batch.values()):
                return
            try:
                await self._database.run(partial(store, batch), WRITE_SECONDS)
            except DatabaseUnavailableError:
                try:
                    await asyncio.to_thread(self._spool.put, batch)
                except OSError as error:
                    logger.error("Lost %d records: no database, and no spool: %s", sum(map(len, batch.values())), error)
