"""A thread with one database connection, which runs the event loop's queries one after another."""

import asyncio
import logging
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from django.db import Error, connections

logger = logging.getLogger(__name__)

CONNECTION_SECONDS = 600
QUERY_SECONDS = 30

T = TypeVar("T")


class DatabaseUnavailableError(Exception):
    pass


class DatabaseThread:
    def __init__(self, purpose: str) -> None:
        self.is_up = True
        self._purpose = purpose
        self._overdue: Future[Any] = Future()  # No job is taken while this one runs.
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = queue.SimpleQueue()
        # Python waits for an executor's threads at exit, which a frozen database would block for ever.
        threading.Thread(target=self._serve, name=f"database {purpose}", daemon=True).start()

    async def run(self, job: Callable[[], T], seconds: float = QUERY_SECONDS) -> T:
        """After a timeout the job may still complete, so it must be safe to repeat."""
        if self._overdue.running():
            raise DatabaseUnavailableError
        future: Future[T] = Future()
        self._jobs.put((job, future))
        try:
            async with asyncio.timeout(seconds):
                result = await asyncio.wrap_future(future)
        except (Error, TimeoutError) as error:
            if future.running():
                self._overdue = future
            if self.is_up:
                reason = str(error).partition("\n")[0] or "no answer in time"
                logger.warning("Database %s fail; the proxy goes on without them: %s", self._purpose, reason)
            self.is_up = False
            raise DatabaseUnavailableError from error
        if not self.is_up:
            logger.info("Database %s work again", self._purpose)
        self.is_up = True
        return result

    def _serve(self) -> None:
        recycled = time.monotonic()
        while True:
            job, future = self._jobs.get()
            if time.monotonic() - recycled > CONNECTION_SECONDS:
                connections.close_all()
                recycled = time.monotonic()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(job())
                except Exception as error:
                    connections.close_all()
                    future.set_exception(error)
