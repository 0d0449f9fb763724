"""The 404 for a path that is no route. Most come from a base URL with a part too many or too few."""

import re
from typing import Any

from django.http import HttpRequest, HttpResponse
from rest_framework.request import Request

from gateway.interfaces.errors import ProxyError, quoted
from gateway.proxy.request import ProxyRequest
from gateway.proxy.views import ProxyView, error_response
from models_config.interfaces import Interface, Operation

_ENDINGS = {
    operation.interface.route.removeprefix("/v1") + operation.tail: operation
    for operation in Operation
    if "{id}" not in operation.tail
}
_HOST = re.compile(rb"[\w.:\[\]-]{1,255}")


class UnknownRouteView(ProxyView):
    """A request with a good key gets a ledger row. Any other gets the same answer without one."""

    ledger_name = "unknown_route"

    def get_interface(self) -> Interface:
        operation = _meant_by(self.incoming.path)
        return operation.interface if operation else super().get_interface()

    async def dispatch(self, request: HttpRequest, **kwargs: Any) -> HttpResponse | None:  # type: ignore[override]
        response = await super().dispatch(request)
        if response is not None and response.status_code == 401:
            return error_response(unknown_route(self.incoming), self.get_interface())
        return response

    def get_handler(self) -> Any:
        return self._refuse

    async def _refuse(self, request: Request) -> None:
        raise unknown_route(self.incoming)


def unknown_route(request: ProxyRequest) -> ProxyError:
    host = request.client.headers.get(b"host", b"")
    origin = f"{request.client.scope['scheme']}://{host.decode()}" if _HOST.fullmatch(host) else ""
    openai, anthropic = f"{origin}/openai/v1", f"{origin}/anthropic"
    if operation := _meant_by(request.path):
        interface = operation.interface
        base_url = anthropic if interface is Interface.MESSAGES else openai
        advice = f"Use the base URL {base_url}, which leads to {interface.prefixed_route}{operation.tail}."
    else:
        advice = f"The base URL is {openai} for OpenAI's clients, and {anthropic} for Anthropic's."
    return ProxyError(404, "unknown_url", f"There is no route {quoted(request.path)}. {advice}")


def _meant_by(path: str) -> Operation | None:
    path = path.lower().rstrip("/")
    return next((operation for ending, operation in _ENDINGS.items() if path.endswith(ending)), None)
