from typing import Any

from django.http import HttpRequest, JsonResponse
from django.urls import path, re_path, register_converter
from django.urls.converters import IntConverter, PathConverter
from django.views.decorators.csrf import csrf_exempt

from gateway.management_api import configuration, ledger, openapi  # noqa: F401  # The latter registers itself.


class NameConverter(PathConverter):
    """A name may hold slashes and dots, but no NUL, which PostgreSQL would refuse to look for."""

    regex = r"[^\x00]+"


class IdConverter(IntConverter):
    regex = "[0-9]{1,18}"


register_converter(NameConverter, "name")
register_converter(IdConverter, "id")

# The routes of upstreams come first, since a deployment's name would match them too.
routes = [
    path("manage/deployments/<name:name>/upstreams/<name:id>/", configuration.UpstreamDetail.as_view()),
    path("manage/deployments/<name:name>/upstreams/", configuration.UpstreamList.as_view()),
    path("manage/deployments/<name:name>/", configuration.DeploymentDetail.as_view()),
    path("manage/deployments/", configuration.DeploymentList.as_view()),
    path("manage/roles/", configuration.RoleList.as_view()),
    path("manage/roles/<name:name>/", configuration.RoleDetail.as_view()),
    path("manage/keys/", configuration.KeyList.as_view()),
    path("manage/keys/find/", configuration.KeySearch.as_view()),
    path("manage/keys/<id:id>/", configuration.KeyDetail.as_view()),
    path("manage/keys/<id:id>/revoke/", configuration.KeyRevocation.as_view()),
    path("manage/requests/", ledger.RequestList.as_view()),
    path("manage/requests/<name:id>/", ledger.RequestDetail.as_view()),
    path("manage/usage/", ledger.Usage.as_view()),
    path("manage/flush/", ledger.Flush.as_view()),
]


@csrf_exempt
def not_found(request: HttpRequest, **_: Any) -> JsonResponse:
    """Django would redirect to the path with a slash, and clients would then repeat a write as a GET."""
    return JsonResponse(
        {"detail": "There is no such route. Every route ends in a slash; /docs/ lists them."}, status=404
    )


urlpatterns = [*routes, re_path("^manage(?:/|$)", not_found)]
