"""Sends the same traffic through every strategy, on the traffic's own clock."""

import asyncio
import multiprocessing
import selectors
import signal
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cachecore.simulation.lifetimes import Account, Bills
from cachecore.simulation.provider import Arrival, Setting
from cachecore.simulation.strategies import IdealCache, OnePin, RandomBalancing, Score, Strategy, Warmgate
from models_config.interfaces import Interface


class Comparison(NamedTuple):
    requests: int
    input_tokens: int
    seconds: float
    scores: list[Score]  # Warmgate's is the first, and the ideal cache's is the last.
    bills: Bills  # Of the Messages requests.


class VirtualTime(selectors.SelectSelector):
    """Where a real event loop would sleep until its next timer, one with this selector moves its clock there."""

    now = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout is None:
            raise RuntimeError("Every simulated request waits for something that cannot happen.")
        self.now += timeout
        return []

    def read(self) -> float:
        return self.now

    def new_loop(self) -> asyncio.AbstractEventLoop:
        loop = asyncio.SelectorEventLoop(self)
        # A timer is due within the resolution. The usual nanosecond would vanish when added to a clock of some months.
        vars(loop).update(time=self.read, _clock_resolution=1e-5)
        return loop


def compare(traffic: Iterable[Arrival], setting: Setting, shown: Iterable[Arrival] | None = None) -> Comparison:
    """Warmgate takes longer than all the rest, which run beside it in a second process.

    `shown` is the same traffic behind a progress bar, which only Warmgate then moves.
    """
    time, (receiver, sender) = VirtualTime(), multiprocessing.Pipe(duplex=False)

    def play_the_rest() -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Its parent ends it.
        strategies = [kind(setting, time.read) for kind in (RandomBalancing, OnePin, IdealCache)]
        ideal, account = strategies[-1], Account(setting)
        _play(traffic, strategies, time, account)
        scores = [each.score(ideal.hit_rate) for each in strategies]
        sender.send(Comparison(ideal.requests, sum(ideal.served), ideal.last_seconds, scores, account.close()))

    with sender:
        helper = multiprocessing.get_context("fork").Process(target=play_the_rest, daemon=True)
        helper.start()
    with receiver:
        _play(shown or traffic, [warmgate := Warmgate(setting, time.read)], time)
        comparison: Comparison = receiver.recv()
    helper.join()
    comparison.scores.insert(0, warmgate.score(comparison.scores[-1].hit_rate))
    return comparison


def _play(
    traffic: Iterable[Arrival], strategies: Sequence[Strategy], time: VirtualTime, account: Account | None = None
) -> None:
    is_instant = strategies[0].setting.is_instant  # Timers and tasks would then only cost time.

    async def send_all() -> None:
        start = None
        async with asyncio.TaskGroup() as sending:
            for request in traffic:
                start = request.seconds if start is None else start
                if account and request.interface is Interface.MESSAGES:
                    account.send(request)
                if is_instant:
                    time.now = request.seconds - start
                elif request.seconds - start > time.now:
                    await asyncio.sleep(request.seconds - start - time.now)
                for strategy in strategies:
                    if is_instant:
                        await strategy.serve(request)
                    else:
                        sending.create_task(strategy.serve(request))

    with asyncio.Runner(loop_factory=time.new_loop) as runner:
        runner.run(send_all())
