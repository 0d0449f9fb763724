"""The page. A GET calls nobody; a POST tests a deployment's upstreams, or the one that it names."""

from django.contrib import admin
from django.contrib.auth.decorators import permission_required
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.template.response import TemplateResponse

from gateway.site.connection_test.findings import Finding, findings_for
from models_config.loading import services_of
from models_config.models import Deployment, Installation


@permission_required("models_config.change_upstream", raise_exception=True)
def connection_test(request: HttpRequest, pk: int) -> HttpResponse:
    deployment = get_object_or_404(Deployment.objects.prefetch_related("upstreams"), pk=pk)
    only, real = request.POST.get("upstream", ""), "real" in request.POST
    findings = _findings(deployment, only, real) if request.method == "POST" else None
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


def _findings(deployment: Deployment, only: str, real: bool) -> list[Finding]:
    names = [each.name for each in deployment.upstreams.all() if only in ("", each.name)]
    if only and not names:
        raise Http404
    return findings_for(services_of(deployment, Installation.objects.get()).values(), names, real)
