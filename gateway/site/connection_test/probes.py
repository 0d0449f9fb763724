"""The calls that test an upstream, and what their answers mean. The words are ours, since theirs may quote a key."""

import asyncio
import json
import re
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit, urlunsplit

from cachecore.routing.verdicts import Fault
from gateway.interfaces import DIALECTS
from gateway.interfaces.base import SAY_OK
from gateway.interfaces.json_text import Body, members
from gateway.interfaces.parsing import LOCATED, ParsedRequest
from gateway.providers.base import Address, Outgoing, Provider, provider_for
from gateway.providers.headers import forwardable
from gateway.providers.http import HttpCall, UpstreamClient, UpstreamError, UpstreamResponse
from models_config.interfaces import Interface, Operation
from models_config.snapshot import Service, Target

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


class Verdict(NamedTuple):
    state: Literal["works", "unsure", "fails"]
    text: str


def judge(kind: Kind, status: int, answer: Any, service: Service, target: Target) -> Verdict:
    """`answer` is the body as JSON, or None if it is none."""
    who = subject(service)
    if status < 300:
        if not isinstance(answer, dict | list):
            return Verdict("fails", f"{who} answered, but not with JSON. Is the URL that of a web page?")
        return _judge_success(kind, answer, service, target)
    if status < 400:
        return Verdict("fails", f"{who} redirects ({status}), which Warmgate never follows. Enter the final URL.")
    if status == 401:
        return Verdict("fails", _refused_key(service, target))
    if status in (402, 429):
        return Verdict("fails", f"The account is rate-limited or out of credit ({status}).")
    if status == 403:
        return Verdict("fails", "Access was denied (403). Check the key, what it may do, and the provider's IP rules.")
    if status in (404, 405):
        advice = f"Check the URL, and that the provider has this interface and the model “{model_name(service)}”."
        return Verdict("fails", f"{who} has nothing at this address ({status}). {advice}")
    if status >= 500:
        return Verdict("fails", f"{who} was reached, but failed ({status}). Try again later.")
    if kind is Kind.REAL:
        advice = f"Check the key, and that the provider knows the model “{model_name(service)}”."
        return Verdict("fails", f"{who} refused the request ({status}). {advice}")
    return Verdict("unsure", f"{who} answers, but no free call could check it further. Send a real request to be sure.")


def subject(service: Service) -> str:
    return "The adapter" if service.adapter else "The server"


def _judge_success(kind: Kind, answer: Any, service: Service, target: Target) -> Verdict:
    connected = "Connected, and the key was accepted." if target.key else "Connected, without a key."
    if kind is Kind.REAL:
        return Verdict("works", f"{connected} The model answered.")
    if kind is Kind.MODEL_LIST and _lacks(answer, model_name(service)):
        note = f"Its model list lacks “{model_name(service)}”, which is fine for an alias or an Azure deployment."
        return Verdict("works", f"{connected} {note}")
    return Verdict("works", connected)


def _lacks(listing: Any, model: str) -> bool:
    models = listing.get("data") if isinstance(listing, dict) and not listing.get("has_more") else None
    return isinstance(models, list) and not any(isinstance(each, dict) and each.get("id") == model for each in models)


def _refused_key(service: Service, target: Target) -> str:
    if not target.key:
        return "A key is needed (401), and none is stored."
    if service.adapter or target.auth_header:
        return "The key was refused (401). Enter it again."
    return "The key was refused (401). Enter it again, or check the key header: Azure needs api-key."


FREE_SECONDS = 15
REAL_SECONDS = 45
MAX_ANSWER_BYTES = 8 << 20

_TRY_THE_NEXT = (403, 404, 405, 501)  # A key may be allowed to call a model and not to list them.


async def check_all(pairs: Sequence[tuple[Service, Target]], *, real: bool) -> list[Verdict]:
    client = UpstreamClient()
    try:
        return await asyncio.gather(*(_check(client, service, target, real) for service, target in pairs))
    finally:
        await client.close()


async def _check(client: UpstreamClient, service: Service, target: Target, real: bool) -> Verdict:
    provider = provider_for(service, target)
    probes = [real_probe(provider)] if real else free_probes(provider)
    seconds = min(REAL_SECONDS if real else FREE_SECONDS, service.timeouts.headers)
    try:
        async with asyncio.timeout(seconds):
            for kind, call in probes:  # noqa: B007
                status, answer = await _send(client, call, service)
                if status not in _TRY_THE_NEXT:
                    break
    except TimeoutError:
        return Verdict("fails", f"{subject(service)} did not answer in {seconds:g} seconds.")
    except UpstreamError as error:
        is_unreachable = error.failure.fault is Fault.UNREACHABLE
        advice = "Check the URL's scheme, host and port." if is_unreachable else "Does it expect https?"
        return Verdict("fails", f"{subject(service)} {error.reason}. {advice}")
    return judge(kind, status, answer, service, target)


async def _send(client: UpstreamClient, call: HttpCall, service: Service) -> tuple[int, Any]:
    response = await client.send(call, service.timeouts.connect)
    try:
        return response.status, await _json_of(response) if response.status < 300 else None
    finally:
        response.close()


async def _json_of(response: UpstreamResponse) -> Any:
    body = bytearray()
    while chunk := await response.read():
        body += chunk
        if len(body) > MAX_ANSWER_BYTES:
            return None
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None
