"""Parses a body where it stalls no stream. A thread would not do, since parsing holds the GIL."""

import asyncio
import contextlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from functools import cache
from typing import Any, TypeVar

from gateway.interfaces.errors import ProxyError
from gateway.interfaces.json_text import Body, NeedsSubprocess
from gateway.interfaces.parsing import NEVER_HEAVY_BYTES, ParsedRequest, ParseTask, parse_heavy_request, parse_request
from gateway.proxy.budget import Budget

MAX_INLINE_BYTES = 1 << 20
MAX_PROCESSES = 2
# Parsing takes several times a body's size, so large bodies take turns, and leave the other process to smaller ones.
MAX_PARSING_SHARE = 40 << 20
_parsing = Budget(48 << 20)

T = TypeVar("T")


async def parse(body: bytes, task: ParseTask) -> ParsedRequest:
    if len(body) <= NEVER_HEAVY_BYTES:
        return parse_request(body, task)
    parsed = await without_blocking(parse_heavy_request, body, task)
    return parsed if parsed.body.data else parsed._replace(body=Body(body, parsed.body.spans))


async def without_blocking(work: Callable[..., T], body: bytes, task: object) -> T:
    """Calls a pure function of a body here, unless that finds the body too heavy for the event loop."""
    if len(body) <= MAX_INLINE_BYTES:
        with contextlib.suppress(NeedsSubprocess):
            return work(body, task, on_event_loop=len(body) > NEVER_HEAVY_BYTES)
    return await run_apart(work, body, task)


async def run_apart(work: Callable[..., T], body: bytes, *arguments: Any) -> T:
    """Calls a pure function of a body in a helper process. Raises ProxyError if that process dies."""
    share = min(len(body), MAX_PARSING_SHARE)

    async def in_turn(pool: ProcessPoolExecutor) -> T:
        try:
            return await asyncio.wrap_future(pool.submit(work, body, *arguments))
        finally:
            _parsing.release(share)

    for _ in range(2):  # The process may have died while it was idle.
        await _parsing.acquire(share)
        try:  # The process goes on if the client leaves, so it keeps its share.
            return await asyncio.shield(in_turn(pool := _pool()))
        except BrokenExecutor:
            if _pool() is pool:
                _pool.cache_clear()
    raise ProxyError(503, "overloaded", "The gateway could not process this large body. It may be out of memory.")


def stop_helpers() -> None:
    if _pool.cache_info().currsize:
        _pool().shutdown(cancel_futures=True)
        _pool.cache_clear()


@cache
def _pool() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(MAX_PROCESSES, multiprocessing.get_context("spawn"), initializer=_serve_parent)


def _serve_parent() -> None:
    """Lives exactly as long as the worker, even one that is killed or is draining after Ctrl-C."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(0)

    threading.Thread(target=exit_with_parent, daemon=True).start()
