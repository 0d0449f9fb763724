"""The page. A GET calls nobody; a POST tests a deployment's upstreams, or the one that it names."""

import asyncio
from typing import NamedTuple

from django.contrib import admin
from django.contrib.auth.decorators import permission_required
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.template.response import TemplateResponse

from gateway.site.connection_test.probes import Verdict, check_all
from models_config.loading import services_of
from models_config.models import Deployment, Installation

_NO_URL = Verdict("fails", "It has no URL for any of the deployment's interfaces.")


class Finding(NamedTuple):
    upstream: str
    verdict: Verdict
    interfaces: list[str]


@permission_required("models_config.change_upstream", raise_exception=True)
def connection_test(request: HttpRequest, pk: int) -> HttpResponse:
    deployment = get_object_or_404(Deployment.objects.prefetch_related("upstreams"), pk=pk)
    only, real = request.POST.get("upstream", ""), "real" in request.POST
    findings = _findings(deployment, only, real) if request.method == "POST" else None
    working = {each.upstream for each in findings or () if each.verdict.state == "works"}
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


def _findings(deployment: Deployment, only: str, real: bool) -> list[Finding]:
    """Interfaces on which an upstream fared alike share a finding."""
    names = [each.name for each in deployment.upstreams.all() if only in ("", each.name)]
    if only and not names:
        raise Http404
    services = services_of(deployment, Installation.objects.get()).values()
    pairs = [(service, target) for service in services for target in service.targets if only in ("", target.id)]
    found: dict[str, dict[Verdict, list[str]]] = {name: {} for name in names}
    # A loop of its own, in this request's thread, so that the proxy's loop is spared the TLS set-up.
    for (service, target), verdict in zip(pairs, asyncio.run(check_all(pairs, real=real)), strict=True):
        found.setdefault(target.id, {}).setdefault(verdict, []).append(service.interface.label)
    return [Finding(name, *each) for name, verdicts in found.items() for each in (verdicts or {_NO_URL: []}).items()]
