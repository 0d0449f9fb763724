"""Times the ledger's pages, `warmgate usage` and /v1/key with 100 rows and with a million, all of the last day."""

import argparse
import contextlib
import json
import multiprocessing
import os
import subprocess
import tempfile
import time
from decimal import Decimal
from pathlib import Path
from random import Random

import django
import httpx

from tests.harness.gateway import ADMIN_PASSWORD, KEY, WARMGATE, Gateway, bearer
from tests.harness.processes import PostgresServer

BATCH, DAY = 10_000, 86_400
PRICE = Decimal("0.0000007")
PAGES = (
    *("/admin/?period=1h", "/admin/?period=30d"),
    *("/admin/ledger/hourlytotal/", "/admin/ledger/hourlytotal/?by=user", "/v1/key"),
)
COMMANDS = (["--daily"], ["--by", "user"], ["--format", "csv"])


def fill(env, count):
    """Through the gateway's own writer: 20 projects, 200 users, 5 deployments with 4 upstreams each, and 3 causes."""
    os.environ.update(env, DJANGO_SETTINGS_MODULE="gateway.settings")
    django.setup()
    from gateway.db.journal import store
    from gateway.ledger.limits import COST, Payer, Tally
    from gateway.ledger.rows import Attempt, Row
    from gateway.ledger.storing import BUCKETS, ROWS

    draw, now = Random(1), time.time()

    def row(number):
        tokens, upstream, project = draw.randrange(1000, 90_000), f"u{draw.randrange(4)}", draw.randrange(20)
        money = ("cost", "saved", "routing_saved", "unread_writes", "keep_warm_would_save", "long_ttl_would_save")
        return Row(
            *(f"{number:032x}", now - (count - number) * DAY / count, f"p{project}", "anthropicMessages"),
            *("create_message", f"d{draw.randrange(5)}", upstream, 200, "answered", "pinned", 1, tokens, 900, 50, 300),
            **dict.fromkeys(money, tokens * PRICE),
            cause=draw.choice(["hit", "new", "expired"]),
            entry=f"{draw.getrandbits(256):064x}",
            attempt_log=[Attempt(upstream, 200, ms=700)],
            key_id=project + 1,
            user=f"user{draw.randrange(200)}",
        )

    for start in range(0, count, BATCH):
        store({ROWS: [row(number) for number in range(start, min(start + BATCH, count))]})
    for worker in range(8):  # Each has counted the key's use on every day of a month, and in every second of a minute.
        tally = Tally(str(worker))
        amounts = {COST: PRICE} | {(f"d{n}", measure): 1 for n in range(5) for measure in ("tokens", "requests")}
        for ago in (*range(0, 31 * DAY, DAY), *range(60)):
            for holder in ("", "key:1"):
                tally.add(Payer("search", holder), amounts, time.time() - ago)
        store({BUCKETS: tally.take_changed()})


def cpu_seconds(gateway):
    """By Linux's clock for a whole process, which keeps the time of a page's thread after that has ended."""
    return time.clock_gettime(~gateway.child.pid << 3 | 2)


def time_pages(gateway):
    """The second visit to each, in seconds and in the gateway's CPU seconds."""
    with httpx.Client(base_url=gateway.url, headers=bearer(KEY), timeout=300, trust_env=False) as admin:
        admin.get("/admin/login/")
        token = admin.cookies["warmgate_csrf"]
        admin.post(
            "/admin/login/", data={"username": "admin", "password": ADMIN_PASSWORD, "csrfmiddlewaretoken": token}
        )
        for url in PAGES:
            admin.get(url)
            before, seconds = cpu_seconds(gateway), admin.get(url).raise_for_status().elapsed.total_seconds()
            print(f"  {url}: {seconds:.2f} s, {cpu_seconds(gateway) - before:.2f} s of CPU", flush=True)


def time_command(gateway, options):
    """Python's start is included. Returns the file with the output."""
    began, output = time.perf_counter(), gateway.folder / "output"
    with output.open("w") as file:
        _, status, used = os.wait4(
            subprocess.Popen([*WARMGATE, "usage", *options], env=gateway.env, stdout=file).pid, 0
        )
    assert status == 0
    cpu, megabytes = used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6
    figures = f"{time.perf_counter() - began:.2f} s, {cpu:.2f} s of CPU, {megabytes:.0f} MB"
    print(f"  usage {' '.join(options)}: {figures}", flush=True)
    return output


def measure(count, on_postgres):
    with contextlib.ExitStack() as running:
        folder, settings = Path(running.enter_context(tempfile.TemporaryDirectory(prefix="warmgate-bench-"))), {}
        if on_postgres:
            settings = {"DATABASE_URL": running.enter_context(PostgresServer(folder)).url(), "WARMGATE_SECRET_KEY": "x"}
        upstreams = [{"id": f"u{n}", "baseUrl": "http://127.0.0.1:9"} for n in range(4)]
        config = {"models": {f"d{n}": {"upstreams": upstreams} for n in range(5)}}
        config["roles"] = {"engineer": {"costLimit": {"month": 100}}, "guest": {}}
        gateway = running.enter_context(Gateway(folder, config, **settings))
        filler = multiprocessing.get_context("spawn").Process(target=fill, args=[gateway.env, count])
        filler.start()
        filler.join()
        print(f"{count:,} rows")
        time_pages(gateway)
        for options in COMMANDS:
            output = time_command(gateway, options)
            if "csv" not in options:
                totals = json.loads(output.read_text())
                assert sum(each["requests"] for each in totals) == count
                assert all(Decimal(each["cost"]) == each["input_tokens"] * PRICE for each in totals)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgresql", action="store_true", help="in place of SQLite")
    parser.add_argument("--rows", type=int, nargs="+", default=[100, 1_000_000])
    arguments = parser.parse_args()
    for rows in arguments.rows:
        measure(rows, arguments.postgresql)
