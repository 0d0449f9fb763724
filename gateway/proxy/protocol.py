"""uvicorn's HTTP protocol, with limits on slow clients, and without its loss of a body after `Upgrade`."""

import asyncio
import contextlib
import socket
import struct
import sys
import time
import weakref
from collections.abc import Callable

import httptools
from django.conf import settings
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 256 << 10
STALL_CHECK_SECONDS = 0.5
DEFAULT_IDLE_SECONDS = 60  # It applies to pages and to the gateway's own answers.
HEAD_TIMEOUT_FACTOR = 3  # A head gets longer than a pause in a body, since some clients connect early.


class GuardedProtocol(HttpToolsProtocol):
    """Closes a connection that sends for too long with no request under way, or that does not read its answer.

    The application finds a weak reference to it as `connection` in the scope's state.
    """

    idle_seconds: float = DEFAULT_IDLE_SECONDS
    on_lost: Callable[[], None] | None = None
    _unsent_bytes = 0
    _progressed_at = 0.0
    _awaited_since: float | None = None  # It is set while a head is due, or is being received.
    _head_bytes: int | None = None
    _received = b""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        _open_connections.add(self)
        self._awaited_since = time.monotonic()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        _open_connections.discard(self)
        if self.on_lost:
            self.on_lost()

    def data_received(self, data: bytes) -> None:
        self._received = data
        super().data_received(data)
        self._received = b""
        if self._head_bytes is not None:
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
                self.send_400_response(f"The headers are larger than {MAX_HEAD_BYTES >> 10} KiB.")
        if self.cycle is None or self.cycle.response_complete:
            self._awaited_since = self._awaited_since or time.monotonic()

    def on_message_begin(self) -> None:
        self._head_bytes = 0
        super().on_message_begin()
        self.scope["state"]["connection"] = weakref.ref(self)

    def on_headers_complete(self) -> None:
        self._head_bytes = self._awaited_since = None
        super().on_headers_complete()

    def resume_writing(self) -> None:
        self._unsent_bytes = 0
        super().resume_writing()

    def watch(self, on_lost: Callable[[], None]) -> None:
        """ASGI tells of a client's leaving only to a task that waits for it, which would cost each request one."""
        self.on_lost = on_lost
        if self not in _open_connections:
            self.loop.call_soon(on_lost)
        else:
            self.flow.resume_reading()

    def write_at_once(self, scope: object, data: bytes) -> bool:
        """Sends a chunk of a begun answer without ASGI's coroutines. False if the caller must use those and wait."""
        cycle = self.cycle
        if cycle.scope is not scope or cycle.disconnected or self.flow.write_paused or not cycle.chunked_encoding:
            return False
        self.transport.write(b"%x\r\n%b\r\n" % (len(data), data))
        return True

    def abort(self) -> None:
        """Resets the connection. An ordinary close would keep the socket and its buffers until the client reads."""
        if self.cycle and self in _open_connections:
            self.cycle.disconnected = True
            linger_for_no_time = struct.pack("ii", 1, 0)
            with contextlib.suppress(OSError, AttributeError):  # The socket may be closed already.
                self.transport.get_extra_info("socket").setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, linger_for_no_time
                )
            self.transport.abort()

    def abort_if_stalled(self, now: float) -> None:
        if self._awaited_since and now - self._awaited_since > HEAD_TIMEOUT_FACTOR * settings.CLIENT_TIMEOUT_SECONDS:
            self.transport.close()
        unsent = self.transport.get_write_buffer_size()
        if not unsent or unsent != self._unsent_bytes:
            self._unsent_bytes, self._progressed_at = unsent, now
        elif now - self._progressed_at >= self.idle_seconds:
            self.abort()

    def _should_upgrade(self) -> bool:
        """Takes over every offer to upgrade, since the parser would drop its body."""
        return self.parser.should_upgrade()

    def handle_websocket_upgrade(self) -> None:
        """Reads the request again as plain HTTP/1.1. Java's client offers HTTP/2 this way with every POST."""
        upgrade = sys.exception()
        if not isinstance(upgrade, httptools.HttpParserUpgrade) or self.scope["method"] == "CONNECT":
            self.transport.close()
            return
        lines = [b"%s %s HTTP/1.1" % (self.scope["method"].encode(), self.url)]
        lines += [b"%s: %s" % header for header in self.headers if header[0] != b"connection"]
        self.parser = httptools.HttpRequestParser(self)
        super().data_received(b"\r\n".join([*lines, b"", self._received[upgrade.args[0] :]]))


_open_connections: set[GuardedProtocol] = set()


async def drop_stalled_readers() -> None:
    """One sweep for all connections costs a request nothing, and also finds answers that the application has ended."""
    now = time.monotonic()
    for connection in list(_open_connections):
        connection.abort_if_stalled(now)
