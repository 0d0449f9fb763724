"""The request path's connection to Redis: to one server, to a cluster, or to the primary that Sentinels name.

When Redis fails, a call gets no reply, but never waits long. All of a worker's commands share one pipelined connection,
so a burst needs no pool. After a failure calls return None at once, while `run` reconnects in the background.
"""

import asyncio
import contextlib
import itertools
import logging
import time
from collections import deque
from collections.abc import Callable
from enum import StrEnum
from typing import Any, cast

import hiredis
import redis
import redis.asyncio
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.connection import DefaultParser
from redis.exceptions import InvalidResponse, ReadOnlyError, RedisClusterException, RedisError, ResponseError

from cachecore.silence import TICKS
from cachecore.store.layout import Command
from cachecore.store.urls import NODE_TIMEOUT_SECONDS, TIMEOUT_SECONDS, Sentinels, client_options, new_connection

logger = logging.getLogger(__name__)

RECONNECT_SECONDS = 1
RECOVERY_SECONDS = 5  # A Redis at its memory limit counts as recovered after this long without a refusal.
SILENCE_SECONDS = 0.25
MAX_PIPELINE_COMMANDS = 1000  # A cluster gets no more at once, so that it answers within its timeout.
CONNECTION_ERRORS = (RedisError, RedisClusterException, OSError)

_Call = tuple[list[Command], "asyncio.Future[list[Any]]"]
_pack = cast("Callable[[Command], bytes]", hiredis.pack_command)  # Its stub allows only one argument.


class ServerConnection(asyncio.Protocol):
    """redis-py connects and signs in. Replies then go straight to hiredis, which takes a fraction of the CPU."""

    def __init__(self, url: str) -> None:
        self._connection, self._loop = new_connection(url), asyncio.get_running_loop()
        self._reader = hiredis.Reader(protocolError=InvalidResponse, replyError=DefaultParser.parse_error)
        self._calls: deque[_Call] = deque()
        self._replies: list[Any] = []
        self._silent_ticks = 0
        self._timer: asyncio.TimerHandle | None = None

    async def open(self) -> None:
        await self._connection.connect()  # type: ignore[no-untyped-call]
        self._transport = cast("asyncio.StreamWriter", self._connection._writer).transport
        self._transport.set_protocol(self)

    def execute(self, commands: list[Command]) -> "asyncio.Future[list[Any]]":
        if self._transport.is_closing():
            raise redis.ConnectionError("Connection closed by server.")
        if not self._calls:
            self._silent_ticks = 0
            self._timer = self._timer or self._loop.call_later(SILENCE_SECONDS / TICKS, self._tick)
        self._calls.append((commands, future := self._loop.create_future()))
        self._transport.write(b"".join(map(_pack, commands)))
        return future

    async def close(self) -> None:
        await self._connection.disconnect(nowait=True)

    def data_received(self, data: bytes) -> None:
        self._silent_ticks = 0
        self._reader.feed(data)
        while (reply := self._reader.gets()) is not False:
            self._replies.append(reply)
        _hand_out(self._replies, self._calls)

    def connection_lost(self, exc: Exception | None) -> None:
        _fail(self._calls, redis.ConnectionError("Connection closed by server."))

    def _tick(self) -> None:
        """Silence is counted in ticks of the loop, so that a busy worker does not take its own delay for Redis's."""
        self._timer, self._silent_ticks = None, self._silent_ticks + 1
        if self._calls and self._silent_ticks > TICKS:
            _fail(self._calls, TimeoutError())
            self._transport.abort()  # Its late replies would be taken for those to later commands.
        elif self._calls:
            self._timer = self._loop.call_later(SILENCE_SECONDS / TICKS, self._tick)


def _hand_out(replies: list[Any], calls: deque[_Call]) -> None:
    while calls and len(replies) >= (count := len(calls[0][0])):
        if not (future := calls.popleft()[1]).done():
            future.set_result(replies[:count])
        del replies[:count]


def _fail(calls: deque[_Call], error: Exception) -> None:
    while calls:
        if not (future := calls.popleft()[1]).done():
            future.set_exception(error)


class ClusterConnection:
    def __init__(self, url: str, known_nodes: list[ClusterNode]) -> None:
        options = client_options(NODE_TIMEOUT_SECONDS)
        self.cluster = redis.asyncio.RedisCluster.from_url(url, startup_nodes=known_nodes, **options)
        for name in [name for name in self.cluster.response_callbacks if not name.startswith(("CLUSTER", "COMMAND"))]:
            del self.cluster.response_callbacks[name]  # The stores read raw replies.
        self._calls: deque[_Call] = deque()
        self._sending: asyncio.Task[None] | None = None

    def execute(self, commands: list[Command]) -> "asyncio.Future[list[Any]]":
        if not self._calls:
            self._sending = asyncio.create_task(self._send_all())
        self._calls.append((commands, future := asyncio.get_running_loop().create_future()))
        return future

    async def close(self) -> None:
        _fail(self._calls, redis.ConnectionError("Connection closed."))
        if self._sending:
            self._sending.cancel()
        await self.cluster.aclose()

    async def _send_all(self) -> None:
        """The calls that come during one pipeline share the next, so a burst needs no pool."""
        try:
            while self._calls:
                _hand_out(await self._send([each for commands, _ in self._calls for each in commands]), self._calls)
        except Exception as error:
            _fail(self._calls, redis.ConnectionError(error))

    async def _send(self, commands: list[Command]) -> list[Any]:
        parts = []
        singles = (single for command in commands for single in _for_one_key_each(command))
        while step := list(itertools.islice(singles, MAX_PIPELINE_COMMANDS)):
            pipeline = self.cluster.pipeline()
            for single in step:
                pipeline.execute_command(*single)
            parts += await pipeline.execute(raise_on_error=False)
        replies, remaining = [], iter(parts)
        for command in commands:
            if command[0] == "MGET":
                values = list(itertools.islice(remaining, len(command) - 1))
                replies.append(next((value for value in values if isinstance(value, Exception)), values))
            else:
                replies.append(next(remaining))
        return replies


def _for_one_key_each(command: Command) -> list[Command]:
    """The keys of an MGET are in different slots of a cluster."""
    return [("GET", key) for key in command[1:]] if command[0] == "MGET" else [command]


# `execute` gives a raw reply or a RedisError for each command, or raises one of CONNECTION_ERRORS. Commands run in the
# order of the calls, even if a caller is cancelled.
Connection = ServerConnection | ClusterConnection


class Connector:
    """Connects the request path to wherever the primary is now."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._cluster_nodes: list[ClusterNode] = []  # They are remembered, since the URL's node may be the one to fail.
        self._sentinels = named = Sentinels.named_in(url)
        self._sentinel: Any = named and redis.asyncio.Sentinel(named.addresses, sentinel_kwargs=named.options)

    async def connect(self) -> Connection:
        if self._cluster_nodes:
            return await self._connect_to_cluster()
        url = await self._primary_url()
        async with contextlib.AsyncExitStack() as unwanted, asyncio.timeout(TIMEOUT_SECONDS):
            connection = ServerConnection(url)
            unwanted.push_async_callback(connection.close)
            await connection.open()
            pong, cluster = await connection.execute([("PING",), ("CLUSTER", "INFO")])
            if isinstance(pong, RedisError):
                raise pong
            if isinstance(cluster, ResponseError):
                unwanted.pop_all()
                self._url = url
                return connection
        return await self._connect_to_cluster()

    async def primary_has_moved(self) -> bool:
        """After a planned failover, the old primary accepts writes for some seconds and then discards them."""
        return await self._primary_url() != self._url

    async def _primary_url(self) -> str:
        if not self._sentinels:
            return self._url
        return self._sentinels.url_of(*await self._sentinel.discover_master(self._sentinels.service))

    async def _connect_to_cluster(self) -> Connection:
        async with contextlib.AsyncExitStack() as unwanted:
            connection = ClusterConnection(self._url, self._cluster_nodes)
            unwanted.push_async_callback(connection.close)
            cluster = await connection.cluster.initialize()
            self._cluster_nodes = cluster.get_nodes()
            await cluster.ping(target_nodes=cluster.PRIMARIES)
            unwanted.pop_all()
        return connection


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
