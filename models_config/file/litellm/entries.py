"""Makes one model of the entries that LiteLLM's `model_list` has under one name, with an upstream for each."""

import math
import re
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

from models_config.file.litellm.destinations import NotServedError, destination_of
from models_config.file.litellm.fields import Fields
from models_config.interfaces import Interface
from models_config.providers import CHAT, EMBEDDINGS, MESSAGES, PROVIDERS, RESPONSES
from models_config.schema.values import Number, is_switched_on, read_number, read_object

_MODES = ("", "chat", "responses", "embedding")
_OTHER_KINDS = re.compile(
    r"whisper|tts|transcribe|speech|rerank|moderation|realtime|\bocr|image|video|dall-e|\bflux|diffusion|sdxl|sora"
    r"|\bveo-|nova-(canvas|reel)|seedream|seedance|\b(kling|wan)[\d-]|lyria|imagine"
)
_METRICS = ("weight", "rpm", "tpm")  # LiteLLM shares the load by the first of these that any entry has.
_RATES = {
    "prompt": "input_cost_per_token",
    "completion": "output_cost_per_token",
    "cacheRead": "cache_read_input_token_cost",
    "cacheWrite": "cache_creation_input_token_cost",
    "cacheWriteLong": "cache_creation_input_token_cost_above_1hr",
}
_SAMPLING = ("temperature", "top_p", "top_k", "max_tokens")
_LENGTHS = ("max_tokens", "max_completion_tokens")
_NUMERIC = (*_SAMPLING, "max_completion_tokens", "seed", "n", "presence_penalty", "frequency_penalty")
_OTHERS = ("stop", "response_format", "reasoning_effort", "service_tier", "store", "thinking", "extra_body")
# The request parameters that mean the same on each interface.
_PARAMETERS = {
    CHAT: (*_NUMERIC, *_OTHERS),
    RESPONSES: ("temperature", "top_p", "service_tier", "store", "reasoning_effort", *_LENGTHS),
    MESSAGES: (*_SAMPLING, "thinking", "extra_body"),
}
# A default of another kind could make a translated request invalid.
_TRANSLATED = {*_SAMPLING, "max_completion_tokens", "stop", "reasoning_effort", "thinking"}


class Entry(NamedTuple):
    place: str
    params: Fields
    info: Fields
    base_model: str  # Which model an Azure deployment or a Bedrock profile is, without LiteLLM's prefixes.
    interfaces: tuple[Interface, ...]  # Those that it speaks.
    destination: dict[str, Any]


def read_entry(name: str, place: str, params: Fields, info: Fields) -> Entry:
    """Raises NotServedError."""
    model, mode = params.text("model").lower(), info.text("mode")
    named = info.text("base_model") or params.text("base_model") or (params.text("model_id") and params.text("model"))
    base_model = named.rpartition("/")[2]
    if mode not in _MODES or (not mode and _OTHER_KINDS.search(f"{model} {base_model}".lower())):
        raise NotServedError("not a chat or embedding model")
    if "mock_response" in params.raw:
        raise NotServedError("a mock")
    if "*" in name[:-1] or model.count("*") > name.endswith("*"):
        raise NotServedError("a wildcard that is not the end of the model_name")
    mode = mode or ("embedding" if "embed" in model + base_model else "")
    return Entry(place, params, info, base_model, *destination_of(params, base_model, mode))


def model_of(name: str, entries: list[Entry], router: Fields, settings: Fields, notes: list[str]) -> dict[str, Any]:
    """`router` and `settings` hold what an entry leaves out."""
    upstreams = [share | _upstream(entry) for entry, share in zip(entries, _shares(entries, notes), strict=True)]
    model: dict[str, Any] = {"upstreams": upstreams} | _interfaces(name, entries, notes)
    # At a cloud, the model's own `overrideName` says what a deployment with another name costs.
    known = {entry.base_model for entry in entries}
    if len(known) == 1 and all(known) and all(PROVIDERS[str(each["provider"])].is_cloud for each in upstreams):
        model["overrideName"] = known.pop()
    for field in ("overrideName", "pricing"):
        if field not in model and all(each.get(field) == upstreams[0].get(field) for each in upstreams):
            model[field] = [each.pop(field, None) for each in upstreams][-1]

    def largest(field: str, global_field: str) -> Decimal | None:
        """A model has one value where LiteLLM has one for each entry."""
        shared = [router.get(field, read_number), settings.get(global_field, read_number)]
        choices = ([entry.params.get(field, read_number), *shared] for entry in entries)
        return max((given[0] for each in choices if (given := [one for one in each if one is not None])), default=None)

    if (timeout := largest("timeout", "request_timeout")) is not None:
        model["timeouts"] = {"headers": str(min(timeout, 86_400))}
    if (retries := largest("num_retries", "num_retries")) is not None:
        model["maxRetryAttempts"] = min(int(retries) + 1, 100)
    if sum(bool(entry.params.get("cache_control_injection_points", bool)) for entry in entries):
        model["cacheMarkers"] = "auto"
    return model


def _shares(entries: list[Entry], notes: list[str]) -> list[dict[str, int]]:
    """LiteLLM uses the lowest `order` first, and within it an entry without a share only as a last resort."""
    orders = [entry.params.get("order", read_number) for entry in entries]
    shares: dict[int, Fraction] = {}
    for order in set(orders):
        peers = {index: entry.params for index, entry in enumerate(entries) if orders[index] == order}
        for metric in _METRICS:
            amounts = {index: max(params.get(metric, read_number) or 0, 0) for index, params in peers.items()}
            if any(amounts.values()):
                shares |= {index: Fraction(amount).limit_denominator(1000) for index, amount in amounts.items()}
                break
    spares = (entry for index, entry in enumerate(entries) if shares.get(index) == 0)
    notes += (f"{entry.place} has no share of the load beside the others, so it is a spare" for entry in spares)
    ranks = [(order is None, order or 0, shares.get(index) == 0) for index, order in enumerate(orders)]
    scale, tiers = math.lcm(*(share.denominator for share in shares.values())), sorted(set(ranks))
    return [{"tier": tiers.index(rank), "weight": int(shares.get(at, 0) * scale) or 1} for at, rank in enumerate(ranks)]


def _upstream(entry: Entry) -> dict[str, Any]:
    params, fields = entry.params, dict(entry.destination)
    headers = fields.get("headers", {}) | (params.get("headers", read_object) or {})
    headers |= params.get("extra_headers", read_object) or {}
    if organization := params.text("organization"):
        headers["OpenAI-Organization"] = organization
    if not fields["key"] and "auth" not in fields:
        del fields["key"]  # A key that was entered in the admin then stays.
    rates = {name: rate for name, source in _RATES.items() if (rate := _rate(entry, source)) is not None}
    if entry.info.get("blocked", is_switched_on):
        fields["weight"] = 0
    return fields | {"id": entry.info.text("id"), "headers": headers, "pricing": rates or None}


def _rate(entry: Entry, name: str) -> object:
    """A price such as `input_cost_per_token_above_200k_tokens` makes a tree of it."""
    rate: object = None
    dearer = {}
    for fields in (entry.info, entry.params):
        rate = fields.text(name) or rate
        for key in fields.raw:
            if above := re.fullmatch(rf"{name}_above_([0-9]{{1,6}})k_tokens", key):
                dearer[int(above[1]) * 1000] = fields.text(key)
    for tokens in sorted(dearer):
        test = {"field": "promptTokens", "operator": ">", "value": tokens}
        rate = {"test": test, "ifTrue": dearer[tokens], "ifFalse": rate}
    return rate


def _interfaces(name: str, entries: list[Entry], notes: list[str]) -> dict[str, Any]:
    """As in LiteLLM, a model serves every client, whatever its provider speaks.

    Defaults belong to the model, so a parameter on which its entries differ is left to be listed as skipped.
    """
    if all(entry.interfaces == (EMBEDDINGS,) for entry in entries):
        return {"type": "embedding"}
    defaults: dict[Interface, dict[str, Any]] = {interface: {} for interface in _PARAMETERS}
    spoken = [each for each in _PARAMETERS if all(each in entry.interfaces for entry in entries)]
    for field in _PARAMETERS[CHAT]:
        usable = [each for each in (_PARAMETERS if field in _TRANSLATED else spoken) if field in _PARAMETERS[each]]
        written = [entry.params.raw.get(field) for entry in entries]
        if usable and written[0] is not None and written.count(written[0]) == len(written):
            value = [entry.params.get(field, partial(_body_value, field)) for entry in entries][-1]
            for interface in usable:
                defaults[interface] |= _in_body(interface, field, value)
            if clients := " or ".join(each.label for each in _PARAMETERS if each not in usable):
                notes.append(f"{name}: {field} is no default for clients of {clients}")
    if name.endswith("*") and any(EMBEDDINGS in entry.interfaces for entry in entries):
        defaults[EMBEDDINGS] = {}
    elif not any(defaults.values()):
        return {}
    return {"interfaces": {str(interface): {"defaults": each} for interface, each in defaults.items()}}


def _body_value(name: str, value: object) -> Any:
    """A number that was quoted, or that came from a variable, must reach the provider as a number."""
    if name in _NUMERIC:
        return Number(read_number(value))
    if name == "store":  # LiteLLM reads YAML 1.1, in which `no` and `off` are false.
        return is_switched_on(value)
    return read_object(value) if name == "extra_body" else value


def _in_body(interface: Interface, name: str, value: Any) -> dict[str, Any]:
    if name == "extra_body":
        return value or {}
    if interface is RESPONSES and name == "reasoning_effort":  # LiteLLM takes the whole object there too.
        return {"reasoning": value if isinstance(value, dict) else {"effort": value}}
    return {"max_output_tokens" if interface is RESPONSES and name in _LENGTHS else name: value}
