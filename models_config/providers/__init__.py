"""What Warmgate knows of providers without being told. A new provider is one row of `PROVIDERS`. Pure."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from models_config.interfaces import Interface
from models_config.snapshot import AuthType, CacheRules, Format

CUSTOM = "custom"
CHAT, RESPONSES, MESSAGES, EMBEDDINGS = Interface.CHAT, Interface.RESPONSES, Interface.MESSAGES, Interface.EMBEDDINGS

_AWS_REGION = r"[a-z]{2,4}(-[a-z]+)+-\d+"
_CLOUD_BETAS = {
    "advanced-tool-use-2025-11-20": "tool-search-tool-2025-10-19",
    "prompt-caching-scope-2026-01-05": "",
} | {
    flag: flag
    for flag in (
        *("claude-code-20250219", "interleaved-thinking-2025-05-14", "context-management-2025-06-27"),
        *("context-1m-2025-08-07", "compact-2026-01-12", "tool-search-tool-2025-10-19"),
        *("computer-use-2025-01-24", "computer-use-2025-11-24"),
    )
}
# The shortest prompt that Claude caches, where that is not 1,024 tokens. The first match counts.
_CLAUDE_MINIMUMS = {
    r"fable|mythos|opus-5|(sonnet|haiku)-5[-.][5-9]\b": 512,
    r"opus-4[-.]7|3([-.]5)?-haiku": 2048,
    r"opus-4[-.][56]|haiku-4[-.]5": 4096,
}
_RESPONSES_ONLY = re.compile(r"codex|deep-research|computer-use|\b(o\d|gpt-[\d.]+)-pro\b")
_CHAT_ONLY = re.compile(r"search-(preview|api)|gpt-(4o-)?(mini-)?audio")
_BEFORE_GPT_5_5 = re.compile(r"\b(gpt-([34]|5(\.[0-4])?(?![.\d]))|o\d)")


@dataclass(frozen=True, slots=True)
class Provider:
    label: str
    url: str = ""  # Its one base URL, if it has one.
    hosts: str = ""  # A pattern of its hosts, if there are more than that URL's.
    url_hint: str = ""  # The shape of its base URLs. Words in capitals are for the operator to replace.
    interfaces: tuple[Interface, ...] = (CHAT, EMBEDDINGS)
    prefers_chat: bool = False  # It has only a part of Responses, so translations go to chat.
    key_header: str = ""  # On OpenAI's interfaces, if that is not Authorization.
    formats: tuple[Format, ...] = (Format.STANDARD,)
    identity: AuthType | None = None  # The cloud's own sign-in. The machine's identity goes only to `hosts`.
    cache: CacheRules = field(default_factory=CacheRules)  # For the models that cache without markers.
    catalog: str = ""  # Its id in genai-prices.
    flagship: str = ""  # As CATALOG:MODEL. A server of one's own has none, and nothing is assumed of its prices.
    is_cloud: bool = False  # It serves several makers' models, and its front door words errors in its own way.
    # Anthropic's beta flags as it takes them. An empty name drops one, and one that is not listed is tried.
    betas: Mapping[str, str] = field(default_factory=dict)
    new_version_from: tuple[int, int] = (0, 0)  # The first Claude for which it takes API versions after 2023-06-01.

    def speaks(self, model: str, url: str) -> set[Interface]:
        """The interfaces that it takes for this model at this URL."""
        model, path, spoken = model.lower(), urlsplit(url).path.split("/"), set(self.interfaces)
        if self is PROVIDERS[CUSTOM]:
            return spoken
        if "anthropic" in path:  # Several providers of OpenAI's interfaces have such a second entrance.
            return {MESSAGES}
        if self.is_cloud and "claude" in model and "openai" not in path:
            return spoken & {MESSAGES} or spoken
        if self.is_cloud and ("openai" in path or "*" not in model):  # A pattern's * may yet stand for Claude.
            spoken -= {MESSAGES}
        if self.catalog in ("openai", "azure"):
            spoken -= {CHAT} if _RESPONSES_ONLY.search(model) else {RESPONSES} if _CHAT_ONLY.search(model) else set()
        return spoken

    def cache_rules(self, model: str, spoken: Interface) -> CacheRules:
        model = model.lower()
        is_claude = spoken is MESSAGES and self.catalog != "openrouter"  # It serves every maker's models on Messages.
        if MESSAGES in self.interfaces and (is_claude or (self.flagship and "claude" in model)):
            minimum = next((tokens for name, tokens in _CLAUDE_MINIMUMS.items() if re.search(name, model)), 1024)
            return CacheRules(minimum_tokens=minimum, needs_markers=True, reads_use_quota=False)
        # Azure keeps the older models' caches only in memory, for five to ten minutes.
        return CacheRules() if self.catalog == "azure" and _BEFORE_GPT_5_5.search(model) else self.cache


_OPENAI = (CHAT, RESPONSES, EMBEDDINGS)
_ALL = tuple(Interface)
_GPT_CACHE = CacheRules(seconds=1800, long_seconds=12 * 3600)
_OWN_CACHE = CacheRules(seconds=1800)  # Such a server has no lifetime: it drops what was used least recently.
_OPUS = "anthropic:claude-opus-5"

PROVIDERS: Mapping[str, Provider] = {
    # Anthropic's chat completions cache nothing, so a chat client is better off with a translation.
    "anthropic": Provider(
        "Anthropic", "https://api.anthropic.com", interfaces=(MESSAGES,), catalog="anthropic", flagship=_OPUS
    ),
    "openai": Provider(
        "OpenAI", "https://api.openai.com/v1", r"([a-z]+\.)?api\.openai\.com",
        interfaces=_OPENAI, cache=_GPT_CACHE, catalog="openai", flagship="openai:gpt-6-astra",
    ),
    "azure": Provider(
        "Azure",
        hosts=r"[a-z0-9-]+\.((openai|cognitiveservices|services\.ai)\.azure\.(com|us)|api\.cognitive\.microsoft\.com)",
        url_hint="https://RESOURCE.openai.azure.com/openai/v1",
        interfaces=_ALL, key_header="api-key", identity=AuthType.ENTRA, cache=_GPT_CACHE,
        catalog="azure", flagship="openai:gpt-6-astra", is_cloud=True,
    ),
    "bedrock": Provider(
        "Amazon Bedrock",
        hosts=rf"bedrock-(runtime(-fips)?|mantle)\.{_AWS_REGION}\.(amazonaws\.com|api\.aws)"
        rf"|vpce-[a-z0-9-]+\.bedrock-(runtime(-fips)?|mantle)\.{_AWS_REGION}\.vpce\.amazonaws\.com",
        url_hint="https://bedrock-runtime.REGION.amazonaws.com/anthropic",
        interfaces=_ALL, formats=(Format.STANDARD, Format.BEDROCK_INVOKE), identity=AuthType.AWS,
        catalog="aws", flagship=_OPUS, is_cloud=True, new_version_from=(4, 7),
        betas=_CLOUD_BETAS | {flag: flag for flag in ("effort-2025-11-24", "fine-grained-tool-streaming-2025-05-14")},
    ),
    "vertex": Provider(
        "Google Vertex AI",
        hosts=r"(([a-z0-9-]+-)?aiplatform|aiplatform\.[a-z0-9-]+\.rep)\.googleapis\.com",
        url_hint="https://REGION-aiplatform.googleapis.com/v1/projects/PROJECT/locations/REGION",
        interfaces=(CHAT, MESSAGES, EMBEDDINGS), formats=(Format.VERTEX, Format.STANDARD), identity=AuthType.GOOGLE,
        catalog="google", flagship=_OPUS, is_cloud=True, betas=_CLOUD_BETAS,
    ),
    "gemini": Provider(
        "Google Gemini", "https://generativelanguage.googleapis.com/v1beta/openai",
        identity=AuthType.GOOGLE, catalog="google", flagship="google:gemini-4-argon", is_cloud=True,
    ),
    "claude_aws": Provider(
        "Claude Platform on AWS",
        hosts=rf"aws-external-anthropic\.{_AWS_REGION}\.(amazonaws\.com|api\.aws)",
        url_hint="https://aws-external-anthropic.REGION.api.aws",
        interfaces=(MESSAGES,), identity=AuthType.AWS, catalog="anthropic", flagship=_OPUS,
    ),
    "claude_google": Provider(
        "Claude on Google Cloud",
        hosts=r"claude\.googleapis\.com",
        url_hint="https://claude.googleapis.com/v1/projects/PROJECT/locations/REGION/workspaces/WORKSPACE/invoke",
        interfaces=(MESSAGES,), identity=AuthType.GOOGLE, catalog="anthropic", flagship=_OPUS,
    ),
    "cerebras": Provider(
        "Cerebras", "https://api.cerebras.ai/v1", catalog="cerebras", flagship="cerebras:qwen-3.8-27b"
    ),
    # The catalog lacks this provider and three more. OpenRouter's price for a large model of theirs stands in.
    "dashscope": Provider(
        "Alibaba DashScope", "https://dashscope.aliyuncs.com/compatible-mode/v1", r"dashscope(-\w+)?\.aliyuncs\.com",
        flagship="openrouter:qwen/qwen3.7-max",
    ),
    "deepinfra": Provider(
        "DeepInfra", "https://api.deepinfra.com/v1/openai", flagship="openrouter:moonshotai/kimi-k3"
    ),
    # DeepSeek promises no lifetime, and says that it clears a cache after some hours or days without use.
    "deepseek": Provider(
        "DeepSeek", "https://api.deepseek.com/v1", cache=CacheRules(seconds=3 * 3600, minimum_tokens=64),
        catalog="deepseek", flagship="deepseek:deepseek-v4-pro",
    ),
    # Its Messages lack server tools and several fields that Claude Code sends, so a translation is the safer way.
    "fireworks_ai": Provider(
        "Fireworks", "https://api.fireworks.ai/inference/v1",
        interfaces=_OPENAI, prefers_chat=True,
        catalog="fireworks", flagship="fireworks:accounts/fireworks/models/kimi-k3",
    ),
    "groq": Provider(
        "Groq", "https://api.groq.com/openai/v1",
        interfaces=_OPENAI, prefers_chat=True, cache=CacheRules(seconds=2 * 3600, reads_use_quota=False),
        catalog="groq", flagship="groq:moonshotai/kimi-k2-instruct",
    ),
    "mistral": Provider(
        "Mistral", "https://api.mistral.ai/v1", catalog="mistral", flagship="mistral:mistral-medium-latest"
    ),
    "moonshot": Provider(
        "Moonshot", "https://api.moonshot.ai/v1", catalog="moonshotai", flagship="moonshotai:kimi-k3"
    ),
    "nvidia_nim": Provider(
        "NVIDIA NIM", "https://integrate.api.nvidia.com/v1", flagship="openrouter:nvidia/nemotron-3-ultra-550b-a55b"
    ),
    "openrouter": Provider(
        "OpenRouter", "https://openrouter.ai/api/v1", interfaces=_ALL, catalog="openrouter", flagship=_OPUS
    ),
    "sambanova": Provider("SambaNova", "https://api.sambanova.ai/v1", flagship="openrouter:moonshotai/kimi-k3"),
    "together_ai": Provider(
        "Together", "https://api.together.ai/v1", r"api\.together\.(ai|xyz)",
        catalog="together", flagship="together:moonshotai/Kimi-K3",
    ),
    "xai": Provider("xAI", "https://api.x.ai/v1", interfaces=_OPENAI, catalog="x-ai", flagship="x-ai:grok-4.7"),
    "zai": Provider("Z.ai", "https://api.z.ai/api/paas/v4", catalog="zai", flagship="zai:GLM-5.4"),
    "hosted_vllm": Provider(
        "vLLM", url_hint="http://HOST:8000/v1", interfaces=_OPENAI, prefers_chat=True, cache=_OWN_CACHE
    ),
    "llamafile": Provider("llamafile", "http://127.0.0.1:8080/v1", cache=_OWN_CACHE),
    "lm_studio": Provider("LM Studio", url_hint="http://HOST:1234/v1", cache=_OWN_CACHE),
    "ollama": Provider("Ollama", "http://localhost:11434/v1", cache=_OWN_CACHE),
    CUSTOM: Provider("Another server", interfaces=_ALL, formats=tuple(Format), cache=_OWN_CACHE),
}  # fmt: skip
# Only those with a flagship are told by their hosts, since anything may listen on a local server's port.
_PATTERNS = {name: row.hosts or re.escape(urlsplit(row.url).netloc) for name, row in PROVIDERS.items() if row.flagship}
_HOSTS = re.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in _PATTERNS.items()), re.ASCII)


def provider_at(url: str) -> str:
    """The provider whose host this is. Only model services count: anybody can rent a host in a cloud's domain."""
    found = _HOSTS.fullmatch(urlsplit(url).hostname or "")
    return str(found.lastgroup) if found else CUSTOM


def choices() -> dict[str, str]:
    return {name: each.label for name, each in PROVIDERS.items()}
