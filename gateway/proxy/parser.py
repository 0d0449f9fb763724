"""Parses a body where it stalls no stream. A thread would not do, since parsing holds the GIL."""

import asyncio
import contextlib
import gc
import multiprocessing
import os
import signal
import threading
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

from gateway.interfaces.errors import ProxyError, too_large
from gateway.interfaces.json_text import Body, NeedsSubprocess
from gateway.interfaces.parsing import ParsedRequest, ParseTask, parse_request
from gateway.proxy.budget import Budget

MAX_INLINE_BYTES = 1 << 20
NEVER_HEAVY_BYTES = 16 << 10
MAX_PROCESSES = 2
# Parsing takes several times a body's size, so large bodies take turns, and leave the other process to smaller ones.
PARSING_BYTES = 48 << 20
MAX_PARSING_SHARE = 40 << 20
MAX_STRUCTURE_MARKS = 2_000_000  # Each stands for a name or a value, which takes up to 120 bytes once it is parsed.


class BodyParser:
    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None  # The first heavy body starts it.
        self._budget = Budget(PARSING_BYTES)

    async def parse(self, body: bytes, task: ParseTask) -> ParsedRequest:
        if len(body) <= NEVER_HEAVY_BYTES:
            return parse_request(body, task)
        if len(body) <= MAX_INLINE_BYTES:
            with contextlib.suppress(NeedsSubprocess):
                return _parse_without_gc(body, task, on_event_loop=True)
        for _ in range(2):  # The process may have died while it was idle.
            pool = self._pool = self._pool or ProcessPoolExecutor(
                MAX_PROCESSES, multiprocessing.get_context("spawn"), initializer=_serve_parent
            )
            try:
                parsed = await self._parse_in(pool, body, task)
                return parsed._replace(body=Body(parsed.body.data or body, parsed.body.spans))
            except BrokenExecutor:
                if self._pool is pool:
                    self._pool = None
        raise ProxyError(503, "overloaded", "The gateway could not process this large body. It may be out of memory.")

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    async def _parse_in(self, pool: ProcessPoolExecutor, body: bytes, task: ParseTask) -> ParsedRequest:
        share = min(len(body), MAX_PARSING_SHARE)
        await self._budget.acquire(share)
        try:
            parsing = asyncio.wrap_future(pool.submit(_parse_apart, body, task))
        except BaseException:
            self._budget.release(share)
            raise

        def release(_: object) -> None:
            self._budget.release(share)

        parsing.add_done_callback(release)
        return await asyncio.shield(parsing)  # The process goes on if the client leaves, so it keeps its share.


def count_structure_marks(text: bytes, step: int = 1 << 20) -> int:
    """Counts the commas, colons and opening brackets outside strings, in little memory."""
    count, in_string, escape = 0, False, b""
    for start in range(0, len(text), step):
        piece = (escape + text[start : start + step]).replace(b"\\\\", b"")
        escape = b"\\" if piece.endswith(b"\\") else b""
        parts = piece.replace(b'\\"', b"").split(b'"')
        count += sum(map(b"".join(parts[in_string::2]).count, b",:[{"))
        in_string ^= len(parts) % 2 == 0
    return count


def _parse_without_gc(body: bytes, task: ParseTask, *, on_event_loop: bool) -> ParsedRequest:
    gc.disable()  # Parsed JSON has no cycles, and collecting among its many new objects can take longer than parsing.
    try:
        return parse_request(body, task, on_event_loop=on_event_loop)
    finally:
        gc.enable()


def _parse_apart(body: bytes, task: ParseTask) -> ParsedRequest:
    """Leaves out a body that it has not changed, since the worker still has that."""
    if len(body) > MAX_STRUCTURE_MARKS and count_structure_marks(body) > MAX_STRUCTURE_MARKS:
        raise too_large(f"The body has more than {MAX_STRUCTURE_MARKS:,} JSON names and values.")
    parsed = _parse_without_gc(body, task, on_event_loop=False)
    return parsed._replace(body=Body(b"", parsed.body.spans)) if parsed.body.data is body else parsed


def _serve_parent() -> None:
    """Lives exactly as long as the worker, even one that is killed or is draining after Ctrl-C."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(0)

    threading.Thread(target=exit_with_parent, daemon=True).start()
