"""Standard output and error, written by threads, so that a reader that stalls cannot block the event loop."""

import logging
import os
import select
import threading
import time
from collections import deque

MAX_QUEUED_BYTES = 4 << 20
GATHER_SECONDS = 0.05  # Waking the thread for every line would cost more than the write.
FLUSH_SECONDS = 1


class LogStream:
    """Lines that cannot be queued or written are dropped and counted."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._lines: deque[bytes] = deque()
        self._unwritten_bytes = self._dropped = 0
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None

    def write(self, line: bytes) -> None:
        with self._changed:
            if self._unwritten_bytes + len(line) > MAX_QUEUED_BYTES:
                self._dropped += 1
                return
            if not self._thread:
                self._thread = threading.Thread(target=self._serve, name="log writer", daemon=True)
                self._thread.start()
            if not self._unwritten_bytes:
                self._changed.notify_all()
            self._lines.append(line)
            self._unwritten_bytes += len(line)

    def flush(self) -> None:
        """Waits briefly for the queued lines. Call it only when the process stops."""
        with self._changed:
            self._changed.wait_for(lambda: not self._unwritten_bytes, FLUSH_SECONDS)

    def take_dropped(self) -> int:
        """Returns the number of lines dropped since the last call."""
        with self._changed:
            dropped, self._dropped = self._dropped, 0
        return dropped

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._lines)
            time.sleep(GATHER_SECONDS)
            while self._lines:
                self._write_some()

    def _write_some(self) -> None:
        # A pipe keeps a write of up to PIPE_BUF bytes in one piece, so the lines of several workers do not mix.
        data, count = self._lines.popleft(), 1
        while self._lines and len(data) + len(self._lines[0]) <= select.PIPE_BUF:
            data, count = data + self._lines.popleft(), count + 1
        rest = data
        while rest:
            try:
                rest = rest[os.write(self._descriptor, rest) :]
            except BlockingIOError:  # The parent process made the descriptor non-blocking.
                select.select([], [self._descriptor], [])
            except OSError:  # The pipe is closed or the disk is full.
                break
        with self._changed:
            self._dropped += count if rest else 0
            self._unwritten_bytes -= len(data)
            self._changed.notify_all()


stdout, stderr = LogStream(1), LogStream(2)


class StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            stderr.write(self.format(record).encode(errors="backslashreplace") + b"\n")
        except Exception:
            self.handleError(record)

    def flush(self) -> None:
        stderr.flush()
