"""Warmgate's memory at thousands of streams, its cost as inputs grow tenfold, and what a huge body does to others."""

import argparse
import itertools
import json
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import uvloop

from bench import traffic
from bench.gateways import MODELS, Stage
from bench.machine import cpu_seconds, memory_mb
from cachecore.store.layout import ENTRY_PREFIX, KEY_PREFIX
from tests.harness.samples import MESSAGES, block

HUGE_BYTES = 30_000_000


def streams(stage):
    """Each stream lasts 20 s, so all are open together."""
    stage.pace(40, 0.5)
    for label, count, data, seconds_apart in (
        ("2,000 streams of 1 KB, opened at once", 2000, traffic.small(MESSAGES, stream=True), 0),
        ("1,000 streams of 400 KB, opened over 5 s", 1000, traffic.agent(MESSAGES), 0.005),
        ("1,000 streams of 400 KB, opened at once", 1000, traffic.agent(MESSAGES), 0),
    ):
        with stage.warmgate() as gateway:
            waits = traffic.send_all(gateway.url + MESSAGES.route, [data] * count, 40, count, seconds_apart)
            peak = memory_mb(gateway, "VmHWM")
            print(f"{label}: no error, peak {peak:.0f} MB, slowest first output {max(waits):.1f} s", flush=True)


def cpu_ms(gateway, count, make_body):
    taken = []
    for _ in range(4):
        bodies, before = [make_body() for _ in range(count)], cpu_seconds(gateway)
        traffic.send_all(gateway.url + MESSAGES.route, bodies, 0, clients=4)
        time.sleep(0.3)
        taken.append((cpu_seconds(gateway) - before) * 1000 / count)
    return statistics.median(taken[1:])


def growth(stage):
    def show(label, figures):
        print(f"CPU ms by {label}: " + ", ".join(f"{size:,}: {ms:.2f}" for size, ms in figures.items()), flush=True)

    def small():
        return traffic.small(MESSAGES)

    stage.pace(0)
    with stage.warmgate() as gateway:
        sizes = (40, 400, 4000)
        show(
            "KB of body", {n: cpu_ms(gateway, 32, lambda n=n: traffic.body(MESSAGES, 200, n * 5, False)) for n in sizes}
        )
        sizes = (200, 2000, 20_000)
        show("blocks", {n: cpu_ms(gateway, 32, lambda n=n: traffic.body(MESSAGES, n, 40, False)) for n in sizes})
        figures, numbers = {}, itertools.count()
        for entries in (100_000, 1_000_000):
            while stage.redis.client.dbsize() < entries:
                stage.redis.client.mset(
                    {f"{KEY_PREFIX}{ENTRY_PREFIX}{next(numbers):064x}": "{}" for _ in range(10_000)}
                )
            figures[entries] = cpu_ms(gateway, 500, small)
        show("entries", figures)
        stage.redis.client.flushall()
    figures = {}
    for deployments in (100, 1000):
        with stage.warmgate(deployments) as gateway:
            figures[deployments] = cpu_ms(gateway, 500, small)
    show("deployments", figures)


def huge_body(blocks):
    content = [block("x" * (HUGE_BYTES // blocks - 30))] * blocks
    return json.dumps({"model": MODELS[MESSAGES], "messages": [{"role": "user", "content": content}]}).encode()


def send_huge(url, blocks):
    time.sleep(0.5)
    traffic.send_all(url, [huge_body(blocks)] * 3, 0, clients=1)


def stalls(stage):
    """A stream with an event every 5 ms runs while another process sends three huge bodies."""

    async def longest_gap(url):
        async with traffic.new_session() as session, session.post(url, data=traffic.small(MESSAGES, True)) as response:
            stage.pace(0)
            times = [time.perf_counter() async for _ in response.content.iter_any()]
        return max(later - earlier for earlier, later in itertools.pairwise(times))

    with stage.warmgate() as gateway, ProcessPoolExecutor(1) as other:
        url = gateway.url + MESSAGES.route
        for blocks in (1, 190_000):
            stage.pace(1500, 0.005)
            sending = other.submit(send_huge, url, blocks)
            gap = uvloop.run(longest_gap(url))
            sending.result(timeout=0)
            print(f"30 MB body of {blocks:,} blocks: longest gap in another stream {gap * 1000:.0f} ms", flush=True)


def main():
    parts = {part.__name__: part for part in (streams, growth, stalls)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    with Stage() as stage:
        for part in [parts[only]] if only else parts.values():
            part(stage)


if __name__ == "__main__":
    main()
