"""Translates without a gateway, and reads the result as the vendors' own SDKs do."""

import contextlib
import itertools
import json
import pickle
from unittest import mock

import anthropic
import httpx2
import openai

from gateway.interfaces import DIALECTS
from gateway.interfaces.base import EventReader
from gateway.proxy.translating import TranslatingClient
from gateway.translation.bodies import Task, translate
from tests.harness.gateway import KEY
from tests.harness.refusals import refusals
from tests.harness.samples import CHAT, MESSAGES, RESPONSES, conversation, sse, usage

DIRECTIONS = list(itertools.permutations((CHAT, MESSAGES, RESPONSES), 2))
IMAGE = "data:image/png;base64,aW1hZ2U="
SCHEMA = {"type": "object", "properties": {"pier": {"type": "string"}, "hour": {"type": "integer"}}}


def translated(client, upstream, body, model="m", **task):
    return translate(
        json.dumps({"model": "asked", **body}).encode(), Task(client.main_operation, upstream, model, **task)
    )


def sent(client, upstream, body, model="m", **task):
    """The upstream's body, which must be one that its vendor takes."""
    document = json.loads(translated(client, upstream, body, model, **task).body.data)
    assert refusals(upstream, document) == []
    return document


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


def chat_call(call_id="c1", arguments="{}", name="tide"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def chat_result(call_id="c1", content="Low."):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def use(call_id="c1", name="tide", **given):
    return {"type": "tool_use", "id": call_id, "name": name, "input": given}


def result(call_id="c1", content="Low.", **more):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **more}


def tool(interface, name="tide", schema=SCHEMA, **more):
    if interface is MESSAGES:
        return {"name": name, "input_schema": schema, **more}
    function = {"name": name, "parameters": schema, **more}
    return {"type": "function", **({"function": function} if interface is CHAT else function)}


def chat_stream(*deltas, finish="stop", counts=None):
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": finish}]
    chunks = [*({"choices": [each]} for each in choices), {"choices": [], "usage": counts or usage(CHAT)}]
    return [*(sse(chunk | {"model": "m"}, named=False) for chunk in chunks), b"data: [DONE]\n\n"]


class Recorder:
    """A client whose connection takes only every other write at once."""

    has_left = False

    def __init__(self):
        self.status, self.headers, self.body, self._is_free = None, {}, b"", itertools.cycle((True, False))
        self.sizes_apart = []

    async def run_apart(self, work, data, *arguments):
        """Shares no object with the caller, like a helper process."""
        self.sizes_apart.append(len(data))
        return pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(work))(data, *arguments)))

    async def begin(self, status, headers):
        self.status, self.headers = status, {name.decode(): value.decode() for name, value in headers}

    async def write(self, data):
        self.body += data

    def write_at_once(self, data):
        self.body += data if (is_free := next(self._is_free)) else b""
        return is_free

    async def finish(self, data=b""):
        self.body += data

    async def respond(self, status, headers, body):
        await self.begin(status, headers)
        self.body += body

    @property
    def events(self):
        return [json.loads(line[6:]) for line in self.body.split(b"\n") if line.startswith(b"data: {")]

    def json(self):
        return json.loads(self.body)


def relayed(client, upstream, answer, body=None, *, status=200, headers=(), stream=None, model="m", **task):
    """What the client gets of a whole answer, or of a list of a stream's chunks."""
    stream = isinstance(answer, list) if stream is None else stream
    options = {"stream_options": {"include_usage": True}} if client is CHAT and stream else {}
    request = {"stream": stream, **options, **(body or conversation(client))}
    recorder, reader = Recorder(), DIALECTS[upstream].reader(upstream.main_operation)
    expected = translated(client, upstream, request, model, **task).answer
    wrapper, events = TranslatingClient(recorder, expected, reader), EventReader(reader)

    async def relay():
        if not isinstance(answer, list):
            data = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
            reader.read_body(data)
            return await wrapper.respond(status, list(headers), data)
        await wrapper.begin(status, [(b"content-type", b"text/event-stream"), *headers])
        for chunk in answer:
            events.feed(chunk)
            if not wrapper.write_at_once(chunk):
                await wrapper.write(chunk)
        events.end()
        return await wrapper.finish()

    # Nothing here waits, so it needs no event loop.
    with mock.patch("gateway.proxy.translating.run_apart", recorder.run_apart), contextlib.suppress(StopIteration):
        relay().send(None)
        raise AssertionError("The relay waited.")
    return recorder


def read_by_sdk(client, recorder):
    """The final answer, as a dict. The SDKs' stream helpers insist on a well-formed sequence of events."""
    response = httpx2.Response(recorder.status, headers=recorder.headers, content=recorder.body)
    http = httpx2.Client(transport=httpx2.MockTransport(lambda _: response), trust_env=False)
    vendor = anthropic.Anthropic if client is MESSAGES else openai.OpenAI
    sdk = vendor(api_key="none", base_url="http://127.0.0.1", http_client=http, max_retries=0)
    return ask_sdk(sdk, client, {"model": "m", **conversation(client)}, "stream" in recorder.headers["content-type"])


def ask_sdk(sdk, client, body, stream):
    route = sdk.messages if client is MESSAGES else sdk.responses if client is RESPONSES else sdk.chat.completions
    if not stream:
        return route.create(**body).to_dict()
    with route.stream(**body) as events:
        final = {CHAT: "get_final_completion", MESSAGES: "get_final_message", RESPONSES: "get_final_response"}
        return getattr(events, final[client])().model_dump(exclude_none=True, warnings=False)


def ask(deployment, client, body, stream=False):
    vendor, path = (anthropic.Anthropic, "anthropic") if client is MESSAGES else (openai.OpenAI, "openai/v1")
    http = httpx2.Client(verify=False)  # It needs no TLS, and loading the certificates takes 35 ms.
    with vendor(base_url=f"{deployment.gateway.url}/{path}", api_key=KEY, http_client=http, max_retries=0) as sdk:
        return ask_sdk(sdk, client, {"model": deployment.name, **body}, stream)
