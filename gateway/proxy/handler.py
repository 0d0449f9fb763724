"""The lean ASGI handler: Django's URLconf and DRF's views, without middleware, signals or thread hops."""

from functools import lru_cache

from django.urls import Resolver404, ResolverMatch, resolve

from gateway.interfaces.errors import ProxyError, quoted
from gateway.proxy.base_view import error_response
from gateway.proxy.client import Client, Receive, Scope, Send
from gateway.proxy.request import ProxyRequest
from gateway.server.worker import Worker


async def handle(scope: Scope, receive: Receive, send: Send) -> None:
    worker: Worker = scope["state"]["worker"]
    client = Client(scope, receive, send)
    request = ProxyRequest(scope["path"], client, worker)
    worker.open_requests += 1
    try:
        if match := _resolve(request.path):
            response = await match.func(request, **match.kwargs)
        else:
            error = ProxyError(404, "unknown_url", f"There is no route {quoted(request.path)}.")
            response = error_response(error, request.apparent_interface)
        if response is not None:
            headers = [(name.encode(), value.encode()) for name, value in response.items()]
            await client.respond(response.status_code, headers, response.content)
    finally:
        worker.open_requests -= 1
        client.stop_watching()


@lru_cache(maxsize=512)
def _resolve(path: str) -> ResolverMatch | None:
    try:
        return resolve(path, "gateway.proxy.urls")
    except Resolver404:
        return None
