"""The deployments that a key may call, in each provider's shape."""

from typing import Any

from django.http import HttpResponse
from rest_framework.request import Request

from gateway.interfaces.errors import ProxyError, malformed, quoted
from gateway.proxy.views import ProxyView, json_response
from models_config.interfaces import Interface

MAX_PER_PAGE = 1000


class ModelsView(ProxyView):
    ledger_name = "list_models"

    async def get(self, request: Request, deployment: str | None = None) -> HttpResponse:
        snapshot = self.incoming.resources.config.snapshot
        for_anthropic = self.get_interface() is Interface.MESSAGES
        interfaces = [Interface.MESSAGES] if for_anthropic else [Interface.CHAT, Interface.RESPONSES]
        served = {name for interface in interfaces for name in snapshot.services[interface]}
        names = sorted(name for name in served if snapshot.may_call(self.caller, name))
        if deployment is None:
            query = {name: value for name, value in request.query_params.dict().items() if value}
            return json_response(_anthropic_page(names, query) if for_anthropic else _openai_list(names))
        if deployment not in names:
            raise ProxyError(404, "model_not_found", f"This key may call no deployment named {quoted(deployment)}.")
        return json_response(_anthropic_model(deployment) if for_anthropic else _openai_model(deployment))


def _openai_model(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "warmgate"}


def _openai_list(names: list[str]) -> dict[str, Any]:
    return {"object": "list", "data": [_openai_model(name) for name in names]}


def _anthropic_model(name: str) -> dict[str, Any]:
    return {"id": name, "type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"}


def _anthropic_page(names: list[str], query: dict[str, str]) -> dict[str, Any]:
    text = query.get("limit", str(MAX_PER_PAGE))
    if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= MAX_PER_PAGE):
        raise malformed(f"'limit' must be from 1 to {MAX_PER_PAGE}, not {quoted(text)}.")
    if "before_id" in query:
        names = [name for name in names if name < query["before_id"]]
        page = names[-int(text) :]
    else:
        names = [name for name in names if name > query.get("after_id", "")]
        page = names[: int(text)]
    return {
        "data": [_anthropic_model(name) for name in page],
        "has_more": len(page) < len(names),
        "first_id": page[0] if page else None,
        "last_id": page[-1] if page else None,
    }
