"""All the work on a request's body, as one pure function, so that a heavy one can run in another process."""

import gc
import json
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cachecore.keys import MAX_POSITIONS, TooManyPositionsError
from cachecore.shapes import Prompt, as_list, read_prompt
from gateway.interfaces import DIALECTS, json_text
from gateway.interfaces.base import OUTPUT_LIMITS, SAMPLING
from gateway.interfaces.errors import malformed, quoted, too_large
from gateway.interfaces.json_text import Body, Edit, Path, Span, compact, edits_at
from gateway.interfaces.messages import markers_in
from gateway.interfaces.references import Reference, sealed_references
from gateway.interfaces.usage import count, dig
from models_config.interfaces import Operation
from models_config.snapshot import BodyRules, resolve_alias

# The gateway decides by these, so an upstream whose parser takes the first of two, or ignores case, must see the same.
_DECISIVE = frozenset({"model", "previous_response_id", "conversation", "thread", "input", "stream", "stream_options"})
# Some models refuse these, and a request means much the same without them.
_TUNING = SAMPLING | {"frequency_penalty", "presence_penalty", "reasoning_effort"}
# A provider may read or edit these for each attempt.
LOCATED = _TUNING.union(
    ("model", "stream", "max_tokens", "thinking", "cache_control", "messages"),
    ("anthropic_version", "anthropic_beta", "user_profile_id"),
)

_NONE: frozenset[str] = frozenset()
_NO_PROMPT = Prompt()
NEVER_HEAVY_BYTES = 16 << 10
MAX_NAME_LENGTH = 1024
MAX_FURTHER_MODELS = 64
MAX_CHOICES = 128  # OpenAI refuses a larger `n`.


class ParseTask(NamedTuple):
    operation: Operation
    deployment_in_url: str | None
    rules: Mapping[str, BodyRules]
    secret: bytes
    project: str
    aliases: Mapping[str, str] = {}


class ParsedRequest(NamedTuple):
    deployment: str  # For a pattern, the name that it matched.
    body: Body = Body()  # It has the edits that are the same for every upstream.
    model: str | None = None  # What the body says.
    prompt: Prompt = Prompt()
    references: Sequence[Reference] = ()
    session_id: str | None = None
    hides_usage: bool = False
    user: str = ""
    further_models: Sequence[str] = ()
    max_output_tokens: int = 0  # Of each choice.
    choices: int = 1
    is_background: bool = False  # The provider goes on after it has answered.
    checksum: int = 0  # Of a body that has no keys to be known by.
    has_foreign_reasoning: bool = False
    has_own_quota: bool = False  # It asks for fast mode or the flex tier, which providers limit apart.
    retimed: Sequence[tuple[Path, bytes]] = ()  # The markers that `cacheTtl` changed, as the client sent them.
    defaulted: frozenset[str] = frozenset()  # The defaults in the body that an upstream may go without.
    unpriced: tuple[str, ...] = ()  # For the answer's reader.

    @property
    def continues_stored(self) -> bool:
        return any(reference.required_id for reference in self.references)


def parse_request(data: bytes, task: ParseTask, *, on_event_loop: bool = False) -> ParsedRequest:
    """Raises ProxyError for a bad body. On the event loop it raises NeedsSubprocess in place of slow work."""
    document, may_repeat_names = _parse(data, on_event_loop)
    model, operation = document.get("model"), task.operation
    name = task.deployment_in_url or model
    if not name or not isinstance(name, str):
        raise malformed("'model' is required, and must be a string that names a deployment.")
    deployment = resolve_alias(task.aliases, name)
    if (rules := task.rules.get(deployment)) is None:
        return ParsedRequest(deployment)
    if deployment.endswith("*"):  # Each name that a pattern serves has its own cache keys.
        if name == deployment:
            raise malformed(f"{quoted(name)} is a pattern. Give the name of a model that it matches.")
        deployment = name
    if may_repeat_names or (names := "".join(document)) != names.casefold():
        data = _without_doubles(data)

    dialect, defaulted, sent = DIALECTS[operation.interface], _NONE, document
    if rules.defaults and operation.runs_model and operation is not Operation.COMPACT:  # Other routes refuse most.
        clashing = dialect.clashing_defaults(document, rules.defaults).difference(document)
        defaults = {name: value for name, value in rules.defaults.items() if name not in clashing}
        defaulted, sent = _TUNING.intersection(defaults).difference(document), dict(document)
        data = Body(data, on_event_loop=on_event_loop).edited(_fill_in(document, defaults))
    edits, retimed = _asking_for_usage(document) if rules.request_stream_usage else [], []
    if rules.cache_ttl and operation is Operation.CREATE_MESSAGE:
        for path, marker in markers_in(document):
            if marker.get("ttl") != rules.cache_ttl:
                retimed.append((path, compact(marker)))
                marker["ttl"] = rules.cache_ttl
                edits.append((path, compact(marker)))
    if edits:
        is_addition = not retimed and "stream_options" not in document  # Then no member needs to be found.
        spans = [Span(None, start := data.index(b"{") + 1, start, data.rindex(b"}"))] if is_addition else None
        data = Body(data, spans, on_event_loop=on_event_loop).edited(edits_at(edits))

    references, tools, foreign_reasoning = dialect.named_in(document)
    further_models = _further_models(sent, tools)  # A model that the operator's defaults name needs no role.
    if foreign_reasoning:
        references = [*references, *sealed_references(foreign_reasoning)]
    try:
        if len(references) > MAX_POSITIONS:
            raise TooManyPositionsError
        scope = task.secret, deployment, task.project
        prompt = read_prompt(document, operation.interface, rules, *scope) if operation.runs_model else _NO_PROMPT
    except TooManyPositionsError:
        raise too_large(f"The request has more than {MAX_POSITIONS:,} positions (tools, messages, blocks).") from None
    session_id, user = dialect.identify(document)
    return ParsedRequest(
        deployment,
        Body(data),
        model if isinstance(model, str) else None,
        prompt,
        references,
        session_id[:MAX_NAME_LENGTH] if isinstance(session_id, str) else None,
        hides_usage=len(edits) > len(retimed),
        user=user[:MAX_NAME_LENGTH] if isinstance(user, str) else "",
        further_models=further_models,
        max_output_tokens=max([0, *(count(document, name) or 0 for name in OUTPUT_LIMITS.intersection(document))]),
        choices=min(count(document, "n") or 1, MAX_CHOICES),
        is_background=document.get("background") is True,
        checksum=0 if prompt.keys else zlib.crc32(data),
        has_foreign_reasoning=bool(foreign_reasoning),
        has_own_quota=document.get("speed") == "fast" or document.get("service_tier") == "flex",
        retimed=retimed,
        defaulted=defaulted,
        unpriced=() if document.get("completion_window") in (None, "soonest") else ("a discounted completion window",),
    )


def parse_heavy_request(data: bytes, task: ParseTask, *, on_event_loop: bool = False) -> ParsedRequest:
    """In a helper process it leaves out a body that it has not changed, since the worker still has that."""
    if json_text.is_too_dense(data):
        raise too_large(f"The body has more than {json_text.MAX_STRUCTURE_MARKS:,} JSON names and values.")
    gc.disable()  # Parsed JSON has no cycles, and collecting among its many new objects can take longer than parsing.
    try:
        parsed = parse_request(data, task, on_event_loop=on_event_loop)
    finally:
        gc.enable()
    body = for_attempts(parsed.body.data, on_event_loop)
    return parsed._replace(body=Body(b"", body.spans) if body.data is data and not on_event_loop else body)


def for_attempts(data: bytes, on_event_loop: bool) -> Body:
    """What was too heavy for the event loop is searched now, since attempts are made there."""
    return Body(data) if on_event_loop or len(data) <= NEVER_HEAVY_BYTES else Body(data).locating(LOCATED)


def edited(data: bytes, edits: Mapping[Any, Edit], *, on_event_loop: bool = False) -> Body:
    """`data` has passed `parse_request`. On the event loop it raises NeedsSubprocess in place of slow work."""
    return for_attempts(Body(data, on_event_loop=on_event_loop).edited(edits), on_event_loop)


def _parse(body: bytes, on_event_loop: bool) -> tuple[dict[str, Any], bool]:
    if body.startswith(b"\xef\xbb\xbf"):
        raise malformed("The body starts with a byte-order mark, which JSON does not allow.")
    try:
        document, may_repeat_names = json_text.load_object(body, on_event_loop=on_event_loop)
        values = json_text.count_values(document)
    except json_text.TooDeepError:
        raise malformed(f"The body is nested more than {json_text.MAX_DEPTH} levels deep.") from None
    except ValueError as error:
        raise malformed(f"The body is not valid JSON: {error}.") from None
    if not isinstance(document, dict):
        raise malformed("The body must be a JSON object.")
    if on_event_loop and values > json_text.MAX_INLINE_VALUES:
        raise json_text.NeedsSubprocess
    return document, may_repeat_names


def _without_doubles(data: bytes) -> bytes:
    spans = json_text.spans_in(data)
    last = {span.name: span for span in spans}
    kept = [span for span in spans if (name := str(span.name).casefold()) not in _DECISIVE or last.get(name) is span]
    return data if len(kept) == len(spans) else b"{%s}" % b",".join(data[span.start : span.end] for span in kept)


def _further_models(document: dict[str, Any], later_tools: Sequence[object]) -> Sequence[str]:
    """Those that a request can run besides its own. LiteLLM takes `fallbacks`, and OpenRouter `models`."""
    if not later_tools and document.keys().isdisjoint(("fallbacks", "models", "tools")):
        return ()
    named = [each for name in ("fallbacks", "models") if type(document.get(name)) is list for each in document[name]]
    named += [
        each.get("model") for each in (*named, *as_list(document.get("tools")), *later_tools) if type(each) is dict
    ]
    models = {name[:MAX_NAME_LENGTH] for name in named if type(name) is str}
    if len(models) > MAX_FURTHER_MODELS:
        raise malformed(f"The request names more than {MAX_FURTHER_MODELS} further models.")
    return sorted(models)


def _fill_in(document: dict[str, Any], defaults: Mapping[str, Any]) -> dict[str, Edit]:
    """Adds what is missing, at any depth. Returns the edits that do the same to the document's text."""
    edits: dict[str, Edit] = {}
    for name, default in defaults.items():
        if name not in document:
            edits[name] = text = json.dumps(default).encode()
            document[name] = json_text.loads(text)
        elif isinstance(default, dict) and isinstance(given := document[name], dict):
            is_other_kind = "type" in default and given.get("type", default["type"]) != default["type"]
            if not is_other_kind and (inner := _fill_in(given, default)):
                edits[name] = inner
    return edits


def _asking_for_usage(document: dict[str, Any]) -> list[tuple[Path, Edit]]:
    options = document.get("stream_options")
    if document.get("stream") is not True or not isinstance(options, dict | None) or dig(options, "include_usage"):
        return []
    return [(("stream_options",), {"include_usage": b"true"} if options else b'{"include_usage":true}')]
