"""The simulated upstreams. Each has a prompt cache of its own and no model: it answers with what the cache did."""

import asyncio
import contextlib
import time
import uuid
from collections import OrderedDict
from enum import StrEnum
from functools import partial
from typing import Any

from aiohttp import web

from gateway.server.demo.launch import MODELS, Model
from gateway.server.demo.prompt_cache import Prefix, PromptCache, read_prompt
from gateway.server.demo.replies import REPLIES, Reply
from models_config.interfaces import Interface

MISHAP_HEADER = "X-Simulate"
MAX_BODY_BYTES = 129 << 20
MAX_STORED_RESPONSES = 10_000
SECONDS_PER_EVENT = 0.004


class Mishap(StrEnum):
    """What a request can ask to befall it on an upstream where it is warm."""

    RATE_LIMIT = "rate-limit"
    EVICTION = "eviction"


class SimulatedUpstream:
    def __init__(self, name: str, model: Model) -> None:
        self._name = name
        self._model = model
        self._cache = PromptCache(model.cache_seconds)
        self._stored: OrderedDict[str, list[Prefix]] = OrderedDict()  # The history behind each response id.

    def routes(self) -> list[web.RouteDef]:
        root, messages, responses = f"/{self._name}", Interface.MESSAGES, Interface.RESPONSES
        return [
            *(web.post(root + each.route, partial(self._answer, each)) for each in Interface.conversational()),
            web.post(f"{root}{messages.route}/count_tokens", partial(self._count_tokens, messages)),
            web.post(f"{root}{responses.route}/input_tokens", partial(self._count_tokens, responses)),
            web.get(f"{root}/v1/models", self._list_models),
            web.route("*", root + "/{rest:.*}", self._not_simulated),
        ]

    async def _answer(self, interface: Interface, request: web.Request) -> web.StreamResponse:
        body: dict[str, Any] = await request.json()
        previous = body.get("previous_response_id") if interface is Interface.RESPONSES else None
        if previous and previous not in self._stored:
            return _error(404, "not_found_error", f"{self._name} has no such response.")
        prompt = read_prompt(body, interface, self._stored[previous] if previous else ())
        now = time.time()
        mishap = request.headers.get(MISHAP_HEADER)
        if mishap == Mishap.RATE_LIMIT and self._cache.warm_tokens(prompt, now):
            return _error(429, "rate_limit_error", "A simulated rate limit.", {"Retry-After": "1"})
        if mishap == Mishap.EVICTION:
            self._cache.evict(prompt)

        tokens = self._cache.process(prompt, now)
        verdict = "hit" if tokens.read * 2 >= tokens.input else "miss"
        text = f"Cache {verdict}: {self._name} had {tokens.read} of your {tokens.input} input tokens in its cache."
        reply = REPLIES[interface](uuid.uuid4().hex, int(now), {"model": self._model.name} | body, text, tokens)
        if interface is Interface.RESPONSES:
            self._stored[reply.whole()["id"]] = [prompt.whole, prompt.whole.then("assistant", text)]
            if len(self._stored) > MAX_STORED_RESPONSES:
                self._stored.popitem(last=False)
        return await _stream(request, reply) if body.get("stream") else web.json_response(reply.whole())

    async def _count_tokens(self, interface: Interface, request: web.Request) -> web.Response:
        count = {"input_tokens": read_prompt(await request.json(), interface).whole.tokens}
        return web.json_response(
            count if interface is Interface.MESSAGES else count | {"object": "response.input_tokens"}
        )

    async def _list_models(self, request: web.Request) -> web.Response:
        return web.json_response({"object": "list", "data": [{"id": self._model.name, "object": "model"}]})

    async def _not_simulated(self, request: web.Request) -> web.Response:
        return _error(404, "not_found_error", f"{self._name} does not simulate this route.")


def provider_application() -> web.Application:
    application = web.Application(client_max_size=MAX_BODY_BYTES)
    for model in MODELS:
        for name in model.upstreams:
            application.add_routes(SimulatedUpstream(name, model).routes())
    return application


async def _stream(request: web.Request, reply: Reply) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    with contextlib.suppress(ConnectionError):
        await response.prepare(request)
        for event in reply.events():
            await response.write(event.encode())
            await asyncio.sleep(SECONDS_PER_EVENT)
    return response


def _error(status: int, kind: str, message: str, headers: dict[str, str] | None = None) -> web.Response:
    """The clients of all three interfaces can read this shape."""
    body = {"type": "error", "error": {"type": kind, "message": message}}
    return web.json_response(body, status=status, headers=headers)
