"""What every route shares: tokens, permissions, JSON bodies, paging and the shape of errors."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import IO, Any, cast

from django.db import InterfaceError, OperationalError
from django.utils import timezone
from django.utils.decorators import method_decorator
from django.views.decorators.cache import never_cache
from rest_framework import authentication, exceptions, pagination, parsers, renderers, serializers, viewsets
from rest_framework.permissions import IsAuthenticated
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.settings import api_settings

from gateway.management_api.models import TOKEN_PREFIX, Token
from gateway.management_api.openapi import ManagementSchema
from models_config.schema.report import ConfigError

PAGE_SIZE = 100
MAX_PAGE_SIZE = 1000
USE_RECORDED_EVERY = timedelta(minutes=1)


class TokenAuthentication(authentication.TokenAuthentication):
    keyword = "Bearer"

    def authenticate_credentials(self, key: str) -> tuple[Any, Token]:
        token = Token.objects.select_related("user").filter(digest=Token.digest_of(key)).first()
        if token is None:
            advice = "" if key.startswith(TOKEN_PREFIX) else " A client key is no token: see `warmgate create_token`."
            raise exceptions.AuthenticationFailed(f"This token is unknown.{advice}")
        if token.revoked:
            raise exceptions.AuthenticationFailed("This token was revoked.")
        if token.state != "active":
            raise exceptions.AuthenticationFailed("This token's user is no longer an active staff user.")
        if token.used_at is None or timezone.now() - token.used_at > USE_RECORDED_EVERY:
            Token.objects.filter(pk=token.pk).update(used_at=timezone.now())
        vars(token.user)["acting_token"] = token  # The history names it.
        return token.user, token


class ObjectParser(parsers.JSONParser):
    def parse(self, stream: IO[Any], *args: Any, **kwargs: Any) -> dict[str, Any]:
        try:
            data: object = super().parse(stream, parser_context={"encoding": "utf-8-sig"})
        except RecursionError:
            raise exceptions.ParseError("The body is nested too deeply.") from None
        if not isinstance(data, dict):
            raise exceptions.ParseError("The body must be a JSON object.")
        return data


class MergePatchParser(ObjectParser):
    media_type = "application/merge-patch+json"


class Pages(pagination.LimitOffsetPagination):
    default_limit = PAGE_SIZE
    max_limit = MAX_PAGE_SIZE


class Options(serializers.Serializer[Any]):
    def to_internal_value(self, data: Mapping[str, Any]) -> Any:
        """DRF overlooks an unknown name, and so a misspelt filter or a `?dry_run=1` would narrow nothing."""
        if unknown := data.keys() - self.fields.keys():
            advice = f" Expected one of {', '.join(self.fields)}." if self.fields else ""
            message = f"This is unknown, so nothing was done.{advice}"
            raise exceptions.ValidationError({ascii(name)[1:-1]: [message] for name in unknown})
        return super().to_internal_value(data)


class Unavailable(exceptions.APIException):
    status_code = 503


@method_decorator(never_cache, "dispatch")
class ManagementView(viewsets.GenericViewSet[Any]):
    needs: Mapping[str, Sequence[str]]  # The admin's permissions, by action.
    takes: Mapping[str, type[Options]] = {}  # By action: the filters of a list, or the body of one such as a flush.
    chosen: dict[str, Any]  # The options of this request.
    kind = ""  # What the docstrings of its actions mean by {kind}.

    authentication_classes = [TokenAuthentication]
    permission_classes = [IsAuthenticated]
    parser_classes = [ObjectParser, MergePatchParser]
    renderer_classes = [renderers.JSONRenderer]
    pagination_class: Any = Pages
    http_method_names = ["get", "head", "post", "put", "patch", "delete"]
    schema = ManagementSchema()

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        """Options count wherever they stand, since one that is overlooked makes a write wider than was asked."""
        super().initial(request, *args, **kwargs)
        if request.method not in self.allowed_methods:
            return
        self.require(*self.needs[self.action])
        given: dict[str, Any] = {} if self.action == "retrieve" else request.query_params.dict()
        if self.action == "list":
            for paging in self.pagination_class().get_schema_operation_parameters(self):
                given.pop(paging["name"], None)
        elif self.action in self.takes or (self.action == "destroy" and request.stream):
            given |= self.body
        options = self.takes.get(self.action, Options)(data=given)
        options.is_valid(raise_exception=True)
        self.chosen = dict(options.validated_data)

    def require(self, *needed: str) -> None:
        if missing := [name for name in needed if not self.request.user.has_perm(name)]:
            raise exceptions.PermissionDenied(f"This token's user lacks the permission {', '.join(missing)}.")

    @property
    def body(self) -> dict[str, Any]:
        """The parsers admit only an object. A forgotten body must not pass for `{}`, which resets or flushes all."""
        if self.request.stream is None:
            raise exceptions.ParseError("This needs a JSON object as its body.")
        return dict(cast(Mapping[str, Any], self.request.data))

    def page_of(self, rows: Any) -> Response:
        return self.get_paginated_response(self.get_serializer(self.paginate_queryset(rows), many=True).data)

    def answer_with(self, row: Any) -> Response:
        return Response(self.get_serializer(row).data)

    def handle_exception(self, exc: Exception) -> Response:
        if isinstance(exc, ConfigError):
            by_place: dict[str, list[str]] = {}
            for place, message in exc.problems:
                by_place.setdefault(place or api_settings.NON_FIELD_ERRORS_KEY, []).append(message)
            exc = exceptions.ValidationError(by_place)
        elif isinstance(exc, OperationalError | InterfaceError):
            exc = Unavailable("The database is not answering.")
        return super().handle_exception(exc)
