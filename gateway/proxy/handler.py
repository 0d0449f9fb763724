"""The lean ASGI handler: Django's URLconf and DRF's views, without middleware, signals or thread hops."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from django.http import HttpResponse
from django.urls import resolve

from gateway.interfaces.errors import ProxyError
from gateway.proxy import cors
from gateway.proxy.client import Client
from gateway.proxy.dispatch import Resources
from gateway.proxy.request import ProxyRequest
from gateway.proxy.views import error_response


async def handle(client: Client, resources: Resources) -> None:
    request = ProxyRequest(client, resources)
    view, arguments = _resolve(request.path)
    try:
        if cors.is_preflight(client.method, client.headers):
            await _answer_preflight(request)
        elif (response := await view(request, **arguments)) is not None:
            await send_response(client, response)
    finally:
        client.close()


async def send_response(client: Client, response: HttpResponse) -> None:
    headers = [(name.encode(), value.encode()) for name, value in response.items()]
    await client.respond(response.status_code, headers, response.content)


async def _answer_preflight(request: ProxyRequest) -> None:
    """A browser sends no key with it. `Client.begin` adds the headers that grant it."""
    try:
        cors.check_origin(request.client.headers[b"origin"])
        await request.client.respond(204, [], b"")
    except ProxyError as refusal:
        await send_response(request.client, error_response(refusal, request.apparent_interface))


@lru_cache(maxsize=512)
def _resolve(path: str) -> tuple[Callable[..., Any], dict[str, Any]]:
    match = resolve(path, "gateway.proxy.urls")
    return match.func, match.kwargs
