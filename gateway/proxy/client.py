"""The client's side of one request: its headers and body coming in, the answer going out, and its leaving."""

import asyncio
import io
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from django.conf import settings

from cachecore.silence import SilenceTimeout
from gateway.interfaces.errors import ProxyError, malformed, quoted, too_large
from gateway.ledger.rows import user_name
from gateway.providers.compression import REQUEST_CODINGS, CorruptDataError, content_encoding, decompressor_for
from gateway.providers.headers import Headers
from gateway.proxy.budget import MAX_SMALL_BYTES, UNCOUNTED_BYTES, BodyLease, Holders
from gateway.proxy.protocol import GuardedProtocol
from models_config.snapshot import Caller, Service

MAX_BODY_BYTES = 128 << 20
SLOWEST_BYTES_PER_SECOND = 4096
LARGE_BODY_BYTES = 64 << 10
PREFLIGHT_SECONDS = 7200  # This is the most that Chromium honours.

# Lets a few large bodies in at each turn of the loop. A burst would otherwise all be read before any is passed on.
_large_body_turnstile = asyncio.Semaphore(4)

Scope = dict[str, Any]
Receive = Callable[[], Awaitable[dict[str, Any]]]
Send = Callable[[dict[str, Any]], Awaitable[None]]


class Client:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope = scope
        self.method: str = scope["method"]
        self.query: bytes = scope["query_string"]
        self.raw_headers: Headers = scope["headers"]
        self.headers = dict(self.raw_headers)
        self.user = ""
        if settings.USER_HEADER:  # It is for the ledger alone, and is not sent on.
            self.user = user_name(self.headers.get(settings.USER_HEADER, b"").decode(errors="backslashreplace"))
            self.raw_headers = [header for header in self.raw_headers if header[0] != settings.USER_HEADER]
        self._send = send
        self.status: int | None = None  # Set once the answer has begun.
        self.has_left = False
        self._receive = receive
        self._connection: GuardedProtocol | None = scope["state"]["connection"]()
        self._watched: asyncio.Task[Any] | None = None  # The task that the client's leaving cancels.
        self._holders: Holders = ()
        self._leases: list[BodyLease] = []
        self._body_lease: BodyLease | None = None  # A small body needs none.

    @property
    def is_preflight(self) -> bool:
        return self.method == "OPTIONS" and self.headers.keys() >= {b"origin", b"access-control-request-method"}

    @property
    def has_allowed_origin(self) -> bool:
        return (
            "*" in settings.CORS_ORIGINS or self.headers[b"origin"].decode("latin-1").lower() in settings.CORS_ORIGINS
        )

    def memory(self, declared_size: int) -> BodyLease:
        """Room for one body, out of the caller's share, until the request ends at the latest."""
        self._leases.append(BodyLease(declared_size, self._holders))
        return self._leases[-1]

    async def read_body(self, caller: Caller | None = None) -> bytes:
        """Decoded and within the limits. From then on, the client's leaving cancels the calling task."""
        self._holders = (caller.project, (caller.project, caller.key_id)) if caller else ()
        length = int(self.headers.get(b"content-length", 0))
        _check_size(length)
        if length > LARGE_BODY_BYTES:
            async with _large_body_turnstile:
                await asyncio.sleep(0)
        coding = content_encoding(self.raw_headers) if b"content-encoding" in self.headers else b""
        if coding and coding.strip().lower() not in REQUEST_CODINGS:
            message = f"Content-Encoding {quoted(coding)} is not supported. Use gzip, zstd or none."
            raise ProxyError(415, "unsupported_encoding", message)
        try:
            body = await self._read(length, is_encoded=bool(coding))
        except CorruptDataError:
            raise malformed(f"The body is not valid {quoted(coding)} data, or is cut short.") from None
        except TimeoutError:
            raise ProxyError(408, "request_timeout", "The body arrived too slowly.", {"connection": "close"}) from None
        self._watched = asyncio.current_task()
        if self._connection is None:
            self._note_leaving()
        else:
            self._connection.watch(self._note_leaving)
        return body

    async def begin(self, status: int, headers: Iterable[tuple[bytes, bytes]]) -> None:
        self.status = status
        if b"origin" in self.headers:
            headers = self._with_cors(headers)
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    def write(self, data: bytes) -> Awaitable[None]:
        return self._send({"type": "http.response.body", "body": data, "more_body": True})

    def write_at_once(self, data: bytes) -> bool:
        """False if nothing was written, and `write` must be awaited."""
        return self._connection is not None and self._connection.write_at_once(self.scope, data)

    async def finish(self, data: bytes = b"") -> None:
        self.stop_watching()
        await self._send({"type": "http.response.body", "body": data})

    async def respond(self, status: int, headers: Headers, body: bytes) -> None:
        await self.begin(status, headers if status == 204 else [*headers, (b"content-length", b"%d" % len(body))])
        # In pieces, so that a large answer keeps its room until a slow client has taken it.
        *starts, last = range(0, len(body) or 1, MAX_SMALL_BYTES)
        for start in starts:
            await self.write(body[start : start + MAX_SMALL_BYTES])
        await self.finish(body[last:])

    async def hold_for(self, service: Service) -> None:
        """The body counts towards this deployment's share of memory, and its idle time holds for the client too."""
        if self._connection:
            self._connection.idle_seconds = service.timeouts.idle
        if self._body_lease:
            await self._body_lease.hold_for(service.deployment)

    def release_body(self) -> None:
        """No further attempt needs the request's body."""
        if self._body_lease:
            self._body_lease.release()

    def close(self) -> None:
        self.stop_watching()
        for lease in self._leases:
            lease.release()
        if self.has_left and self._connection:
            self._connection.abort()

    def stop_watching(self) -> None:
        self._watched = None
        if self._connection and self._connection.on_lost == self._note_leaving:
            self._connection.on_lost = None

    def _with_cors(self, answer: Iterable[tuple[bytes, bytes]]) -> Headers:
        """Lets pages on the allowed origins read the answer. An upstream's own rules are for its own address."""
        headers = [header for header in answer if not header[0].startswith(b"access-control-")]
        if self.has_allowed_origin:
            if self.is_preflight:
                headers += [
                    (b"access-control-allow-methods", b"GET, POST, DELETE"),
                    (b"access-control-allow-headers", self.headers.get(b"access-control-request-headers", b"")),
                    (b"access-control-max-age", b"%d" % PREFLIGHT_SECONDS),
                ]
            else:
                exposed = dict.fromkeys(name.lower() for name, _ in headers)
                headers.append((b"access-control-expose-headers", b", ".join(exposed)))
            headers.append((b"access-control-allow-origin", self.headers[b"origin"]))
        return [*headers, (b"vary", b"Origin")]

    async def _read(self, length: int, *, is_encoded: bool) -> bytes:
        decompressor = decompressor_for(self.raw_headers) if is_encoded else None
        received, patience = 0, settings.CLIENT_TIMEOUT_SECONDS
        message = await self._next_message(patience)
        if not (message["more_body"] or decompressor) and len(message["body"]) <= UNCOUNTED_BYTES:
            return bytes(message["body"])
        body = io.BytesIO()  # Unlike joining pieces, it never holds the body twice.
        lease = self._body_lease = self.memory(0 if decompressor else length)
        while True:
            received += len(message["body"])
            for piece in decompressor.feed(message["body"]) if decompressor else (message["body"],):
                size = body.tell() + len(piece)
                _check_size(max(size, received))
                await lease.grow(size)
                body.write(piece)
                if decompressor:
                    await asyncio.sleep(0)  # One packet can expand to megabytes.
            if not message["more_body"]:
                break
            if time.monotonic() - lease.began > patience + received / SLOWEST_BYTES_PER_SECOND:
                raise TimeoutError
            message = await self._next_message(patience)
        if decompressor:
            decompressor.finish()
        return body.getvalue()

    async def _next_message(self, patience: float) -> dict[str, Any]:
        async with SilenceTimeout(patience):
            message = await self._receive()
        if message["type"] == "http.disconnect":
            self.has_left = True
            raise asyncio.CancelledError
        return message

    def _note_leaving(self) -> None:
        if self._watched:
            self.has_left = True
            self._watched.cancel()


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise too_large(f"The body is larger than {MAX_BODY_BYTES >> 20} MiB.")
