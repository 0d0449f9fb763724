"""A provider that answers as a test tells it to, and remembers what it was asked.

It is upstream U of deployment D at /D/U, and D's DIAL adapter at /D/adapter.
"""

import asyncio
import json
import threading
import time
from collections import defaultdict, deque
from dataclasses import dataclass, field

from aiohttp import web

from tests.harness import samples

KEY_PREFIX = "upstream-key-of-"
MODEL_RUNS = ("/chat/completions", "/responses", "/messages")


@dataclass
class Reply:
    """With no `body` and no `stream`, the usual answer for the status."""

    status: int = 200
    headers: dict = field(default_factory=dict)
    body: dict | bytes | None = None
    stream: list | None = None  # Bytes to send, seconds to sleep and threading.Events to wait for.
    after: float | threading.Event = 0  # What to wait for before the headers.
    drop: bool = False  # Break the connection: at the end of `stream`, or without one before the headers.


@dataclass
class Visit:
    upstream: str
    method: str
    path: str
    headers: dict
    body: bytes
    is_open: bool = True
    was_hung_up_on: bool = False

    @property
    def interface(self):
        if "/chat/completions" in self.path:
            return samples.CHAT
        if "/embeddings" in self.path:
            return samples.EMBEDDINGS
        return samples.MESSAGES if "/messages" in self.path else samples.RESPONSES

    def json(self):
        return json.loads(self.body)


def confirming(path, seconds=600, metadata=None):
    """An adapter's answer that says it cached the prefix up to `path`."""
    headers = {"X-DIAL-CACHE-BREAKPOINT-PATH": path, "X-DIAL-CACHE-EXPIRE-AT": str(int(time.time() + seconds))}
    if metadata:
        headers["X-DIAL-CACHE-EXTRA-METADATA"] = metadata
    return Reply(headers=headers)


class Provider:
    def __init__(self, tls=None):
        self.visits = defaultdict(list)
        self.scripts = defaultdict(deque)
        self.accounts = {}  # By deployment and then upstream, where they follow a provider's rules.
        self._tls = tls
        self._loop = asyncio.new_event_loop()

    def __enter__(self):
        self._loop.run_until_complete(self._listen())
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def upstream(self, deployment, name, **more):
        return {"id": name, "baseUrl": f"{self.url}/{deployment}/{name}", "key": KEY_PREFIX + name, **more}

    def choose_reply(self, deployment, visit):
        if script := self.scripts[deployment, visit.upstream]:
            return script.popleft()
        if deployment in self.accounts and visit.path.partition("?")[0].endswith(MODEL_RUNS):
            return self.accounts[deployment][visit.upstream].answer(visit.interface, visit.json())
        offered = visit.headers.get("x-dial-cache-breakpoint-path")
        return confirming(offered) if offered else Reply()

    async def _listen(self):
        server = web.Server(self._serve, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._tls, backlog=1024).start()
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _serve(self, request):
        _, deployment, upstream, path = request.rel_url.raw_path_qs.split("/", 3)
        headers = {name.lower(): ", ".join(request.headers.getall(name)) for name in request.headers}
        if upstream == "adapter":
            upstream = headers.get("x-upstream-key", "adapter").removeprefix(KEY_PREFIX)
        visit = Visit(upstream, request.method, f"/{path}", headers, await request.content.read())
        self.visits[deployment].append(visit)
        try:
            return await _perform(request, visit, self.choose_reply(deployment, visit))
        except (asyncio.CancelledError, ConnectionError):
            visit.was_hung_up_on = True
            raise
        finally:
            visit.is_open = False


async def _perform(request, visit, reply):
    await _wait(reply.after)
    body, stream = reply.body, reply.stream
    if body is None and stream is None:
        if reply.drop:
            request.transport.abort()
            return web.Response()
        body, stream = _usual(visit, reply.status)
    if stream is None:
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        return web.Response(
            status=reply.status, body=data, headers={"Content-Type": "application/json"} | reply.headers
        )
    response = web.StreamResponse(status=reply.status, headers={"Content-Type": "text/event-stream"} | reply.headers)
    await response.prepare(request)
    for step in stream:
        await (response.write(step) if isinstance(step, bytes) else _wait(step))
    if reply.drop:
        request.transport.close()
    return response


def _usual(visit, status):
    if status != 200:
        return {"error": {"type": "api_error", "message": f"{status} from {visit.upstream}"}}, None
    if visit.path.partition("?")[0].endswith("_tokens"):
        return {"input_tokens": 11}, None
    if b'"stream":true' in visit.body.replace(b" ", b""):
        return None, samples.events(visit.interface)
    return samples.whole(visit.interface), None


async def _wait(what):
    if isinstance(what, threading.Event):
        while not what.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    elif what:
        await asyncio.sleep(what)
