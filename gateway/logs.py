"""Standard output and error, written by threads, so that a reader that stalls cannot block the event loop."""

import logging
import os
import select
import threading
from collections.abc import Callable

MAX_QUEUED_BYTES = 4 << 20
FLUSH_SECONDS = 1


class LogStream:
    """Lines that cannot be queued or written are dropped, and their number goes to `count_dropped`."""

    def __init__(self, descriptor: int) -> None:
        self.count_dropped: Callable[[int], None] = lambda lines: None
        self._descriptor = descriptor
        self._lines: list[bytes] = []
        self._unwritten_bytes = 0
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._serve, name="log writer", daemon=True)

    def write(self, *lines: bytes) -> None:
        """Each call wakes the thread, so pass frequent lines together."""
        with self._changed:
            for line in lines:
                if self._unwritten_bytes + len(line) > MAX_QUEUED_BYTES:
                    self.count_dropped(1)
                else:
                    self._lines.append(line)
                    self._unwritten_bytes += len(line)
            if lines and not self._thread.ident:
                self._thread.start()
            self._changed.notify_all()

    def flush(self) -> None:
        """Waits briefly for the queued lines. Call it only when the process stops."""
        with self._changed:
            self._changed.wait_for(lambda: not self._unwritten_bytes, FLUSH_SECONDS)

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._lines)
                lines, self._lines = self._lines, []
            # A pipe keeps a write of up to PIPE_BUF bytes in one piece, so the lines of several workers do not mix.
            pieces = [b""]
            for line in lines:
                if len(pieces[-1]) + len(line) <= select.PIPE_BUF:
                    pieces[-1] += line
                else:
                    pieces.append(line)
            self.count_dropped(sum(piece.count(b"\n") for piece in pieces if not self._write_whole(piece)))
            with self._changed:
                self._unwritten_bytes -= sum(map(len, pieces))
                self._changed.notify_all()

    def _write_whole(self, data: bytes) -> bool:
        while data:
            try:
                data = data[os.write(self._descriptor, data) :]
            except BlockingIOError:  # The parent process made the descriptor non-blocking.
                select.select([], [self._descriptor], [])
            except OSError:  # The pipe is closed or the disk is full.
                return False
        return True


stdout, stderr = LogStream(1), LogStream(2)


class StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            stderr.write(self.format(record).encode(errors="backslashreplace") + b"\n")
        except Exception:
            self.handleError(record)

    def flush(self) -> None:
        stderr.flush()
