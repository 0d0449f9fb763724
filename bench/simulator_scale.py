"""Measures the time and the peak memory of `warmgate simulate` on long logs of synthetic agents."""

import argparse
import heapq
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from random import Random

from bench.bill.workloads import skewed, text
from tests.harness.gateway import WARMGATE, environment
from tests.harness.samples import MARKER, block

AGENTS = 60
MAX_TURNS = 30


def agent(rng, head):
    """Yields the time and the line of each request. One conversation follows another without end."""
    now = 1_800_000_000 + rng.uniform(0, 60)
    while True:
        messages = [json.dumps({"role": "user", "content": text(rng, skewed(rng, 300, 5000))})]
        for turn in range(rng.randint(1, MAX_TURNS)):
            now += rng.expovariate(1 / 15)
            yield now, f'{{"time": {now}, "body": {head}, "messages": [{", ".join(messages)}]}}}}\n'
            call = {"type": "tool_use", "id": f"call_{turn}", "name": "tool_1", "input": {"path": text(rng, 8)}}
            result = {
                "type": "tool_result",
                "tool_use_id": f"call_{turn}",
                "content": text(rng, skewed(rng, 300, 5000)),
            }
            messages.append(json.dumps({"role": "assistant", "content": [block(text(rng, 40)), call]}))
            messages.append(json.dumps({"role": "user", "content": [result]}))


def measure(requests, folder):
    """The log goes through a pipe, since it would take gigabytes on disk."""
    rng = Random(1)
    tools = [
        {"name": f"tool_{n}", "description": text(rng, 200), "input_schema": {"type": "object"}} for n in range(12)
    ]
    head = json.dumps({"model": "claude-sonnet-4-5", "tools": tools, "system": [block(text(rng, 2500), **MARKER)]})[:-1]
    lines = heapq.merge(*(agent(Random(number), head) for number in range(AGENTS)))
    began, size = time.perf_counter(), 0
    child = subprocess.Popen([*WARMGATE, "simulate", "/dev/stdin"], stdin=subprocess.PIPE, env=environment(folder))
    with child.stdin:
        for _ in range(requests):
            size += child.stdin.write(next(lines)[1].encode())
    _, status, used = os.wait4(child.pid, 0)
    assert status == 0
    print(
        f"{requests:,} bodies, {size / 1e9:.1f} GB: {used.ru_utime + used.ru_stime:.0f} s of CPU,"
        f" {time.perf_counter() - began:.0f} s in all, a peak of {used.ru_maxrss * 1024 / 1e6:.0f} MB\n",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m bench.simulator_scale", description=__doc__)
    parser.add_argument("requests", type=int, nargs="*", default=[25_000, 100_000])
    with tempfile.TemporaryDirectory(prefix="warmgate-bench-") as name:
        for count in parser.parse_args().requests:
            measure(count, Path(name))
