"""The document around the operations."""

from typing import Any

from django.conf import settings
from drf_spectacular.generators import SchemaGenerator
from rest_framework.request import Request

from gateway.management_api.urls import routes
from gateway.proxy.admission import presented_keys
from gateway.proxy.urls import prefixed
from gateway.site.openapi.bodies import REQUESTS, SCHEMAS
from gateway.site.openapi.schema import JSON, words
from models_config.admin.examples import callable_by, examples_among
from models_config.models import ClientKey, Deployment, Installation


class ProxyGenerator(SchemaGenerator):
    """Describes the proxy's routes, which are not in Django's root URLconf, and the management API's."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options | {"patterns": [*prefixed, *(routes if settings.ADMIN_ENABLED else ())]})  # type: ignore[no-untyped-call]

    def get_schema(self, request: Any = None, public: bool = False) -> Any:
        document, own = super().get_schema(request, public), words()["document"]  # type: ignore[no-untyped-call]
        for interface, example in examples_among(_known_to(request)).items():
            for operation in (path["post"] for path in document["paths"].values() if "post" in path):
                body = operation.get("requestBody", {}).get("content", {}).get(JSON, {})
                if body.get("schema") == REQUESTS[interface]["schema"]:
                    name = example.name or "YOUR-DEPLOYMENT"
                    body["example"] = {"model": name} | body["example"]
                    for parameter in (each for each in operation["parameters"] if each["in"] == "path"):
                        parameter["example"] = name
        components = {"schemas": SCHEMAS, "securitySchemes": words()["security_schemes"]}
        components = {kind: each | document["components"].get(kind, {}) for kind, each in components.items()}
        return document | own | {"paths": document["paths"] | own["paths"], "components": components}


def _known_to(request: Request | None) -> list[Deployment]:
    """The document is public, so it names only what a client key may call, or any deployment to staff."""
    if request is None:
        return []
    for sent in presented_keys({name.lower().encode(): value.encode() for name, value in request.headers.items()}):
        if (key := ClientKey.objects.filter(digest=Installation.digest_of(sent)).first()) and key.state == "active":
            return callable_by(key)
    return list(Deployment.objects.all()) if request.user and request.user.has_perm("ledger.view_request") else []
