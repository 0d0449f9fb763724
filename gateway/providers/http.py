"""The HTTP client: a call goes in, and a decoded answer or a failure in the gateway's own words comes out.

It is an httpx transport. aiohttp opens each connection, whose bytes then go straight to llhttp: a session of either
library takes several times the CPU for a call, and wakes a task for each event of a stream.
"""

import asyncio
import base64
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple, cast

import aiohttp
import httptools
import httpx
import yarl

from cachecore.routing.verdicts import Failure, Fault
from cachecore.silence import SilenceTimeout
from gateway.providers.compression import CorruptDataError, Decompressor, decompressor_for
from gateway.providers.headers import Headers
from gateway.providers.network import MetadataAddressError, goes_through_proxy, open_socket, outbound_proxy, tls_context

KEEP_ALIVE_SECONDS = 4  # Under the 5 s of vLLM and llama-server, so that they seldom close a connection first.
MAX_HEAD_BYTES = 1 << 20  # An answer with large headers has been billed, so the limit is generous.
MAX_UNREAD_BYTES = 128 << 10
WRITE_BYTES = 1 << 20  # Written at once, a larger body would be encrypted in one turn of the loop.

_NO_ANSWER = "closed the connection without a valid answer"
_parse_url = lru_cache(maxsize=1024)(httpx.URL)


class UpstreamError(Exception):
    """The reason is in our own words: a library's message may hold the URL."""

    def __init__(self, fault: Fault, reason: str) -> None:
        super().__init__(reason)
        self.failure, self.reason = Failure.of(fault, reason), reason


def silence_error(seconds: float) -> UpstreamError:
    return UpstreamError(Fault.TIMEOUT, f"was silent for {seconds:g} s")


class HttpCall(NamedTuple):
    method: str
    url: str
    headers: Headers
    body: bytes = b""

    def with_headers(self, own: Mapping[bytes, bytes]) -> "HttpCall":
        """They replace any others of their names."""
        headers = [header for header in self.headers if header[0] not in own] + list(own.items())
        return HttpCall(self.method, self.url, headers, self.body)


class UpstreamResponse:
    """Keeps no reference to the request, so that its body can be freed while the answer streams."""

    secrets: tuple[str, ...] = ()  # Those that were fetched for this call, and which its errors might quote.

    def __init__(self, status: int, raw_headers: Headers) -> None:
        self.status, self.raw_headers, self.headers = status, raw_headers, dict(raw_headers)

    @property
    def is_declared_stream(self) -> bool:
        return self.headers.get(b"content-type", b"").lower().startswith(b"text/event-stream")

    @property
    def has_arrived(self) -> bool:
        """Whether reading can no longer wait for the upstream."""
        raise NotImplementedError

    async def read(self) -> bytes:
        """The next part of the decoded body, or nothing at its end. Cancelling loses none. Raises UpstreamError."""
        raise NotImplementedError

    async def read_within(self, seconds: float) -> bytes:
        if self.has_arrived:  # A small answer comes with its headers, and needs no timer.
            return await self.read()
        try:
            async with SilenceTimeout(seconds):
                return await self.read()
        except TimeoutError:
            raise silence_error(seconds) from None

    async def pass_to(self, take: Callable[[bytes], bool]) -> bool:
        """Gives `take` each part, until it returns False. Returns False if the body has ended before that."""
        while chunk := await self.read():
            if not take(chunk):
                return True
        return False

    def close(self) -> None:
        """Ends the call. The connection is reused only if the answer was read to its end."""
        raise NotImplementedError


class Reframed(UpstreamResponse):
    """A subclass reads its body out of another response's."""

    def __init__(self, source: UpstreamResponse, status: int, content_type: bytes | None) -> None:
        headers = source.raw_headers
        if content_type:
            headers = [*(each for each in headers if each[0] != b"content-type"), (b"content-type", content_type)]
        super().__init__(status, headers)
        self.secrets = source.secrets
        self._source = source

    @property
    def has_arrived(self) -> bool:
        return self._source.has_arrived

    def close(self) -> None:
        self._source.close()


class _Decoded(Reframed):
    def __init__(self, source: UpstreamResponse, decompressor: Decompressor) -> None:
        super().__init__(source, source.status, None)
        self._decompressor, self._has_body = decompressor, False
        self._pieces: Iterator[bytes] = iter(())

    async def read(self) -> bytes:
        try:
            while not (piece := next(self._pieces, b"")) and (chunk := await self._source.read()):
                self._pieces, self._has_body = filter(None, self._decompressor.feed(chunk)), True
            if self._has_body and not piece:
                self._decompressor.finish()
        except CorruptDataError:
            raise UpstreamError(Fault.DROPPED, "sent an answer that cannot be decoded") from None
        return piece


class _WireResponse(UpstreamResponse, httpx.AsyncByteStream):
    """An answer as it arrives. It has no status until its head has come."""

    def __init__(self, connection: "_Connection") -> None:
        super().__init__(0, [])
        self.connection: _Connection | None = connection  # It is None once nothing more will come.
        self.fault: Fault | None = None  # Set if it has ended before it was whole.
        self.news: asyncio.Future[None] = connection.loop.create_future()
        self._unread = b""
        self._take: Callable[[bytes], bool] | None = None

    @property
    def has_arrived(self) -> bool:
        return self.connection is None

    async def read(self) -> bytes:
        if self.connection and not self._unread:
            await self._next_news(self.connection)
        data, self._unread = self._unread, b""
        if self.fault and not data:  # What came ahead of a break may be the usage or the end, so that is read first.
            raise UpstreamError(Fault.DROPPED, "broke off its answer")
        return data

    async def pass_to(self, take: Callable[[bytes], bool]) -> bool:
        """While it waits, `feed` calls `take` itself, which wakes no task."""
        if self._unread and not take(await self.read()):
            return True
        self._take = take
        try:
            if self.connection:
                await self._next_news(self.connection)
            return self._take is None or await super().pass_to(take)
        finally:
            self._take = None

    def close(self) -> None:
        if self.connection:
            self.connection.close()

    def feed(self, data: bytes) -> None:
        if not self._take or self.news.done():
            self._unread += data
            if self.connection and len(self._unread) > MAX_UNREAD_BYTES:
                self.connection.transport.pause_reading()
            self.wake()
            return
        try:
            if not self._take(data):
                self._take = None
                self.wake()
        except Exception as error:
            self.news.set_exception(error)

    def end(self, fault: Fault | None) -> None:
        if self.connection:
            self.connection, self.fault = None, fault
            self.wake()

    def wake(self) -> None:
        if not self.news.done():
            self.news.set_result(None)

    def _next_news(self, connection: "_Connection") -> "asyncio.Future[None]":
        connection.transport.resume_reading()
        self.news = connection.loop.create_future()
        return self.news


class _Connection(asyncio.Protocol):
    """It carries one call at a time. The methods that start with `on_` are llhttp's callbacks."""

    _response: _WireResponse  # To the latest call.

    def __init__(self, transport: asyncio.Transport, idle: "dict[_Connection, float]") -> None:
        self.transport, self.loop, self._idle = transport, asyncio.get_running_loop(), idle
        self._parts: list[bytes] = []
        self.on_body = self._parts.append
        self._unsent = memoryview(b"")
        self._unparsed = 0  # The bytes since the latest part of a body.
        self._has_answered = self._is_complete = self._is_paused = self._stays_open = False
        self._parser = httptools.HttpResponseParser(self)
        # Browsers and the providers' own SDKs put up with these too.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )
        # When the peer closes, uvloop drops what its TLS layer has kept during a pause. So the socket must pause too.
        if hasattr(transport, "set_read_buffer_limits"):
            transport.set_read_buffer_limits(high=1, low=0)
        transport.set_protocol(self)

    def send(self, head: bytes, body: bytes) -> _WireResponse:
        self._response, self._is_complete = _WireResponse(self), False
        self.transport.write(head + body[:WRITE_BYTES])
        if len(body) > WRITE_BYTES:
            self._unsent = memoryview(body)[WRITE_BYTES:]
            self.loop.call_soon(self._send_more)
        return self._response

    def close(self, fault: Fault = Fault.DROPPED) -> None:
        self._idle.pop(self, None)
        self.transport.abort()
        self._unsent = memoryview(b"")
        self._response.end(None if self._is_complete else fault)

    def data_received(self, data: bytes) -> None:
        self._unparsed, is_broken = self._unparsed + len(data), False
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            is_broken = True
        if self._parts:
            data, self._unparsed = b"".join(self._parts), 0
            self._parts.clear()
            self._response.feed(data)
        if is_broken or self._unparsed > MAX_HEAD_BYTES or (self._is_complete and not self._stays_open):
            self.close()
        elif self._is_complete and self._response.connection:
            self._idle[self], self._has_answered, self._unparsed = self.loop.time(), True, 0
            self.transport.resume_reading()
            self._response.end(None)

    def on_message_begin(self) -> None:
        if self._response.status:  # It would be taken for the answer to another client's request.
            raise httpx.RemoteProtocolError("An answer came that nobody has asked for.")
        self._response.raw_headers = []  # Those of an interim answer are dropped.

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._response.status:  # Trailers are dropped.
            self._response.raw_headers.append((name.lower(), value.rstrip()))

    def on_headers_complete(self) -> None:
        if not 100 <= (status := self._parser.get_status_code()) < 200:
            response = self._response
            response.status, response.headers = status, dict(response.raw_headers)
            response.wake()

    def on_message_complete(self) -> None:
        self._is_complete = self._response.status > 0
        self._stays_open = self._parser.should_keep_alive() and not self._unsent

    def eof_received(self) -> None:
        self.connection_lost(None)

    def connection_lost(self, exc: Exception | None) -> None:
        headers = self._response.headers
        is_framed = b"content-length" in headers or headers.get(b"transfer-encoding", b"").lower().endswith(b"chunked")
        self._is_complete |= self._response.status > 0 and not is_framed and exc is None
        self.close(Fault.STALE if self._has_answered else Fault.DROPPED)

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


class UpstreamClient(httpx.AsyncBaseTransport):
    """It is called directly, because `httpx.AsyncClient` would add a cookie jar that all callers share."""

    def __init__(self) -> None:
        self._tls, proxy = tls_context(), outbound_proxy()
        self._proxy = yarl.URL(str(proxy.url)) if proxy else None
        login = proxy and proxy.raw_auth and base64.b64encode(b":".join(proxy.raw_auth)).decode()
        self._proxy_headers = {"proxy-authorization": f"Basic {login}"} if login else {}
        self._connector: aiohttp.TCPConnector | None = None
        # By the origin, each with the time since which it has been idle.
        self._idle: defaultdict[tuple[str, bytes], dict[_Connection, float]] = defaultdict(dict)

    async def send(
        self, call: HttpCall, connect_seconds: float, on_connect: Callable[[], None] = lambda: None
    ) -> UpstreamResponse:
        """Nothing is sent before `on_connect` is called."""
        method, url, headers, body = call
        if body or method != "GET":
            headers = [*headers, (b"content-length", b"%d" % len(body))]
        proxy = self._proxy if self._proxy and goes_through_proxy(url) else None
        extensions = {"timeout": {"connect": connect_seconds}, "on_connect": on_connect, "proxy": proxy}
        try:
            stream = httpx.ByteStream(body)
            request = httpx.Request(method, _parse_url(url), headers=headers, stream=stream, extensions=extensions)
            response = cast("UpstreamResponse", (await self.handle_async_request(request)).stream)
        except (httpx.TransportError, httpx.InvalidURL, aiohttp.ClientError, OSError, ValueError) as error:
            raise UpstreamError(Fault.UNREACHABLE, _why_unreachable(error)) from None
        if b"content-encoding" in response.headers and (decompressor := decompressor_for(response.raw_headers)):
            return _Decoded(response, decompressor)
        return response

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url = request.url
        idle = self._idle[origin := (url.scheme, url.netloc)]
        head = self._head_of(request, *origin)
        connection = idle.popitem()[0] if idle else await self._connect(request, idle)
        request.extensions["on_connect"]()
        response = connection.send(head, b"".join(cast("httpx.ByteStream", request.stream)))
        try:
            await response.news
            if response.fault and not response.status:
                raise UpstreamError(response.fault, _NO_ANSWER)
            if not 200 <= response.status <= 599:
                raise UpstreamError(Fault.DROPPED, "sent an invalid status")
        except BaseException:
            response.close()
            raise
        return httpx.Response(response.status, stream=response)

    async def close(self) -> None:
        self._close_idle(0)
        if self._connector:
            self._sweep.cancel()
            await self._connector.close()

    def _head_of(self, request: httpx.Request, scheme: str, host: bytes) -> bytes:
        target, headers = request.url.raw_path, request.headers.raw
        if request.extensions["proxy"] and scheme == "http":  # There is no tunnel, so the proxy reads this request.
            target = b"http://%b%b" % (host, target)
            headers += [(name.encode(), value.encode()) for name, value in self._proxy_headers.items()]
        lines = [b"%b %b HTTP/1.1" % (request.method.encode(), target), b"Host: " + host, *map(b": ".join, headers)]
        head = b"\r\n".join(lines)
        if not head.count(b"\r") == head.count(b"\n") == len(lines) - 1:
            raise httpx.LocalProtocolError("A header has a line break.")
        return head + b"\r\n\r\n"

    async def _connect(self, request: httpx.Request, idle: dict[_Connection, float]) -> _Connection:
        if not self._connector:
            self._connector = aiohttp.TCPConnector(limit=0, ssl=self._tls, socket_factory=open_socket)
            self._close_idle(KEEP_ALIVE_SECONDS)
        url, seconds = yarl.URL(str(request.url), encoded=True), request.extensions["timeout"]["connect"]
        wish = aiohttp.ClientRequest("GET", url, proxy=request.extensions["proxy"], proxy_headers=self._proxy_headers)
        opened = await self._connector.connect(wish, [], aiohttp.ClientTimeout(connect=seconds, sock_connect=seconds))
        transport = opened.transport
        if opened.protocol is not None:
            opened.protocol.transport = None  # The connector then forgets the socket without closing it.
        opened.close()
        if transport is None or transport.is_closing():
            raise UpstreamError(Fault.DROPPED, _NO_ANSWER)
        return _Connection(transport, idle)

    def _close_idle(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        for idle in self._idle.values():
            for connection in [each for each, since in idle.items() if loop.time() - since >= seconds]:
                connection.close()
        if seconds:
            self._sweep = loop.call_later(seconds / 8, self._close_idle, seconds)


def _why_unreachable(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientSSLError):
        return "failed the TLS handshake or its certificate is not trusted"
    if isinstance(getattr(error, "os_error", None), MetadataAddressError):
        return "is at a cloud's metadata address, which Warmgate never calls"
    if isinstance(error, aiohttp.ClientHttpProxyError | aiohttp.ClientProxyConnectionError):
        return "could not be reached through the outbound proxy"
    return "did not accept a connection in time" if isinstance(error, TimeoutError) else "could not be reached"
