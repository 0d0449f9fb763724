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
        self._dropped = 0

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

    def take_dropped(self) -> int:
        """Returns the number of records that were lost since the last call."""
        dropped, self._dropped = self._dropped, 0
        return dropped

    async def empty_spool(self) -> None:
        await asyncio.to_thread(self._spool.tidy)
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
            except Exception:  # If a record is at fault and not the database, the spool stores the others.
                self._dropped += await asyncio.to_thread(self._spool.put, batch)
