"""uvicorn's HTTP protocol, with the limits on a request's head that it lacks."""

import asyncio

from django.conf import settings
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 256 << 10
PATIENCE_FOR_HEAD = 3  # Times the client timeout, since some clients connect before they have a request.


class GuardedProtocol(HttpToolsProtocol):
    """Closes a connection that sends for too long with no request under way: a slow head, or a refused body."""

    _deadline: asyncio.TimerHandle | None = None
    _head_bytes: int | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._set_deadline()

    def connection_lost(self, exc: Exception | None) -> None:
        self._clear_deadline()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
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

    def _unsupported_upgrade_warning(self) -> None:
        """The view answers 426, and nothing needs installing."""

    def _set_deadline(self) -> None:
        seconds = PATIENCE_FOR_HEAD * settings.CLIENT_TIMEOUT_SECONDS
        self._deadline = self._deadline or self.loop.call_later(seconds, self.transport.close)

    def _clear_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None
