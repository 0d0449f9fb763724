"""Translates between chat completions, Messages and stateless Responses. It does no I/O.

A request is read into one neutral form (`request`) and written from it. An answer is read into one sequence of events
(`answer`) and written from that. So six directions need only a reader and a writer of each for each interface.
All the work on a body is one pure function, which can run in another process.
"""

import contextlib
import copy
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import msgspec

from cachecore.keys import BYTES_PER_TOKEN, PrefixPath
from cachecore.shapes import MIN_MEDIA_BYTES, as_list
from gateway.interfaces import json_text
from gateway.interfaces.errors import ProxyError, malformed
from gateway.interfaces.json_text import Body, Edit, NeedsSubprocess
from gateway.interfaces.parsing import edited, for_attempts
from gateway.interfaces.references import digest_of, is_sealed
from gateway.interfaces.sse import Framer, parse_event
from gateway.interfaces.usage import Usage, dig
from gateway.translation import messages_reading, messages_writing, openai_reading, openai_writing
from gateway.translation import request as neutral
from gateway.translation.answer import OVERFLOW, Reader, Writer, broken, encode, read_error
from gateway.translation.answer import Expected as Expected
from gateway.translation.chat_answer import ChatReader, ChatWriter
from gateway.translation.messages_answer import MessagesReader, MessagesWriter
from gateway.translation.models import Model, model_named
from gateway.translation.request import Json, Reasoning, Request, Result, present, stored
from gateway.translation.responses_answer import ResponsesReader, ResponsesWriter
from models_config.interfaces import Interface, Operation

ANTHROPIC_VERSION = b"2023-06-01"
EVENT_STREAM = b"text/event-stream"
MAX_DROPPED = 16
MAX_QUOTED_BYTES = 500
MAX_INLINE_VALUES = json_text.MAX_INLINE_VALUES // 2  # Translating one takes about twice as long as parsing it.

# These would change the answer: OpenAI's, then vLLM's and llama.cpp's, then Anthropic's. Any other field is a hint.
_REFUSED = {
    *("n", "logprobs", "top_logprobs", "logit_bias", "audio", "modalities", "web_search_options", "moderation"),
    *("functions", "function_call", "data_sources"),
    *("guided_json", "guided_regex", "guided_choice", "guided_grammar", "structured_outputs", "grammar", "json_schema"),
    *("container", "mcp_servers", "inference_geo", "compaction", "resumption", "thread"),
}
# Nearly every chunk is one such event, which needs no framing.
_PLAIN_EVENT = re.compile(rb"(?:event: [\w.]+\n)?data: ([^\r\n]++)\n\n")


class _Format(NamedTuple):
    read_request: Callable[[Json], Request]
    write_request: Callable[[Request, Model], Json]
    answer_reader: type[Reader]
    answer_writer: type[Writer]


_FORMATS = {
    Interface.CHAT: _Format(openai_reading.read_chat, openai_writing.write_chat, ChatReader, ChatWriter),
    Interface.MESSAGES: _Format(messages_reading.read, messages_writing.write, MessagesReader, MessagesWriter),
    Interface.RESPONSES: _Format(
        openai_reading.read_responses, openai_writing.write_responses, ResponsesReader, ResponsesWriter
    ),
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
    request, model = _FORMATS[client].read_request(document), model_named(task.model, task.provider)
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
    body = for_attempts(encode(extra | _FORMATS[task.upstream].write_request(request, model)), on_event_loop)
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
        return msgspec.json.decode(_without_lone_surrogates(data))
    except ValueError:
        raise malformed("The body has a number that is too large to translate.") from None


def _apply_defaults(request: Request, task: Task) -> Json:
    """Those that are settings obey the writer's rules, as the client's do. Returns the others, to be sent as given."""
    given = copy.deepcopy(dict(task.defaults))
    try:
        defaults = _FORMATS[task.upstream].read_request({task.upstream.node_order[-1].value: []} | given)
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


class AnswerTranslator:
    """Takes the upstream's bytes, cut anywhere, and gives the client's."""

    def __init__(self, expected: Expected) -> None:
        self.writer = _FORMATS[expected.client].answer_writer(expected)
        self._reader = _FORMATS[expected.upstream].answer_reader(self.writer)
        self._framer = Framer()

    def feed(self, chunk: bytes, usage: Usage | None) -> Self:
        """Returns itself, for a helper process to send back."""
        self.writer.usage = usage or self.writer.usage
        if self._framer.is_between_events and (plain := _PLAIN_EVENT.fullmatch(chunk)):
            self._attempt(self._reader.read_event, plain[1])
            return self
        for frame in self._framer.feed(chunk):
            if frame.is_end:
                self._read_frame(frame.data)
            else:
                self.writer.fail(broken("sent an event that is too large to translate"))
        return self

    def end(self) -> None:
        self._read_frame(self._framer.rest().data)
        self._attempt(lambda _: self._reader.read_end(), b"")

    def reply_to(self, body: bytes, status: int, usage: Usage | None) -> tuple[int, bytes, bytes]:
        """Takes an answer that is no stream."""
        self.writer.usage = usage or self.writer.usage
        if status < 300:
            self._attempt(self._reader.read_whole, body.removeprefix(b"\xef\xbb\xbf"))
            return self.reply()
        try:
            document = msgspec.json.decode(parse_event(body)[1] or body)
        except (ValueError, RecursionError):
            document = body[:MAX_QUOTED_BYTES].decode(errors="replace")
        self.writer.fail(read_error(document, status))
        return self.reply()

    def reply(self) -> tuple[int, bytes, bytes]:
        """The status, the content type and the body of an answer that has ended, for a client that has none of it."""
        error, expected = self.writer.error, self.writer.expected
        # Codex compacts a conversation only if it hears of the overflow in a stream, as it does from OpenAI.
        if expected.is_streamed and (not error or (error.code == OVERFLOW and expected.client is Interface.RESPONSES)):
            return 200, EVENT_STREAM, self.take_events()
        status, document = self.writer.worded(error) if error else (200, self.writer.whole())
        return status, b"application/json", encode(document)

    def take_events(self) -> bytes:
        events = b"".join(self.writer.events)
        self.writer.events.clear()
        return events

    def _read_frame(self, event: bytes) -> None:
        if data := parse_event(event)[1]:
            self._attempt(self._reader.read_event, data)
        elif event.startswith(b":") and not self.writer.has_ended:
            self.writer.write_ping()

    def _attempt(self, read: Callable[[bytes], None], data: bytes) -> None:
        if self.writer.has_ended:
            return
        try:
            try:
                read(data)
            except (msgspec.DecodeError, UnicodeError):
                read(_without_lone_surrogates(data))
        except ProxyError as error:
            self.writer.fail(error)
        except (ValueError, RecursionError):
            self.writer.fail(broken("sent an answer that is not in its interface's format"))


def _without_lone_surrogates(data: bytes) -> bytes:
    """A text that was cut inside a character is valid JSON, which msgspec refuses. Raises ValueError."""
    return json.dumps(json.loads(data.decode(errors="replace")), ensure_ascii=False).encode(errors="replace")
