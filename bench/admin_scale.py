"""Times the support pages with a million entries and a million requests, and the proxy's latency meanwhile.

Usage: python -m bench.admin_scale. It needs redis-server on PATH and about 1 GB of memory.
With two arguments, DEPLOYMENTS and KEYS, it times the body check under such a configuration instead.
"""

import json
import re
import sqlite3
import statistics
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import httpx

from cachecore.store.layout import ENTRY_PREFIX, KEY_PREFIX
from tests.harness.gateway import ACCESS, ADMIN_PASSWORD, Deployment, Gateway, deployment_config
from tests.harness.processes import RedisServer
from tests.harness.provider import Provider
from tests.harness.samples import CHAT, prose

MILLION = 1_000_000
THREAD = ThreadPoolExecutor(1)
ENTRIES, REQUESTS = "/admin/cachecore/cacheentry/", "/admin/ledger/request/"
PREVIEW = "/admin/preview/preview/"
# Ten deployments of equal size, each warm on two upstreams.
FILL_REDIS = """for n = ARGV[1] + 0, ARGV[1] + 9999 do
  local warm = {{upstream = 'east', expires = 4e9}, {upstream = 'west', expires = 4e9}}
  local entry = {deployment = 'd' .. n % 10, interface = 'openaiResponses', project = 'search', warm = warm,
                 path = 'prefix.body.input[7]'}
  redis.call('SET', ARGV[2] .. redis.sha1hex(n) .. string.rep('0', 24), cjson.encode(entry), 'EX', 9999)
end"""


def fill_ledger(path: Path) -> None:
    """With copies of its first row, one for each second before it."""
    own = {"request_id": "printf('%032x', n)", "time": "datetime(time, (n - 1000001) || ' seconds')"}
    with sqlite3.connect(path, timeout=60) as database:
        columns = ", ".join(own.get(row[1], row[1]) for row in database.execute("PRAGMA table_info(ledger_request)"))
        database.execute(f"""INSERT INTO ledger_request
            WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers LIMIT {MILLION})
            SELECT {columns} FROM numbers, (SELECT * FROM ledger_request LIMIT 1)""")


def latency_during(work: Future, proxy: Deployment) -> str:
    latencies = []
    while not latencies or not work.done():
        latencies.append(proxy.turn(CHAT).raise_for_status().elapsed.total_seconds() * 1000)
        time.sleep(0.02)
    return f"median {statistics.median(latencies):.1f} ms, worst {max(latencies):.0f} ms"


def measure(admin: httpx.Client, proxy: Deployment, url: str, *, flush: bool = False) -> None:
    def visit() -> tuple[float, str]:
        began, form = time.perf_counter(), {"post": "yes", "csrfmiddlewaretoken": admin.cookies["warmgate_csrf"]}
        page = (admin.post(url, data=form) if flush else admin.get(url)).raise_for_status()
        while flush and "cursor" in page.url.params:
            page = admin.post(page.url, data=form).raise_for_status()
        return time.perf_counter() - began, page.text

    visiting = THREAD.submit(visit)
    latency = latency_during(visiting, proxy)
    seconds, text = visiting.result()
    said = re.search(r'(?:class="success">|id="extent">|id="count">\s*<h2>|<h1>(?=Request ))\s*([^<\n]+)', text)
    print(f"{'POST' if flush else 'GET'} {url}: {seconds:.2f} s. {said[1] if said else ''}")
    print(f"    proxy meanwhile: {latency}")


def logged_in(gateway: Gateway) -> httpx.Client:
    admin = httpx.Client(base_url=gateway.url, follow_redirects=True, timeout=120, trust_env=False)
    admin.get("/admin/login/")
    login = {"username": "admin", "password": ADMIN_PASSWORD, "csrfmiddlewaretoken": admin.cookies["warmgate_csrf"]}
    admin.post(f"/admin/login/?next={ENTRIES}", data=login)
    return admin


def main(folder: Path, provider: Provider, redis: RedisServer) -> None:
    for start in range(0, MILLION, 10_000):
        redis.client.eval(FILL_REDIS, 0, start, KEY_PREFIX + ENTRY_PREFIX)
    with Gateway(folder, {"models": {"live": deployment_config(provider, "live")}}, REDIS_URL=redis.url) as gateway:
        proxy = Deployment("live", gateway, provider)
        print("proxy alone:", latency_during(THREAD.submit(time.sleep, 10), proxy))
        fill_ledger(folder / "data" / "warmgate.sqlite3")
        admin = logged_in(gateway)
        for query in ("", "?user=nobody", "?user=nobody&project=search", f"?q={500_000:032x}"):
            measure(admin, proxy, REQUESTS + query)
        for query in ("", "?deployment=d1", "?deployment=none", "flush/", "flush/?deployment=d1"):
            measure(admin, proxy, ENTRIES + query)
        for query in ("?deployment=d1&upstream=east", "?deployment=d1", ""):
            measure(admin, proxy, f"{ENTRIES}flush/{query}", flush=True)


def body_checks(folder: Path, provider: Provider, redis: RedisServer, deployments: int, keys: int) -> None:
    """The best of three visits. Each check compares a conversation with one whose last message differs."""
    config = {
        "models": {f"d{n}": deployment_config(provider, f"d{n}") for n in range(deployments)},
        "keys": ACCESS["keys"] | {f"client-key-number-{n:020}": {"project": f"p{n // 50}"} for n in range(keys)},
    }
    with Gateway(folder, config, REDIS_URL=redis.url) as gateway:
        admin = logged_in(gateway)

        def report(title: str, visit: Callable[[], httpx.Response]) -> None:
            seconds = min(timeit.repeat(lambda: visit().raise_for_status(), number=1, repeat=3))
            print(f"{deployments:,} deployments and {keys:,} keys, {title}: {seconds:.2f} s", flush=True)

        for turns, tokens in ((1, 100), (100, 500), (20_000, 40)):
            said = [{"role": ("user", "assistant")[n % 2], "content": prose(tokens, n)} for n in range(2 * turns - 1)]
            one, other = ({"model": "d0", "messages": [*said, {"role": "user", "content": end}]} for end in "ab")
            Deployment("d0", gateway, provider).send(CHAT, one).raise_for_status()
            form = {"body": (None, json.dumps(one)), "second_body": (None, json.dumps(other))}
            form["csrfmiddlewaretoken"] = None, admin.cookies["warmgate_csrf"]
            report(f"two bodies of {len(form['body'][1]) / 1000:,.0f} KB", partial(admin.post, PREVIEW, files=form))
        report("the list of entries", partial(admin.get, ENTRIES))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, Provider() as provider, RedisServer(Path(name)) as redis:
        if sys.argv[1:]:
            body_checks(Path(name), provider, redis, *map(int, sys.argv[1:]))
        else:
            main(Path(name), provider, redis)
