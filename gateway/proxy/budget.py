"""Bounds the memory that request bodies take in one worker.

Bodies of up to 1 MiB and larger ones have separate budgets, so large requests cannot hold up ordinary ones. A body
reserves its declared length at once, because bodies that each got only a part of their room could never finish.
"""

import asyncio
import time
from functools import cache

from django.conf import settings

from gateway.interfaces.errors import ProxyError

UNCOUNTED_BYTES = 64 << 10  # A connection buffers this much in any case.
MAX_SMALL_BYTES = 1 << 20
MAX_WAIT_SECONDS = 30
UPLOAD_SECONDS = 20  # An upload that will take longer cannot keep room from others.
PACE_CHECK_SECONDS = 1
RETRY_AFTER_SECONDS = 5


class Budget:
    """A semaphore that counts bytes. A waiter that does not fit lets smaller ones pass."""

    def __init__(self, capacity: int) -> None:
        self._free = capacity
        self._waiters: dict[asyncio.Future[None], int] = {}

    @property
    def has_waiters(self) -> bool:
        return bool(self._waiters)

    def try_acquire(self, size: int) -> bool:
        if size > self._free:
            return False
        self._free -= size
        return True

    async def acquire(self, size: int) -> None:
        if self.try_acquire(size):
            return
        granted = asyncio.get_running_loop().create_future()
        self._waiters[granted] = size
        try:
            await granted
        except asyncio.CancelledError:
            if self._waiters.pop(granted, None) is None:  # The room was granted just before the cancellation.
                self.release(size)
            raise

    def release(self, size: int) -> None:
        self._free += size
        for granted, wanted in list(self._waiters.items()):
            if not granted.cancelled() and self.try_acquire(wanted):
                del self._waiters[granted]
                granted.set_result(None)


@cache
def _budget(*, for_large_bodies: bool) -> Budget:
    return Budget(settings.BODY_BUDGET_MIB << 20)


class BodyLease:
    """The room that one body has in its budget, from its first 64 KiB until no attempt needs it."""

    def __init__(self, declared_size: int) -> None:
        self.began = time.monotonic()  # It is moved forward by the time spent waiting for room.
        self._declared_size = declared_size
        self._size = self._held = 0
        self._budget: Budget | None = None
        self._pace_timer: asyncio.TimerHandle | None = None

    async def grow(self, size: int) -> None:
        """Makes room for the body's size so far, or raises a 503."""
        self._size = size
        if size <= UNCOUNTED_BYTES:
            return
        if self._budget is None:
            await self._reserve()
        elif self._budget.has_waiters and time.monotonic() - self.began > UPLOAD_SECONDS:
            raise _no_room("This body arrives too slowly, and other requests are waiting for its memory.")
        elif size > self._held:
            # It must not wait, since it would keep its room from the bodies that it waits for.
            budget = _budget(for_large_bodies=max(size, self._declared_size) > MAX_SMALL_BYTES)
            if not budget.try_acquire(size - self._held if budget is self._budget else size):
                raise _no_room()
            if budget is not self._budget:
                self._budget.release(self._held)
            self._budget, self._held = budget, size

    def release(self) -> None:
        if self._pace_timer:
            self._pace_timer.cancel()
        self._shrink_to(0)

    async def _reserve(self) -> None:
        budget = _budget(for_large_bodies=max(self._size, self._declared_size) > MAX_SMALL_BYTES)
        wanted, asked = max(self._size, self._declared_size if self._is_on_pace() else 0), time.monotonic()
        try:
            async with asyncio.timeout(MAX_WAIT_SECONDS):
                await budget.acquire(wanted)
        except TimeoutError:
            raise _no_room() from None
        self._budget, self._held = budget, wanted
        self.began += time.monotonic() - asked
        self._check_pace()

    def _is_on_pace(self) -> bool:
        elapsed = time.monotonic() - self.began
        return elapsed < PACE_CHECK_SECONDS or self._size >= self._declared_size * elapsed / UPLOAD_SECONDS

    def _check_pace(self) -> None:
        """An upload that falls behind goes on, but keeps only the room that it has filled."""
        if not self._is_on_pace():
            self._shrink_to(self._size)
        if self._held > self._size:
            self._pace_timer = asyncio.get_running_loop().call_later(PACE_CHECK_SECONDS, self._check_pace)

    def _shrink_to(self, size: int) -> None:
        if self._budget and size < self._held:
            self._budget.release(self._held - size)
            self._held = size


def _no_room(message: str = "The gateway has no memory free for a body of this size. Try again shortly.") -> ProxyError:
    return ProxyError(503, "overloaded", message, {"retry-after": str(RETRY_AFTER_SECONDS)})
