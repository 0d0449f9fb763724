"""An asynchronous DRF view that ends every authenticated request in one ledger row."""

import asyncio
import json
import logging
import traceback
from typing import Any, cast

from django.http import HttpRequest, HttpResponse
from rest_framework.views import APIView

from gateway.interfaces import DIALECTS
from gateway.interfaces.errors import ProxyError, quoted
from gateway.ledger.rows import CLIENT_LEFT, Outcome, Row
from gateway.proxy.auth import ClientKeyAuthentication, presented_keys
from gateway.proxy.request import ProxyRequest
from models_config.interfaces import Interface
from models_config.snapshot import Caller

logger = logging.getLogger(__name__)


def json_response(document: object, status: int = 200) -> HttpResponse:
    return HttpResponse(json.dumps(document), status=status, content_type="application/json")


def error_response(error: ProxyError, interface: Interface) -> HttpResponse:
    response = json_response(DIALECTS[interface].error_body(error), error.status)
    for name, value in error.headers.items():
        response[name] = value
    return response


class ProxyView(APIView):
    """A handler returns a response, or None after it has relayed one itself."""

    authentication_classes = (ClientKeyAuthentication,)
    permission_classes = ()
    parser_classes = ()
    http_method_names = ["get", "post", "delete"]

    incoming: ProxyRequest
    caller: Caller
    row: Row

    def get_interface(self) -> Interface:
        return self.incoming.apparent_interface

    async def dispatch(self, request: HttpRequest, **kwargs: Any) -> HttpResponse | None:  # type: ignore[override]
        self.incoming = cast("ProxyRequest", request)
        self.request = self.initialize_request(request)
        try:
            handler = self._handler()
            self.caller = cast("Caller", self.request.user)
        except ProxyError as error:
            return error_response(error, self.get_interface())

        self.row = Row.begin(self.caller.project, self.get_interface())
        try:
            response = await handler(self.request, **kwargs)
        except (Exception, asyncio.CancelledError) as error:
            response = self._answer_failure(error)
        else:
            self.row.outcome = self.row.outcome or Outcome.ANSWERED
        self.row.status = self.incoming.client.status or (response.status_code if response else CLIENT_LEFT)
        self.incoming.worker.accounts.close(self.row)
        if response is not None:
            response["x-warmgate-request-id"] = self.row.request_id
        return cast("HttpResponse | None", response)

    def _handler(self) -> Any:
        client = self.incoming.client
        if client.headers.get(b"upgrade", b"").lower() == b"websocket":  # On this status Codex falls back at once.
            raise ProxyError(426, "websocket_not_supported", "WebSocket is not supported. Use HTTP.")
        method = client.method.lower()
        if method not in self.http_method_names or not hasattr(self, method):
            allowed = ", ".join(self.allowed_methods)
            message = f"{client.method} is not allowed on {quoted(self.incoming.path)}. Use {allowed}."
            raise ProxyError(405, "method_not_allowed", message, {"allow": allowed})
        return getattr(self, method)

    def _answer_failure(self, failure: BaseException) -> HttpResponse | None:
        client, row = self.incoming.client, self.row
        if isinstance(failure, asyncio.CancelledError) and client.has_left:
            row.outcome = row.outcome or Outcome.ABANDONED
            return None
        if isinstance(failure, ProxyError):
            error = failure.without(presented_keys(client.headers))
        elif isinstance(failure, asyncio.CancelledError):
            error = ProxyError(503, "shutting_down", "The gateway stopped before the answer was complete.")
        else:
            # Without the exception's message, which might quote a prompt or a URL.
            frames = "".join(traceback.format_tb(failure.__traceback__))
            logger.error("Request %s failed with %s:\n%s", row.request_id, type(failure).__name__, frames)
            error = ProxyError(500, "internal_error", f"The gateway failed. See {row.request_id} in its log.")
        row.error = error.message
        row.outcome = Outcome.BROKEN if client.status else Outcome.FAILED if row.attempts else Outcome.REFUSED
        if client.status:
            return None
        response = error_response(error, self.get_interface())
        if row.attempts:
            response["x-upstream-attempts"] = str(row.attempts)
        return response
