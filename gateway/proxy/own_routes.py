"""The routes that reach no upstream: a key's own spend, the models that it may call, and any path that is no route."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from django.http import HttpRequest, HttpResponse
from rest_framework.request import Request

from gateway.interfaces.errors import ProxyError, malformed, quoted
from gateway.ledger.rows import user_name
from gateway.proxy.views import ProxyRequest, ProxyView, error_response, json_response
from models_config.interfaces import Interface, Operation
from models_config.snapshot import Snapshot, resolve_alias

MAX_PER_PAGE = 1000

_ENDINGS = {
    operation.interface.route.removeprefix("/v1") + operation.tail: operation
    for operation in Operation
    if "{id}" not in operation.tail
}
_HOST = re.compile(rb"[\w.:\[\]-]{1,255}")


class OwnKeyView(ProxyView):
    """`GET /v1/key`: what the holder of a client key may know of it."""

    ledger_name = "key"

    async def get(self, request: Request) -> HttpResponse:
        user = self.incoming.client.user or user_name(request.GET.get("user", ""))
        described = await self.incoming.resources.accounts.describe_key(self.account.caller, user)
        return json_response(described, headers={"cache-control": "no-store"})


class ModelsView(ProxyView):
    """In the shape of the provider whose client seems to be asking."""

    ledger_name = "list_models"

    async def get(self, request: Request, deployment: str | None = None) -> HttpResponse:
        snapshot = self.incoming.resources.config.snapshot
        if deployment is None:
            names = sorted({name for each in self.interfaces() for name in self._names_on(snapshot, each)})
            return json_response(self.page(names, {name: text for name, text in request.query_params.items() if text}))
        service = next(filter(None, (snapshot.service(each, deployment) for each in self.interfaces())), None)
        if not (service and snapshot.may_call(self.account.caller, service.deployment)):
            raise ProxyError(404, "model_not_found", f"This key may call no deployment named {quoted(deployment)}.")
        return json_response(self.describe(service.matched_name or service.deployment))

    def interfaces(self) -> Collection[Interface]:
        return [each for each in Interface if (each is Interface.MESSAGES) == self._is_for_anthropic]

    def describe(self, name: str) -> dict[str, Any]:
        if self._is_for_anthropic:
            return {"id": name, "type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"}
        return {"id": name, "object": "model", "created": 0, "owned_by": "warmgate"}

    def page(self, names: list[str], query: dict[str, Any]) -> dict[str, Any]:
        if not self._is_for_anthropic:
            return {"object": "list", "data": [self.describe(name) for name in names]}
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
            "data": [self.describe(name) for name in page],
            "has_more": len(page) < len(names),
            "first_id": page[0] if page else None,
            "last_id": page[-1] if page else None,
        }

    def _names_on(self, snapshot: Snapshot, interface: Interface) -> Iterator[str]:
        """A pattern stands for the names that the price catalog knows, or for itself if there are none."""
        for name, service in snapshot.services[interface].items():
            if snapshot.may_call(self.account.caller, name):
                known = (each for each in service.known_names if resolve_alias(snapshot.aliases, each) == name)
                yield from known if service.known_names else [name]

    @property
    def _is_for_anthropic(self) -> bool:
        return self.get_interface() is Interface.MESSAGES


class DialModelsView(ModelsView):
    """DIAL Core's fields beside OpenAI's, since OpenAI's and Azure's clients ask at /openai/models too."""

    kind = "model"

    def get_interface(self) -> Interface:
        return Interface.CHAT

    def interfaces(self) -> Collection[Interface]:
        return list(Interface)

    def describe(self, name: str) -> dict[str, Any]:
        snapshot = self.incoming.resources.config.snapshot
        services, deployment = snapshot.services, resolve_alias(snapshot.aliases, name)
        served = {each: services[each][deployment] for each in Interface if deployment in services[each]}
        rules = [service.body_rules for interface, service in served.items() if interface.node_order]
        return super().describe(name) | {
            "object": self.kind,
            "model": name,
            "display_name": name,
            "reference": name,
            "owner": "organization-owner",
            "status": "succeeded",
            "created_at": 0,
            "updated_at": 0,
            "lifecycle_status": "generally-available",
            "interfaces": list(served),
            "features": {
                "cache": any(each.cache_supported for each in rules),
                "auto_caching": any(each.auto_caching_supported for each in rules),
            },
            "capabilities": {
                "scale_types": ["standard"],
                "chat_completion": Interface.CHAT in served,
                "embeddings": Interface.EMBEDDINGS in served,
                **dict.fromkeys(("completion", "fine_tune", "inference"), False),
            },
        }


class DialDeploymentView(DialModelsView):
    kind = "deployment"

    def get_handler(self) -> Any:
        if self.incoming.method == "POST":  # A name may have slashes, so `/deployments/gpt/completions` arrives here.
            raise unknown_route(self.incoming)
        return super().get_handler()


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
    """Most come from a base URL with a part too many or too few."""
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
