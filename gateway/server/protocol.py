"""uvicorn's HTTP protocol, with limits on a request's head, and without its loss of a body after `Upgrade`."""

import asyncio
import sys

import httptools
from django.conf import settings
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 256 << 10
HEAD_TIMEOUT_FACTOR = 3  # A head gets longer than a pause in a body, since some clients connect early.


class GuardedProtocol(HttpToolsProtocol):
    """Closes a connection that sends for too long with no request under way: a slow head, or a refused body."""

    _deadline: asyncio.TimerHandle | None = None
    _head_bytes: int | None = None
    _received = b""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._set_deadline()

    def connection_lost(self, exc: Exception | None) -> None:
        self._clear_deadline()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._received = data
        super().data_received(data)
        self._received = b""
        if self._head_bytes is not None:
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
                self.send_400_response(f"The headers are larger than {MAX_HEAD_BYTES >> 10} KiB.")
        if self.cycle is None or self.cycle.response_complete:
            self._set_deadline()

    def on_message_begin(self) -> None:
        self._head_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        self._clear_deadline()
        super().on_headers_complete()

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

    def _set_deadline(self) -> None:
        seconds = HEAD_TIMEOUT_FACTOR * settings.CLIENT_TIMEOUT_SECONDS
        self._deadline = self._deadline or self.loop.call_later(seconds, self.transport.close)

    def _clear_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None
