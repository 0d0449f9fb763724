"""The calls that test an upstream. Pure."""

import json
import re
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any
from urllib.parse import urlsplit, urlunsplit

from gateway.providers.base import Address
from gateway.providers.headers import Headers, for_upstream, forwardable
from models_config.interfaces import Interface, Operation
from models_config.snapshot import Service, Target

_MESSAGES = [{"role": "user", "content": "Say OK."}]
_SHORT_REQUESTS: dict[Interface, dict[str, Any]] = {
    Interface.CHAT: {"messages": _MESSAGES, "max_completion_tokens": 16},
    Interface.RESPONSES: {"input": _MESSAGES, "max_output_tokens": 16, "store": False},
    Interface.MESSAGES: {"messages": _MESSAGES, "max_tokens": 16},
}
# Azure's dated API lists models at /openai/models, not under a deployment.
_ROUTE = re.compile(r"((?<=/openai)/deployments/[^/]+)?/(chat/completions|responses|messages)/?$")


class Kind(Enum):
    MODEL_LIST = auto()
    TOKEN_COUNT = auto()
    NO_PROMPT = auto()  # Every server refuses it, but how it does tells of the URL and the key.
    REAL = auto()


@dataclass(frozen=True)
class Probe:
    kind: Kind
    method: str
    url: str = field(repr=False)
    headers: Headers = field(repr=False)
    body: bytes = b""


def free_probes(service: Service, target: Target) -> list[Probe]:
    """The most telling first. The next is for a server that does not have it."""
    probes = []
    parts = urlsplit(target.url)
    if service.adapter is None and _ROUTE.search(parts.path):
        url = urlunsplit(parts._replace(path=_ROUTE.sub("/models", parts.path)))
        probes.append(Probe(Kind.MODEL_LIST, "GET", url, _headers(service, target, has_body=False)))
    if service.interface is Interface.MESSAGES:
        probes.append(_post(Kind.TOKEN_COUNT, Operation.COUNT_TOKENS, service, target, {"messages": _MESSAGES}))
    return [*probes, _post(Kind.NO_PROMPT, service.interface.main_operation, service, target, {})]


def real_probe(service: Service, target: Target) -> Probe:
    return _post(Kind.REAL, service.interface.main_operation, service, target, _SHORT_REQUESTS[service.interface])


def model_name(service: Service) -> str:
    return service.override_name or service.deployment


def _post(kind: Kind, operation: Operation, service: Service, target: Target, fields: dict[str, Any]) -> Probe:
    headers = _headers(service, target, has_body=True)
    body = json.dumps({"model": model_name(service), **fields}).encode()
    return Probe(kind, "POST", Address(operation).to_call(service, target), headers, body)


def _headers(service: Service, target: Target, *, has_body: bool) -> Headers:
    version = {b"anthropic-version": b"2023-06-01"} if service.interface is Interface.MESSAGES else {}
    forwarded = forwardable([], {**version, **service.default_headers}, has_body=has_body)
    return for_upstream(forwarded, service, target, [])
