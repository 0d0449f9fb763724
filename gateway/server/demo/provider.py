"""The simulated upstreams. Each has a prompt cache of its own and no model: it answers with what the cache did."""

import asyncio
import contextlib
import re
import time
from enum import StrEnum
from typing import Any

from aiohttp import web

from cachecore.shapes import as_list
from cachecore.simulation.provider import Arrival, PromptCache
from gateway.interfaces.usage import Usage, dig
from gateway.server.demo.launch import MODELS, Model
from gateway.translation.answer import Expected
from gateway.translation.chat_answer import ChatWriter
from gateway.translation.messages_answer import MessagesWriter
from gateway.translation.responses_answer import ResponsesWriter
from models_config.interfaces import Interface

MISHAP_HEADER = "X-Simulate"
MAX_BODY_BYTES = 129 << 20
MAX_STORED_RESPONSES = 1000
SECONDS_PER_EVENT = 0.004
WRITERS = {Interface.CHAT: ChatWriter, Interface.MESSAGES: MessagesWriter, Interface.RESPONSES: ResponsesWriter}


class Mishap(StrEnum):
    """What a request can ask to befall it on an upstream where it is warm."""

    RATE_LIMIT = "rate-limit"
    EVICTION = "eviction"


class SimulatedUpstream:
    def __init__(self, name: str, model: Model) -> None:
        self._name, self._model, self._cache = name, model, PromptCache()
        self._stored: dict[str, list[Any]] = {}  # The items behind each response id.

    async def serve(self, request: web.Request) -> web.StreamResponse:
        route = request.path.removeprefix(f"/{self._name}")
        if route == "/v1/models":
            return web.json_response({"object": "list", "data": [{"id": self._model.name, "object": "model"}]})
        counted = re.sub("/(count|input)_tokens$", "", route)
        if not (interface := next((each for each in WRITERS if each.route == counted), None)):
            return _error(404, "not_found_error", f"{self._name} does not simulate this route.")
        body = await request.json()
        if interface is Interface.RESPONSES:
            if (previous := body.get("previous_response_id")) and previous not in self._stored:
                return _error(404, "not_found_error", f"{self._name} has no such response.")
            body["input"] = [*self._stored.get(previous, ()), *as_list(body.get("input"))]
        arrival = Arrival.of(time.time(), interface, body)
        if counted == route:
            return await self._answer(request, body, arrival)
        kind = {"object": "response.input_tokens"} if interface is Interface.RESPONSES else {}
        return web.json_response({"input_tokens": arrival.tokens} | kind)

    async def _answer(self, request: web.Request, body: dict[str, Any], arrival: Arrival) -> web.StreamResponse:
        interface, now, tokens, prefixes = arrival.interface, arrival.seconds, arrival.tokens, arrival.prefixes
        if interface is Interface.MESSAGES:  # It caches up to its last marker, and OpenAI's interfaces everything.
            marked = max((arrival.prompt.keys.sizes[at] for at in arrival.prompt.keys.breakpoints()), default=0)
            prefixes = {digest: size for digest, size in prefixes.items() if size <= marked}
        mishap = request.headers.get(MISHAP_HEADER)
        read = 0 if mishap == Mishap.EVICTION else self._cache.readable_tokens(prefixes, now)
        if mishap == Mishap.RATE_LIMIT and read:
            return _error(429, "rate_limit_error", "A simulated rate limit.", {"Retry-After": "1"})
        self._cache.keep(prefixes, now, self._model.cache_seconds)

        verdict = "hit" if read * 2 >= tokens else "miss"
        text = f"Cache {verdict}: {self._name} had {read} of your {tokens} input tokens in its cache."
        words = re.findall(r"\S+\s*", text)[: body.get("max_tokens")]
        is_streamed, shows_usage = bool(body.get("stream")), bool(dig(body, "stream_options", "include_usage"))
        writer = WRITERS[interface](Expected(interface, interface, self._model.name, "", is_streamed, shows_usage, {}))
        writer.usage = Usage(tokens, read, self._cache.readable_tokens(prefixes, now) - read, output=len(words))
        for word in words:
            writer.text(word)
        writer.end("end")
        if interface is Interface.RESPONSES and body.get("store") is not False:
            self._stored[writer.whole()["id"]] = [*body["input"], {"role": "assistant", "content": text}]
            if len(self._stored) > MAX_STORED_RESPONSES:
                del self._stored[next(iter(self._stored))]
        return await _stream(request, writer.events) if is_streamed else web.json_response(writer.whole())


def provider_application() -> web.Application:
    application = web.Application(client_max_size=MAX_BODY_BYTES)
    for model in MODELS:
        for name in model.upstreams:
            application.router.add_route("*", f"/{name}/{{route:.*}}", SimulatedUpstream(name, model).serve)
    return application


async def _stream(request: web.Request, events: list[bytes]) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    with contextlib.suppress(ConnectionError):
        await response.prepare(request)
        for event in events:
            await response.write(event)
            await asyncio.sleep(SECONDS_PER_EVENT)
    return response


def _error(status: int, kind: str, message: str, headers: dict[str, str] | None = None) -> web.Response:
    """The clients of all three interfaces can read this shape."""
    body = {"type": "error", "error": {"type": kind, "message": message}}
    return web.json_response(body, status=status, headers=headers)
