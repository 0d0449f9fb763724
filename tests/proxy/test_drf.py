"""DRF's own hooks on a proxy view, through the lean handler."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from rest_framework.permissions import BasePermission
from rest_framework.throttling import UserRateThrottle

from gateway.proxy.client import Client
from gateway.proxy.handler import handle
from gateway.proxy.own_routes import ModelsView
from gateway.proxy.views import RelayView
from models_config.encryption import digest_client_key
from models_config.interfaces import Interface
from models_config.snapshot import Caller


@pytest.fixture
def call():
    caller, results = Caller("search", frozenset(), None, False), []
    snapshot = SimpleNamespace(
        pepper=b"pepper",
        callers={digest_client_key(b"pepper", "client-key"): caller},
        services={interface: {} for interface in Interface},
    )
    accounts = SimpleNamespace(uncharged=results, record_soon=lambda: None)
    resources = SimpleNamespace(config=SimpleNamespace(snapshot=snapshot), accounts=accounts)

    def send_request(method, path, query=b"", headers=()):
        sent, headers = [], [(b"api-key", b"client-key"), *headers]

        async def send(message):
            sent.append(message)

        client = Client(
            {
                "method": method,
                "path": path,
                "query_string": query,
                "headers": headers,
                "state": {"connection": lambda: None},
            },
            None,
            send,
        )
        with ThreadPoolExecutor(1) as thread:  # Playwright may have a loop running in this one.
            thread.submit(asyncio.run, handle(client, resources)).result()
        assert results[-1].row.status == sent[0]["status"]
        return sent[0]["status"], dict(sent[0]["headers"]), json.loads(sent[1]["body"])

    return send_request


class BlueTeamOnly(BasePermission):
    message = "Only for the blue team."

    def has_permission(self, request, view):
        return "blue" in (request.headers.get("X-Team"), request.query_params.get("team"))


def test_a_permission_reads_headers_and_the_query_and_takes_effect(call, monkeypatch):
    for view in (ModelsView, RelayView):
        monkeypatch.setattr(view, "permission_classes", [BlueTeamOnly])
    assert call("GET", "/v1/models", headers=[(b"x-team", b"blue")])[0] == 200
    assert call("GET", "/v1/models", query=b"team=blue")[0] == 200
    status, _, body = call("POST", "/v1/messages", query=b"team=red")
    assert (status, body["error"]) == (403, {"type": "permission_error", "message": "Only for the blue team."})


def test_a_stock_throttle_takes_effect(call, monkeypatch):
    monkeypatch.setattr(ModelsView, "throttle_classes", [type("Once", (UserRateThrottle,), {"rate": "1/min"})])
    assert call("GET", "/v1/models")[0] == 200
    status, headers, _ = call("GET", "/v1/models")
    assert (status, headers[b"retry-after"]) == (429, b"60")
