"""Describes the routes to drf-spectacular, with the file's schema as their bodies. Extensions register themselves."""

from typing import Any

from drf_spectacular.extensions import OpenApiAuthenticationExtension, OpenApiSerializerExtension
from drf_spectacular.openapi import AutoSchema
from drf_spectacular.utils import OpenApiResponse

_ERROR = OpenApiResponse({"type": "object"}, "Messages by field for a 400, and otherwise a `detail`.")
_NOTES = {
    "type": "array",
    "items": {"type": "string"},
    "readOnly": True,
    "description": "In the answer to a write: what was skipped, or may not be meant.",
}


class ManagementSchema(AutoSchema):
    """The first line of an action's docstring is its summary."""

    view: Any

    def get_operation(self, *args: Any, **kwargs: Any) -> Any:
        operation: Any = super().get_operation(*args, **kwargs)
        summary, _, details = operation["description"].partition("\n")
        needs = ", ".join(f"`{name}`" for name in self.view.needs[self.view.action])
        return operation | {
            "tags": ["Management"],
            "summary": summary.removesuffix(".").format(kind=self.view.kind),
            "description": f"{details}\n\nNeeds {needs}.".strip(),
        }

    def get_override_parameters(self) -> list[Any]:
        return [self.view.takes["list"]] if self.view.action == "list" and "list" in self.view.takes else []

    def get_request_serializer(self) -> Any:
        saves = self.view.action in ("create", "update", "partial_update")
        return self.view.serializer_class if saves else self.view.takes.get(self.view.action)

    def get_response_serializers(self) -> Any:
        status = {"create": 201, "destroy": 204}.get(self.view.action, 200)
        return {status: None if status == 204 else self.view.serializer_class, "4XX": _ERROR}


class TokenScheme(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    target_class = "gateway.management_api.base.TokenAuthentication"
    name = "managementToken"

    def get_security_definition(self, auto_schema: Any) -> dict[str, Any]:
        description = "For /manage/ alone: a staff user's token, from `warmgate create_token USER` or the admin."
        return {"type": "http", "scheme": "bearer", "description": description}


class SectionSchema(OpenApiSerializerExtension):  # type: ignore[no-untyped-call]
    target_class = "gateway.management_api.configuration.SectionSerializer"
    match_subclasses = True

    def map_serializer(self, auto_schema: Any, direction: Any) -> dict[str, Any]:
        fields = self.target.section.schema["properties"]
        return {"type": "object", "properties": fields | self.target.own_fields | {"notes": _NOTES}}
