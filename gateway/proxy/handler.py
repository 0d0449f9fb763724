"""The lean ASGI handler: Django's URLconf and DRF's views, without middleware, signals or thread hops."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from django.http import HttpResponse
from django.urls import resolve

from gateway.interfaces.errors import ProxyError, quoted
from gateway.proxy.client import Client
from gateway.proxy.dispatch import Resources
from gateway.proxy.views import ProxyRequest, error_response


async def handle(client: Client, resources: Resources) -> None:
    request = ProxyRequest(client, resources)
    view, arguments = _resolve(request.path)
    try:
        if not client.is_preflight:
            if (response := await view(request, **arguments)) is not None:
                await send_response(client, response)
        elif (
            client.has_allowed_origin
        ):  # A browser sends no key with it. `Client.begin` adds the headers that grant it.
            await client.respond(204, [], b"")
        else:
            message = f"The origin {quoted(client.headers[b'origin'])} is not in WARMGATE_CORS_ORIGINS."
            refusal = ProxyError(403, "origin_not_allowed", message)
            await send_response(client, error_response(refusal, request.apparent_interface))
    finally:
        client.close()


async def send_response(client: Client, response: HttpResponse) -> None:
    headers = [(name.encode(), value.encode()) for name, value in response.items()]
    await client.respond(response.status_code, headers, response.content)


@lru_cache(maxsize=512)
def _resolve(path: str) -> tuple[Callable[..., Any], dict[str, Any]]:
    match = resolve(path if path.startswith("/") else "/", "gateway.proxy.urls")  # HTTP also allows `*`.
    return match.func, match.kwargs
