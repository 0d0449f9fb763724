"""Makes the document, with an operation for each route and method of the proxy."""

import re
from functools import cache
from importlib import metadata, resources
from typing import Any

import yaml
from django.conf import settings
from django.template import Context, Template
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.openapi import AutoSchema
from rest_framework.request import Request

from cachecore.keys import MAX_POSITIONS
from gateway.ledger.wording import ROUTES
from gateway.management_api.urls import routes
from gateway.proxy.admission import presented_keys
from gateway.proxy.client import MAX_BODY_BYTES
from gateway.proxy.urls import prefixed
from gateway.site.openapi.bodies import REQUESTS, SCHEMAS, Schema, reference
from models_config.admin.examples import callable_by, examples_among
from models_config.interfaces import Interface, Operation
from models_config.models import ClientKey, Deployment, Installation
from models_config.snapshot import CachePolicy

JSON = "application/json"
_STREAMS = {Operation.CHAT, Operation.CREATE_MESSAGE, Operation.CREATE_RESPONSE, Operation.RETRIEVE_RESPONSE}
_BINDING = {Interface.RESPONSES, Interface.MESSAGES}  # Their requests can name stored state.


@cache
def words() -> Any:
    """What proxy.yaml says. All requests share the result, so none may change it."""
    facts = {"version": metadata.version("warmgate"), "has_admin": settings.ADMIN_ENABLED, "routes": ROUTES}
    facts |= {"interfaces": list(Interface), "policies": list(CachePolicy)}
    facts |= {"max_mib": MAX_BODY_BYTES >> 20, "max_positions": f"{MAX_POSITIONS:,}"}
    text = resources.files("gateway.site.openapi").joinpath("proxy.yaml").read_text("utf-8")
    return yaml.safe_load(Template(text).render(Context(facts, autoescape=False)))


class ProxyGenerator(SchemaGenerator):
    """Describes the proxy's routes, which are not in Django's root URLconf, and the management API's."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options | {"patterns": [*prefixed, *(routes if settings.ADMIN_ENABLED else ())]})  # type: ignore[no-untyped-call]

    def get_schema(self, request: Any = None, public: bool = False) -> Any:
        document, own = super().get_schema(request, public), words()["document"]  # type: ignore[no-untyped-call]
        for interface, example in examples_among(_known_to(request)).items():
            for operation in (path["post"] for path in document["paths"].values() if "post" in path):
                body = operation.get("requestBody", {}).get("content", {}).get(JSON, {})
                if body.get("schema") == REQUESTS[interface]["schema"]:
                    name = example.name or "YOUR-DEPLOYMENT"
                    body["example"] = {"model": name} | body["example"]
                    for parameter in (each for each in operation["parameters"] if each["in"] == "path"):
                        parameter["example"] = name
        components = {"schemas": SCHEMAS, "securitySchemes": words()["security_schemes"]}
        components = {kind: each | document["components"].get(kind, {}) for kind, each in components.items()}
        return document | own | {"paths": document["paths"] | own["paths"], "components": components}


def _known_to(request: Request | None) -> list[Deployment]:
    """The document is public, so it names only what a client key may call, or any deployment to staff."""
    if request is None:
        return []
    for sent in presented_keys({name.lower().encode(): value.encode() for name, value in request.headers.items()}):
        if (key := ClientKey.objects.filter(digest=Installation.digest_of(sent)).first()) and key.state == "active":
            return callable_by(key)
    return list(Deployment.objects.all()) if request.user and request.user.has_perm("ledger.view_request") else []


class ProxySchema(AutoSchema):
    """The views have no serializers to inspect, since bodies pass as bytes."""

    def get_operation(self, path: str, path_regex: str, path_prefix: str, method: str, registry: Any) -> Schema:
        provider, names = "Anthropic" if path.startswith("/anthropic/") else "OpenAI", re.findall(r"{(\w+)}", path)
        if operation := getattr(self.view, "operations", {}).get(method):
            own = _relayed(operation, provider)
        else:
            own = _models(provider if "/v1/" in path else "DIAL", provider, is_list=not names)
        in_path = [{"name": name, "in": "path", "required": True, "schema": {"type": "string"}} for name in names]
        return own | {
            "operationId": "_".join([method.lower(), *re.findall(r"\w+", path)]),
            "tags": [words()["azure_tag"]] if path.startswith("/openai/responses") else own["tags"],
            "security": words()["security"],
            "parameters": in_path + own.get("parameters", []),
        }


def _relayed(operation: Operation, provider: str) -> Schema:
    interface, has_body = operation.interface, "{id}" not in operation.tail
    content: Schema = {JSON: {"schema": {"type": "object"}}}
    if operation in _STREAMS:
        content["text/event-stream"] = {"schema": {"type": "string"}}
    impossible = (set() if has_body else {408, 413, 415}) | (set() if interface in _BINDING else {409})
    relayed = {"headers": words()["headers"]["relayed"]}
    responses = {
        "200": relayed | {"description": "The upstream's answer.", "content": content},
        **{str(status): _error(status, provider) for status in words()["errors"] if status not in impossible},
        "default": relayed | {"description": "An upstream's own error, with its status and body."},
    }
    own: Schema = words()["operations"][operation.ledger_name] | {"tags": [interface.label], "responses": responses}
    if has_body:
        own["parameters"] = words()["parameters"]["routing"] + words()["parameters"].get(provider, [])
        own["requestBody"] = {"required": True, "content": {JSON: REQUESTS[interface]}}
    return own


def _models(shape: str, provider: str, is_list: bool) -> Schema:
    is_paged = is_list and provider == "Anthropic"
    content = {JSON: {"schema": reference(f"{shape}Model{'List' * is_list}")}}
    found = {"description": "In the provider's shape.", "headers": words()["headers"]["usual"], "content": content}
    statuses = [400] * is_paged + [401] + [404] * (not is_list)
    return {
        **words()["operations"]["models" if is_list else "model"],
        "tags": ["Models"],
        "parameters": words()["parameters"]["paging"] if is_paged else [],
        "responses": {"200": found, **{str(status): _error(status, provider) for status in statuses}},
    }


def _error(status: int, provider: str) -> Schema:
    headers = words()["headers"].get(status, words()["headers"]["usual"])
    content = {JSON: {"schema": reference(f"{provider}Error")}}
    return {"description": words()["errors"][status], "headers": headers, "content": content}
