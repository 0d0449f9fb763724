"""One of the proxy's routes and methods as an OpenAPI operation."""

import re
from functools import cache
from importlib import metadata, resources
from typing import Any

import yaml
from django.conf import settings
from django.template import Context, Template
from drf_spectacular.openapi import AutoSchema

from cachecore.keys import MAX_POSITIONS
from gateway.ledger.wording import ROUTES
from gateway.proxy.client import MAX_BODY_BYTES
from gateway.site.openapi.bodies import REQUESTS, Schema, reference
from models_config.interfaces import Interface, Operation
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
