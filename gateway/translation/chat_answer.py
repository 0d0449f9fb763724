"""Reads and writes a chat completion, streamed or whole."""

from typing import Any

import msgspec
from msgspec import Struct

from gateway.interfaces.references import sealed
from gateway.interfaces.usage import dig
from gateway.translation.answer import Block, Reader, Stop, Writer, broken, encode, read_error
from gateway.translation.request import GOOGLE, REDACTED, SIGNED, ClientTool, Json, as_json, present

_STOPS: dict[str, Stop] = {"length": "length", "model_length": "length", "content_filter": "refusal"}
_FAILURES = ("error", "abort", "insufficient_system_resource")
_FINISH_REASONS = {"end": "stop", "tools": "tool_calls", "length": "length", "refusal": "content_filter"}


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: str | Json | None = None


class _Call(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Json | None = None


class _Delta(Struct, gc=False):
    content: str | list[Json] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[_Call] | None = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    model: str | None = None
    error: Any = None
    object: Any = None


_decode = msgspec.json.Decoder(_Chunk).decode


class ChatReader(Reader):
    def __init__(self, writer: Writer) -> None:
        super().__init__(writer)
        self._last_index: int | None = None
        self._late_text: list[str] = []  # It came while a call was open.
        self._stop: Stop | None = None

    def read_event(self, data: bytes) -> None:
        if data.startswith(b"[DONE]"):
            self._stop = self._stop or "end"
            self.read_end()
        else:
            self._read_chunk(data)

    def read_whole(self, data: bytes) -> None:
        if not self._read_chunk(data).choices:
            raise broken("answered with no choice")
        self.read_event(b"[DONE]")

    def read_end(self) -> None:
        """The end waits for this, since the usage follows the finish reason. Some servers send no [DONE]."""
        if self._stop is None:
            return super().read_end()
        if (text := "".join(self._late_text)).strip():
            self.writer.text(text)
        return self.writer.end(self._stop)

    def _read_chunk(self, data: bytes) -> _Chunk:
        chunk = _decode(data)
        if chunk.error or chunk.object == "error":
            raise read_error(msgspec.json.decode(data))
        choice = chunk.choices[0] if chunk.choices else _Choice()
        if delta := choice.delta or choice.message:
            self.writer.start(chunk.model)
            self._read_delta(delta, is_whole=not choice.delta)
        if choice.finish_reason in _FAILURES:
            raise broken(f"stopped with the reason {choice.finish_reason!r}")
        if choice.finish_reason:
            self._stop = _STOPS.get(choice.finish_reason, "end")
        return chunk

    def _read_delta(self, delta: _Delta, *, is_whole: bool) -> None:
        writer, text = self.writer, delta.content or delta.refusal
        if (thought := delta.reasoning_content or delta.reasoning) and not self.calls:
            field = "reasoning_content" if delta.reasoning_content else "reasoning"
            writer.reasoning(thought, (field, writer.expected.provider))
        if isinstance(text, list):  # Mistral answers in parts.
            text = "".join(part["text"] for part in text if isinstance(part.get("text"), str))
        if text and self.calls:
            writer.hold(text)
            self._late_text.append(text)
        elif text:
            writer.text(text)
        for piece in delta.tool_calls or ():
            self._read_call(piece, is_whole)

    def _read_call(self, piece: _Call, is_whole: bool) -> None:
        """Gemini gives every call one index, or none, and may give no id."""
        self._last_index = self._last_index if piece.index is None else piece.index
        call, function = self.calls.get(self._last_index), piece.function or _Function()
        is_next = call and (piece.id != call.id if piece.id else call.pieces and call.pieces[-1].endswith("}"))
        if is_whole or not call or (function.name and is_next):
            call = self.calls[self._last_index] = self.writer.call(piece.id, function.name)
        elif function.name and not call.tool.name:
            call.tool = ClientTool(function.name)
        if signature := dig(piece.extra_content, "google", "thought_signature"):
            call.seal = GOOGLE, f"{signature}:{call.id}"
        self.writer.arguments(call, as_json(function.arguments) if function.arguments else "")


class ChatWriter(Writer):
    _index = -1  # Of the latest call.
    _opening = b""

    def write_start(self) -> None:
        self._opening = b"data: " + encode(self._head("chat.completion.chunk"))[:-1]
        self._chunk({"role": "assistant", "content": ""})

    def write_open(self, block: Block) -> None:
        self._index += block.kind == "call"
        if block.kind == "call" and not block.tool.is_custom:
            self._chunk({"tool_calls": [{"index": self._index, **_call(block)}]})

    def write_piece(self, block: Block, piece: str) -> None:
        if block.kind != "call":
            self._chunk({"content" if block.kind == "text" else "reasoning_content": piece})
        elif not block.tool.is_custom:
            self._chunk({"tool_calls": [{"index": self._index, "function": {"arguments": piece}}]})

    def write_close(self, block: Block) -> None:
        if block.tool.is_custom:
            self._chunk({"tool_calls": [{"index": self._index, **_call(block)}]})

    def write_end(self) -> None:
        # The blocks come once and whole, since a client's SDK would join the strings of several chunks.
        if thoughts := self._thinking_blocks():
            self._chunk({"thinking_blocks": thoughts})
        self._chunk({}, _FINISH_REASONS[self.stop or "end"])
        if self.expected.shows_usage:
            self.events.append(b'%s,"choices":[],"usage":%s}\n\n' % (self._opening, encode(self._usage())))
        self.events.append(b"data: [DONE]\n\n")

    def whole(self) -> Json:
        def joined(kind: str) -> str | None:
            return "".join(block.text for block in self.blocks if block.kind == kind) or None

        calls = [_call(block) for block in self.blocks if block.kind == "call"]
        message = {"role": "assistant", "content": joined("text") or (None if calls else "")} | present(
            reasoning_content=joined("reasoning"),
            thinking_blocks=self._thinking_blocks() or None,
            tool_calls=calls or None,
        )
        choice = {"index": 0, "message": message, "finish_reason": _FINISH_REASONS[self.stop or "end"]}
        return self._head("chat.completion") | {"choices": [choice], "usage": self._usage()}

    def _head(self, kind: str) -> Json:
        return {"id": f"chatcmpl-{self.id}", "object": kind, "created": self.created, "model": self.model}

    def _chunk(self, delta: Json, finish_reason: str | None = None) -> None:
        choice = encode({"index": 0, "delta": delta, "finish_reason": finish_reason})
        self.events.append(b'%s,"choices":[%s]}\n\n' % (self._opening, choice))

    def _thinking_blocks(self) -> list[Json]:
        """Anthropic's own blocks, which is how LiteLLM's clients know them."""
        blocks = []
        for block in self.blocks:
            kind, secret = block.seal
            if kind == REDACTED:
                blocks.append({"type": "redacted_thinking", "data": secret})
            elif kind and block.kind == "reasoning":
                signature = secret if kind == SIGNED else sealed(kind, secret)
                blocks.append({"type": "thinking", "thinking": block.text, "signature": signature})
        return blocks

    def _usage(self) -> Json:
        return self.openai_counts("prompt_tokens", "completion_tokens")


def _call(block: Block) -> Json:
    if block.tool.is_custom:
        return {"id": block.id, "type": "custom", "custom": {"name": block.tool.name, "input": block.custom_input}}
    return {"id": block.id, "type": "function", "function": {"name": block.tool.name, "arguments": block.text}}
