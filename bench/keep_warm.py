"""What `keepWarm` saves on one account, against the best fixed number of refreshes in hindsight.

The policy runs on a virtual clock. With --live the same requests also go through a real gateway, on a faster clock.
"""

import argparse
import math
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

from bench.bill.workloads import request, skewed, text
from cachecore.keep_warm import MAX_STEPS, Estimator
from cachecore.simulation.lifetimes import Account
from cachecore.simulation.provider import Arrival, PromptCache, Setting
from tests.harness.gateway import PRICES, Deployment, Gateway, deployment_config
from tests.harness.provider import Provider
from tests.harness.samples import MESSAGES

LIVE_LIFETIME = 4  # These seconds stand for five minutes.

# A workload is a list of clients, and a client a list of (minute, body).


def conversation(rng, system, minutes):
    said = [text(rng, skewed(rng, 1500, 6000))]
    for minute in minutes:
        yield minute, request(MESSAGES, system, said, marked=True)
        said = [*said, text(rng, 20), text(rng, skewed(rng, 100, 1000))]


def agents(rng):
    """Agents with one system prompt work in spurts. Their people answer after some minutes, or not at all."""

    def minutes():
        now = rng.uniform(0, 120)
        while now < 180:
            for _ in range(rng.randint(2, 6)):
                yield (now := now + rng.uniform(0.2, 0.6))
            now += rng.lognormvariate(math.log(6), 0.9) if rng.random() < 0.8 else math.inf

    system = text(rng, 1200)
    return [list(conversation(rng, system, minutes())) for _ in range(60)]


def one_offs(rng):
    """Tasks of one or two turns, which never come back."""
    starts = (rng.uniform(0, 180) for _ in range(400))
    return [list(conversation(rng, text(rng, 2000), [start, start + 0.5][: rng.randint(1, 2)])) for start in starts]


def periodic(rng):
    """Jobs that each ask a new question about a long document, every 6 to 20 minutes."""

    def job(document, period):
        for number in range(int(180 / period)):
            yield period * (number + 0.5), request(MESSAGES, document, [text(rng, 80)], marked=True)

    return [list(job(text(rng, 6000), rng.uniform(6, 20))) for _ in range(10)]


def mixed(rng):
    return [*agents(rng), *one_offs(rng), *periodic(rng)]


WORKLOADS = {each.__name__: each for each in (agents, one_offs, periodic, mixed)}


class FixedRule(Account):
    def __init__(self, setting, refreshes):
        super().__init__(setting)
        self.refreshes = refreshes

    def pays(self, series, returns):
        return series.step <= self.refreshes


def arrivals(clients):
    found = (Arrival.of(minute * 60, MESSAGES, body) for client in clients for minute, body in client)
    return sorted(found, key=lambda arrival: arrival.seconds)


def bills(account, requests):
    for arrival in requests:
        account.send(arrival)
    return account.close()


def estimated_saving(setting, requests):
    """What the ledger would book for them while `keepWarm` is off."""
    estimator, used, cached, reused, total = Estimator(), PromptCache(), PromptCache(), PromptCache(), 0
    for arrival in requests:
        now, prefixes = arrival.seconds, arrival.prefixes
        known, read, reread = (each.readable_tokens(prefixes, now) for each in (used, cached, reused))
        total += estimator.add(
            "",
            lifetime=setting.cache_seconds,
            idle=now - used[used.longest(prefixes, now)][1] if known else None,
            read=arrival.tokens * setting.read_price,
            known_read=known * setting.read_price,
            lost=(known - read) * (setting.write_price - setting.read_price),
            reread=reread / max(known, 1),
        )
        reused.keep([each for each in prefixes if used.longest([each], now)], now, 3600)
        used.keep(prefixes, now, 3600, note=now)
        cached.keep(prefixes, now, setting.cache_seconds)
    return total


def measure(name, seed, setting):
    requests = arrivals(WORKLOADS[name](Random(seed)))
    learned = bills(Account(setting), requests)
    fixed, count = min((bills(FixedRule(setting, n), requests).keep_warm, n) for n in range(MAX_STEPS + 1))
    direct = learned.direct
    print(
        f"{name}, {len(requests):,} requests, times the direct bill: keepWarm {learned.keep_warm / direct:.3f},"
        f" estimated while off {1 - estimated_saving(setting, requests) / direct:.3f},"
        f" the best fixed rule ({count}) {fixed / direct:.3f}, cacheTtl 1h {learned.long_ttl / direct:.3f}",
        flush=True,
    )


def measure_live(name, seed, workers):
    """One gateway gets the traffic twice at once: for a deployment with `keepWarm`, and for one without."""
    clients, rules = WORKLOADS[name](Random(seed)), {"seconds": LIVE_LIFETIME, "longSeconds": 12 * LIVE_LIFETIME}

    def play(deployment, client):
        for minute, body in client:
            time.sleep(max(start + minute / 5 * LIVE_LIFETIME - time.time(), 0))
            deployment.send(MESSAGES, body | {"model": deployment.name}).raise_for_status()

    with tempfile.TemporaryDirectory() as folder, Provider() as provider:
        models = {
            each: deployment_config(provider, each, {"A": {}}, cacheRules=rules, **fields)
            for each, fields in {"off": {}, "on": {"keepWarm": "auto"}}.items()
        }
        with (
            Gateway(Path(folder), {"models": models}, "--workers", workers) as gateway,
            ThreadPoolExecutor(2 * len(clients)) as pool,
        ):
            both = [Deployment(each, gateway, provider) for each in models]
            off, on = (each.follow_rules(lifetime_scale=LIVE_LIFETIME / 300)["A"] for each in both)
            start = time.time() + 1
            for playing in [pool.submit(play, each, client) for client in clients for each in both]:
                playing.result()
            time.sleep(MAX_STEPS * LIVE_LIFETIME)  # The refreshes after the last request count too.
            rows = gateway.logged_rows()

    def share(column):
        return sum(float(row[column] or 0) for row in rows) / float(PRICES["prompt"]) / off.bill

    print(
        f"{name}, live: keepWarm {on.bill / off.bill:.3f}, estimated while off {1 - share('keep_warm_would_save'):.3f},"
        f" with {len(on.charges) - len(off.charges):,} refreshes",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m bench.keep_warm", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"default: all of {', '.join(WORKLOADS)}")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--read-price", type=float, default=0.1)
    parser.add_argument("--live", action="store_true", help="it takes 4 minutes for each workload, and reads cost 0.1")
    parser.add_argument("--workers", type=int, default=1)
    args = parser.parse_args()
    for workload in args.workloads or WORKLOADS:
        measure(workload, args.seed, Setting(read_price=args.read_price))
        if args.live:
            measure_live(workload, args.seed, args.workers)
