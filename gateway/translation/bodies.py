"""Translates a request's body. All the work on one is one pure function, which can run in another process."""

import contextlib
import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from cachecore.keys import BYTES_PER_TOKEN, PrefixPath
from cachecore.shapes import MIN_MEDIA_BYTES, as_list
from gateway.interfaces import json_text
from gateway.interfaces.errors import ProxyError, malformed
from gateway.interfaces.json_text import Body, Edit, NeedsSubprocess
from gateway.interfaces.parsing import edited, for_attempts
from gateway.interfaces.references import digest_of, is_sealed
from gateway.interfaces.usage import dig
from gateway.translation import messages_reading, messages_writing, openai_reading, openai_writing
from gateway.translation import request as neutral
from gateway.translation.answer import Expected, encode
from gateway.translation.models import model_named
from gateway.translation.request import Json, Reasoning, Request, Result, present, stored
from models_config.interfaces import Interface, Operation

ANTHROPIC_VERSION = b"2023-06-01"
MAX_DROPPED = 16
MAX_INLINE_VALUES = json_text.MAX_INLINE_VALUES // 2  # Translating one takes about twice as long as parsing it.

# These would change the answer: OpenAI's, then vLLM's and llama.cpp's, then Anthropic's. Any other field is a hint.
_REFUSED = {
    *("n", "logprobs", "top_logprobs", "logit_bias", "audio", "modalities", "web_search_options", "moderation"),
    *("functions", "function_call", "data_sources"),
    *("guided_json", "guided_regex", "guided_choice", "guided_grammar", "structured_outputs", "grammar", "json_schema"),
    *("container", "mcp_servers", "inference_geo", "compaction", "resumption", "thread"),
}
_READERS = {
    Interface.CHAT: openai_reading.read_chat,
    Interface.MESSAGES: messages_reading.read,
    Interface.RESPONSES: openai_reading.read_responses,
}
_WRITERS = {
    Interface.CHAT: openai_writing.write_chat,
    Interface.MESSAGES: messages_writing.write,
    Interface.RESPONSES: openai_writing.write_responses,
}


class Task(NamedTuple):
    operation: Operation
    upstream: Interface  # If it is the client's own, only reasoning is removed.
    model: str
    provider: str = "custom"
    defaults: Mapping[str, Any] = {}  # The deployment's, for the upstream's interface.
    cache_ttl: str = ""
    markers: Sequence[PrefixPath] = ()
    hides_usage: bool = False
    foreign_reasoning: frozenset[str] = frozenset()  # The digests of encrypted reasoning that is another account's.


class Translated(NamedTuple):
    operation: Operation
    body: Body
    dropped: tuple[str, ...] = ()
    answer: Expected | None = None  # None if the answer needs no translation.


def translate(data: bytes, task: Task, *, on_event_loop: bool = False) -> Translated:
    """`data` has passed `parse_request`. Raises ProxyError, and on the event loop NeedsSubprocess."""
    client = task.operation.interface
    if task.upstream is client:
        return _without_reasoning(data, task, on_event_loop)
    if task.operation is not client.main_operation:
        raise stored(client.route + task.operation.tail)
    document = _decoded(data, on_event_loop)
    request, model = _READERS[client](document), model_named(task.model, task.provider)
    if not request.turns:
        raise malformed(f"'{client.node_order[-1]}' must not be empty.")
    request.mark(document.get("cache_control"))  # It stands for the last block, and Bedrock takes it only there.
    extra = _apply_defaults(request, task) if task.defaults else {}
    _apply_markers(request, task)
    if request.settings.max_tokens and model.max_output:
        request.settings.max_tokens = min(request.settings.max_tokens, model.max_output)
    if task.foreign_reasoning:
        for _, parts in request.turns:
            parts[:] = [part for part in parts if not (isinstance(part, Reasoning) and _is_foreign(part.secret, task))]
    body = for_attempts(encode(extra | _WRITERS[task.upstream](request, model)), on_event_loop)
    if refused := _REFUSED.intersection(request.others):  # The writer has taken those that its interface has.
        raise neutral.untranslatable(min(refused))
    dropped = dict.fromkeys([name[: neutral.MAX_NAME_LENGTH] for name in (*request.others, *request.dropped)])
    shows_usage = bool(dig(document, "stream_options", "include_usage")) and not task.hides_usage
    asked = asked if isinstance(asked := document.get("model"), str) else task.model
    answer = Expected(
        client, task.upstream, asked, task.provider, request.is_streamed, shows_usage, request.client_tools
    )
    return Translated(task.upstream.main_operation, body, tuple(dropped)[:MAX_DROPPED], answer)


def upstream_headers(headers: list[tuple[bytes, bytes]], upstream: Interface) -> list[tuple[bytes, bytes]]:
    """Leaves out those that go with another interface's body."""
    if upstream is not Interface.MESSAGES:
        return [header for header in headers if not header[0].startswith((b"anthropic-", b"x-codex-", b"x-openai-"))]
    foreign = (b"openai-", b"x-openai-", b"x-codex-", b"anthropic-version")
    return [*(each for each in headers if not each[0].startswith(foreign)), (b"anthropic-version", ANTHROPIC_VERSION)]


def estimated_count(data: bytes, operation: Operation, *, on_event_loop: bool = False) -> bytes:
    """The answer to a request for a count of tokens, when no upstream can give one."""
    document = _decoded(data, on_event_loop)
    if document.get("previous_response_id"):
        raise stored("previous_response_id")
    last_node = operation.interface.node_order[-1]
    if not isinstance(document.get(last_node), list | str):
        raise malformed(f"'{last_node}' is required.")
    size = sum(_prompt_bytes(document.get(node)) for node in operation.interface.node_order)
    kind = "response.input_tokens" if operation is Operation.COUNT_INPUT_TOKENS else None
    return encode(present(object=kind, input_tokens=math.ceil(size / BYTES_PER_TOKEN)))


def _prompt_bytes(value: object) -> int:
    if isinstance(value, dict):
        if value.get("type") in ("base64", "url", "input_image", "input_file"):
            return max(MIN_MEDIA_BYTES, len(str(value.get("data") or value.get("file_data"))) // 64)
        unread = ("signature", "encrypted_content", "cache_control")
        return sum(len(name) + _prompt_bytes(each) for name, each in value.items() if name not in unread)
    if isinstance(value, list):
        return sum(map(_prompt_bytes, value))
    return 0 if value is None else len(str(value).encode(errors="replace"))


def _decoded(data: bytes, on_event_loop: bool) -> Any:
    if on_event_loop:
        document, _ = json_text.load_object(data, on_event_loop=True)
        if json_text.count_values(document) > MAX_INLINE_VALUES:
            raise NeedsSubprocess
        return document
    with contextlib.suppress(msgspec.DecodeError):
        return msgspec.json.decode(data)
    try:
        return msgspec.json.decode(neutral.without_lone_surrogates(data))
    except ValueError:
        raise malformed("The body has a number that is too large to translate.") from None


def _apply_defaults(request: Request, task: Task) -> Json:
    """Those that are settings obey the writer's rules, as the client's do. Returns the others, to be sent as given."""
    given = copy.deepcopy(dict(task.defaults))
    try:
        defaults = _READERS[task.upstream]({task.upstream.node_order[-1].value: []} | given)
    except ProxyError as error:
        raise ProxyError(400, "untranslatable", f"In the deployment's defaults, {error.message}") from None
    own = request.settings
    for name in own.__struct_fields__:
        if getattr(own, name) is None and not (name == "thinking" and own.effort):
            setattr(own, name, getattr(defaults.settings, name))
    if not request.has_marker:
        request.mark(given.get("cache_control"))
    if defaults.turns and defaults.turns[0][0] == "system" != request.turns[0][0]:
        request.turns.insert(0, defaults.turns[0])
    return {name: value for name, value in given.items() if name in defaults.others or (name == "tools" and value)}


def _apply_markers(request: Request, task: Task) -> None:
    for node, element, _ in () if request.has_marker else task.markers:
        if element < len(request.ends[node]) and (end := request.ends[node][element]):
            end.marker = {"type": "ephemeral"}
    if task.cache_ttl:
        parts = [part for _, each in request.turns for part in each]
        inner = [each for part in parts if isinstance(part, Result) for each in part.parts]
        for piece in list[neutral.Marked]([*request.tools.values(), *parts, *inner]):
            if piece.marker is not None:
                piece.marker["ttl"] = task.cache_ttl


def _without_reasoning(data: bytes, task: Task, on_event_loop: bool) -> Translated:
    """Removes what the gateway made for another provider, and what another account encrypted."""
    interface, document = task.upstream, _decoded(data, on_event_loop)
    node, model = interface.node_order[-1].value, model_named(task.model, task.provider)
    name = "thinking_blocks" if interface is Interface.CHAT else "content"
    removed = (name,) if model.needs_reasoning else (name, "reasoning_content")  # That is the blocks' text.

    def is_kept(part: Any) -> bool:
        if dig(part, "type") == "reasoning" and _is_foreign(part.get("encrypted_content") or part.get("id"), task):
            return False
        # A server of one's own may be a gateway that made a chat's thinking blocks itself, and wants them back.
        may_be_gateway = task.provider == "custom" and not model.is_openai
        return not is_sealed(part) and (interface is not Interface.CHAT or may_be_gateway)

    turns, is_changed, is_orphan = [], False, False
    for turn in as_list(document.get(node)):
        parts = [turn] if interface is Interface.RESPONSES else as_list(dig(turn, name))
        if len(rest := list(filter(is_kept, parts))) == len(parts):
            is_orphan &= dig(turn, "type") != "reasoning"
            turns.append(_without_id(turn) if is_orphan else turn)
            continue
        is_changed, is_orphan = True, interface is Interface.RESPONSES
        if rest or interface is Interface.CHAT:
            turns.append(turn | {name: rest} if rest else {key: turn[key] for key in turn if key not in removed})
    edits: dict[str, Edit] = {node: encode(turns)} if is_changed else {}
    if edits and dig(document, "thinking", "type") == "enabled" and messages_writing.lacks_its_thinking(turns):
        edits |= {"thinking": None, "context_management": None}  # Anthropic refuses to clear thinking that is off.
    return Translated(task.operation, edited(data, edits, on_event_loop=on_event_loop), ("reasoning",) if edits else ())


def _is_foreign(state: object, task: Task) -> bool:
    return isinstance(state, str) and digest_of(state) in task.foreign_reasoning


def _without_id(item: Any) -> Any:
    """OpenAI refuses an item whose id belongs with reasoning that is missing."""
    is_whole = dig(item, "type") in ("message", "function_call", "custom_tool_call")
    return {name: value for name, value in item.items() if name != "id"} if is_whole else item
