"""What an answer says that it used, in one convention, whichever provider reported it and in whatever shape. Pure."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from cachecore.shapes import as_list

MAX_TOKENS = 1 << 40


class Usage(msgspec.Struct, frozen=True):
    """None is a count that the provider did not report."""

    input: int | None = None  # Cache reads and writes are included.
    cache_read: int | None = None
    cache_write: int | None = None
    cache_write_long: int | None = None  # The part of the writes that lasts one or twelve hours.
    output: int | None = None  # Reasoning is included.
    service_tier: object = None
    reported: Mapping[str, Any] = {}  # The provider's own object, for price trees.
    web_searches: int = 0
    extras: tuple[str, ...] = ()  # Whatever else was billed, in words. The configuration has no price for these.
    changed: str = ""  # The part of the request that the provider's diagnostics blame for a miss.
    steps: tuple["Usage", ...] = ()  # If the provider ran several times, the counts above are the sums of these.
    model: str = ""  # A step names its model if that may differ from the request's.

    @property
    def first_step(self) -> "Usage":
        """The run that read the request's own prompt, and so the one that routing can affect."""
        return self.steps[0] if self.steps else self

    @property
    def is_whole(self) -> bool:
        return self.input is not None and self.output is not None

    @property
    def total(self) -> int:
        return (self.input or 0) + (self.output or 0)


def dig(value: object, *path: str) -> Any:
    for name in path:
        if not isinstance(value, dict):
            return None
        value = value.get(name)
    return value


def count(holder: Any, *path: str) -> int | None:
    for name in path:  # As `dig` does. Every answer takes a dozen of these, and most find nothing.
        if not isinstance(holder, dict) or (holder := holder.get(name)) is None:
            return None
    return int(holder) if type(holder) in (int, float) and 0 <= holder < MAX_TOKENS else None


_COUNTS = ("input", "cache_read", "cache_write", "cache_write_long", "output")
# Providers' own names for a count, which stand either in the input's details or beside them.
_READ_NAMES = ("cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens")
_WRITE_NAMES = ("cache_write_tokens", "cache_creation_input_tokens", "cache_creation_tokens")
_ANTHROPIC_INPUTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_RESPONSE_FIELDS = frozenset({"output", "tool_usage", "prompt_cache_diagnostics"})
_BILLED_ITEMS = {
    "file_search_call": "file search",
    "code_interpreter_call": "code interpreter",
    "image_generation_call": "image generation",
    "hosted_shell_call": "a hosted shell",
}
_BEDROCK_COUNTS = {
    "cache_read_input_tokens": "cacheReadInputTokenCount",
    "cache_creation_input_tokens": "cacheWriteInputTokenCount",
}
_UNBILLED_TOOLS = ("web_search_requests", "web_fetch_requests", "tool_search_requests")  # Searches are counted apart.
_CHANGED_FIELDS = (
    *("model", "system", "tools", "messages", "input"),
    *("prompt_cache_key", "text.format", "reasoning.effort", "service_tier"),
)
_DIAGNOSES = {f"{field.replace('.', '_')}_changed": field for field in _CHANGED_FIELDS}
_DIAGNOSES |= {"context_compacted": "input", "verbosity_changed": "text.verbosity"}


def openai_usage(answer: dict[str, Any], input_name: str, output_name: str) -> Usage | None:
    """Reads a whole answer or one event, of chat, Responses or embeddings. None if it has no count."""
    usage = _usage_object(answer)
    given, output = count(usage, input_name), count(usage, output_name)
    if given is None and output is None:
        return None
    details, output_details = usage.get(f"{input_name}_details"), usage.get(f"{output_name}_details")
    read, written = _largest(_READ_NAMES, details, usage), _largest(_WRITE_NAMES, details, usage)
    if read is None:
        read = count(answer, "timings", "cache_n")  # llama.cpp reports it there.
    if given is not None:
        reasoning = _largest(("reasoning_tokens",), output_details, usage) or 0
        given, output = _reconciled(given, output, count(usage, "total_tokens"), reasoning, read or 0, written or 0)
    long_written = None
    if written:
        long_written = count(details, "cache_write_tokens_details", "ttl_12h_tokens")
        long_written = long_written or count(usage, "cache_creation", "ephemeral_1h_input_tokens")
    extras = ("audio",) if count(details, "audio_tokens") or count(output_details, "audio_tokens") else ()
    found = Usage(given, read, written, long_written, output, answer.get("service_tier"), usage, extras=extras)
    is_plain = "server_tool_use" not in usage and _RESPONSE_FIELDS.isdisjoint(answer)
    return found if is_plain else _with_tools_and_diagnosis(found, answer)


def anthropic_usage(holder: object, earlier: Usage | None) -> Usage | None:
    """Reads a message or a `message_delta` event, whose counts replace the earlier ones. None if it has no count."""
    update = dig(holder, "usage")
    if not isinstance(update, dict) or not update:
        return None
    usage = dict(earlier.reported) if earlier else {}
    # Some relays fill the input counts of a delta with zeros, though no request has an empty input.
    unknown = _ANTHROPIC_INPUTS if earlier and earlier.input and not _largest(_ANTHROPIC_INPUTS, update) else ()
    usage |= {name: value for name, value in update.items() if value is not None and name not in unknown}
    own = _anthropic_step(usage, usage)
    if own.input is None and own.output is None:
        return None
    diagnosis = _DIAGNOSES.get(str(dig(holder, "diagnostics", "cache_miss_reason", "type")))
    return replace(
        _with_iterations(own, usage) if usage.get("iterations") else own,
        web_searches=count(usage, "server_tool_use", "web_search_requests") or 0,
        extras=_other_server_tools(usage),
        changed=diagnosis or (earlier.changed if earlier else ""),
    )


def closing_cache_counts(event: object) -> dict[str, int]:
    """Of a `message_stop`, by Anthropic's names. Bedrock may give them nowhere else."""
    metrics = dig(event, "amazon-bedrock-invocationMetrics")
    found = {name: count(event, "usage", name) or count(metrics, own) for name, own in _BEDROCK_COUNTS.items()}
    return {name: number for name, number in found.items() if number}


def billed_call(item: object) -> dict[str, Any] | None:
    """Of a Responses item that may be billed by itself, only what `openai_usage` reads."""
    kind = _kind_of(item)
    if kind != "web_search_call" and kind not in _BILLED_ITEMS:
        return None
    return {"type": kind, "status": dig(item, "status"), "action": {"type": dig(item, "action", "type")}}


def _kind_of(item: object) -> str:
    """A shell call runs on the client's own machine, unless it names a container."""
    kind = str(dig(item, "type"))
    is_hosted_shell = kind == "shell_call" and dig(item, "environment", "type") not in (None, "local")
    return "hosted_shell_call" if is_hosted_shell else kind


def _usage_object(answer: dict[str, Any]) -> Any:
    """Moonshot puts a stream's usage inside the last choice, and Groq under a name of its own."""
    if usage := answer.get("usage"):
        return usage
    holders = (*as_list(answer.get("choices")), answer.get("x_groq"))
    return next(filter(None, (dig(holder, "usage") for holder in holders)), None)


def _reconciled(
    given: int, output: int | None, total: int | None, reasoning: int, read: int, written: int
) -> tuple[int, int | None]:
    """Returns the whole input and output. OpenAI's counts include their details, but other providers' may not."""
    uncounted = (total or 0) - given - (output or 0)
    cached = read + written
    if max(read, written) > given or (uncounted != reasoning and cached in (uncounted, uncounted - reasoning)):
        given += cached  # A relay of Anthropic kept its way of counting.
    if total is not None and total >= given + (output or 0):
        output = total - given
    if output is not None and reasoning > output:
        output += reasoning
    return given, output


def _with_tools_and_diagnosis(usage: Usage, answer: dict[str, Any]) -> Usage:
    items = [item for item in as_list(answer.get("output")) if dig(item, "status") != "failed"]
    tools = {_BILLED_ITEMS[kind] for item in items if (kind := _kind_of(item)) in _BILLED_ITEMS}
    if count(answer, "tool_usage", "image_gen", "total_tokens"):
        tools.add("image generation")
    return replace(
        usage,
        web_searches=_web_searches(answer, usage.reported, items),
        extras=(*usage.extras, *sorted(tools), *_other_server_tools(usage.reported)),
        changed=_DIAGNOSES.get(str(dig(answer, "prompt_cache_diagnostics", "reason")), ""),
    )


def _web_searches(answer: dict[str, Any], usage: Mapping[str, Any], items: list[Any]) -> int:
    reported = count(answer, "tool_usage", "web_search", "num_requests")
    if reported is None:
        reported = count(usage, "server_tool_use", "web_search_requests")
    if reported is not None:
        return reported
    # Opening a page or searching within one is not billed.
    calls = (item for item in items if dig(item, "type") == "web_search_call")
    return sum(dig(call, "action", "type") in ("search", None) for call in calls)


def _other_server_tools(usage: Mapping[str, Any]) -> tuple[str, ...]:
    tools = usage.get("server_tool_use")
    if not isinstance(tools, dict):
        return ()
    return tuple(name for name in tools if name not in _UNBILLED_TOOLS and count(tools, name))


def _anthropic_step(counts: object, usage: dict[str, Any], model: str = "") -> Usage:
    """Anthropic's `input_tokens` leaves out cache reads and writes."""
    fresh, read = count(counts, "input_tokens"), count(counts, "cache_read_input_tokens")
    written = count(counts, "cache_creation_input_tokens")
    long_written = count(counts, "cache_creation", "ephemeral_1h_input_tokens")
    if written is None:
        written = _sum([count(counts, "cache_creation", "ephemeral_5m_input_tokens"), long_written])
    return Usage(
        input=None if fresh is None else fresh + (read or 0) + (written or 0),
        cache_read=read,
        cache_write=written,
        cache_write_long=long_written,
        output=count(counts, "output_tokens"),
        service_tier=usage.get("service_tier"),
        reported=usage,
        model=model,
    )


def _with_iterations(own: Usage, usage: dict[str, Any]) -> Usage:
    """The top-level counts cover the turns of the model that answered, and no compaction, advisor or declined try."""
    iterations = as_list(usage["iterations"])
    fell_back = any(dig(each, "type") == "fallback_message" for each in iterations)
    turns: list[Usage] = []
    others: list[Usage] = []
    for each in iterations:
        kind, model = dig(each, "type"), dig(each, "model")
        is_own_model = not isinstance(model, str) or (kind == "message" and not fell_back)
        step = _anthropic_step(each, usage, "" if is_own_model else model)
        (turns if kind in ("message", "fallback_message") else others).append(step)
    lack_tokens = not turns or sum(turn.total for turn in turns) < own.total
    lack_long_writes = own.cache_write_long and not any(turn.cache_write_long for turn in turns)
    if not fell_back and (lack_tokens or lack_long_writes):
        turns = [own]
    steps = (*turns, *others)
    return replace(own, steps=steps, **{name: _sum(getattr(step, name) for step in steps) for name in _COUNTS})


def _largest(names: Sequence[str], *holders: Any) -> int | None:
    """A relay may fill in OpenAI's field with zero, beside the provider's own."""
    largest = None
    for holder in holders:
        for name in names if isinstance(holder, dict) else ():
            if name in holder and (number := count(holder, name)) is not None:
                largest = max(number, largest or 0)
    return largest


def _sum(counts: Iterable[int | None]) -> int | None:
    reported = [number for number in counts if number is not None]
    return min(sum(reported), MAX_TOKENS) if reported else None
