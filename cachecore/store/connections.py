"""Makes both clients' connections from REDIS_URL: django-redis's for the admin, and the request path's.

The URL names one server, any node of a cluster, or Sentinels. A server is asked whether it belongs to a cluster,
because managed services hand out the same kind of URL for both.
"""

import asyncio
import contextlib
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, cast
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import hiredis
import msgspec
import redis
import redis.asyncio
from django.core.exceptions import ImproperlyConfigured
from django.utils.functional import SimpleLazyObject
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.connection import AbstractConnection, DefaultParser, parse_url
from redis.asyncio.retry import Retry as AsyncRetry
from redis.backoff import NoBackoff
from redis.exceptions import InvalidResponse, RedisClusterException, RedisError, ResponseError
from redis.retry import Retry

from cachecore.silence import TICKS
from cachecore.store.layout import NAMESPACE, VERSION, decode_stored

TIMEOUT_SECONDS = 2
SILENCE_SECONDS = 0.25
NODE_TIMEOUT_SECONDS = 1  # Another Sentinel or cluster node can answer in place of a slow one.
MAX_PIPELINE_COMMANDS = 1000  # A cluster gets no more at once, so that it answers within its timeout.
SENTINEL_PORT = 26379
CONNECTION_ERRORS = (RedisError, RedisClusterException, OSError)

Command = tuple[bytes | str | int, ...]
_pack = cast("Callable[[Command], bytes]", hiredis.pack_command)  # Its stub allows only one argument.


def cache_settings(url: str) -> dict[str, Any]:
    """Returns the entry for Django's CACHES."""
    try:
        sentinels = Sentinels.named_in(url)
        _new_connection(sentinels.url_of("localhost", 0) if sentinels else url)
    except (ValueError, TypeError, RedisError):  # Their messages can quote a part of the password.
        raise ImproperlyConfigured(
            "REDIS_URL must be like redis://:PASSWORD@HOST:6379/0, with rediss:// for TLS, "
            "or like redis+sentinel://:PASSWORD@HOST:26379,HOST:26379/SERVICE/0."
        ) from None
    options = {"SERIALIZER": f"{__name__}.Serializer", "CONNECTION_FACTORY": f"{__name__}.ConnectionFactory"}
    return {
        "BACKEND": "django_redis.cache.RedisCache",
        "LOCATION": [url],  # django-redis would split a string at its commas.
        "KEY_PREFIX": NAMESPACE,
        "VERSION": VERSION,
        "OPTIONS": options | {"CLOSE_CONNECTION": True},
    }


class Sentinels(NamedTuple):
    addresses: list[tuple[str, int]]
    options: dict[str, Any]
    service: str
    url_start: str
    url_end: str

    @classmethod
    def named_in(cls, url: str) -> "Sentinels | None":
        scheme, _, rest = url.partition("+sentinel://")
        if scheme not in ("redis", "rediss"):
            return None
        location, _, query = rest.partition("?")
        login, at, location = location.rpartition("@")
        hosts, service, *database = location.split("/", 2)
        servers = [urlsplit(f"//{host}") for host in hosts.split(",")]
        if not service or not all(server.hostname for server in servers):
            raise ValueError
        parameters = dict(parse_qsl(query))
        options: dict[str, Any] = {name: parameters.pop(f"sentinel_{name}", None) for name in ("username", "password")}
        end = f"/{''.join(database)}?{urlencode(parameters)}"
        tls = {name: value for name, value in parse_url(f"{scheme}://host{end}").items() if name.startswith("ssl_")}
        addresses = [(server.hostname or "", server.port or SENTINEL_PORT) for server in servers]
        options |= tls | _options(NODE_TIMEOUT_SECONDS) | {"ssl": scheme == "rediss"}
        del options["retry"]  # A Sentinel client does not retry by default.
        return cls(addresses, options, unquote(service), f"{scheme}://{login}{at}", end)

    def url_of(self, host: str, port: int) -> str:
        return f"{self.url_start}{f'[{host}]' if ':' in host else host}:{port}{self.url_end}"


def _options(timeout: float | None, retry: Callable[..., object] = AsyncRetry) -> dict[str, Any]:
    """redis-py's own retries would keep a caller waiting for many seconds."""
    return {"protocol": 2, "socket_timeout": timeout, "socket_connect_timeout": timeout, "retry": retry(NoBackoff(), 0)}


def _new_connection(url: str) -> AbstractConnection:
    pool = redis.asyncio.ConnectionPool.from_url(url, **_options(None))
    return pool.make_connection()  # type: ignore[no-untyped-call, no-any-return]


class Connection(Protocol):
    async def execute(self, commands: list[Command]) -> list[Any]:
        """Returns a raw reply or a ResponseError for each command. It raises one of CONNECTION_ERRORS otherwise."""

    async def close(self) -> None: ...


class ServerConnection(asyncio.Protocol):
    """redis-py connects and signs in. Replies then go straight to hiredis, which takes a fraction of the CPU."""

    def __init__(self, url: str) -> None:
        self._connection = _new_connection(url)
        self._reader = hiredis.Reader(protocolError=InvalidResponse, replyError=DefaultParser.parse_error)
        self._replies: list[Any] = []
        self._expected = self._silent_ticks = 0
        self._done: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None

    async def open(self) -> None:
        await self._connection.connect()  # type: ignore[no-untyped-call]
        self._transport = cast("asyncio.StreamWriter", self._connection._writer).transport
        self._transport.set_protocol(self)

    async def execute(self, commands: list[Command]) -> list[Any]:
        if self._transport.is_closing():
            raise redis.ConnectionError("Connection closed by server.")
        loop, replies = asyncio.get_running_loop(), list[Any]()
        self._replies, self._expected, self._silent_ticks, self._done = replies, len(commands), 0, loop.create_future()
        self._timer = self._timer or loop.call_later(SILENCE_SECONDS / TICKS, self._tick)
        self._transport.write(b"".join(map(_pack, commands)))
        if commands:
            await self._done
        return replies

    async def close(self) -> None:
        await self._connection.disconnect(nowait=True)

    def data_received(self, data: bytes) -> None:
        self._silent_ticks = 0
        self._reader.feed(data)
        while (reply := self._reader.gets()) is not False:
            if isinstance(reply, RedisError) and not isinstance(reply, ResponseError):  # It is still loading, say.
                self._finish(reply)
            self._replies.append(reply)
        if len(self._replies) == self._expected:
            self._finish(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._finish(redis.ConnectionError("Connection closed by server."))

    def _tick(self) -> None:
        """Silence is counted in ticks of the loop, so that a busy worker does not take its own delay for Redis's."""
        self._timer, self._silent_ticks = None, self._silent_ticks + 1
        if self._silent_ticks > TICKS:
            self._finish(TimeoutError())
        elif self._done and not self._done.done():
            self._timer = asyncio.get_running_loop().call_later(SILENCE_SECONDS / TICKS, self._tick)

    def _finish(self, error: Exception | None) -> None:
        if self._done and not self._done.done():
            if error:
                self._done.set_exception(error)
            else:
                self._done.set_result(None)


class ClusterConnection:
    def __init__(self, url: str, known_nodes: list[ClusterNode]) -> None:
        options = _options(NODE_TIMEOUT_SECONDS)
        self.cluster = redis.asyncio.RedisCluster.from_url(url, startup_nodes=known_nodes, **options)
        for name in [name for name in self.cluster.response_callbacks if not name.startswith(("CLUSTER", "COMMAND"))]:
            del self.cluster.response_callbacks[name]  # The stores read raw replies.

    async def execute(self, commands: list[Command]) -> list[Any]:
        parts = []
        singles = (single for command in commands for single in _for_one_key_each(command))
        while step := list(itertools.islice(singles, MAX_PIPELINE_COMMANDS)):
            pipeline = self.cluster.pipeline()
            for single in step:
                pipeline.execute_command(*single)
            parts += await pipeline.execute(raise_on_error=False)
        for part in parts:
            if isinstance(part, Exception) and not isinstance(part, ResponseError):
                raise part
        replies, remaining = [], iter(parts)
        for command in commands:
            if command[0] == "MGET":
                values = list(itertools.islice(remaining, len(command) - 1))
                replies.append(next((value for value in values if isinstance(value, Exception)), values))
            else:
                replies.append(next(remaining))
        return replies

    async def close(self) -> None:
        await self.cluster.aclose()


def _for_one_key_each(command: Command) -> list[Command]:
    """The keys of an MGET are in different slots of a cluster."""
    return [("GET", key) for key in command[1:]] if command[0] == "MGET" else [command]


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
            if isinstance(pong, ResponseError):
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


class ConnectionFactory:
    """django-redis's source of clients. Each page connects anew, so it never talks to a primary that was replaced."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._opened = contextlib.ExitStack()

    def connect(self, url: str) -> Any:
        """Like redis-py's plain client, the result connects at its first command."""
        return SimpleLazyObject(lambda: self._opened.enter_context(contextlib.closing(self._open(url))))

    def disconnect(self, client: Any) -> None:
        self._opened.close()

    def _open(self, url: str) -> Any:
        if named := Sentinels.named_in(url):
            with contextlib.closing(redis.Sentinel(named.addresses, sentinel_kwargs=named.options)) as sentinel:
                url = named.url_of(*sentinel.discover_master(named.service))
        client = redis.Redis.from_url(url, **_options(TIMEOUT_SECONDS, Retry))
        try:
            client.cluster("INFO")
        except ResponseError:
            return client
        client.close()
        return WholeCluster.from_url(url, **_options(TIMEOUT_SECONDS, Retry))


class WholeCluster(redis.RedisCluster):
    """Answers the admin's commands on many keys as one server would."""

    def mget(self, keys: Any, *args: Any) -> Any:
        return self.mget_nonatomic(keys, *args)

    def dbsize(self, **options: Any) -> Any:
        return super().dbsize(target_nodes=self.PRIMARIES)

    def scan(self, cursor: int = 0, match: Any = None, count: Any = None, _type: Any = None, **options: Any) -> Any:
        """Scans the primaries in turn. The cursor holds both the node's place and that node's own cursor."""
        nodes = sorted(self.get_primaries(), key=lambda node: node.name)  # type: ignore[no-untyped-call]
        cursor, place = divmod(cursor, len(nodes))
        cursor, keys = self.get_redis_connection(nodes[place]).scan(cursor, match, count, _type)
        return (cursor * len(nodes) + place if cursor else (place + 1) % len(nodes)), keys


class Serializer:
    """Unlike django-redis's JSON serializer, it does not fail a whole page on one unreadable value."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._decoder = msgspec.json.Decoder()

    def dumps(self, value: Any) -> bytes:
        return msgspec.json.encode(value)

    def loads(self, value: bytes) -> Any:
        return decode_stored(self._decoder, value)
