"""Tells drf-spectacular about the tokens, and turns the file's schema into OpenAPI 3.0. Importing it registers both."""

from typing import Any

from drf_spectacular.extensions import OpenApiAuthenticationExtension, OpenApiSerializerExtension
from pydantic.json_schema import GenerateJsonSchema

from gateway.management_api.base import TokenAuthentication
from gateway.management_api.serializers import SectionSerializer
from models_config.models import SECRET_NAMES

_NOTES = {
    "type": "array",
    "items": {"type": "string"},
    "readOnly": True,
    "description": "In the answer to a write: what was skipped, or may not be meant.",
}


class TokenScheme(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    target_class = TokenAuthentication
    name = "managementToken"

    def get_security_definition(self, auto_schema: Any) -> dict[str, Any]:
        description = "For /manage/ alone: a staff user's token, from `warmgate create_token USER` or the admin."
        return {"type": "http", "scheme": "bearer", "description": description}


class SectionSchema(OpenApiSerializerExtension):  # type: ignore[no-untyped-call]
    target_class = SectionSerializer
    match_subclasses = True

    def map_serializer(self, auto_schema: Any, direction: Any) -> dict[str, Any]:
        schema = self.target.section.model_json_schema(schema_generator=_OpenApi30)
        fields = _inlined(schema, schema.get("$defs", {}))["properties"]
        fields.pop("allowedIpAddressRanges", None)  # The schema knows it only to refuse it.
        return {"type": "object", "properties": fields | self.target.own_fields | {"notes": _NOTES}}


class _OpenApi30(GenerateJsonSchema):
    """OpenAPI 3.0 has no null type and no `const`."""

    def nullable_schema(self, schema: Any) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])

    def literal_schema(self, schema: Any) -> dict[str, Any]:
        return {"type": "string", "enum": list(map(str, schema["expected"]))}

    def default_schema(self, schema: Any) -> dict[str, Any]:
        """The schema's defaults only stand in for those of the columns."""
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _inlined(schema: Any, definitions: dict[str, Any]) -> Any:
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        return _inlined(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "properties" not in schema:
        return {name: _inlined(each, definitions) for name, each in schema.items()}
    fields = {name: _inlined(each, definitions) for name, each in schema["properties"].items()}
    return {"type": "object", "properties": {name: _as_field(name, each) for name, each in fields.items()}}


def _as_field(name: str, schema: dict[str, Any]) -> dict[str, Any]:
    """Any field may be null, and a choice may be empty."""
    if "anyOf" in schema:
        schema = schema | {"anyOf": [each | {"nullable": True} for each in schema["anyOf"]]}
    elif "type" in schema:
        schema = schema | {"nullable": True}
    if "enum" in schema:
        schema["enum"] = [*schema["enum"], "", None]
    return schema | {"writeOnly": True} if name in SECRET_NAMES else schema
