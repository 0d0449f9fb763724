import asyncio
from types import TracebackType
from typing import cast

TICKS = 5


class SilenceTimeout:
    """Like `asyncio.timeout`, but every `heard()` starts the time anew, at the cost of one assignment.

    Time is counted in ticks of the event loop, so a busy worker does not take its own delay for its peer's silence.
    """

    def __init__(self, seconds: float) -> None:
        self._tick_seconds = seconds / TICKS
        self._silent_ticks = 0
        self._has_expired = False

    def heard(self) -> None:
        self._silent_ticks = 0

    async def __aenter__(self) -> "SilenceTimeout":
        self._task = cast("asyncio.Task[object]", asyncio.current_task())
        self._cancelling = self._task.cancelling()
        self._tick()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._timer.cancel()
        if self._has_expired and self._task.uncancel() <= self._cancelling and kind is asyncio.CancelledError:
            raise TimeoutError from error

    def _tick(self) -> None:
        self._silent_ticks += 1
        if self._silent_ticks > TICKS:
            self._has_expired = True
            self._task.cancel()
        else:
            self._timer = self._task.get_loop().call_later(self._tick_seconds, self._tick)
