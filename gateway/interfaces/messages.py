import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from cachecore.keys import PrefixPath
from cachecore.shapes import MessagesRequest, as_list
from gateway.interfaces.base import SAMPLING, SAY_OK, AnswerReader, Dialect, EventKind, Named
from gateway.interfaces.errors import malformed
from gateway.interfaces.json_text import Body, Edit, Path, edits_at, elements, json_or_none
from gateway.interfaces.references import is_sealed, optional, state_in
from gateway.interfaces.usage import anthropic_usage, closing_cache_counts, count, dig
from models_config.interfaces import Node

_STATELESS_BLOCKS = ("text", "tool_use", "image")
_MARKER_HOLDERS = ("content", "source", "tool_references", "tool_changes", "tool", "definition")
_LEGACY_USER_ID = re.compile(r"(user_[0-9a-f]+)_account_[0-9a-f-]*_session_([0-9a-f-]+)")
_GENERATION = re.compile(r"claude-(?:[a-z]+-)?v?(\d{1,2})(?:[-.](\d{1,2}))?(?!\d)")
MAX_EDITED_MARKERS = 16  # Anthropic refuses a request with more than four anyway.
MARKED_TAIL_MESSAGES = 6
MAX_USER_ID_LENGTH = 2048


class MessagesReader(AnswerReader):
    notable = re.compile(rb'"(?:usage|error|message_stop|encrypted_content|encrypted_stdout)"')
    last_output = re.compile(rb'"content_block_stop"')

    def read_answer(self, answer: dict[str, Any]) -> None:
        self._note_usage(answer, is_final=True)
        self.new_state += state_in(answer)

    def read_event(self, kind: str, event: dict[str, Any]) -> EventKind:
        self.new_state += state_in(event)
        if kind == "message_start":
            self._note_usage(event.get("message"), is_final=False)
        elif kind == "message_delta":
            self._note_usage(event, is_final=True)
        elif kind == "message_stop":
            self.has_ended = True
            if counts := closing_cache_counts(event):
                self._note_usage({"usage": dict(self.usage.reported if self.usage else {}) | counts}, is_final=True)
        elif kind == "error" or (not kind and event.get("error")):
            self.note_error(event.get("error") or event)
        return EventKind.OPENING if kind in ("message_start", "ping") else EventKind.OUTPUT

    def _note_usage(self, holder: object, *, is_final: bool) -> None:
        if usage := anthropic_usage(holder, self.usage):
            self.usage, self.usage_is_final = usage, is_final and usage.is_whole


class MessagesDialect(Dialect):
    reader = MessagesReader
    short_request = {"messages": SAY_OK, "max_tokens": 16}

    def named_in(self, body: dict[str, Any]) -> Named:
        if body.get("thread") is not None:
            raise malformed("'thread' is not supported by this gateway. Send the whole history in 'messages'.")
        blocks = [
            block
            for message in as_list(body.get("messages"))
            if type(message) is dict and type(content := message.get("content")) is list
            for block in content
            if type(block) is dict and (kind := block.get("type")) not in _STATELESS_BLOCKS
            if kind != "tool_result" or type(block.get("content")) is list
            if kind != "thinking" or is_sealed(block)
        ]
        if not (blocks or "container" in body or "fallback_credit_token" in body):
            return Named()
        token = dig(body, "fallback_credit_token", "token") or body.get("fallback_credit_token")
        state = state_in(blocks) + state_in({"container": body.get("container"), "fallback_credit_token": token})
        # A `tool_addition` defines a tool in the middle of a conversation, and a compaction carries those on.
        changes = [each for block in blocks for each in (block, *as_list(block.get("tool_changes")))]
        tools = [dig(each, "tool", "definition") for each in changes]
        return Named(list(map(optional, state)), tools, list(filter(is_sealed, blocks)))

    def clashing_defaults(self, body: dict[str, Any], defaults: Mapping[str, Any]) -> set[str]:
        """Thinking rules out sampling, a forced tool and a prefilled answer, and must fit within `max_tokens`."""
        both = {**defaults, **body}
        clashing = super().clashing_defaults(body, defaults)
        if "temperature" in both and "top_p" in both:  # From Claude 4.5 on, a request takes only one of them.
            clashing.add("temperature" if "top_p" in body else "top_p")
        if dig(both, "thinking", "type") not in ("enabled", "adaptive"):
            return clashing
        against = {name for name in SAMPLING if both.get(name, 1) != 1}
        if dig(both, "tool_choice", "type") in ("any", "tool"):
            against.add("tool_choice")
        fits = (count(both, "thinking", "budget_tokens") or 0) < (count(both, "max_tokens") or math.inf)
        is_prefilled = any(dig(last, "role") == "assistant" for last in as_list(body.get("messages"))[-1:])
        can_think = "thinking" in body or (fits and not is_prefilled and against.isdisjoint(body))
        return clashing | (against if can_think else {"thinking"})

    def identify(self, body: dict[str, Any]) -> tuple[object, object]:
        """Claude Code puts both in `metadata.user_id`: as JSON, or in older versions joined by underscores."""
        (session, user), user_id = super().identify(body), dig(body, "metadata", "user_id")
        if isinstance(user_id, str) and len(user_id) <= MAX_USER_ID_LENGTH:
            if parts := _LEGACY_USER_ID.fullmatch(user_id):
                return parts[2], user or parts[1]
            if user_id.startswith("{") and (fields := json_or_none(user_id.encode(errors="replace"))):
                session, user = fields.get("session_id"), user or fields.get("account_uuid") or fields.get("device_id")
        return session, user or user_id


def claude_generation(model: str) -> tuple[int, int] | None:
    named = _GENERATION.search(model)
    return (int(named[1]), int(named[2] or 0)) if named else None


def marking(paths: Iterable[PrefixPath], marker: bytes) -> dict[Any, Edit]:
    """The edits that put this marker at each of these positions."""
    places = ((node, element) if block is None else (node, element, "content", block) for node, element, block in paths)
    return edits_at((place, partial(_marked, marker)) for place in places)


def _marked(marker: bytes, block: bytes) -> Edit:
    if block.startswith(b'"'):  # A string is the short form of one text block.
        return b'[{"type":"text","text":%s,"cache_control":%s}]' % (block, marker)
    return {"cache_control": marker}


def marking_last_block(body: Body, marker: bytes) -> dict[Any, Edit]:
    """Puts a marker where a top-level `cache_control` would land, if one of the last messages takes it."""
    listed = body.value("messages") or b""
    messages = elements(listed) if listed.startswith(b"[") else []
    skipped = max(len(messages) - MARKED_TAIL_MESSAGES, 0)
    shape = MessagesRequest({"messages": [json_or_none(bytes(each)) for each in messages[skipped:]]}, b"")
    keys = shape.build_cache_keys([Node.TOOLS, Node.MESSAGES])
    last = max(set(range(len(keys))) - shape.unmarkable(), default=None)
    if last is None or keys[last].has_breakpoint:
        return {}
    node, element, block = keys.path(last)
    return marking([PrefixPath(node, skipped + element, block)], marker)


def markers_in(body: dict[str, Any]) -> Iterator[tuple[Path, dict[str, Any]]]:
    """The client's cache markers whose lifetime `cacheTtl` sets, each with its place."""
    return itertools.islice(_markers_in(body, (), ("tools", "system", "messages")), MAX_EDITED_MARKERS)


def _markers_in(value: object, path: Path, nested: Sequence[str] = _MARKER_HOLDERS) -> Iterator[tuple[Path, Any]]:
    if type(value) is list:
        for index, each in enumerate(value):
            yield from _markers_in(each, (*path, index))
    elif type(value) is dict:
        if type(marker := value.get("cache_control")) is dict:
            yield (*path, "cache_control"), marker
        for name in nested:
            if type(value.get(name)) in (list, dict):
                yield from _markers_in(value[name], (*path, name))
