"""The admin's test of an upstream. It is here because it calls out with the proxy's own client and headers.

A verdict says what an answer proves, and no more. Its words are ours, since an upstream's may quote a key.
"""

import asyncio
import contextlib
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import cache
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from django.contrib import admin
from django.contrib.auth.decorators import permission_required
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.template.response import TemplateResponse

from cachecore.routing import verdicts
from cachecore.routing.verdicts import Fault
from gateway.interfaces import DIALECTS
from gateway.interfaces.base import SAY_OK
from gateway.interfaces.errors import masked
from gateway.interfaces.json_text import json_or_none
from gateway.interfaces.parsing import ParseTask, parse_request
from gateway.interfaces.usage import count, dig
from gateway.providers import can_count, provider_for
from gateway.providers.base import Address, Outgoing, Provider
from gateway.providers.concessions import LATEST_VERSION, VERSION_HEADER
from gateway.providers.credentials import new_keeper
from gateway.providers.headers import forwardable
from gateway.providers.http import HttpCall, UpstreamClient, UpstreamError
from gateway.proxy.attempts import Attempt
from models_config.interfaces import Interface, Operation
from models_config.loading import services_of
from models_config.models import Deployment, Installation
from models_config.snapshot import AuthType, BodyRules, Format, Service, Target

FREE_SECONDS = 15
REAL_SECONDS = 45
MAX_LIST_BYTES = 8 << 20

_TRY_THE_NEXT = (403, 404, 405, 501)  # A key may be allowed to call a model and not to list or count.
# Azure's dated API lists models at /openai/models, not under a deployment.
_ROUTE = re.compile(r"((?<=/openai)/deployments/[^/]+)?/(chat/completions|responses|embeddings)/?$")
_TO_BE_SURE = "Send a real request to be sure."
_CREDENTIALS = {
    AuthType.KEY: "key",
    AuthType.FILE: "key in the file",
    AuthType.AWS: "AWS signature",
    AuthType.GOOGLE: "Google token",
    AuthType.ENTRA: "Entra token",
}
_ANSWER_FIELDS = {
    Interface.CHAT: "choices",
    Interface.RESPONSES: "output",
    Interface.MESSAGES: "content",
    Interface.EMBEDDINGS: "data",
}


class Kind(Enum):
    TOKEN_COUNT = auto()
    MODEL_LIST = auto()
    NO_PROMPT = auto()  # Every server refuses it, but how it does tells of the URL and the key.
    REAL = auto()


class Verdict(NamedTuple):
    state: Literal["works", "connected", "unsure", "fails"]  # Only a model's answer shows that an interface works.
    text: str
    call: str = ""  # Its method and URL, with secrets masked. Empty if the upstream was not called.


class Finding(NamedTuple):
    upstream: str
    verdict: Verdict
    interfaces: list[str]


@permission_required("models_config.change_upstream", raise_exception=True)
def connection_test(request: HttpRequest, pk: int) -> HttpResponse:
    """A GET calls nobody. A POST tests a deployment's upstreams, or the one that it names."""
    deployment = get_object_or_404(Deployment.objects.prefetch_related("upstreams"), pk=pk)
    only, real = request.POST.get("upstream", ""), "real" in request.POST
    findings = None
    if request.method == "POST":
        names = [each.name for each in deployment.upstreams.all() if only in ("", each.name)]
        if only and not names:
            raise Http404
        findings = findings_for(services_of(deployment, Installation.objects.get()).values(), names, real)
    working = {each.upstream for each in findings or () if each.verdict.state in ("works", "connected")}
    failing = {each.upstream for each in findings or () if each.verdict.state == "fails"}
    context = admin.site.each_context(request) | {
        "title": "Test upstreams",
        "subtitle": deployment.name,
        "opts": deployment._meta,
        "original": deployment,
        "only": only,
        "findings": findings,
        "differs_by_interface": bool(working & failing),
    }
    return TemplateResponse(request, "admin/models_config/deployment/connection_test.html", context)


def findings_for(services: Iterable[Service], upstream_names: Sequence[str], real: bool) -> list[Finding]:
    """Tests the named upstreams, or with no names all. It reads no database, so the services need not be saved.

    Interfaces for which an upstream got the same call, and fared alike, share a finding.
    """
    pairs = ((service, target) for service in services for target in service.targets)
    providers = [_provider(*pair) for pair in pairs if not upstream_names or pair[1].id in upstream_names]
    found: dict[str, dict[Verdict, list[str]]] = {name: {} for name in upstream_names}
    # A loop of its own, in this request's thread, so that the proxy's loop is spared the TLS set-up.
    for provider, verdict in zip(providers, asyncio.run(_check_all(providers, real)), strict=True):
        found.setdefault(provider.target.id, {}).setdefault(verdict, []).append(provider.service.interface.label)
    no_url: dict[Verdict, list[str]] = {Verdict("fails", "It has no URL for any of the deployment's interfaces."): []}
    return [Finding(name, *each) for name, by_verdict in found.items() for each in (by_verdict or no_url).items()]


def _provider(service: Service, target: Target) -> Provider:
    """A pattern is tested with a name that it matches."""
    if service.known_names:
        matched = service.known_names[-1].removeprefix(service.deployment.removesuffix("*"))
        target = replace(target, model=target.model.replace("*", matched))
    return provider_for(service, target)


async def _check_all(providers: list[Provider], real: bool) -> list[Verdict]:
    client, keeper_for = UpstreamClient(), cache(new_keeper)
    checks: dict[tuple[str, Interface], asyncio.Task[Verdict]] = {}
    # The interfaces that are translated into one share its call.
    for provider in sorted(providers, key=lambda each: bool(each.target.translated_to)):
        # A token that the proxy still holds would say nothing of a key that was since revoked.
        provider.keeper = keeper_for(provider.target.auth, provider.target.key)
        if (called := (provider.target.id, provider.interface)) not in checks:
            checks[called] = asyncio.create_task(_check(client, provider, real))
    try:
        return await asyncio.gather(*(checks[each.target.id, each.interface] for each in providers))
    finally:
        await client.close()


async def _check(client: UpstreamClient, provider: Provider, real: bool) -> Verdict:
    who, kinds = _subject(provider), [Kind.REAL] if real else _free_kinds(provider)
    if "*" in provider.model and not (kinds := [kind for kind in kinds if kind is Kind.MODEL_LIST]):
        return Verdict("unsure", "The pattern matches no model that Warmgate knows, so there is no name to test.")
    seconds = min(REAL_SECONDS if real else FREE_SECONDS, provider.service.timeouts.headers)
    try:
        async with asyncio.timeout(seconds):
            for kind in kinds:
                call = provider.build(outgoing := _outgoing(kind, provider), [])
                if kind is Kind.MODEL_LIST:
                    status, answer = await _listed(client, provider, call := _for_model_list(call))
                else:
                    status, answer = await _attempted(client, provider, outgoing)
                if status not in _TRY_THE_NEXT:
                    break
        verdict = _judge_success(kind, answer, provider) if status < 300 else _judge(kind, status, answer, provider)
    except TimeoutError:
        verdict = Verdict("fails", f"{who} did not answer in {seconds:g} seconds.")
    except UpstreamError as error:
        if error.failure.fault is Fault.CREDENTIAL:
            return Verdict("fails", f"The upstream {error.reason}.")
        advice = "Does it expect https?" if error.failure.fault in (Fault.DROPPED, Fault.STALE) else "Check the URL."
        verdict = Verdict("fails", f"{who} {error.reason}. {advice}")
    return verdict._replace(call=f"{call.method} {_masked(call.url, provider.target)}")


def _free_kinds(provider: Provider) -> list[Kind]:
    """The most telling first. The next is for a server that does not have it."""
    if not can_count(provider.service, provider.target):  # Such a host has no model list either.
        return [Kind.NO_PROMPT]
    if provider.interface is Interface.MESSAGES:  # Servers without Messages have a model list too, so it proves less.
        return [Kind.TOKEN_COUNT, Kind.NO_PROMPT]
    has_list = not provider.service.adapter and _ROUTE.search(urlsplit(provider.target.url).path)
    return [Kind.MODEL_LIST, Kind.NO_PROMPT] if has_list else [Kind.NO_PROMPT]


def _outgoing(kind: Kind, provider: Provider) -> Outgoing:
    """As a current SDK would send it, and with the deployment's defaults if the model is to answer."""
    service, interface = provider.service, provider.interface
    operation = Operation.COUNT_TOKENS if kind is Kind.TOKEN_COUNT else interface.main_operation
    fields = {Kind.TOKEN_COUNT: {"messages": SAY_OK}, Kind.REAL: DIALECTS[interface].short_request}.get(kind, {})
    rules = {"probe": service.body_rules if kind is Kind.REAL and not provider.target.translated_to else BodyRules()}
    data = json.dumps({"model": provider.model, **fields}).encode()
    request = parse_request(data, ParseTask(operation, "probe", rules, b"", ""))
    version = [(VERSION_HEADER, LATEST_VERSION)] if interface is Interface.MESSAGES else []
    return Outgoing(Address(operation), forwardable(version, service.default_headers, has_body=True), request)


def _for_model_list(call: HttpCall) -> HttpCall:
    parts, headers = urlsplit(call.url), [header for header in call.headers if header[0] != b"content-type"]
    return HttpCall("GET", parts._replace(path=_ROUTE.sub("/models", parts.path)).geturl(), headers)


async def _attempted(client: UpstreamClient, provider: Provider, outgoing: Outgoing) -> tuple[int, Any]:
    """Gives the status, and the body as JSON or else None."""
    attempt = Attempt.of(provider.service, provider.target, outgoing)
    attempt.provider.keeper = provider.keeper
    attempt = await attempt.made(client, outgoing, 2 * REAL_SECONDS)  # The test's own time runs out first.
    if answer := attempt.answer:
        answer.response.close()
        return answer.response.status, answer.error_document()
    assert attempt.failure
    raise UpstreamError(attempt.failure.fault, attempt.failure.reason)


async def _listed(client: UpstreamClient, provider: Provider, call: HttpCall) -> tuple[int, Any]:
    body = bytearray()
    with contextlib.closing(await provider.call(client, call)) as response:
        while response.status in (200, 400) and len(body) <= MAX_LIST_BYTES and (chunk := await response.read()):
            body += chunk
    return response.status, json_or_none(bytes(body))


def _masked(url: str, target: Target) -> str:
    """Of a query it shows only `api-version`, since any other value might be a secret."""
    base, mark, query = re.sub(r"(?<=://)[^/?]*@", "", masked(url, target.secrets), count=1).partition("?")
    return base + mark + re.sub(r"(?<![^&])(?!api-version=)([^&=]*=)?[^&]+", r"\1[hidden]", query)


def _subject(provider: Provider) -> str:
    return "The adapter" if provider.service.adapter else "The server"


def _judge(kind: Kind, status: int, answer: Any, provider: Provider) -> Verdict:
    who, model, credential = _subject(provider), provider.model, _CREDENTIALS[provider.target.auth.type]
    advice = f"Check the URL, and that the provider has this interface and the model “{model}”."
    by_status = {
        range(300, 400): f"{who} redirects ({status}), which Warmgate never follows. Enter the final URL.",
        (401,): _refused_credential(provider),
        (402, 429): f"The account is rate-limited or out of credit ({status}).",
        (403,): f"Access was denied (403). Check the {credential}, what it may do, and the provider's IP rules.",
        (404, 405): f"{who} has nothing at this address ({status}). {advice}",
        range(500, 1000): f"{who} was reached, but failed ({status}). Try again later.",
    }
    if text := next((text for statuses, text in by_status.items() if status in statuses), None):
        return Verdict("fails", text)
    if (failure := verdicts.judge(status, {}, answer, 0)).verdict is verdicts.Verdict.ACCOUNT:
        return Verdict("fails", f"The upstream {failure.reason} ({status}).")
    if kind is Kind.REAL:
        advice = f"Check the account's credit, and that the provider knows the model “{model}”."
        return Verdict("fails", f"{who} refused the request ({status}). {advice}")
    return Verdict("unsure", f"{who} answers ({status}), but no free call could check it further. {_TO_BE_SURE}")


def _judge_success(kind: Kind, answer: Any, provider: Provider) -> Verdict:
    who, target, model = _subject(provider), provider.target, provider.model
    has_credential = target.key or target.auth.type is not AuthType.KEY
    sent = f"to a call with the {_CREDENTIALS[target.auth.type]}" if has_credential else "to a call without a key"
    if not isinstance(answer, dict | list):
        return Verdict("fails", f"{who} answered, but not with JSON. Is the URL that of a web page?")
    if dig(answer, "error"):
        return Verdict("fails", f"{who} answered with an error under the status 200.")
    if kind is Kind.REAL:
        if isinstance(dig(answer, _ANSWER_FIELDS[provider.interface]), list):
            return Verdict("works", f"The model gave an answer {sent}.")
        return Verdict("fails", f"{who} answered, but not as {provider.interface.label} does. Check the URL.")
    if kind is Kind.TOKEN_COUNT and count(answer, "input_tokens") is not None:
        return Verdict("connected", f"{who} gave a token count for “{model}” {sent}. The model was not run.")
    models = answer if isinstance(answer, list) else answer.get("data", answer.get("models"))
    if kind is Kind.MODEL_LIST and isinstance(models, list):
        text = f"{who} gave its model list {sent}. No interface was called."
        if not (dig(answer, "has_more") or any(dig(each, "id") == model for each in models)):
            text += f" The list lacks “{model}”, which is fine for an alias or an Azure deployment."
        return Verdict("connected", text)
    return Verdict("unsure", f"{who} answers with JSON, but not with what was asked for. {_TO_BE_SURE}")


def _refused_credential(provider: Provider) -> str:
    target = provider.target
    if target.auth.type is not AuthType.KEY:
        return f"The {_CREDENTIALS[target.auth.type]} was refused (401)."
    if not target.key:
        return "A key is needed (401), and none is stored."
    if provider.service.adapter or target.auth_header or target.format is not Format.STANDARD:
        return "The key was refused (401). Enter it again."
    return "The key was refused (401). Enter it again, or check the key header: Azure needs api-key."
