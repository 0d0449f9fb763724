"""The routes of deployments, upstreams, roles and client keys. The file's schema reads and describes their bodies."""

from collections.abc import Callable
from typing import Any, ClassVar

from django.db.models import Model, QuerySet
from django.shortcuts import get_object_or_404
from rest_framework import exceptions, serializers
from rest_framework.request import Request
from rest_framework.response import Response

from gateway.management_api.base import ManagementView, Options
from models_config.file.exporting import export
from models_config.models import ClientKey, Deployment, Role, Upstream
from models_config.schema import hiding
from models_config.schema.kinds import Section, fold
from models_config.schema.report import ConfigError, Problem, refuse
from models_config.schema.sections import KEY, MODEL, ROLE, UPSTREAM, Whole
from models_config.schema.values import camel_case
from models_config.writing import history, keys
from models_config.writing.service import Writer, writing

Fields = dict[str, Any]

_ANSWERS_ONLY = ("notes", "hasKey")  # They are ignored in a request, so that an answer can be sent back.
_HOLD_DATA = ("limits", "defaults", "responsesdefaults", "extradata")  # The names inside these keep their spelling.
_HOLD_HEADERS = ("headers", "defaultheaders")
_PRIVATE_FIELDS = {*map(camel_case, hiding.COLUMNS), "auth"}
_FIXED_ON_KEY = {
    "id": "this cannot be set.",
    "createdAt": "this cannot be set.",
    "revoked": "POST to the key's revoke/ route, which cannot be undone.",
    "key": "Warmgate makes the key. To bring your own, import it from a file.",
}
_TEXT = {"type": "string"}


class SectionSerializer(serializers.Serializer[Any]):
    section: ClassVar[Section]
    own_fields: ClassVar[Fields] = {"name": _TEXT}  # JSON schemas of the fields that a file does not have.

    def to_representation(self, row: Any) -> Fields:
        return {"name": row.name} | export(row, with_defaults=True)

    def for_this_user(self, fields: Fields) -> Fields:
        """As in the admin, only one who may edit upstreams sees URLs, headers and extra data."""
        if self.context["request"].user.has_perm("models_config.change_upstream"):
            return fields
        return {name: value for name, value in fields.items() if name not in _PRIVATE_FIELDS}


class UpstreamSerializer(SectionSerializer):
    section, own_fields = UPSTREAM, {"hasKey": {"type": "boolean", "readOnly": True}}

    def to_representation(self, row: Upstream) -> Fields:
        return self.for_this_user(export(row, with_defaults=True)) | {"hasKey": row.has_key}


class DeploymentSerializer(SectionSerializer):
    section = MODEL

    def to_representation(self, row: Deployment) -> Fields:
        model = super().to_representation(row)
        pairs = zip(model["upstreams"], row.upstreams.all(), strict=True)
        upstreams = [self.for_this_user(fields) | {"hasKey": each.has_key} for fields, each in pairs]
        return self.for_this_user(model) | {"upstreams": upstreams}


class RoleSerializer(SectionSerializer):
    section = ROLE


class KeySerializer(SectionSerializer):
    section = KEY
    own_fields = {
        "id": {"type": "integer", "readOnly": True},
        "key": _TEXT | {"readOnly": True, "description": "Only in the answer that creates the key."},
        "createdAt": _TEXT | {"format": "date-time", "readOnly": True},
        "revoked": {"type": "boolean", "readOnly": True},
    }

    def to_representation(self, row: ClientKey) -> Fields:
        created = serializers.DateTimeField().to_representation(row.created_at)
        return {"id": row.pk, **export(row, with_defaults=True), "createdAt": created, "revoked": row.revoked}


def _needs(model: str, add: str = "", change: str = "", delete: str = "") -> dict[str, list[str]]:
    """The model's usual permissions, and for each kind of write perhaps a further one."""
    names = {
        **dict.fromkeys(("list", "retrieve", "find"), (f"view_{model}",)),
        **dict.fromkeys(("update", "partial_update", "revoke"), (f"change_{model}", change)),
        "create": (f"add_{model}", add),
        "destroy": (f"delete_{model}", delete),
    }
    return {action: [f"models_config.{name}" for name in each if name] for action, each in names.items()}


class Resource(ManagementView):
    """A write reads what is stored under the lock, so that no other is lost."""

    lookup_field = lookup_url_kwarg = "name"

    def list(self, request: Request, **_: Any) -> Response:
        """List the {kind}s."""
        return self.page_of(self.get_queryset().filter(**self.chosen))

    def retrieve(self, request: Request, **_: Any) -> Response:
        """Read one {kind}."""
        return self.answer_with(self.get_object())

    def create(self, request: Request, **_: Any) -> Response:
        """Add one {kind}."""
        return Response(self.write(), 201)

    def update(self, request: Request, **_: Any) -> Response:
        """Replace one {kind}.

        An omitted field returns to its default, but an omitted secret stays, and so do a key's roles.
        """
        return Response(self.write())

    def partial_update(self, request: Request, **_: Any) -> Response:
        """Change some fields of one {kind}.

        Objects are merged, and so are upstreams, by id. Null returns a field to its default.
        """
        return Response(self.write())

    def destroy(self, request: Request, **_: Any) -> Response:
        """Delete one {kind}."""
        with writing(request.user) as writer:
            writer.remove(self.get_object())
        return Response(status=204)

    def write(self) -> Fields:
        fields = _without_answer_fields(self.body)
        with writing(self.request.user) as writer:
            stored = None if self.action == "create" else self.get_object()
            name, old_parts = self.pop_name(fields, stored), Whole.of(stored).parts if stored else {}
            if stored and self.action == "partial_update":
                fields = self.patched(export(stored), fields)
            saved = self.get_queryset().get(pk=self.put_whole(writer, name, fields, stored).pk)
            self.require_for_parts(old_parts, Whole.of(saved).parts)
        notes = [f"{kind} was skipped, since Warmgate does not use it" for kind in writer.report.skipped]
        notes += writer.report.notes
        return {**self.get_serializer(saved).data, **({"notes": notes} if notes else {})}

    def patched(self, current: Fields, patch: Fields) -> Fields:
        return _merged(current, patch)

    def put_whole(self, writer: Writer, name: str, fields: Fields, stored: Any) -> Model:
        """Replaces `stored`, or adds a row if that is None."""
        raise NotImplementedError

    def pop_name(self, fields: Fields, stored: Any) -> str:
        """Takes what names the row out of its fields, and checks it."""
        field = self.lookup_url_kwarg
        given = fields.pop(field, None)
        if stored:
            if given not in (None, stored.name):
                refuse(field, "this cannot be changed.")
            return str(stored.name)
        if not (isinstance(given, str) and given and given.isprintable() and given == given.strip()):
            refuse(field, "this is required, as printable text without a space at either end.")
        if self.get_queryset().filter(name=given).exists():
            refuse(field, f"{given!r} exists already. Use PUT or PATCH to change it.")
        return given

    def require_for_parts(self, old: Fields, new: Fields) -> None:
        """As in the admin, a deployment's upstreams and a role's limits have permissions of their own."""
        for name, part in (old | new).items():
            verb = "add" if name not in old else "change" if name in new else "delete"
            if verb != "change" or history.changed_columns(old[name], part):
                self.require(f"models_config.{verb}_{part._meta.model_name}")


class Deployments(Resource):
    queryset = Deployment.objects.prefetch_related("upstreams", "roles")
    kind, serializer_class = "deployment", DeploymentSerializer
    # An adapter's URL decides where the upstreams' keys go.
    needs = _needs("deployment", "add_upstream", "change_upstream", "delete_upstream")

    def patched(self, current: Fields, patch: Fields) -> Fields:
        fields, stored = _merged(current, patch), current["upstreams"]
        if isinstance(given := fields.setdefault("upstreams", stored), list) and given is not stored:
            fields["upstreams"] = _merged_upstreams(stored, given)
        return fields

    def put_whole(self, writer: Writer, name: str, fields: Fields, stored: Any) -> Model:
        return writer.put_model(name, fields if stored else {"upstreams": []} | fields, stored)


class Upstreams(Resource):
    """An upstream is saved as an edit of its deployment, whose history gets the line."""

    kind, serializer_class, lookup_url_kwarg = "upstream", UpstreamSerializer, "id"
    needs = _needs("upstream", *["change_deployment"] * 3)

    def get_queryset(self) -> QuerySet[Upstream]:
        return self._deployment().upstreams.all()

    def pop_name(self, fields: Fields, stored: Any) -> str:
        return super().pop_name(fields, stored) if stored or "id" in fields else ""  # It is then given a number.

    def put_whole(self, writer: Writer, name: str, fields: Fields, stored: Any) -> Model:
        model, upstream = export(deployment := self._deployment()), _merged({"id": name}, fields)
        if upstream.get("id") != name:
            refuse("id", "an upstream's id cannot be changed.")
        others = {each["id"]: each for each in model["upstreams"] if each["id"] != name}
        try:
            writer.put_model(deployment.name, model | {"upstreams": [upstream, *others.values()]}, deployment)
        except ConfigError as error:
            own = (Problem(at.removeprefix("upstreams[0]").lstrip("."), message) for at, message in error.problems)
            raise ConfigError(*own) from None
        return deployment.upstreams.exclude(name__in=others).get()

    def _deployment(self) -> Deployment:
        return get_object_or_404(Deployment, name=self.kwargs["name"])


class Roles(Resource):
    queryset = Role.objects.prefetch_related("limits")
    kind, serializer_class, needs = "role", RoleSerializer, _needs("role")

    def put_whole(self, writer: Writer, name: str, fields: Fields, stored: Any) -> Model:
        return writer.put_role(name, fields, stored)


class KeyFilters(Options):
    project = serializers.CharField(required=False)
    label = serializers.CharField(required=False)  # type: ignore[assignment]
    role = serializers.CharField(required=False, source="roles__name")
    revoked = serializers.BooleanField(required=False)


class SoughtKeySerializer(Options):
    key = serializers.CharField()


class Keys(Resource):
    queryset = ClientKey.objects.prefetch_related("roles").order_by("pk")
    kind, serializer_class, needs = "client key", KeySerializer, _needs("clientkey")
    lookup_field = lookup_url_kwarg = "id"
    takes = {"list": KeyFilters, "find": SoughtKeySerializer}
    new_key = ""

    def create(self, request: Request, **_: Any) -> Response:
        """Create a client key.

        This answer alone has the key itself.
        """
        return Response(self.write() | {"key": self.new_key}, 201)

    def revoke(self, request: Request, **_: Any) -> Response:
        """Revoke a client key for good."""
        with writing(request.user) as writer:
            writer.revoke(row := self.get_object())
        return self.answer_with(row)

    def find(self, request: Request) -> Response:
        """Find a client key by its value.

        It is a POST so that the key stays out of URLs and logs.
        """
        if (row := keys.client_keys_in(self.chosen["key"]).first()) is None:
            raise exceptions.NotFound("This is no key of this gateway.")
        return self.answer_with(row)

    def pop_name(self, fields: Fields, stored: Any) -> str:
        """A key has no name. Its id and the like may be sent back as they are."""
        shown = self.get_serializer(stored).data if stored else {}
        for name, reason in _FIXED_ON_KEY.items():
            if name in fields and fields.pop(name) != shown.get(name):
                refuse(name, reason)
        return ""

    def patched(self, current: Fields, patch: Fields) -> Fields:
        """`role` is the file's way to give one role, so it replaces the list."""
        return _merged((current | {"roles": []}) if "role" in patch else current, patch)

    def put_whole(self, writer: Writer, name: str, fields: Fields, stored: Any) -> Model:
        if not stored:
            self.new_key = (row := ClientKey()).generate()
            return writer.put_key(fields, row)
        given = {field: value for field, value in fields.items() if value is not None}
        if self.action == "update" and {"role", "roles"}.isdisjoint(map(fold, given)):
            given["roles"] = Whole.of(stored).roles  # Forgetting them must not lift the key's limits.
        # Unlike a file, this clears a label or an expiry that is not given.
        return writer.put_key(_merged({"label": "", "expiresAt": ""}, given), stored)


def _without_answer_fields(fields: Fields) -> Fields:
    own = {name: value for name, value in fields.items() if name not in _ANSWERS_ONLY}
    if isinstance(upstreams := own.get("upstreams"), list):
        own["upstreams"] = [_without_answer_fields(each) if isinstance(each, dict) else each for each in upstreams]
    return own


def _merged_upstreams(stored: list[Fields], patches: list[Any]) -> list[Fields]:
    """Replacing the list as a whole would delete the other upstreams and their keys."""
    by_id, named = {each["id"]: each for each in stored}, []
    for index, patch in enumerate(patches):
        if not isinstance(patch, dict) or not isinstance(patch.get("id"), str):
            refuse(f"upstreams[{index}].id", "a patch names each upstream by its id, as text.")
        named.append(_merged(by_id.pop(patch["id"], {}), patch))
    return [*named, *by_id.values()]  # In this order, a problem's index is the one in the patch.


def _merged(current: Fields, patch: Fields, spelling: Callable[[str], str] = fold) -> Fields:
    """A JSON merge patch (RFC 7386): what is named changes, a list as a whole, and `null` restores a default."""
    result, names = dict(current), {spelling(name): name for name in current}
    for written, value in patch.items():
        name = names.get(spelling(written), written)
        if value is None and spelling is fold and name not in result:
            result[name] = None  # The schema checks the name, and then drops it.
        elif value is None:
            result.pop(name, None)
        elif isinstance(value, dict) and isinstance(result.get(name), dict):
            inner = str if fold(name) in _HOLD_DATA else str.lower if fold(name) in _HOLD_HEADERS else spelling
            result[name] = _merged(result[name], value, inner)
        else:
            result[name] = value
    return result
