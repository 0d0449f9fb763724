"""What a model takes and refuses, by the generation in its name. A name that is not known gets the oldest rules.

Each vendor also enforces only a part of JSON Schema, and refuses a strict schema that goes beyond its part.
"""

import json
import re
from functools import lru_cache

from cachecore.shapes import as_list
from gateway.interfaces.messages import claude_generation
from gateway.translation.request import Json

_GPT = re.compile(r"gpt-(\d)(?:\.(\d))?|(?:^|/)o\d")
# The most tokens of output, as LiteLLM's list of models has them. The first match counts.
_MAX_OUTPUT = {
    r"claude-3[-.]5": 8192,
    r"claude-3-[a-z]|gpt-3|gpt-4(-|$)": 4096,
    r"claude-(opus-4([-.][01])?(?![-.]?\d\b)|4-opus)": 32_000,
    r"claude-(3[-.]7|[a-z]+-4(?![-.][6-9]\b)|4-sonnet)": 64_000,
    r"gpt-4o|gpt-[\d.]+-chat": 16_384,
    r"gpt-4\.1": 32_768,
    r"(^|/)o\d": 100_000,
    r"claude-[a-z]+-[4-9]|gpt-[5-9]": 128_000,
}
_HOLDERS = frozenset({"items", "anyOf", "allOf", "oneOf", "prefixItems", "properties", "$defs", "definitions"})
_MAPS = ("properties", "$defs", "definitions")
_NOT_AT_ANTHROPIC = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems", "uniqueItems", "minProperties", "maxProperties"),
)


class Model:
    def __init__(self, name: str, provider: str) -> None:
        self.name, self.provider, name = name, provider, name.lower()
        self.claude, gpt = claude_generation(name) or (0, 0), _GPT.search(name)
        self.gpt = (int(gpt[1] or 5), int(gpt[2] or 0)) if gpt else (0, 0)  # The o-series has the rules of GPT-5.
        self.max_output = next((tokens for pattern, tokens in _MAX_OUTPUT.items() if re.search(pattern, name)), None)
        self.is_openai = provider in ("openai", "azure") or bool(gpt)
        self.is_gemini = "gemini" in name or provider == "gemini"
        self.has_adaptive_thinking = self.claude >= (4, 6)
        self.takes_sampling = self.claude < (4, 7) and self.gpt < (5, 0)
        self.takes_breakpoints = provider == "openai" and self.gpt >= (5, 6)
        # On OpenAI's interfaces, hosts refuse an effort for models that cannot reason.
        may_reason = provider in ("custom", "openai", "azure", "openrouter") or self.is_gemini or "gpt-oss" in name
        self.takes_effort = self.gpt >= (5, 0) if gpt else may_reason
        # These models' chat templates refuse a system message that is not the first, or move it to the front.
        self.takes_late_system = not re.search("qwen|gemma|gemini|stral|deepseek|claude", name)
        # These refuse a tool call that comes back without `reasoning_content`.
        self.needs_reasoning = bool(re.search("deepseek|kimi", name))


model_named = lru_cache(maxsize=1024)(Model)


def suits_openai(schema: Json) -> bool:
    """Whether OpenAI takes it as strict: every object is closed, and requires all its properties."""
    return all(map(_is_closed, _within(schema)))


def suits_anthropic(schema: Json) -> bool:
    """A reference may be recursive, and optional properties are limited, so neither is risked."""
    beyond = {*_NOT_AT_ANTHROPIC, "$ref", "oneOf"}
    return all(beyond.isdisjoint(each) and _is_closed(each) for each in _within(schema))


def fit_to_anthropic(schema: Json) -> Json:
    """Closes its objects in place. Bounds move into the descriptions, where the model still reads them."""
    for each in _within(schema):
        if bounds := {name: each.pop(name) for name in _NOT_AT_ANTHROPIC if name in each}:
            each["description"] = f"{each.get('description', '')} {json.dumps(bounds)}".lstrip()
        if "oneOf" in each:
            each["anyOf"] = each.pop("oneOf")
        if _is_object(each):
            each.setdefault("additionalProperties", False)
    return schema


def _within(schema: Json) -> list[Json]:
    """The schema and all those inside it."""
    found = [schema]
    for each in found:
        for name in _HOLDERS.intersection(each):
            held = each[name]
            inner = held if type(held) is list else held.values() if name in _MAPS and type(held) is dict else [held]
            found += [one for one in inner if type(one) is dict]
    return found


def _is_object(schema: Json) -> bool:
    return schema.get("type") == "object" or "properties" in schema


def _is_closed(schema: Json) -> bool:
    if not _is_object(schema):
        return True
    names = schema["properties"] if type(schema.get("properties")) is dict else {}
    return schema.get("additionalProperties") is False and set(map(str, as_list(schema.get("required")))) >= set(names)
