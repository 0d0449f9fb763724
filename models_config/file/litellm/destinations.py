"""Where LiteLLM would send the calls of one `model_list` entry, as the fields of an upstream."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

from models_config.file.litellm.fields import Fields
from models_config.interfaces import Interface
from models_config.providers import CHAT, CUSTOM, EMBEDDINGS, MESSAGES, PROVIDERS, RESPONSES, provider_at
from models_config.schema.values import is_switched_on
from models_config.validators import parsed_json

AZURE_API_VERSION = "2025-02-01-preview"  # LiteLLM 1.108 uses this where an entry gives none.
MAX_CREDENTIALS_BYTES = 64 << 10


class NotServedError(Exception):
    """Warmgate cannot call this entry, which is then skipped. The text says what it is."""


Destination = tuple[tuple[Interface, ...], dict[str, Any]]  # The interfaces that it speaks, and an upstream's fields.

# LiteLLM's prefixes are the names in PROVIDERS, but for these. Each is for any server with these interfaces.
_SERVERS = {"custom_openai": (CHAT, RESPONSES), "litellm_proxy": (CHAT, RESPONSES), "openai_like": (CHAT,)}
# A provider's variables begin with its prefix in capitals, but for these.
_VARIABLES = {"custom_openai": "OPENAI", "together_ai": "TOGETHERAI"}
_NO_INTERFACE = "a model that speaks none of Warmgate's interfaces on this cloud"
# LiteLLM looks a name without a provider up in its own list of models. These are the usual families.
_FAMILIES = {
    "openai": r"gpt-(?!oss)|chatgpt-|o\d|text-embedding-(3|ada)|ft:",
    "anthropic": r"claude-",
    "bedrock": r"(\w+\.)?anthropic\.",
    "vertex_ai": r"gemini-",
}
_AWS_REGION_VARIABLES = ("AWS_REGION_NAME", "AWS_REGION", "AWS_DEFAULT_REGION")
_OTHER_AWS_IDENTITIES = ("aws_role_name", "aws_profile_name", "aws_session_token", "aws_web_identity_token")


def destination_of(params: Fields, base_model: str, mode: str) -> Destination:
    """Raises NotServedError."""
    provider, model = _split(params.text("model"), params.text("custom_llm_provider"))
    provider, is_claude = provider.removesuffix("_chat"), "claude" in f"{model} {base_model}".lower()
    if model.startswith("responses/"):
        model, mode = model.removeprefix("responses/"), "responses"
    if not model or (not provider and "*" in model):
        raise NotServedError("a wildcard for all providers; give each provider an entry, such as openai/*")
    if provider == "azure" and not is_claude:
        return _azure(params, model, base_model, mode)
    if provider in _OWN_WAYS:
        takes_any = provider == "anthropic" or provider.startswith("vertex_ai") or model.endswith("*")
        if mode == "embedding" or not (is_claude or takes_any):
            raise NotServedError(_NO_INTERFACE)
        return _OWN_WAYS[provider](params, model)
    if provider in _SERVERS or (provider in PROVIDERS and CHAT in PROVIDERS[provider].interfaces):
        return _compatible(params, provider, model, mode)
    raise NotServedError("a provider that Warmgate cannot call")


def _split(model: str, provider: str) -> tuple[str, str]:
    if provider:
        return provider, model.removeprefix(f"{provider}/")
    if "/" in model:
        provider, _, model = model.partition("/")
        return provider, model
    return next((name for name, pattern in _FAMILIES.items() if re.match(pattern, model)), ""), model


def _compatible(params: Fields, prefix: str, model: str, mode: str) -> Destination:
    variable, usual = _VARIABLES.get(prefix, prefix.upper()), PROVIDERS.get(prefix, PROVIDERS[CUSTOM]).url
    root = params.required("api_base", prefix, f"{variable}_BASE_URL", f"{variable}_API_BASE", otherwise=usual)
    root = root.rstrip("/").removesuffix("/chat/completions")
    if prefix == "ollama":
        root = root.removesuffix("/v1") + "/v1"
    elif prefix == "gemini" and re.search(r"aiplatform\.|/publishers/", root):
        raise NotServedError("Vertex's express mode, which has none of Warmgate's interfaces")
    elif prefix == "gemini":
        root = root.removesuffix("/openai") + "/openai"
    elif prefix == "deepseek" and root == usual:
        root = root.removesuffix("/v1") + "/beta"  # LiteLLM calls this one, which has more features.
    elif prefix == "fireworks_ai" and not model.startswith("accounts/"):
        model = f"accounts/fireworks/models/{model}"
    key = params.text("api_key", f"{variable}_API_KEY", *(["GOOGLE_API_KEY"] if prefix == "gemini" else []))
    provider = _provider(prefix, root, model)
    spoken = {*_SERVERS.get(prefix, (CHAT, RESPONSES)), EMBEDDINGS}
    spoken = spoken if provider == CUSTOM else PROVIDERS[provider].speaks(model, root)
    only = CHAT if is_switched_on(params.text("use_chat_completions_api")) else None
    only = {"embedding": EMBEDDINGS, "responses": RESPONSES}.get(mode, only)
    interfaces = (only,) if only else tuple(each for each in Interface if each in spoken)
    fields = {"provider": provider, "overrideName": model, "key": key} | _base_url(provider, root, "/chat/completions")
    return interfaces, fields | ({"speaks": [*interfaces]} if only or provider == CUSTOM else {})


def _provider(prefix: str, root: str, model: str) -> str:
    """People write openai/ and anthropic/ for any server with that interface. For the maker's model it is a proxy."""
    try:
        at = provider_at(root)
    except ValueError:  # The URL's own check will report it.
        at = CUSTOM
    is_other_model = prefix in _FAMILIES and not re.match(rf"{_FAMILIES[prefix]}|\*", model)
    return at if at != CUSTOM or prefix in _SERVERS or is_other_model else prefix


def _base_url(provider: str, root: str, route: str) -> dict[str, Any]:
    """To a root that ends neither in a version nor in a route, Warmgate would add /v1."""
    if root.removesuffix("/v1") == PROVIDERS[provider].url.removesuffix("/v1") and root:
        return {}
    return {"baseUrl": root if root.endswith("/v1") else root + route}


def _azure(params: Fields, model: str, base_model: str, mode: str) -> Destination:
    model = re.sub("^(o_series|gpt5_series)/", "", model)
    base = params.required("api_base", "azure", "AZURE_API_BASE")
    root = re.sub(r"(/openai(/(v1|deployments|responses)\b.*)?)?/*$", "", base.partition("?")[0], count=1) + "/openai"
    if named := re.search(r"/openai/deployments/([^/?]+)", base):
        model = named[1]
    in_url = re.search(r"[?&]api-version=([^&]+)", base)
    version = params.text("api_version", "AZURE_API_VERSION") or (in_url[1] if in_url else AZURE_API_VERSION)
    fields = {"provider": "azure", "overrideName": model}
    fields |= _azure_credentials(params, "AZURE_API_KEY", "AZURE_OPENAI_API_KEY")
    if "*" in model:  # The dated API has the deployment's name in its path.
        return (CHAT, RESPONSES, EMBEDDINGS), fields | {"baseUrl": f"{root}/v1"}
    route = "embeddings" if mode == "embedding" else "chat/completions"
    dated = f"{root}/deployments/{quote(model, safe='')}/{route}?api-version={version}"
    endpoint = {"endpoint": f"{root}/v1/{route}" if version in ("v1", "preview", "latest") else dated}
    if mode == "embedding":
        return (EMBEDDINGS,), fields | endpoint
    fields["responsesEndpoint"] = f"{root}/v1/responses"
    if mode == "responses" or CHAT not in PROVIDERS["azure"].speaks(base_model or model, ""):
        return (RESPONSES,), fields
    return (CHAT, RESPONSES), fields | endpoint


def _foundry(params: Fields, model: str) -> Destination:
    base = params.required("api_base", "Claude on Azure", "AZURE_AI_API_BASE", "AZURE_API_BASE")
    endpoint = re.sub(r"(/anthropic(/.*)?)?/*$", "", base, count=1) + "/anthropic/v1/messages"
    credentials = _azure_credentials(params, "AZURE_AI_API_KEY", "AZURE_API_KEY")
    return (MESSAGES,), {"provider": "azure", "overrideName": model, "endpoint": endpoint} | credentials


def _azure_credentials(params: Fields, *variables: str) -> dict[str, Any]:
    if token := params.text("azure_ad_token"):
        if token.startswith("oidc/"):
            params.fail("azure_ad_token", "Warmgate exchanges no OIDC token. Give tenant_id and client_id instead.")
        return {"key": token, "authHeader": "authorization"}
    if not params.text("api_key") and (client := params.text("client_id")):
        auth = {"type": "entra", "tenantId": params.text("tenant_id"), "clientId": client}
        return {"key": params.text("client_secret"), "auth": auth | {"scope": params.text("azure_scope")}}
    return {"key": params.text("api_key", *variables)}


def _anthropic(params: Fields, model: str) -> Destination:
    base = params.text("api_base", "ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL") or PROVIDERS["anthropic"].url
    root = base.rstrip("/").removesuffix("/messages").removesuffix("/v1") + "/v1"
    provider, key = _provider("anthropic", root, model), params.text("api_key", "ANTHROPIC_API_KEY")
    fields = {"provider": provider, "overrideName": model, "key": key} | _base_url(provider, root, "")
    return (MESSAGES,), fields | ({} if provider == "anthropic" else {"speaks": [MESSAGES]})


def _bedrock(params: Fields, model: str) -> Destination:
    for name in filter(params.text, _OTHER_AWS_IDENTITIES):
        params.fail(name, "Warmgate signs with an access key, or as the machine. Give the machine this identity.")
    parts = re.fullmatch(r"(?:([a-z_0-9]+)/)?(?:([a-z]{2}(?:-[a-z]+)+-\d)/)?(.*)", model, re.DOTALL)
    route, region, model = parts.groups("") if parts else ("", "", model)
    if route not in ("", "converse", "invoke", "mantle", "claude_platform"):
        raise NotServedError(_NO_INTERFACE)
    model = params.text("model_id") or model
    in_arn = re.match(r"arn:[\w-]+:bedrock:([\w-]+):", model)
    region = params.text("aws_region_name") or (in_arn[1] if in_arn else region)
    region = region or params.required("aws_region_name", "bedrock", *_AWS_REGION_VARIABLES)
    fields: dict[str, Any] = {"provider": "bedrock", "overrideName": model}
    base, variable = params.text("api_base"), "AWS_BEARER_TOKEN_BEDROCK"
    if route == "claude_platform":
        variable = "ANTHROPIC_AWS_API_KEY"
        base = base or PROVIDERS["claude_aws"].url_hint.replace("REGION", region)
        workspace = params.text("aws_workspace_id") or params.text("workspace_id", "ANTHROPIC_AWS_WORKSPACE_ID")
        fields |= {"provider": "claude_aws", "headers": {"anthropic-workspace-id": workspace or None}}
    elif route == "mantle":
        base = base or f"https://bedrock-mantle.{region}.api.aws"
        base = re.sub(r"(/(anthropic|openai|v1)(/.*)?)?/*$", "", base, count=1) + "/anthropic"
        fields["headers"] = {"anthropic-workspace-id": params.text("aws_bedrock_project_id") or None}
    else:
        base = base or params.text("aws_bedrock_runtime_endpoint", "AWS_BEDROCK_RUNTIME_ENDPOINT")
        base, fields["format"] = base or f"https://bedrock-runtime.{region}.amazonaws.com", "bedrock-invoke"
    fields["baseUrl"] = base
    if key := params.text("api_key", variable):
        return (MESSAGES,), fields | {"key": key}
    auth = {"type": "aws", "region": region, "accessKeyId": params.text("aws_access_key_id")}
    return (MESSAGES,), fields | {"auth": auth, "key": params.text("aws_secret_access_key")}


def _vertex(params: Fields, model: str) -> Destination:
    key = _google_credentials(params)
    own_project = (parsed_json(key) or {}).get("project_id", "")
    project = params.required("vertex_project", "vertex_ai", "VERTEXAI_PROJECT", otherwise=own_project)
    location = params.text("vertex_location", "VERTEXAI_LOCATION") or "us-central1"
    hosts = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
    host = f"https://{hosts.get(location, f'{location}-aiplatform')}.googleapis.com"
    base = re.sub(r"(/v1(beta1)?(/projects/.*)?)?/*$", "", params.text("api_base") or host, count=1)
    root = f"{base}/v1/projects/{project}/locations/{location}"
    fields = {"provider": "vertex", "auth": {"type": "google"}, "key": key}
    if "claude" in model:
        return (MESSAGES,), fields | {"format": "vertex", "baseUrl": root, "overrideName": model}
    if "/" not in model and not model.startswith(("gemini", "*")):
        raise NotServedError(_NO_INTERFACE)
    fields["overrideName"] = model if "/" in model else f"google/{model}"
    return (CHAT,), fields | {"endpoint": f"{root}/endpoints/openapi/chat/completions"}


def _google_credentials(params: Fields) -> str:
    """LiteLLM takes a service account's JSON, or the path of a file that holds it."""
    key = params.text("vertex_credentials", "VERTEXAI_CREDENTIALS")
    if key and not key.startswith("{"):
        try:
            with Path(key).open("rb") as file:
                key = file.read(MAX_CREDENTIALS_BYTES).decode("utf-8-sig")
        except (OSError, ValueError):
            key = "unreadable"
    if key and not isinstance(parsed_json(key), dict):
        params.fail("vertex_credentials", "this is neither a JSON object nor the path of a readable file with one.")
        return ""
    return key


_OWN_WAYS: dict[str, Callable[[Fields, str], Destination]] = {
    "anthropic": _anthropic,
    "azure": _foundry,
    "azure_ai": _foundry,
    "bedrock": _bedrock,
    "bedrock_mantle": lambda params, model: _bedrock(params, f"mantle/{model}"),
    "vertex_ai": _vertex,
    "vertex_ai_beta": _vertex,
}
