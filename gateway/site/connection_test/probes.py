"""The calls that test an upstream. Pure."""

import json
import re
from enum import Enum, auto
from typing import Any
from urllib.parse import urlsplit, urlunsplit

from gateway.interfaces import DIALECTS
from gateway.interfaces.base import SAY_OK
from gateway.interfaces.json_text import Body, members
from gateway.interfaces.parsing import LOCATED, ParsedRequest
from gateway.providers.base import Address, Outgoing, Provider
from gateway.providers.headers import forwardable
from gateway.providers.http import HttpCall
from models_config.interfaces import Interface, Operation
from models_config.snapshot import Service

# Azure's dated API lists models at /openai/models, not under a deployment.
_ROUTE = re.compile(r"((?<=/openai)/deployments/[^/]+)?/(chat/completions|responses|messages)/?$")


class Kind(Enum):
    MODEL_LIST = auto()
    TOKEN_COUNT = auto()
    NO_PROMPT = auto()  # Every server refuses it, but how it does tells of the URL and the key.
    REAL = auto()


def free_probes(provider: Provider) -> list[tuple[Kind, HttpCall]]:
    """The most telling first. The next is for a server that does not have it."""
    interface, parts = provider.service.interface, urlsplit(provider.target.url)
    empty = _post(provider, interface.main_operation, {})
    probes = []
    if provider.service.adapter is None and _ROUTE.search(parts.path):
        url = urlunsplit(parts._replace(path=_ROUTE.sub("/models", parts.path)))
        headers = [header for header in empty.headers if header[0] != b"content-type"]
        probes.append((Kind.MODEL_LIST, HttpCall("GET", url, headers)))
    if interface is Interface.MESSAGES:
        probes.append((Kind.TOKEN_COUNT, _post(provider, Operation.COUNT_TOKENS, {"messages": SAY_OK})))
    return [*probes, (Kind.NO_PROMPT, empty)]


def real_probe(provider: Provider) -> tuple[Kind, HttpCall]:
    interface = provider.service.interface
    return Kind.REAL, _post(provider, interface.main_operation, DIALECTS[interface].short_request)


def model_name(service: Service) -> str:
    return service.override_name or service.deployment


def _post(provider: Provider, operation: Operation, fields: dict[str, Any]) -> HttpCall:
    service = provider.service
    data = json.dumps({"model": model_name(service), **fields}).encode()
    request = ParsedRequest(service.deployment, Body.locating(LOCATED, data, members(data)), model_name(service))
    version = {b"anthropic-version": b"2023-06-01"} if service.interface is Interface.MESSAGES else {}
    headers = forwardable([], {**version, **service.default_headers}, has_body=True)
    return provider.build(Outgoing(Address(operation), headers, request), [])
