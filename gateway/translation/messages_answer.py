"""Reads and writes a Messages answer, streamed or whole."""

import re
from typing import Any

import msgspec
from msgspec import Struct

from gateway.interfaces.errors import ProxyError
from gateway.interfaces.references import sealed
from gateway.translation.answer import OVERFLOW, Block, Reader, Stop, Writer, broken, named_event, read_error
from gateway.translation.messages_reading import client_id
from gateway.translation.request import REDACTED, SIGNED, Json, as_json, as_object

_STOPS: dict[str | None, Stop] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "refusal": "refusal",
}
_STOP_REASONS = {"end": "end_turn", "tools": "tool_use", "length": "max_tokens", "refusal": "refusal"}
_DELTAS = {
    "text": ("text_delta", "text"),
    "reasoning": ("thinking_delta", "thinking"),
    "call": ("input_json_delta", "partial_json"),
}


class _Block(Struct, gc=False):
    """A block, or a delta of one or of the message."""

    type: str = ""
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    data: str = ""
    id: str = ""
    name: str = ""
    input: Json | None = None
    partial_json: str | None = None
    stop_reason: str | None = None


class _Message(Struct, gc=False):
    content: list[_Block] | None = None
    model: str | None = None
    stop_reason: str | None = None
    error: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    delta: _Block | None = None
    content_block: _Block | None = None
    message: _Message | str | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Event).decode


class MessagesReader(Reader):
    _stop_reason: str | None = None
    _call: Block | None = None  # If the latest block is one.

    def read_event(self, data: bytes) -> None:
        event, writer = _decode(data), self.writer
        if event.type == "content_block_delta" and event.delta:
            self._read_content(event.delta)
        elif event.content_block:
            self._open(event.content_block)
        elif event.type == "content_block_stop":
            writer.close_blocks()
        elif event.type == "error" or event.error:
            raise read_error(msgspec.json.decode(data))
        elif isinstance(event.message, _Message):
            self._read_message(event.message)
        elif event.type == "message_delta" and event.delta:
            self._stop_reason = event.delta.stop_reason or self._stop_reason
        elif event.type == "message_stop":
            self._end()
        elif event.type == "ping":
            writer.write_ping()

    def read_whole(self, data: bytes) -> None:
        message = msgspec.json.decode(data, type=_Message)
        if message.error or message.content is None:
            raise read_error(message.error)
        self._read_message(message)
        self._end()

    def _read_message(self, message: _Message) -> None:
        self._stop_reason = message.stop_reason
        self.writer.start(message.model)
        for block in message.content or ():
            self._open(block)

    def _open(self, block: _Block) -> None:
        self.writer.close_blocks()
        self._call = self.writer.call(block.id, block.name) if block.type == "tool_use" else None
        if self._call:
            self.writer.open_call()
            self.writer.arguments(self._call, as_json(block.input) if block.input else "")
        elif block.type == "redacted_thinking":
            self.writer.reasoning("", (REDACTED, block.data))
        else:
            self._read_content(block)

    def _read_content(self, part: _Block) -> None:
        if part.text:
            self.writer.text(part.text)
        elif part.partial_json and self._call:
            self.writer.arguments(self._call, part.partial_json)
        elif part.thinking or part.signature:
            self.writer.reasoning(part.thinking or "", (SIGNED, part.signature) if part.signature else None)

    def _end(self) -> None:
        if self._stop_reason == "schema_enforcement_failed":  # Its tool calls must not run.
            raise broken("could not keep to the schema")
        self.writer.end(_STOPS.get(self._stop_reason, "end"))


class MessagesWriter(Writer):
    def write_start(self) -> None:
        self._event("message_start", message=self.whole())

    def write_open(self, block: Block) -> None:
        empty = _block(block) | ({"signature": ""} if block.kind == "reasoning" else {})
        self._event("content_block_start", index=len(self.blocks) - 1, content_block=empty)

    def write_piece(self, block: Block, piece: str) -> None:
        kind, name = _DELTAS[block.kind]
        self._delta({"type": kind, name: piece})

    def write_close(self, block: Block) -> None:
        if block.kind == "reasoning":
            self._delta({"type": "signature_delta", "signature": sealed(*block.seal)})
        self._event("content_block_stop", index=len(self.blocks) - 1)

    def write_end(self) -> None:
        if self.stop == "tools" and any(as_object(each.text) is None for each in self.blocks if each.kind == "call"):
            raise broken("called a tool with arguments that are no JSON object")
        delta = {"stop_reason": _STOP_REASONS[self.stop or "end"], "stop_sequence": None}
        self._event("message_delta", delta=delta, usage=self._usage())
        self._event("message_stop")

    def worded(self, error: ProxyError) -> tuple[int, Json]:
        status, body = super().worded(error)
        if status == 503:
            status, body["error"]["type"] = 529, "overloaded_error"
        elif error.code == OVERFLOW:  # On these words, Claude Code compacts the conversation.
            counts = sorted(map(int, re.findall(r"(\d{3,9})\)? tokens", error.message)))
            detail = f"{counts[-1]} tokens > {counts[0]} maximum" if len(counts) > 1 else error.message
            body["error"]["message"] = f"prompt is too long: {detail}"
        return status, body

    def write_ping(self) -> None:
        self._event("ping")

    def whole(self) -> Json:
        return {
            "id": f"msg_{self.id}",
            "type": "message",
            "role": "assistant",
            "model": self.expected.model,  # Claude Code drops the thinking of an answer that names another model.
            "content": [_block(block) for block in self.blocks],
            "stop_reason": self.stop and _STOP_REASONS[self.stop],
            "stop_sequence": None,
            "usage": self._usage(),
        }

    def _delta(self, delta: Json) -> None:
        self.events.append(named_event({"type": "content_block_delta", "index": len(self.blocks) - 1, "delta": delta}))

    def _event(self, kind: str, **fields: Any) -> None:
        self.events.append(named_event({"type": kind, **fields}))

    def _usage(self) -> Json:
        usage = self.usage
        read, written = usage.cache_read or 0, usage.cache_write or 0
        return {
            "input_tokens": max((usage.input or 0) - read - written, 0),
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written,
            "output_tokens": usage.output or 0,
            "output_tokens_details": {"thinking_tokens": self.reasoning_tokens},
        }


def _block(block: Block) -> Json:
    if block.kind == "text":
        return {"type": "text", "text": block.text}
    if block.kind == "reasoning":
        return {"type": "thinking", "thinking": block.text, "signature": sealed(*block.seal)}
    given = as_object(block.text) or {}
    return {"type": "tool_use", "id": client_id(block.id), "name": block.tool.name, "input": given}
