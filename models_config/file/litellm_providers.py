"""Where LiteLLM would send the calls of one `model_list` entry, as the fields of an upstream."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from urllib.parse import quote

from models_config.interfaces import Interface
from models_config.validators import parsed_json

AZURE_API_VERSION = "2025-02-01-preview"  # LiteLLM 1.108 uses this where an entry gives none.
MAX_CREDENTIALS_BYTES = 64 << 10

CHAT, RESPONSES, MESSAGES = Interface.CHAT, Interface.RESPONSES, Interface.MESSAGES


class NotServedError(Exception):
    """Warmgate cannot call this entry, which is then skipped. The text says what it is."""


class Params(Protocol):
    def text(self, name: str, *variables: str) -> str:
        """A parameter, or else the first of the environment variables that is set."""

    def fail(self, name: str, message: str) -> None: ...


class Destination(NamedTuple):
    interfaces: tuple[Interface, ...]  # None of them, for embeddings.
    fields: dict[str, Any]


class _Compatible(NamedTuple):
    """A provider of OpenAI's interface. LiteLLM reads its key and its root from NAME_API_KEY and NAME_API_BASE."""

    variable: str
    root: str = ""
    has_responses: bool = False


_COMPATIBLE = {
    "openai": _Compatible("OPENAI", "https://api.openai.com/v1", has_responses=True),
    "custom_openai": _Compatible("OPENAI", has_responses=True),
    "litellm_proxy": _Compatible("LITELLM_PROXY", has_responses=True),
    "hosted_vllm": _Compatible("HOSTED_VLLM", has_responses=True),
    "openai_like": _Compatible("OPENAI_LIKE"),
    "lm_studio": _Compatible("LM_STUDIO"),
    "llamafile": _Compatible("LLAMAFILE", "http://127.0.0.1:8080/v1"),
    "ollama": _Compatible("OLLAMA", "http://localhost:11434"),
    "ollama_chat": _Compatible("OLLAMA", "http://localhost:11434"),
    "gemini": _Compatible("GEMINI", "https://generativelanguage.googleapis.com/v1beta"),
    "cerebras": _Compatible("CEREBRAS", "https://api.cerebras.ai/v1"),
    "dashscope": _Compatible("DASHSCOPE", "https://dashscope.aliyuncs.com/compatible-mode/v1"),
    "deepinfra": _Compatible("DEEPINFRA", "https://api.deepinfra.com/v1/openai"),
    "deepseek": _Compatible("DEEPSEEK", "https://api.deepseek.com/beta"),
    "fireworks_ai": _Compatible("FIREWORKS_AI", "https://api.fireworks.ai/inference/v1"),
    "groq": _Compatible("GROQ", "https://api.groq.com/openai/v1"),
    "mistral": _Compatible("MISTRAL", "https://api.mistral.ai/v1"),
    "moonshot": _Compatible("MOONSHOT", "https://api.moonshot.ai/v1"),
    "nvidia_nim": _Compatible("NVIDIA_NIM", "https://integrate.api.nvidia.com/v1"),
    "openrouter": _Compatible("OPENROUTER", "https://openrouter.ai/api/v1"),
    "sambanova": _Compatible("SAMBANOVA", "https://api.sambanova.ai/v1"),
    "together_ai": _Compatible("TOGETHERAI", "https://api.together.ai/v1"),
    "xai": _Compatible("XAI", "https://api.x.ai/v1", has_responses=True),
    "zai": _Compatible("ZAI", "https://api.z.ai/api/paas/v4"),
}
# LiteLLM looks a name without a provider up in its own list of models. These are the usual families.
_FAMILIES = {
    "openai": r"gpt-|chatgpt-|o\d|text-embedding-(3|ada)|ft:",
    "anthropic": r"claude-",
    "bedrock": r"(\w+\.)?anthropic\.",
    "vertex_ai": r"gemini-",
}
_OTHER_AWS_IDENTITIES = ("aws_role_name", "aws_profile_name", "aws_session_token", "aws_web_identity_token")


def destination_of(params: Params, base_model: str, embeds: bool) -> Destination:
    """Raises NotServedError."""
    provider, model = _split(params.text("model"), params.text("custom_llm_provider"))
    if not model or "*" in model:
        raise NotServedError("a wildcard; list each model by name")
    if provider in _COMPATIBLE:
        return _compatible(params, provider, model, embeds)
    if provider == "azure" and "claude" not in f"{model} {base_model}":
        return _azure(params, model, embeds)
    if provider not in _OWN_WAYS:
        raise NotServedError("a provider that Warmgate cannot call")
    is_claude = provider == "anthropic" or "claude" in f"{model} {base_model}".lower()
    if embeds or not (is_claude or provider.startswith("vertex_ai")):
        raise NotServedError("a model that speaks none of Warmgate's interfaces on this cloud")
    return _OWN_WAYS[provider](params, model)


def _split(model: str, provider: str) -> tuple[str, str]:
    if provider:
        return provider, model.removeprefix(f"{provider}/")
    if "/" in model:
        provider, _, model = model.partition("/")
        return provider, model
    return next((name for name, pattern in _FAMILIES.items() if re.match(pattern, model)), ""), model


def _compatible(params: Params, provider: str, model: str, embeds: bool) -> Destination:
    variable, default_root, has_responses = _COMPATIBLE[provider]
    root = (params.text("api_base", f"{variable}_BASE_URL", f"{variable}_API_BASE") or default_root).rstrip("/")
    if not root:
        params.fail("api_base", f"{provider} needs this.")
    root = root.removesuffix("/chat/completions")
    if provider.startswith("ollama"):
        root = root.removesuffix("/v1") + "/v1"
    elif provider == "gemini":
        root = root.removesuffix("/openai") + "/openai"
    elif provider == "fireworks_ai" and not model.startswith("accounts/"):
        model = f"accounts/fireworks/models/{model}"
    key = params.text("api_key", f"{variable}_API_KEY", *(["GOOGLE_API_KEY"] if provider == "gemini" else []))
    fields = {"overrideName": model.removeprefix("responses/"), "key": key}
    if embeds:
        return Destination((), fields | {"endpoint": f"{root}/embeddings"})
    if model.startswith("responses/"):
        return Destination((RESPONSES,), fields | {"responsesEndpoint": f"{root}/responses"})
    fields["endpoint"] = f"{root}/chat/completions"
    if has_responses:
        return Destination((CHAT, RESPONSES), fields | {"responsesEndpoint": f"{root}/responses"})
    return Destination((CHAT,), fields)


def _azure(params: Params, model: str, embeds: bool) -> Destination:
    model = re.sub("^(responses|o_series|gpt5_series)/", "", model)
    base = params.text("api_base", "AZURE_API_BASE")
    if not base:
        params.fail("api_base", "azure needs this.")
    root = re.sub(r"(/openai(/(v1|deployments|responses)\b.*)?)?/*$", "", base.partition("?")[0], count=1) + "/openai"
    if named := re.search(r"/openai/deployments/([^/?]+)", base):
        model = named[1]
    in_url = re.search(r"[?&]api-version=([^&]+)", base)
    version = params.text("api_version", "AZURE_API_VERSION") or (in_url[1] if in_url else AZURE_API_VERSION)
    route = "embeddings" if embeds else "chat/completions"
    dated = f"{root}/deployments/{quote(model, safe='')}/{route}?api-version={version}"
    fields = {
        "overrideName": model,
        "endpoint": f"{root}/v1/{route}" if version in ("v1", "preview", "latest") else dated,
    }
    fields |= _azure_credentials(params, "api-key", "AZURE_API_KEY", "AZURE_OPENAI_API_KEY")
    if embeds:
        return Destination((), fields)
    return Destination((CHAT, RESPONSES), fields | {"responsesEndpoint": f"{root}/v1/responses"})


def _foundry(params: Params, model: str) -> Destination:
    if not (base := params.text("api_base", "AZURE_AI_API_BASE", "AZURE_API_BASE")):
        params.fail("api_base", "Claude on Azure needs this.")
    endpoint = re.sub(r"(/anthropic(/.*)?)?/*$", "", base, count=1) + "/anthropic/v1/messages"
    credentials = _azure_credentials(params, "x-api-key", "AZURE_AI_API_KEY", "AZURE_API_KEY")
    return Destination((MESSAGES,), {"overrideName": model, "endpoint": endpoint} | credentials)


def _azure_credentials(params: Params, header: str, *variables: str) -> dict[str, Any]:
    if token := params.text("azure_ad_token"):
        if token.startswith("oidc/"):
            params.fail("azure_ad_token", "Warmgate exchanges no OIDC token. Give tenant_id and client_id instead.")
        return {"key": token, "authHeader": "authorization"}
    if not params.text("api_key") and (client := params.text("client_id")):
        auth = {"type": "entra", "tenantId": params.text("tenant_id"), "clientId": client}
        return {"key": params.text("client_secret"), "auth": auth | {"scope": params.text("azure_scope")}}
    return {"key": params.text("api_key", *variables), "authHeader": header}


def _anthropic(params: Params, model: str) -> Destination:
    base = params.text("api_base", "ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL") or "https://api.anthropic.com"
    endpoint = base.rstrip("/").removesuffix("/messages").removesuffix("/v1") + "/v1/messages"
    key = params.text("api_key", "ANTHROPIC_API_KEY")
    return Destination((MESSAGES,), {"overrideName": model, "endpoint": endpoint, "key": key})


def _bedrock(params: Params, model: str) -> Destination:
    for name in filter(params.text, _OTHER_AWS_IDENTITIES):
        params.fail(name, "Warmgate signs with an access key, or as the machine. Give the machine this identity.")
    model = params.text("model_id") or re.sub("^(converse|invoke)/", "", model)
    in_name = re.match(r"arn:[\w-]+:bedrock:([\w-]+):|([a-z]{2}(?:-[a-z]+)+-\d)/", model)
    region = params.text("aws_region_name") or (in_name and (in_name[1] or in_name[2]))
    region = region or params.text("aws_region_name", "AWS_REGION_NAME", "AWS_REGION", "AWS_DEFAULT_REGION")
    if not region:
        params.fail("aws_region_name", "bedrock needs this.")
    base = params.text("api_base") or params.text("aws_bedrock_runtime_endpoint", "AWS_BEDROCK_RUNTIME_ENDPOINT")
    fields: dict[str, Any] = {"format": "bedrock-invoke", "overrideName": model.removeprefix(f"{region}/")}
    fields["baseUrl"] = base or f"https://bedrock-runtime.{region}.amazonaws.com"
    if key := params.text("api_key", "AWS_BEARER_TOKEN_BEDROCK"):
        return Destination((MESSAGES,), fields | {"key": key})
    auth = {"type": "aws", "region": region, "accessKeyId": params.text("aws_access_key_id")}
    return Destination((MESSAGES,), fields | {"auth": auth, "key": params.text("aws_secret_access_key")})


def _vertex(params: Params, model: str) -> Destination:
    key = _google_credentials(params)
    project = params.text("vertex_project", "VERTEXAI_PROJECT") or (parsed_json(key) or {}).get("project_id")
    if not project:
        params.fail("vertex_project", "vertex_ai needs this.")
    location = params.text("vertex_location", "VERTEXAI_LOCATION") or "us-central1"
    hosts = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
    host = f"https://{hosts.get(location, f'{location}-aiplatform')}.googleapis.com"
    base = re.sub(r"(/v1(beta1)?(/projects/.*)?)?/*$", "", params.text("api_base") or host, count=1)
    root, fields = f"{base}/v1/projects/{project}/locations/{location}", {"auth": {"type": "google"}, "key": key}
    if "claude" in model:
        return Destination((MESSAGES,), fields | {"format": "vertex", "baseUrl": root, "overrideName": model})
    if "/" not in model and not model.startswith("gemini"):
        raise NotServedError("a model that speaks none of Warmgate's interfaces on this cloud")
    fields["overrideName"] = model if "/" in model else f"google/{model}"
    return Destination((CHAT,), fields | {"endpoint": f"{root}/endpoints/openapi/chat/completions"})


def _google_credentials(params: Params) -> str:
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


_OWN_WAYS: dict[str, Callable[[Params, str], Destination]] = {
    "anthropic": _anthropic,
    "azure": _foundry,
    "azure_ai": _foundry,
    "bedrock": _bedrock,
    "vertex_ai": _vertex,
    "vertex_ai_beta": _vertex,
}
