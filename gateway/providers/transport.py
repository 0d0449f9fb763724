"""The httpx transport for upstreams. aiohttp opens each connection, and its bytes then go straight to llhttp.

A session of either library takes several times the CPU for a call, and wakes a task for each event of a stream.
"""

import asyncio
import base64
import ssl
from collections import defaultdict
from collections.abc import Callable
from typing import cast

import aiohttp
import httptools
import httpx
import yarl

from gateway.providers.headers import Headers
from gateway.providers.network import open_socket

KEEP_ALIVE_SECONDS = 4  # Under the 5 s of vLLM and llama-server, so that they seldom close a connection first.
MAX_HEAD_BYTES = 1 << 20  # An answer with large headers has been billed, so the limit is generous.
MAX_UNREAD_BYTES = 128 << 10
WRITE_BYTES = 1 << 20  # Written at once, a larger body would be encrypted in one turn of the loop.


class StaleConnectionError(httpx.ReadError):
    """A connection that had been used before was closed, perhaps before the request reached it."""


class Body(httpx.AsyncByteStream):
    """An answer's body, as it arrives."""

    def __init__(self, connection: "Connection") -> None:
        self.connection: Connection | None = connection  # It is None once nothing more will come.
        self.is_whole = False
        self._unread = b""
        self._waiter: asyncio.Future[None] | None = None
        self._take: Callable[[bytes], bool] | None = None

    async def read(self) -> bytes:
        """What has arrived, also ahead of a break, or else nothing once it has ended. Cancelling loses none."""
        if self.connection and not self._unread:
            await self._wait(self.connection)
        data, self._unread = self._unread, b""
        return data

    async def offer_to(self, take: Callable[[bytes], bool]) -> bool:
        """Calls `take` as each part arrives, until it returns False. Returns False if that has not happened."""
        if self._unread or not self.connection:
            return False
        self._take = take
        try:
            await self._wait(self.connection)
            return self._take is None
        finally:
            self._take = None

    def feed(self, data: bytes) -> None:
        if not (self._take and self._waiter and not self._waiter.done()):
            self._unread += data
            if self.connection and len(self._unread) > MAX_UNREAD_BYTES:
                self.connection.transport.pause_reading()
            self._wake()
            return
        try:
            if not self._take(data):
                self._take = None
                self._wake()
        except Exception as error:
            self._waiter.set_exception(error)

    def end(self, *, is_whole: bool) -> None:
        self.connection, self.is_whole = None, is_whole
        self._wake()

    def close(self) -> None:
        if self.connection:
            self.connection.close()

    def _wait(self, connection: "Connection") -> "asyncio.Future[None]":
        connection.transport.resume_reading()
        self._waiter = connection.loop.create_future()
        return self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


class Connection(asyncio.Protocol):
    """It carries one call at a time. The methods that start with `on_` are llhttp's callbacks."""

    def __init__(self, transport: asyncio.Transport, idle: "dict[Connection, float]") -> None:
        self.transport, self.loop, self._idle = transport, asyncio.get_running_loop(), idle
        self._head: asyncio.Future[httpx.Response] | None = None
        self._headers: Headers = []
        self._body: Body | None = None
        self._parts: list[bytes] = []
        self.on_body = self._parts.append
        self._unsent = memoryview(b"")
        self._unparsed = 0  # The bytes since the latest part of a body.
        self._has_answered = self._is_complete = self._is_paused = self._ends_with_close = self._stays_open = False
        self._parser = httptools.HttpResponseParser(self)
        # Browsers and the providers' own SDKs put up with these too.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )
        transport.set_protocol(self)

    def send(self, head: bytes, body: bytes) -> "asyncio.Future[httpx.Response]":
        self._head, self._headers, self._is_complete = self.loop.create_future(), [], False
        self.transport.write(head + body[:WRITE_BYTES])
        if len(body) > WRITE_BYTES:
            self._unsent = memoryview(body)[WRITE_BYTES:]
            self.loop.call_soon(self._send_more)
        return self._head

    def close(self, error: httpx.TransportError | None = None) -> None:
        self._idle.pop(self, None)
        self.transport.abort()
        head, body, self._head, self._body, self._unsent = self._head, self._body, None, None, memoryview(b"")
        if body:
            body.end(is_whole=self._is_complete)
        if head and not head.done():
            head.set_exception(error or httpx.RemoteProtocolError("The answer is not HTTP."))

    def data_received(self, data: bytes) -> None:
        self._unparsed += len(data)
        is_broken = not (self._head or self._body)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            is_broken = True
        if (body := self._body) and self._parts:
            data, self._unparsed = b"".join(self._parts), 0
            self._parts.clear()
            body.feed(data)
        if is_broken or self._unparsed > MAX_HEAD_BYTES or (self._is_complete and not self._stays_open):
            self.close()
        elif body and self._is_complete:
            self._body, self._has_answered, self._unparsed = None, True, 0
            self._idle[self] = self.loop.time()
            self.transport.resume_reading()
            body.end(is_whole=True)

    def on_message_begin(self) -> None:
        if self._head is None:  # It would be taken for the answer to another client's request.
            raise httpx.RemoteProtocolError("An answer came that nobody has asked for.")

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._head:  # Trailers are dropped.
            self._headers.append((name.lower(), value.rstrip()))

    def on_headers_complete(self) -> None:
        status, headers, self._headers = self._parser.get_status_code(), self._headers, []
        if self._head and not 100 <= status < 200:
            framing = dict(headers)
            is_chunked = framing.get(b"transfer-encoding", b"").lower().endswith(b"chunked")
            self._ends_with_close = not (is_chunked or b"content-length" in framing)
            self._body = Body(self)
            self._head.set_result(httpx.Response(status, stream=self._body, extensions={"headers": headers}))
            self._head = None

    def on_message_complete(self) -> None:
        self._is_complete = self._body is not None
        self._stays_open = self._parser.should_keep_alive() and not self._unsent

    def eof_received(self) -> None:
        self.connection_lost(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._is_complete |= self._ends_with_close and exc is None
        self.close((StaleConnectionError if self._has_answered else httpx.ReadError)("The connection was closed."))

    def pause_writing(self) -> None:
        self._is_paused = True

    def resume_writing(self) -> None:
        self._is_paused = False
        self.loop.call_soon(self._send_more)

    def _send_more(self) -> None:
        if self._unsent and not (self._is_paused or self.transport.is_closing()):
            self.transport.write(bytes(self._unsent[:WRITE_BYTES]))
            self._unsent = self._unsent[WRITE_BYTES:] or memoryview(b"")  # An empty slice would keep the body.
            self.loop.call_soon(self._send_more)


class Transport(httpx.AsyncBaseTransport):
    """A request's extensions have its `timeout`, and `on_connect`, which is called before anything is sent.

    A response's have its `headers`, as the bytes that are relayed.
    """

    def __init__(self, tls: ssl.SSLContext, proxy: httpx.Proxy | None = None) -> None:
        self._tls, self._proxy = tls, yarl.URL(str(proxy.url)) if proxy else None
        login = proxy and proxy.raw_auth and base64.b64encode(b":".join(proxy.raw_auth)).decode()
        self._proxy_headers = {"proxy-authorization": f"Basic {login}"} if login else {}
        self._connector: aiohttp.TCPConnector | None = None
        # By the origin, each with the time since which it has been idle.
        self._idle: defaultdict[tuple[str, bytes], dict[Connection, float]] = defaultdict(dict)
        self._sweep: asyncio.TimerHandle | None = None

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url = request.url
        idle = self._idle[origin := (url.scheme, url.netloc)]
        head = self._head_of(request, *origin)
        connection = idle.popitem()[0] if idle else await self._connect(request, idle)
        request.extensions["on_connect"]()
        response = connection.send(head, b"".join(cast("httpx.ByteStream", request.stream)))
        try:
            return await response
        except asyncio.CancelledError:
            if response.cancelled():
                connection.close()
            elif not response.exception():  # If it has come whole, the connection may be another call's by now.
                cast("Body", response.result().stream).close()
            raise

    async def aclose(self) -> None:
        self._close_idle(0)
        if self._sweep:
            self._sweep.cancel()
        if self._connector:
            await self._connector.close()

    def _head_of(self, request: httpx.Request, scheme: str, host: bytes) -> bytes:
        target, headers = request.url.raw_path, request.headers.raw
        if self._proxy and scheme == "http":  # There is no tunnel, so the proxy reads this request.
            target = b"http://%b%b" % (host, target)
            headers += [(name.encode(), value.encode()) for name, value in self._proxy_headers.items()]
        lines = [b"%b %b HTTP/1.1" % (request.method.encode(), target), b"Host: " + host, *map(b": ".join, headers)]
        head = b"\r\n".join(lines)
        if not head.count(b"\r") == head.count(b"\n") == len(lines) - 1:
            raise httpx.LocalProtocolError("A header has a line break.")
        return head + b"\r\n\r\n"

    async def _connect(self, request: httpx.Request, idle: dict[Connection, float]) -> Connection:
        if not self._connector:
            self._connector = aiohttp.TCPConnector(limit=0, ssl=self._tls, socket_factory=open_socket)
            self._close_idle(KEEP_ALIVE_SECONDS)
        url, seconds = yarl.URL(str(request.url), encoded=True), request.extensions["timeout"]["connect"]
        wish = aiohttp.ClientRequest("GET", url, proxy=self._proxy, proxy_headers=self._proxy_headers)
        opened = await self._connector.connect(wish, [], aiohttp.ClientTimeout(connect=seconds, sock_connect=seconds))
        transport = opened.transport
        if opened.protocol is not None:
            opened.protocol.transport = None  # The connector then forgets the socket without closing it.
        opened.close()
        if transport is None or transport.is_closing():
            raise httpx.ReadError("The connection was closed.")
        return Connection(transport, idle)

    def _close_idle(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        for idle in self._idle.values():
            for connection in [each for each, since in idle.items() if loop.time() - since >= seconds]:
                connection.close()
        if seconds:
            self._sweep = loop.call_later(seconds / 8, self._close_idle, seconds)
