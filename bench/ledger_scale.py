"""Times `warmgate usage` on a million rows, all of one day, on SQLite and on PostgreSQL."""

import json
import multiprocessing
import os
import subprocess
import tempfile
import time
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from random import Random

import django

from tests.harness.gateway import WARMGATE, environment
from tests.harness.processes import PostgresServer

ROWS, BATCH = 1_000_000, 10_000
DAY = datetime(2030, 1, 1, tzinfo=UTC)
COST = Decimal("0.0123457")


def fill_and_query(name, env):
    """Through the gateway's own writer: 20 projects, 5 deployments, 4 upstreams each, and 3 causes."""
    os.environ.update(env, DJANGO_SETTINGS_MODULE="gateway.settings")
    django.setup()
    from django.db import transaction

    from gateway.ledger.reports import Selection, totals
    from gateway.ledger.rows import Row
    from gateway.ledger.storing import store_rows

    rng = Random(1)

    def row(number):
        return Row(
            *(f"{number:032x}", DAY.timestamp() + number * 86_400 / ROWS, f"p{rng.randrange(20)}"),
            *("anthropicMessages", "create_message", f"d{rng.randrange(5)}", f"u{rng.randrange(4)}"),
            outcome="answered",
            cause=rng.choice(["hit", "new", "expired"]),
            input_tokens=9000,
            output_tokens=300,
            cost=COST,
        )

    for start in range(0, ROWS, BATCH):
        with transaction.atomic():
            store_rows([row(number) for number in range(start, start + BATCH)])
    began = time.perf_counter()
    lines = totals(Selection(since=DAY), ["day", "project", "deployment"])
    print(f"{name}, the query for the day's {len(lines)} totals: {time.perf_counter() - began:.2f} s", flush=True)


def timed(env, output, *words):
    """The seconds and the peak MB of a whole command, Python's start included."""
    began = time.perf_counter()
    with output.open("w") as file:
        _, status, used = os.wait4(subprocess.Popen([*WARMGATE, *words], env=env, stdout=file).pid, 0)
    assert status == 0
    return f"{time.perf_counter() - began:.2f} s, {used.ru_maxrss * 1024 / 1e6:.0f} MB"


def measure(name, folder, **settings):
    env, output = environment(folder, **settings), folder / "output"
    timed(env, output, "migrate")
    filler = multiprocessing.get_context("spawn").Process(target=fill_and_query, args=[name, env])
    filler.start()
    filler.join()
    print(f"{name}, the whole command:", timed(env, output, "usage", "--daily", "--since", f"{DAY:%F}"))
    assert sum(Decimal(each["cost"]) for each in json.loads(output.read_text())) == ROWS * COST
    print(f"{name}, every row as CSV:", timed(env, output, "usage", "--format", "csv"), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="warmgate-bench-") as name, PostgresServer(Path(name)) as postgres:
        measure("SQLite", Path(name))
        measure("PostgreSQL", Path(name), DATABASE_URL=postgres.url(), WARMGATE_SECRET_KEY="bench")
