"""The HTTP client: a call goes in, and a decoded answer or a failure in the gateway's own words comes out."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple, cast

import aiohttp
import httpx

from cachecore.routing.verdicts import Failure, Fault
from cachecore.silence import SilenceTimeout
from gateway.providers.compression import CorruptDataError, Decompressor, answer_decompressor
from gateway.providers.headers import Headers
from gateway.providers.network import MetadataAddressError, goes_through_proxy, outbound_proxy, tls_context
from gateway.providers.transport import Body, StaleConnectionError, Transport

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

    def read(self) -> Awaitable[bytes]:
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


class _WireResponse(UpstreamResponse):
    def __init__(self, response: httpx.Response) -> None:
        super().__init__(response.status_code, response.extensions["headers"])
        self._body, self._decompressor = cast("Body", response.stream), None
        if b"content-encoding" in self.headers:
            codings = [value for name, value in self.raw_headers if name == b"content-encoding"]
            self._decompressor = answer_decompressor(b",".join(codings))
        self._has_body = False
        self._pieces: Iterator[bytes] = iter(())

    @property
    def has_arrived(self) -> bool:
        return self._body.connection is None

    def read(self) -> Awaitable[bytes]:
        return self._read_decoded(self._decompressor) if self._decompressor else self._read_raw()

    async def pass_to(self, take: Callable[[bytes], bool]) -> bool:
        if self._decompressor:
            return await super().pass_to(take)
        while not await self._body.offer_to(take):
            if not (chunk := await self._read_raw()) or not take(chunk):
                return bool(chunk)
        return True

    def close(self) -> None:
        self._body.close()

    async def _read_raw(self) -> bytes:
        if not (chunk := await self._body.read()) and not self._body.is_whole:
            raise UpstreamError(Fault.DROPPED, "broke off its answer")
        return chunk

    async def _read_decoded(self, decompressor: Decompressor) -> bytes:
        try:
            while not (piece := next(self._pieces, b"")) and (chunk := await self._read_raw()):
                self._pieces, self._has_body = filter(None, decompressor.feed(chunk)), True
            if self._has_body and not piece:
                decompressor.finish()
        except CorruptDataError:
            raise UpstreamError(Fault.DROPPED, "sent an answer that cannot be decoded") from None
        return piece


class UpstreamClient:
    """Calls the transport directly, because `httpx.AsyncClient` would add a cookie jar that all callers share."""

    def __init__(self) -> None:
        tls = tls_context()
        self._direct = Transport(tls)
        self._proxied = Transport(tls, proxy) if (proxy := outbound_proxy()) else None

    async def send(
        self, call: HttpCall, connect_seconds: float, on_connect: Callable[[], None] = lambda: None
    ) -> UpstreamResponse:
        """Nothing is sent before `on_connect` is called."""
        method, url, headers, body = call
        if body or method != "GET":
            headers = [*headers, (b"content-length", b"%d" % len(body))]
        extensions = {"timeout": {"connect": connect_seconds}, "on_connect": on_connect}
        transport = self._proxied if self._proxied and goes_through_proxy(url) else self._direct
        try:
            stream = httpx.ByteStream(body)
            request = httpx.Request(method, _parse_url(url), headers=headers, stream=stream, extensions=extensions)
            response = _WireResponse(await transport.handle_async_request(request))
        except (httpx.TransportError, httpx.InvalidURL, aiohttp.ClientError, OSError, ValueError) as error:
            raise _described(error) from None
        if not 200 <= response.status <= 599:
            response.close()
            raise UpstreamError(Fault.DROPPED, "sent an invalid status")
        return response

    async def close(self) -> None:
        for transport in filter(None, (self._direct, self._proxied)):
            await transport.aclose()


def _described(error: Exception) -> UpstreamError:
    if isinstance(error, httpx.ReadError | httpx.RemoteProtocolError):
        fault = Fault.STALE if isinstance(error, StaleConnectionError) else Fault.DROPPED
        return UpstreamError(fault, "closed the connection without a valid answer")
    if isinstance(error, aiohttp.ClientSSLError):
        reason = "failed the TLS handshake or its certificate is not trusted"
    elif isinstance(getattr(error, "os_error", None), MetadataAddressError):
        reason = "is at a cloud's metadata address, which Warmgate never calls"
    elif isinstance(error, aiohttp.ClientHttpProxyError | aiohttp.ClientProxyConnectionError):
        reason = "could not be reached through the outbound proxy"
    else:
        reason = "did not accept a connection in time" if isinstance(error, TimeoutError) else "could not be reached"
    return UpstreamError(Fault.UNREACHABLE, reason)
