"""One workload, sent in real time through one gateway to fresh accounts."""

import asyncio
import contextlib
import json
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from random import Random
from typing import NamedTuple

import uvloop

from bench.gateways import MODELS, litellm_server
from bench.traffic import new_session
from tests.harness.accounts import Account
from tests.harness.gateway import PRICES, Gateway
from tests.harness.provider import Provider
from tests.harness.samples import CHAT, MESSAGES

POOL = "pool"
MAX_SENDS = 40
ACCOUNT = {"burst_seconds": 10, "first_output_seconds": 0.25, "seconds_per_fresh_token": 1 / 25_000}


class Answer(NamedTuple):
    seconds: float  # From the first send to the end of the answer, with every wait and repeat.
    was_refused: bool


class Outcome(NamedTuple):
    bill: float  # In plain input tokens.
    refused_share: float
    mean_seconds: float
    slowest_seconds: float
    upstream_refusals: int


class Trial:
    """Start one gateway or none, then call `run`."""

    def __init__(self, case, upstreams, **account_options):
        self.case, self.provider = case, Provider()
        self.accounts = self.provider.accounts[POOL] = defaultdict(lambda: Account(**ACCOUNT, **account_options))
        self._names = [f"account-{number}" for number in range(upstreams)]
        self._running = contextlib.ExitStack()

    def __enter__(self):
        self._running.enter_context(self.provider)
        self._folder = Path(self._running.enter_context(tempfile.TemporaryDirectory(prefix="warmgate-bill-")))
        self._upstreams = [self.provider.upstream(POOL, name) for name in self._names]
        self._urls = [upstream["baseUrl"] for upstream in self._upstreams]
        return self

    def __exit__(self, *_):
        self._running.close()

    def start_warmgate(self, workers=1):
        model = {"upstreams": self._upstreams, "pricing": PRICES}
        if self.case.interface is CHAT:  # These accounts charge nothing for a write on chat.
            model["pricing"] = PRICES | {"cacheWrite": PRICES["prompt"]}
        if self.case.adds_markers:
            model["cacheMarkers"] = "auto"
        config = {"models": {MODELS[self.case.interface]: model}}
        return self._start(Gateway(self._folder, config, "--workers", workers))

    def start_litellm(self, program):
        points = [{"location": "message", "role": "system"}, {"location": "message", "index": -1}]
        markers = {"cache_control_injection_points": points} if self.case.adds_markers else {}
        return self._start(litellm_server(program, self._folder, self._urls, **markers))

    def run(self, clients, seed):
        """Without a gateway, each request goes to an account that is drawn at random, and after a 429 to the others."""
        answers = uvloop.run(self._send_all(clients, Random(seed)))
        seconds = [answer.seconds for answer in answers]
        return Outcome(
            bill=sum(account.bill for account in self.accounts.values()),
            refused_share=statistics.mean(answer.was_refused for answer in answers),
            mean_seconds=statistics.mean(seconds),
            slowest_seconds=max(seconds),
            upstream_refusals=sum(account.refusals for account in self.accounts.values()),
        )

    def warnings(self):
        """Those in Warmgate's log."""
        lines = (line for path in self._folder.glob("gateway-*.log") for line in path.read_text().splitlines())
        return [line for line in lines if " WARNING " in line]

    def _start(self, server):
        self._urls = [self._running.enter_context(server).url]
        return server

    async def _send_all(self, clients, rng):
        async def converse(turns):
            answers = []
            for pause, data in turns:
                await asyncio.sleep(pause)
                answers.append(await self._send(session, data, rng))
            return answers

        encoded = [[(turn.pause, json.dumps(turn.body).encode()) for turn in turns] for turns in clients]
        # A server may close an idle connection just as a client ends its pause, so none is reused.
        async with new_session(force_close=True) as session:
            return [answer for answers in await asyncio.gather(*map(converse, encoded)) for answer in answers]

    async def _send(self, session, data, rng):
        """Like an SDK, it sleeps for a 429's Retry-After and sends again."""
        began, interface = time.monotonic(), self.case.interface
        for repeats in range(MAX_SENDS):
            waits = []
            for url in rng.sample(self._urls, len(self._urls)):
                async with session.post(url + interface.route, data=data) as response:
                    content = await response.read()
                if response.status == 200 and (b"message_stop" if interface is MESSAGES else b"[DONE]") in content:
                    return Answer(time.monotonic() - began, was_refused=repeats > 0)
                if response.status != 429:
                    raise RuntimeError(f"{url} answered {response.status}: {content[-300:]!r}")
                waits.append(float(response.headers.get("Retry-After", 1)))
            await asyncio.sleep(min(waits) + rng.random())
        raise RuntimeError(f"A request was refused {MAX_SENDS} times.")
