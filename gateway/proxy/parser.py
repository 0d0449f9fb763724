"""Runs an inspection where it stalls no stream. A thread would not do, since parsing holds the GIL."""

import asyncio
import contextlib
import gc
import multiprocessing
import os
import signal
import threading
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

from gateway.interfaces.errors import ProxyError
from gateway.interfaces.json_text import TooHeavyError
from gateway.interfaces.parsing import Findings, Inspection, inspect

MOST_BYTES_ON_LOOP = 1 << 20
NEVER_HEAVY_BYTES = 16 << 10
MOST_PROCESSES = 2


class Inspector:
    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None  # Started by the first heavy body.

    async def inspect(self, body: bytes, task: Inspection) -> Findings:
        if len(body) <= NEVER_HEAVY_BYTES:
            return inspect(body, task)
        if len(body) <= MOST_BYTES_ON_LOOP:
            with contextlib.suppress(TooHeavyError):
                return _inspect_without_gc(body, task, hurried=True)
        for _ in range(2):  # The process may have died while it was idle.
            pool = self._pool = self._pool or ProcessPoolExecutor(
                MOST_PROCESSES, multiprocessing.get_context("spawn"), initializer=_serve_parent
            )
            try:
                return await asyncio.wrap_future(pool.submit(_inspect_without_gc, body, task, hurried=False))
            except BrokenExecutor:
                if self._pool is pool:
                    self._pool = None
        raise ProxyError(503, "overloaded", "The gateway could not process this large body. It may be out of memory.")

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)


def _inspect_without_gc(body: bytes, task: Inspection, *, hurried: bool) -> Findings:
    gc.disable()  # Parsed JSON has no cycles, and collecting among its many new objects can take longer than parsing.
    try:
        return inspect(body, task, hurried=hurried)
    finally:
        gc.enable()


def _serve_parent() -> None:
    """Lives exactly as long as the worker, even one that is killed or is draining after Ctrl-C."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(0)

    threading.Thread(target=exit_with_parent, daemon=True).start()
