"""Conversations that go through whichever node is ready, as behind a load balancer, and check every byte."""

import asyncio
import random
import re
from collections import Counter

import aiohttp

from models_config.interfaces import Interface
from tests.harness.samples import RESPONSES, conversation

DEPLOYMENT = "chaos"
STEADY_UPSTREAM = "C"  # Stored state cannot fail over, so it is made where no fault comes.
FAILURE_EVENT = re.compile(rb'(event: (error|response\.failed)\n)?data: [^\n]*"error"[^\n]*\n\n')


class Clients:
    def __init__(self, session, provider, nodes):
        self.outcomes = Counter()
        self.request_ids = set()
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
        chance, interface = random.Random(number), list(Interface)[number % 3]
        keeps_state, previous, turn = interface is RESPONSES and number % 2, None, 0
        while not self.is_over:
            await asyncio.sleep(chance.uniform(0, 1))
            turn += 1
            subject = f"client {number}, conversation {turn // 10}. " * 10
            body = conversation(interface, turn % 10 + 1, subject, model=DEPLOYMENT, stream=True)
            body["stream_options"] = {"include_usage": True}
            headers = {"x-tag": f"{number}.{turn}"} | ({"x-will-leave": "1"} if chance.random() < 0.03 else {})
            if keeps_state and previous:
                body["previous_response_id"] = previous
            elif keeps_state:
                headers["X-UPSTREAM-ID"] = STEADY_UPSTREAM
            try:
                outcome, received = await self._ask(chance.choice(self._ready).url + interface.route, body, headers)
            except aiohttp.ClientError as error:
                outcome, received = f"FAILED with {type(error).__name__}", b""
            self.outcomes[outcome] += 1
            if made := re.search(rb'"(resp_\w+)"', received):
                previous = made[1].decode()

    async def _ask(self, url, body, headers):
        received = b""
        async with self._session.post(url, json=body, headers=headers) as response:
            self.request_ids.add(response.headers["X-Warmgate-Request-Id"])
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
