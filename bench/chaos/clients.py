"""Conversations that go through whichever node is ready, as behind a load balancer, and check every byte."""

import asyncio
import itertools
import random
import re
from collections import Counter

import aiohttp

from bench.chaos.upstreams import POISONS
from models_config.interfaces import Interface
from tests.harness.gateway import OTHER_KEY, bearer
from tests.harness.samples import RESPONSES, conversation

DEPLOYMENT = "chaos"
STEADY_UPSTREAM = "C"  # Stored state cannot fail over, so it is made where no fault comes.
PATIENCE_SECONDS = 8
MAX_SENDS = 3  # The SDKs send a request that timed out twice more.
FAILURE_EVENT = re.compile(rb'(event: (error|response\.failed)\n)?data: [^\n]*"error"[^\n]*\n\n')


class Clients:
    def __init__(self, session, provider, nodes):
        self.outcomes = Counter()
        self.request_ids = set()
        self.timeouts = 0  # Each has a ledger row whose id no client saw.
        self.poison_statuses = Counter()
        self.turns_on_healthy = Counter()  # By whether the conversation stayed.
        self.has_every_pin = True
        self.is_over = False
        self._session, self._provider, self._nodes = session, provider, nodes
        self._ready = list(nodes)

    async def watch_nodes(self):
        async def is_ready(node):
            try:
                async with self._session.get(f"{node.url}/health") as response:
                    return response.status == 200
            except aiohttp.ClientError:
                return False

        while not self.is_over:
            self._ready = [node for node in self._nodes if await is_ready(node)]
            await asyncio.sleep(0.3)

    async def converse(self, number):
        rng, interface = random.Random(number), Interface.conversational()[number % 3]
        keeps_state, previous, turn = interface is RESPONSES and number % 2, None, 0
        home = None
        while not self.is_over:
            await asyncio.sleep(rng.uniform(0, 1))
            turn += 1
            subject = f"client {number}, conversation {turn // 10}. " * 10
            body = conversation(interface, turn % 10 + 1, subject, model=DEPLOYMENT, stream=True)
            body["stream_options"] = {"include_usage": True}
            headers = {"x-tag": f"{number}.{turn}"} | ({"x-will-leave": "1"} if rng.random() < 0.03 else {})
            if keeps_state and previous:
                body["previous_response_id"] = previous
            elif keeps_state:
                headers["X-UPSTREAM-ID"] = STEADY_UPSTREAM
            outcome, received, upstream = await self._ask(interface, body, headers, rng)
            self.outcomes[outcome] += 1
            if home and turn % 10 and self.has_every_pin and home not in self._provider.ever_faulty:
                self.turns_on_healthy["stayed" if upstream == home else "moved"] += 1
            home = upstream
            if made := re.search(rb'"(resp_\w+)"', received):
                previous = made[1].decode()

    async def send_poison(self):
        """Another project's client sends requests that every upstream fails, each three times as an SDK would."""
        rng = random.Random("poison")
        for number, (poison, interface) in enumerate(
            itertools.cycle(itertools.product(POISONS, Interface.conversational()))
        ):
            body = conversation(interface, 1, f"poison {number}", model=DEPLOYMENT, stream=True)
            headers = bearer(OTHER_KEY) | {"x-tag": "poison", "x-poison": poison}
            for _ in range(MAX_SENDS):
                if self.is_over:
                    return
                if response := await self._open(interface, body, headers, rng):
                    async with response:
                        await response.read()
                    self.poison_statuses[response.status] += 1
            await asyncio.sleep(0.3)

    async def _open(self, interface, body, headers, rng):
        """Returns None if the client gave up waiting."""
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                url = rng.choice(self._ready).url + interface.route
                response = await self._session.post(url, json=body, headers=headers)
        except TimeoutError:
            self.timeouts += 1
            return None
        self.request_ids.add(response.headers["X-Warmgate-Request-Id"])
        return response

    async def _ask(self, interface, body, headers, rng):
        """Returns the outcome, the bytes of the answer and its upstream."""
        try:
            for repeats in range(MAX_SENDS):
                if repeats:  # The SDKs pause this long before they send again.
                    await asyncio.sleep(2**repeats / 4 * rng.uniform(0.75, 1))
                if response := await self._open(interface, body, headers, rng):
                    async with response:
                        return *await self._read(response, headers), response.headers.get("X-Warmgate-Upstream")
        except aiohttp.ClientError as error:
            return f"FAILED with {type(error).__name__}", b"", None
        return "FAILED with three timeouts", b"", None

    async def _read(self, response, headers):
        received = b""
        if response.status != 200:
            return f"FAILED with {response.status}", b""
        sent, is_whole = self._provider.answers.pop(headers["x-tag"], (None, False))
        async for piece in response.content.iter_any():
            received += piece
            if "x-will-leave" in headers and received == sent:
                response.close()
                return "left by the client", received
        if is_whole and received == sent:
            return "whole", received
        if sent and not is_whole and received.startswith(sent) and FAILURE_EVENT.fullmatch(received, len(sent)):
            return "cut by the upstream, and told so", received
        return "FAILED with a corrupt stream", received
