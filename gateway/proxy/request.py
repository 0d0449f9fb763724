from functools import cached_property
from typing import Any

from django.http import HttpRequest, QueryDict

from gateway.proxy.client import Client
from gateway.proxy.exchange import Resources
from models_config.interfaces import Interface


class ProxyRequest(HttpRequest):
    """What the lean handler gives a view. Django's dictionaries are built only if something reads them."""

    def __init__(self, client: Client, resources: Resources) -> None:
        self.path = self.path_info = client.scope["path"]
        self.method = client.method
        self.client = client
        self.resources = resources

    @cached_property
    def META(self) -> dict[str, Any]:  # type: ignore[override]
        client, meta = self.client, {}
        for name, value in client.headers.items():
            variable = name.decode("latin-1").upper().replace("-", "_")
            if b"_" not in name:  # As in Django, so that such a header cannot pass for another.
                meta[variable if variable in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{variable}"] = value
        text = {name: value.decode("latin-1") for name, value in (meta | {"QUERY_STRING": client.query}).items()}
        return text | {"REMOTE_ADDR": (client.scope.get("client") or [""])[0]}

    @cached_property
    def GET(self) -> QueryDict:  # type: ignore[override]
        return QueryDict(self.client.query)

    @property
    def apparent_interface(self) -> Interface:
        """For a route that several interfaces share, or that does not exist."""
        if self.path.startswith("/openai/"):
            return Interface.CHAT
        if self.path.startswith(("/anthropic/", "/v1/messages")) or b"anthropic-version" in self.client.headers:
            return Interface.MESSAGES
        return Interface.CHAT
