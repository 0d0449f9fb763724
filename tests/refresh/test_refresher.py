"""The refresher on a virtual clock, with the real store and a stand-in for the call."""

import asyncio
import json
import tracemalloc
import weakref
from collections import Counter
from random import Random
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from cachecore.keep_warm import Series, Stakes
from cachecore.routing.entries import Entry, Pin
from cachecore.simulation.replay import VirtualTime
from cachecore.store.entries import EntryStore
from gateway.interfaces.usage import Usage
from gateway.refresh import refresher as module
from gateway.refresh.refresher import Refresher, Watch, stakes_of, without_output
from models_config.snapshot import Target
from tests.refresh.memory_link import MemoryLink

CAP = 160 << 20
LIFETIME = 300


class Call:
    """Has what the refresher needs of a Replay."""

    caller, service = SimpleNamespace(key_id=1), SimpleNamespace(pin_seconds=600)

    def __init__(self, worker, number, size):
        self.worker, self.number, self.size = worker, number, size
        worker.bodies.add(self)

    def permitted(self, *_):
        return self

    async def send(self, *_):
        self.worker.sent.append((self.worker.clock(), self.number))
        await asyncio.sleep(1)
        return Usage(1000, 1000, 0)


class Worker:
    def __init__(self):
        self.clock, self.sent, self.rng = asyncio.get_running_loop().time, [], Random(1)
        self.bodies = weakref.WeakSet()  # Those that anything still holds.
        self.link = MemoryLink(self.clock)
        self.store = EntryStore(self.link)
        router = SimpleNamespace(store=self.store, clock=self.clock, is_stopping=False)
        resources = SimpleNamespace(router=router, config=SimpleNamespace(snapshot=SimpleNamespace(callers={})))
        self.refresher = Refresher(resources, CAP)

    async def serve(self, number, size=4000, worth=1, ago=0):
        began, tip = self.clock() - ago, str(number)
        await self.store.write([(tip, Entry("", "", "", "", warm=(Pin("A", began + 600, used_at=began),)), 4200)])
        series = Series(began, LIFETIME, Stakes(0.1 * worth, 1.15 * worth), self.rng.random())
        call = Call(self, number, size)
        self.refresher.watch(Watch(series, "scope", "A", tip, tip, [1], began, call))

    async def run_for(self, seconds):
        running = asyncio.create_task(self.refresher.run())
        await asyncio.sleep(seconds)
        assert running.cancel()


def on_virtual_clock(play):
    async def main():
        await play(worker := Worker())
        return worker

    with asyncio.Runner(loop_factory=VirtualTime().new_loop) as runner:
        return runner.run(main())


def test_ten_thousand_large_conversations_stay_under_the_cap_and_are_refreshed_gradually():
    async def play(worker):
        worker.peak = 0
        for number in range(10_000):
            await worker.serve(number, 400_000, worth=10 if number % 50 == 0 else 1)
            worker.peak = max(worker.peak, 400_000 * len(worker.bodies))
        await worker.run_for(3 * LIFETIME)

    worker = on_virtual_clock(play)
    assert 0.9 * CAP < worker.peak <= CAP
    assert 370 <= len(worker.sent) <= CAP // 400_000
    assert set(range(0, 10_000, 50)) <= {number for _, number in worker.sent}
    assert max(Counter(int(at) for at, _ in worker.sent).values()) < 30
    assert worker.refresher.held_bytes == 0


def test_a_watch_takes_little_beside_its_body():
    async def play(worker):
        tracemalloc.start()
        for number in range(200):
            await worker.serve(number)
        worker.held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()

    assert on_virtual_clock(play).held < 200 * 3000


def test_stakes_are_in_dollars_also_without_prices():
    """Bodies of all deployments compete for one cap by their worth."""
    stakes = stakes_of(Usage(1_000_000, 1_000_000, 0), Target("A"), is_long=False)
    assert stakes == pytest.approx((0.3, 3.45), rel=0.001)


def test_many_small_conversations_are_bounded_in_number_and_in_calls_at_once(monkeypatch):
    monkeypatch.setattr(module, "MAX_WATCHES", 400)
    monkeypatch.setattr(module, "MAX_UNDER_WAY", 4)

    async def play(worker):
        for number in range(1000):
            await worker.serve(number)
        assert worker.refresher.held_bytes <= 400 * 4000
        await worker.run_for(LIFETIME)

    assert max(Counter(int(at) for at, _ in on_virtual_clock(play).sent).values()) == 4


def test_a_refresh_that_would_be_late_is_not_sent():
    async def play(worker):
        await worker.serve(1, ago=0.97 * LIFETIME)
        await worker.serve(2, ago=0.99 * LIFETIME)
        await worker.run_for(LIFETIME)

    assert [number for _, number in on_virtual_clock(play).sent] == [1]


def test_without_redis_nothing_is_sent():
    async def no_reply(command):
        return None

    async def play(worker):
        await worker.serve(1)
        worker.link.read = no_reply
        await worker.run_for(LIFETIME)

    worker = on_virtual_clock(play)
    assert (worker.sent, worker.refresher.held_bytes) == ([], 0)


def test_what_one_worker_has_learned_stops_another():
    async def play(worker):
        for number in range(30):
            await worker.serve(number)
        await worker.run_for(2 * LIFETIME)
        worker.sent.clear()
        worker.refresher = Refresher(worker.refresher._resources, CAP)
        await worker.serve(30)
        await worker.run_for(2 * LIFETIME)

    assert on_virtual_clock(play).sent == []


def test_a_read_that_redis_does_not_answer_does_not_erase_what_was_learned(monkeypatch):
    async def play(worker):
        async def count_one():
            async with worker.store.updating_returns("scope") as returns:
                returns.count_refresh(missed=0)
            return returns.refreshes

        assert [await count_one(), await count_one()] == [1, 2]
        with monkeypatch.context() as outage:
            outage.setattr(worker.link, "read", AsyncMock(return_value=None))
            await count_one()
        assert await count_one() == 3

    on_virtual_clock(play)


@pytest.mark.parametrize(
    ("provider", "fields", "max_tokens"),
    [
        ("anthropic", {"tool_choice": {"type": "auto"}, "output_config": {"effort": "low"}}, 0),
        ("anthropic", {"tool_choice": {"type": "tool", "name": "search"}}, 1),
        ("anthropic", {"output_config": {"format": {"type": "json_schema"}}}, 1),
        ("bedrock", {}, 1),
    ],
)
def test_no_output_is_asked_for_in_a_way_that_the_provider_takes(provider, fields, max_tokens):
    body = {"max_tokens": 500, "system": "é", **fields}
    sent = without_output(json.dumps(body | {"stream": True}).encode(), provider)
    assert json.loads(sent.data) == body | {"max_tokens": max_tokens}
    assert sent.value("max_tokens") == b"%d" % max_tokens
