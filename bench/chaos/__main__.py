"""Two nodes, PostgreSQL, Redis and 200 conversations for four minutes, while one part after another fails.

All the while, one more client sends requests that every upstream fails.
"""

import argparse
import asyncio
import contextlib
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import uvloop

from bench.chaos.clients import DEPLOYMENT, Clients
from bench.chaos.upstreams import FAULTS, UnreliableProvider
from bench.machine import memory_mb
from bench.traffic import new_session
from tests.harness.gateway import Gateway, deployment_config
from tests.harness.processes import PostgresServer, RedisServer

CONVERSATIONS = 200
SECONDS = 240
MAX_GROWTH_IN_LAST_THIRD = 1.1


def schedule(provider, redis, postgres, nodes):
    def upstreams(**faults):
        return lambda: setattr(provider, "faults", faults)

    return [
        (15, "D runs out of money", upstreams(D="broke")),
        (25, "E hangs", upstreams(D="broke", E="hung")),
        (62, "D and E recover", upstreams()),
        (70, "A answers 503 and B answers 429", upstreams(A="busy", B="limited")),
        (78, "Redis is killed", redis.kill),
        (82, "A recovers", upstreams(B="limited")),
        (90, "Redis starts, empty", redis.start),
        (94, "B recovers", upstreams()),
        (105, "Redis is frozen", lambda: redis.send_signal(signal.SIGSTOP)),
        (112, "A and B cut their streams", upstreams(A="cutting", B="cutting")),
        (116, "A and B recover", upstreams()),
        (120, "Redis thaws", lambda: redis.send_signal(signal.SIGCONT)),
        (130, "PostgreSQL stops", postgres.stop),
        (140, "A drops connections", upstreams(A="dropping")),
        (148, "A recovers", upstreams()),
        (155, "Node 2 is told to stop", nodes[1].stop),
        (175, "PostgreSQL starts", postgres.start),
        (180, "Node 2 starts", nodes[1].start),
        (195, "A and B fail inside their streams", upstreams(A="overloaded", B="overloaded")),
        (205, "A and B recover", upstreams()),
    ]


async def run(provider, faults, nodes, conversations):
    memory, began = {}, time.monotonic()

    async def sample_memory():
        for second in range(20, SECONDS + 1, 20):
            await asyncio.sleep(began + second - time.monotonic())
            memory[second] = memory_mb(nodes[0])

    async with new_session() as session:
        clients = Clients(session, provider, nodes)
        talking = asyncio.gather(
            clients.watch_nodes(), clients.send_poison(), *map(clients.converse, range(conversations))
        )
        sampling = asyncio.create_task(sample_memory())
        for second, what, act in faults:
            await asyncio.sleep(began + second - time.monotonic())
            print(f"{second:4} s  {what}", flush=True)
            clients.has_every_pin &= not what.startswith("Redis")
            await asyncio.to_thread(act)
        await sampling
        clients.is_over = True
        await asyncio.wait_for(talking, 60)
    await asyncio.sleep(2)
    return clients, memory


def judge(provider, clients, memory, nodes):
    open_calls = provider.open_calls
    for node in nodes:
        node.stop()
    rows, days = nodes[0].ledger(), nodes[0].ledger("--daily")
    in_rows, in_totals = (
        Counter({kind: sum(each[kind] or 0 for each in source) for kind in provider.reported})
        for source in (rows, days)
    )
    print(f"Requests: {clients.outcomes.total()} {dict(clients.outcomes)}")
    print(f"Sends that timed out: {clients.timeouts}")
    print(f"Poison requests, by the status that they got: {dict(clients.poison_statuses)}")
    print(f"Turns of conversations on healthy upstreams, before Redis fails: {dict(clients.turns_on_healthy)}")
    print(f"Upstream faults served: {dict(provider.faults_served)}")
    print(f"Routes: {dict(Counter(row['route'] for row in rows))}")
    print(f"Ledger rows: {len(rows)}; tokens {dict(in_rows)}; reported by the upstreams {dict(provider.reported)}")
    print("Node 1's memory, MB: " + ", ".join(f"{second} s: {mb:.0f}" for second, mb in memory.items()))
    print(
        "Node 1's log, without requests:", *(line for line in nodes[0].log.splitlines() if line[:1] != "{"), sep="\n  "
    )
    checks = {
        "every kind of fault was served": set(provider.faults_served) == set(FAULTS),
        "no other request failed and no stream is corrupt": not any(
            "FAILED" in outcome for outcome in clients.outcomes
        ),
        "no conversation on a healthy upstream moved": set(clients.turns_on_healthy) == {"stayed"},
        "no upstream call is left open": open_calls == 0,
        "the ledger has one row for each request": len(rows) == len(clients.request_ids) + clients.timeouts
        and clients.request_ids <= {row["request_id"] for row in rows},
        "its rows and totals equal what the upstreams reported": in_rows == in_totals == provider.reported,
        "memory levels off": memory[SECONDS] <= MAX_GROWTH_IN_LAST_THIRD * memory[SECONDS * 2 // 3],
    }
    for claim, holds in checks.items():
        print("ok    " if holds else "WRONG ", claim)
    return all(checks.values())


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.chaos", description=__doc__)
    parser.add_argument("--conversations", type=int, default=CONVERSATIONS)
    options = parser.parse_args()
    with contextlib.ExitStack() as running:
        folder = Path(running.enter_context(tempfile.TemporaryDirectory(prefix="warmgate-chaos-")))
        parts = (UnreliableProvider(), RedisServer(folder), PostgresServer(folder))
        provider, redis, postgres = map(running.enter_context, parts)
        config = {"models": {DEPLOYMENT: deployment_config(provider, DEPLOYMENT, {name: {} for name in "ABCDE"})}}
        shared = {"DATABASE_URL": postgres.url(), "REDIS_URL": redis.url, "WARMGATE_SECRET_KEY": "chaos"}
        nodes = [
            running.enter_context(
                Gateway(Path(tempfile.mkdtemp(dir=folder)), config, WARMGATE_DRAIN_SECONDS=2, **shared)
            )
            for _ in range(2)
        ]
        clients, memory = uvloop.run(
            run(provider, schedule(provider, redis, postgres, nodes), nodes, options.conversations)
        )
        return judge(provider, clients, memory, nodes)


if __name__ == "__main__":
    sys.exit(not main())
