"""The request path's connection to Redis. When Redis fails, a call gets no reply, but never waits long.

All of a worker's commands share one pipelined connection, so a burst needs no pool. After a failure calls return None
at once, while `run` reconnects in the background.
"""

import asyncio
import logging
import time
from enum import StrEnum
from typing import Any

from redis.exceptions import ReadOnlyError, ResponseError

from cachecore.store.connections import CONNECTION_ERRORS, Connection, Connector
from cachecore.store.layout import Command

logger = logging.getLogger(__name__)

RECONNECT_SECONDS = 1
RECOVERY_SECONDS = 5  # A Redis at its memory limit counts as recovered after this long without a refusal.


class RedisState(StrEnum):
    UP = "up"
    REFUSING = "refusing"  # It answers, but is full or read-only.
    DOWN = "down"


class RedisLink:
    def __init__(self, url: str) -> None:
        self.state: RedisState | None = None
        self.first_tried = asyncio.Event()
        self._connector = Connector(url)
        self._connection: Connection | None = None
        self._is_demoted = False
        self._refused_at = 0.0

    async def read(self, command: Command) -> Any:
        replies = await self._call([command])
        return replies[0] if replies else None

    async def write(self, commands: list[Command]) -> bool:
        replies = await self._call(commands)
        stored = replies is not None and None not in replies
        if stored and self.state is RedisState.REFUSING and time.monotonic() - self._refused_at > RECOVERY_SECONDS:
            self._enter(RedisState.UP)
        return stored

    async def run(self) -> None:
        """A demoted primary still serves reads, so its connection is kept until the next one is ready."""
        latest: Connection | None = None  # Only this task closes one, since a cluster's may take long or fail to.
        try:
            while True:
                try:
                    if self._connection is None or self._is_demoted or await self._connector.primary_has_moved():
                        former, latest = latest, await self._connector.connect()
                        self._connection, self._is_demoted = latest, False
                        if self.state is not RedisState.REFUSING:
                            self._enter(RedisState.UP)
                        if former:
                            await former.close()
                except CONNECTION_ERRORS as error:
                    if self._connection is None:
                        self._enter(RedisState.DOWN, str(error) or "no answer in time")
                await asyncio.sleep(RECONNECT_SECONDS)
        finally:
            self._connection = None
            if latest:
                await latest.close()

    async def _call(self, commands: list[Command]) -> list[Any] | None:
        """A command that Redis has refused gets the reply None."""
        if not (connection := self._connection):
            return None
        try:
            replies = await connection.execute(commands) if commands else []
            for at, reply in enumerate(replies):
                if isinstance(reply, Exception):
                    replies[at] = None
                    self._note_refusal(reply)
        except CONNECTION_ERRORS as error:
            if connection is self._connection:
                self._connection = None
                self._enter(RedisState.DOWN, str(error) or "no answer in time")
            return None
        return replies

    def _note_refusal(self, error: Exception) -> None:
        if not isinstance(error, ResponseError):  # It is still loading, say.
            raise error
        self._is_demoted |= isinstance(error, ReadOnlyError)
        self._refused_at = time.monotonic()
        self._enter(RedisState.REFUSING, str(error))

    def _enter(self, state: RedisState, reason: str = "") -> None:
        before, self.state = self.state, state
        self.first_tried.set()
        if state is before:
            return
        if state is RedisState.DOWN:
            logger.warning("Redis is down; routing without pins until it returns: %s", reason)
        elif state is RedisState.REFUSING:
            logger.warning("Redis refuses commands; new pins are lost until it accepts them: %s", reason)
        elif before is not None:
            logger.info("Redis is back")
