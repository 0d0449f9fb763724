from typing import Any

from django.http import HttpRequest, JsonResponse
from django.urls import path, re_path, register_converter
from django.urls.converters import PathConverter
from django.views.decorators.csrf import csrf_exempt

from gateway.management_api.configuration import Deployments, Keys, Roles, Upstreams
from gateway.management_api.ledger import Flush, Requests, Usage


class NameConverter(PathConverter):
    """A name may hold slashes and dots, but no NUL, which PostgreSQL would refuse to look for."""

    regex = r"[^\x00]+"


register_converter(NameConverter, "name")

_ALL: Any = {"get": "list", "post": "create"}
_ONE: Any = {"get": "retrieve", "put": "update", "patch": "partial_update", "delete": "destroy"}

# The routes of upstreams come first, since a deployment's name would match them too.
routes = [
    path("manage/deployments/<name:name>/upstreams/<name:id>/", Upstreams.as_view(_ONE)),
    path("manage/deployments/<name:name>/upstreams/", Upstreams.as_view(_ALL)),
    path("manage/deployments/<name:name>/", Deployments.as_view(_ONE)),
    path("manage/deployments/", Deployments.as_view(_ALL)),
    path("manage/roles/", Roles.as_view(_ALL)),
    path("manage/roles/<name:name>/", Roles.as_view(_ONE)),
    path("manage/keys/", Keys.as_view(_ALL)),
    path("manage/keys/find/", Keys.as_view({"post": "find"})),
    path("manage/keys/<int:id>/", Keys.as_view(_ONE)),
    path("manage/keys/<int:id>/revoke/", Keys.as_view({"post": "revoke"})),
    path("manage/requests/", Requests.as_view({"get": "list"})),
    path("manage/requests/<name:id>/", Requests.as_view({"get": "retrieve"})),
    path("manage/usage/", Usage.as_view({"get": "list"})),
    path("manage/flush/", Flush.as_view({"post": "flush"})),
]


@csrf_exempt
def not_found(request: HttpRequest) -> JsonResponse:
    """Django would redirect to the path with a slash, and clients would then repeat a write as a GET."""
    detail = "There is no such route. Every route ends in a slash; /docs/ lists them."
    return JsonResponse({"detail": detail}, status=404)


urlpatterns = [*routes, re_path("^manage(?:/|$)", not_found)]
