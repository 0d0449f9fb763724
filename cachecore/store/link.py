"""The request path's connection to Redis. When Redis fails, a call gets no reply, but never waits long.

All of a worker's commands share one pipelined connection, so a burst needs no pool. After a failure calls return None
at once, while `run` reconnects in the background.
"""

import asyncio
import itertools
import logging
import time
from enum import StrEnum
from typing import Any, Protocol

from redis.exceptions import ReadOnlyError, ResponseError

from cachecore.store.connections import CONNECTION_ERRORS, Connection, Connector
from cachecore.store.connections import Command as Command
from cachecore.store.layout import KEY_PREFIX

logger = logging.getLogger(__name__)

RECONNECT_SECONDS = 1
RECOVERY_SECONDS = 5  # A Redis at its memory limit counts as recovered after this long without a refusal.

_Call = tuple[list[Command], "asyncio.Future[list[Any] | None]"]


class RedisState(StrEnum):
    UP = "up"
    REFUSING = "refusing"  # It answers, but is full or read-only.
    DOWN = "down"


class Link(Protocol):
    """What the stores need of a connection. A command names one key, or is an MGET."""

    key_prefix: str

    async def read(self, command: Command) -> Any:
        """Returns the reply, or None if Redis did not answer."""

    async def write(self, commands: list[Command]) -> bool:
        """Says whether every command took effect."""


class RedisLink:
    def __init__(self, url: str, key_prefix: str = KEY_PREFIX) -> None:
        self.key_prefix = key_prefix
        self.state: RedisState | None = None
        self.first_tried = asyncio.Event()
        self._connector = Connector(url)
        self._connection: Connection | None = None
        self._in_use = asyncio.Lock()
        self._is_demoted = False
        self._queued: list[_Call] = []
        self._work = asyncio.Event()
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
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._stay_connected())
                while True:
                    await self._work.wait()
                    async with self._in_use:
                        await self._exchange()
        finally:
            await self._use(None)

    async def _call(self, commands: list[Command]) -> list[Any] | None:
        if self._connection is None:
            return None
        future: asyncio.Future[list[Any] | None] = asyncio.get_running_loop().create_future()
        self._queued.append((commands, future))
        self._work.set()
        return await future

    async def _stay_connected(self) -> None:
        """A demoted primary still serves reads, so its connection is kept until the next one is ready."""
        while True:
            try:
                if self._connection is None or self._is_demoted or await self._connector.primary_has_moved():
                    connection = await self._connector.connect()
                    async with self._in_use:
                        await self._use(connection)
                        if self.state is not RedisState.REFUSING:
                            self._enter(RedisState.UP)
            except CONNECTION_ERRORS as error:
                if self._connection is None:
                    self._enter(RedisState.DOWN, str(error) or "no answer in time")
            await asyncio.sleep(RECONNECT_SECONDS)

    async def _use(self, connection: Connection | None) -> None:
        former, self._connection, self._is_demoted = self._connection, connection, False
        if connection is None:
            _give_no_reply(self._queued)
            self._queued = []
            self._work.clear()
        if former:
            await former.close()

    async def _exchange(self) -> None:
        assert self._connection
        calls, self._queued = self._queued, []
        self._work.clear()
        try:
            replies = await self._connection.execute([each for call in calls for each in call[0]])
            remaining = map(self._unless_refused, replies)
            for commands, future in calls:
                own = list(itertools.islice(remaining, len(commands)))
                if not future.done():
                    future.set_result(own)
        except CONNECTION_ERRORS as error:
            _give_no_reply(calls)
            self._enter(RedisState.DOWN, str(error) or "no answer in time")
            await self._use(None)
        except BaseException:
            _give_no_reply(calls)
            raise

    def _unless_refused(self, reply: Any) -> Any:
        if not isinstance(reply, ResponseError):
            return reply
        self._is_demoted |= isinstance(reply, ReadOnlyError)
        self._refused_at = time.monotonic()
        self._enter(RedisState.REFUSING, str(reply))
        return None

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


def _give_no_reply(calls: list[_Call]) -> None:
    for _, future in calls:
        if not future.done():
            future.set_result(None)
