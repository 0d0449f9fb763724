import asyncio
from types import TracebackType

TICKS = 5


class SilenceTimeout:
    """Like `asyncio.timeout`, but every `heard()` starts the time anew, at the cost of one assignment.

    Time is counted in ticks of the event loop, so a busy worker does not take its own delay for its peer's silence.
    """

    def __init__(self, seconds: float) -> None:
        self._tick_seconds = seconds / TICKS
        self._silent_ticks = 0
        self._timeout = asyncio.timeout(None)

    def heard(self) -> None:
        self._silent_ticks = 0

    async def __aenter__(self) -> "SilenceTimeout":
        await self._timeout.__aenter__()
        self._tick()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._timer.cancel()
        await self._timeout.__aexit__(kind, error, traceback)

    def _tick(self) -> None:
        self._silent_ticks += 1
        if self._silent_ticks > TICKS:
            self._timeout.reschedule(0)
        else:
            self._timer = asyncio.get_running_loop().call_later(self._tick_seconds, self._tick)
