"""The choice of provider on an upstream's form. It is not stored: it only decides what the form shows and fills in."""

import re
from collections.abc import Collection
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from models_config.interfaces import Interface
from models_config.models import Upstream
from models_config.snapshot import AuthType, Format
from models_config.writing.cloud_checks import TYPE_OF_COLUMN

ADAPTER = "adapter"
# The fields that depend on the provider, in the form's order.
FIELDS = (
    *("name", "format", "base_url", "endpoint", "responses_endpoint", "override_name", "auth_type", *TYPE_OF_COLUMN),
    *("key", "auth_header", "headers", "account", "extra_data", "secret_extra_data", "interfaces", "interface_secrets"),
)

_OPENAI = (Interface.CHAT, Interface.RESPONSES)
_KEY_LABELS = {
    AuthType.AWS: "Secret access key",
    AuthType.GOOGLE: "Service account JSON",
    AuthType.ENTRA: "Client secret",
}


class Preset(NamedTuple):
    label: str
    url: str  # Words in capitals are for the operator to replace.
    url_help: str
    interfaces: tuple[Interface, ...]  # Those that a new deployment starts with.
    fields: tuple[str, ...] = ()  # Those that it needs besides an id, a base URL and a credential.
    formats: tuple[Format, ...] = (Format.STANDARD,)  # The first is the default, as with the next.
    auth_types: tuple[AuthType, ...] = (AuthType.KEY, AuthType.FILE)
    hosts: str = "$^"  # A pattern that recognises a stored upstream.


PRESETS = {
    "anthropic": Preset(
        "Anthropic", "https://api.anthropic.com", "", (Interface.MESSAGES,), hosts=r"^api\.anthropic\.com$"
    ),
    "openai": Preset("OpenAI", "https://api.openai.com", "", _OPENAI, hosts=r"(^|\.)api\.openai\.com$"),
    "azure": Preset(
        "Azure",
        "https://RESOURCE.openai.azure.com/openai/v1",
        "Replace RESOURCE. For Claude on Foundry it is https://RESOURCE.services.ai.azure.com/anthropic.",
        _OPENAI,
        ("override_name", "auth_type"),
        auth_types=(AuthType.KEY, AuthType.ENTRA, AuthType.FILE),
        hosts=r"\.(azure\.(com|us)|microsoft\.com)$",
    ),
    "bedrock": Preset(
        "Amazon Bedrock",
        "https://bedrock-runtime.REGION.amazonaws.com/anthropic",
        "Replace REGION. For InvokeModel it ends at the host, without /anthropic.",
        (Interface.MESSAGES,),
        ("format", "override_name", "auth_type"),
        (Format.STANDARD, Format.BEDROCK_INVOKE),
        (AuthType.KEY, AuthType.AWS, AuthType.FILE),
        r"(^|\.)(bedrock|aws-external).*\.(amazonaws\.com|api\.aws)$",
    ),
    "vertex": Preset(
        "Google Vertex AI",
        "https://REGION-aiplatform.googleapis.com/v1/projects/PROJECT/locations/REGION",
        "Replace PROJECT and REGION. For the region “global” the host is aiplatform.googleapis.com.",
        (Interface.MESSAGES,),
        ("override_name", "auth_type"),
        (Format.VERTEX,),
        (AuthType.GOOGLE, AuthType.FILE, AuthType.KEY),
        r"aiplatform\..*googleapis\.com$",
    ),
    "server": Preset(
        "vLLM or another server",
        "",
        "Such as http://gpu-1:8000. vLLM reports cache reads only with --enable-prompt-tokens-details.",
        (Interface.CHAT,),
        ("override_name",),
    ),
    ADAPTER: Preset(
        "Through a DIAL adapter",
        "",
        "The provider that the adapter should call. The adapter's own URL goes under “DIAL adapter”, further down.",
        (Interface.CHAT,),
        ("endpoint", "extra_data", "secret_extra_data"),
    ),
}

_PRESET_OF_CHOICE: dict[str, str] = {
    Format.VERTEX: "vertex",
    Format.BEDROCK_INVOKE: "bedrock",
    AuthType.AWS: "bedrock",
    AuthType.ENTRA: "azure",
}


def preset_of(row: Upstream) -> str:
    if row.deployment.uses_adapter:
        return ADAPTER
    host = urlsplit(row.base_url or row.endpoint or row.responses_endpoint).hostname or ""
    by_host = next((name for name, each in PRESETS.items() if host and re.search(each.hosts, host)), "server")
    return _PRESET_OF_CHOICE.get(row.format) or _PRESET_OF_CHOICE.get(row.auth_type) or by_host


def complete(data: dict[str, Any], changed: Collection[str]) -> None:
    """Fills in what follows from the other fields, and empties those that belong to another kind of sign-in."""
    if (auth_type := data.get("auth_type")) is None:
        return
    data |= {column: "" for column, own_type in TYPE_OF_COLUMN.items() if own_type != auth_type and column in data}
    url = data.get("base_url") or data.get("endpoint") or ""
    region = re.search(r"\.([a-z]{2,4}(-[a-z]+)+-\d+)\.", url)
    if auth_type == AuthType.AWS and data.get("auth_region") == "" and region:
        data["auth_region"] = region[1]
    if "auth_header" not in changed and not {"provider", "auth_type"}.isdisjoint(changed):
        needs_header = data.get("provider") == "azure" and "/openai" in url and auth_type != AuthType.ENTRA
        if data.get("auth_header") in ("", "api-key") and data.get("provider") in (
            "azure",
            "anthropic",
            "openai",
            "bedrock",
            "vertex",
        ):
            data["auth_header"] = "api-key" if needs_header else ""


def for_script() -> dict[str, Any]:
    """What upstream_form.js needs."""
    presets = {name: each._asdict() for name, each in PRESETS.items()}
    return {"presets": presets, "typeOfField": TYPE_OF_COLUMN, "keyLabels": _KEY_LABELS}
