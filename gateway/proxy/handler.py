"""The lean ASGI handler: Django's URLconf and DRF's views, without middleware, signals or thread hops."""

from functools import lru_cache

from django.http import HttpResponse
from django.urls import Resolver404, ResolverMatch, resolve

from gateway.interfaces.errors import ProxyError, quoted
from gateway.proxy.client import Client
from gateway.proxy.exchange import Resources
from gateway.proxy.request import ProxyRequest
from gateway.proxy.views import error_response


async def handle(client: Client, resources: Resources) -> None:
    request = ProxyRequest(client, resources)
    try:
        if match := _resolve(request.path):
            response = await match.func(request, **match.kwargs)
        else:
            error = ProxyError(404, "unknown_url", f"There is no route {quoted(request.path)}.")
            response = error_response(error, request.apparent_interface)
        if response is not None:
            await send_response(client, response)
    finally:
        client.close()


async def send_response(client: Client, response: HttpResponse) -> None:
    headers = [(name.encode(), value.encode()) for name, value in response.items()]
    await client.respond(response.status_code, headers, response.content)


@lru_cache(maxsize=512)
def _resolve(path: str) -> ResolverMatch | None:
    try:
        return resolve(path, "gateway.proxy.urls")
    except Resolver404:
        return None
