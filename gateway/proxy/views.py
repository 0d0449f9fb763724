"""Asynchronous DRF views, and a request as they see it. Each authenticated request ends in one ledger row."""

import asyncio
import json
import logging
import math
import os
import time
import traceback
from collections.abc import Awaitable, Mapping
from functools import cached_property
from typing import Any, NamedTuple, cast

from django.http import HttpRequest, HttpResponse, QueryDict
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import APIException, Throttled
from rest_framework.permissions import IsAuthenticated
from rest_framework.request import Request
from rest_framework.views import APIView

from gateway.interfaces.errors import ProxyError, quoted
from gateway.ledger.accounts import Account
from gateway.ledger.rows import CLIENT_LEFT, Outcome, Row
from gateway.providers.base import Address
from gateway.proxy.admission import caller_of, presented_keys, without_key
from gateway.proxy.client import Client
from gateway.proxy.dispatch import Resources
from gateway.proxy.exchange import Exchange
from models_config.interfaces import Interface, Operation
from models_config.snapshot import Caller

logger = logging.getLogger(__name__)


class ProxyRequest(HttpRequest):
    """What the lean handler gives a view. Django's dictionaries are built only if something reads them."""

    def __init__(self, client: Client, resources: Resources) -> None:
        self.path = self.path_info = client.scope["path"]
        self.method = client.method
        self.client = client
        self.resources = resources

    @cached_property
    def META(self) -> dict[str, Any]:  # type: ignore[override]
        client, meta = self.client, {}
        for name, value in client.headers.items():
            variable = name.decode("latin-1").upper().replace("-", "_")
            if b"_" not in name:  # As in Django, so that such a header cannot pass for another.
                meta[variable if variable in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{variable}"] = value
        text = {name: value.decode("latin-1") for name, value in (meta | {"QUERY_STRING": client.query}).items()}
        return text | {"REMOTE_ADDR": (client.scope.get("client") or [""])[0]}

    @cached_property
    def GET(self) -> QueryDict:  # type: ignore[override]
        return QueryDict(self.client.query)

    @property
    def apparent_interface(self) -> Interface:
        """For a route that several interfaces share, or that does not exist."""
        if self.path.startswith("/openai/"):
            return Interface.CHAT
        if self.path.startswith(("/anthropic/", "/v1/messages")) or b"anthropic-version" in self.client.headers:
            return Interface.MESSAGES
        return Interface.CHAT


class KeyHolder(NamedTuple):
    """`request.user` in a proxy view, with what DRF's permissions and throttles read of a user."""

    caller: Caller
    is_authenticated: bool = True
    is_staff: bool = False

    @property
    def pk(self) -> str:
        return self.caller.project


class ClientKeyAuthentication(BaseAuthentication):
    """It needs only the headers, so a key is checked before the body is read."""

    def authenticate(self, request: Request) -> tuple[KeyHolder, None]:
        incoming = cast("ProxyRequest", request._request)
        return KeyHolder(caller_of(incoming.resources.config.snapshot, incoming.client.headers)), None


def json_response(document: object, status: int = 200, headers: Mapping[str, str] | None = None) -> HttpResponse:
    return HttpResponse(json.dumps(document), status=status, content_type="application/json", headers=headers)


def error_response(error: ProxyError, interface: Interface) -> HttpResponse:
    return json_response(error.body(interface), error.status, error.headers)


class ProxyView(APIView):
    """A handler returns a response, or None after it has relayed one itself.

    DRF's permissions and throttles apply. They run on the event loop, so they must not block or query.
    """

    authentication_classes = (ClientKeyAuthentication,)
    permission_classes = (IsAuthenticated,)
    http_method_names = ["get"]

    incoming: ProxyRequest
    account: Account
    ledger_name = ""
    exchange: Exchange | None = None

    def setup(self, request: HttpRequest, *args: Any, **kwargs: Any) -> None:
        """Django's and DRF's own steps make cycles, which would keep a request until a garbage collection."""
        self.incoming, self.args, self.kwargs = cast("ProxyRequest", request), args, kwargs
        self.request = Request(request, authenticators=self.get_authenticators())
        self.request.parser_context = {}

    def get_interface(self) -> Interface:
        return self.incoming.apparent_interface

    async def dispatch(self, request: HttpRequest, **kwargs: Any) -> HttpResponse | None:  # type: ignore[override]
        incoming, client, interface = self.incoming, self.incoming.client, self.get_interface()
        try:
            handler = self.get_handler()
            caller = cast("KeyHolder", self.request.user).caller
        except ProxyError as refusal:
            return error_response(refusal, interface)

        # The time comes first in the id, so that new rows land at the end of the ledger's index.
        arrived, response, error = time.time(), None, None
        row = Row(f"{int(arrived * 1000):012x}{os.urandom(10).hex()}", arrived, caller.project, interface)
        row.operation, row.user = self.ledger_name, without_key(incoming.resources.config.snapshot, client.user)
        self.account = Account(incoming.resources.accounts, row, caller)
        try:
            self.check_permissions(self.request)
            self.check_throttles(self.request)
            response = await handler(self.request, **kwargs)
        except (Exception, asyncio.CancelledError) as failure:
            if (error := self._as_error(failure)) and not client.status:
                response = error_response(error, interface)
        row.status = client.status or (response.status_code if response else CLIENT_LEFT)
        row.outcome, row.error = self._outcome(error), error.message if error else ""
        row.duration_ms = max(round((time.time() - arrived) * 1000), 0)
        self.account.close(client.headers)
        if response is not None:
            for name, value in self.account.budget_headers(row.deployment):
                response[name.decode()] = value
            response["x-warmgate-request-id"] = row.request_id
            if row.attempt_log:
                response["x-upstream-attempts"] = str(len(row.attempt_log))
        return response

    def get_handler(self) -> Any:
        client = self.incoming.client
        if client.headers.get(b"upgrade", b"").lower() == b"websocket":  # On this status Codex falls back at once.
            raise ProxyError(426, "websocket_not_supported", "WebSocket is not supported. Use HTTP.")
        if (method := client.method.lower()) not in self.http_method_names:
            allowed = ", ".join(self.allowed_methods)
            message = f"{client.method} is not allowed on {quoted(self.incoming.path)}. Use {allowed}."
            raise ProxyError(405, "method_not_allowed", message, {"allow": allowed})
        return getattr(self, method)

    def _as_error(self, failure: BaseException) -> ProxyError | None:
        """None if the client has left."""
        client = self.incoming.client
        if isinstance(failure, ProxyError):
            return failure.without(presented_keys(client.headers))
        if isinstance(failure, Throttled):
            wait = {"retry-after": str(math.ceil(getattr(failure, "wait", None) or 1))}
            return ProxyError(429, "rate_limit_exceeded", str(failure.detail), wait)
        if isinstance(failure, APIException):
            return ProxyError(failure.status_code, failure.default_code, str(failure.detail))
        if isinstance(failure, asyncio.CancelledError):
            message = "The gateway stopped before the answer was complete."
            return None if client.has_left else ProxyError(503, "shutting_down", message)
        # The exception's message is left out, because it might quote a prompt or a URL.
        frames, request_id = "".join(traceback.format_tb(failure.__traceback__)), self.account.row.request_id
        logger.error("Request %s failed with %s:\n%s", request_id, type(failure).__name__, frames)
        return ProxyError(500, "internal_error", f"The gateway failed. See {request_id} in its log.")

    def _outcome(self, error: ProxyError | None) -> Outcome:
        client, relayed = self.incoming.client, self.exchange and self.exchange.relayed
        if error and client.status:
            return Outcome.BROKEN
        if error:
            return Outcome.FAILED if self.account.row.attempt_log else Outcome.REFUSED
        if relayed and (answer := relayed.answer) and answer.is_complete:
            return Outcome.ANSWERED if answer.is_good else Outcome.FAILED
        return Outcome.ABANDONED if client.has_left else Outcome.ANSWERED


class RelayView(ProxyView):
    """A route that reaches an upstream."""

    operations: Mapping[str, Operation] = {}  # By the HTTP method.

    def get_interface(self) -> Interface:
        return next(iter(self.operations.values())).interface

    def post(self, request: Request, response_id: str = "", deployment: str | None = None) -> Awaitable[None]:
        client = self.incoming.client
        address = Address(self.operations[client.method], client.method, client.query, response_id, deployment)
        self.account.row.operation = address.operation.ledger_name
        self.exchange = Exchange(self.incoming.resources, client, address, self.account)
        return self.exchange.run()

    get = delete = post
