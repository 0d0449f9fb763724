"""The request path's connection to Redis. When Redis fails, a call gets no reply, but never waits long.

All of a worker's commands share one pipelined connection, so a burst needs no pool. After a failure calls return None
at once, while `run` reconnects in the background.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from enum import StrEnum
from typing import Any, Protocol, cast

import hiredis
from redis.asyncio.connection import AbstractConnection
from redis.exceptions import RedisError, ResponseError

from cachecore.silence import SilenceTimeout
from cachecore.store.connections import TIMEOUT_SECONDS, new_connection
from cachecore.store.layout import KEY_PREFIX

logger = logging.getLogger(__name__)

SILENCE_SECONDS = 0.25
RECONNECT_SECONDS = 1
RECOVERY_SECONDS = 5  # A Redis at its memory limit counts as recovered after this long without a refusal.

Command = tuple[bytes | str | int, ...]
_pack = cast("Callable[[Command], bytes]", hiredis.pack_command)  # Its stub allows only one argument.
_Call = tuple[bytes, int, "asyncio.Future[list[Any] | None]"]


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
        self._url = url
        self._queued: list[_Call] = []
        self._sent: list[_Call] = []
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
        while True:
            connection = new_connection(self._url)
            try:
                async with asyncio.timeout(TIMEOUT_SECONDS):
                    await connection.send_command("PING")
                    await connection.read_response()
                self._enter(RedisState.UP)
                while True:
                    await self._work.wait()
                    await self._exchange(connection)
            except (RedisError, OSError) as error:
                self._enter(RedisState.DOWN, str(error) or "no answer in time")
            finally:
                for _, _, future in self._sent + self._queued:
                    if not future.done():
                        future.set_result(None)
                self._sent, self._queued = [], []
                self._work.clear()
                await connection.disconnect(nowait=True)
            await asyncio.sleep(RECONNECT_SECONDS)

    async def _call(self, commands: list[Command]) -> list[Any] | None:
        if self.state in (None, RedisState.DOWN):
            return None
        future: asyncio.Future[list[Any] | None] = asyncio.get_running_loop().create_future()
        packed = b"".join(map(_pack, commands))
        self._queued.append((packed, len(commands), future))
        self._work.set()
        return await future

    async def _exchange(self, connection: AbstractConnection) -> None:
        self._sent, self._queued = self._queued, []
        self._work.clear()
        async with SilenceTimeout(SILENCE_SECONDS) as silence:
            await connection.send_packed_command(b"".join(call[0] for call in self._sent), check_health=False)
            for _, count, future in self._sent:
                replies = [await self._reply(connection) for _ in range(count)]
                silence.heard()
                if not future.done():
                    future.set_result(replies)

    async def _reply(self, connection: AbstractConnection) -> Any:
        try:
            return await connection.read_response()
        except ResponseError as refusal:
            self._refused_at = time.monotonic()
            self._enter(RedisState.REFUSING, str(refusal))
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
