"""Reads and writes a response, streamed or whole."""

from typing import Any

import msgspec
from msgspec import Struct

from gateway.interfaces.errors import ProxyError
from gateway.interfaces.references import ENCRYPTED, MADE_ID_PREFIX, sealed
from gateway.interfaces.usage import dig
from gateway.translation.answer import OVERFLOW, Block, Expected, Reader, Writer, broken, named_event, read_error
from gateway.translation.request import ClientTool, Json, as_object, present

_INCOMPLETE: dict[str | None, str] = {"length": "max_output_tokens", "refusal": "content_filter"}
# The start of the names of a block's events, of its part's events, and the field that numbers its parts.
_TEXT_EVENTS = {
    "text": ("output_text", "content_part", "content_index"),
    "reasoning": ("reasoning_summary_text", "reasoning_summary_part", "summary_index"),
}


class _Part(Struct, gc=False):
    text: str | None = None
    refusal: str | None = None


class _Item(Struct, gc=False):
    type: str = ""
    content: list[_Part] | None = None
    summary: list[_Part] | None = None
    encrypted_content: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str | None = None


class _Response(Struct, gc=False):
    model: str | None = None
    status: str | None = None
    output: list[_Item] | None = None
    incomplete_details: Json | None = None
    error: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    output_index: int = 0
    summary_index: int = 0
    delta: Any = None
    item: _Item | None = None
    response: _Response | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Event).decode


class ResponsesReader(Reader):
    """An item counts once, whether it comes in deltas, in its own closing event or only in the response's."""

    def __init__(self, writer: Writer) -> None:
        super().__init__(writer)
        self._streamed: set[int] = set()
        self._done: set[int] = set()

    def read_event(self, data: bytes) -> None:
        event, writer = _decode(data), self.writer
        kind, index = event.type.removeprefix("response."), event.output_index
        if isinstance(event.delta, str):
            self._read_delta(kind, index, event.delta)
        elif kind == "reasoning_summary_part.added" and event.summary_index:
            writer.reasoning("\n\n")
        elif event.item and kind == "output_item.done":
            self._read_item(index, event.item)
        elif event.item and event.item.type == "function_call":
            self.calls[index] = writer.call(event.item.call_id, event.item.name)
        elif kind == "error" or event.error:
            raise read_error(msgspec.json.decode(data))
        elif event.response and kind in ("completed", "incomplete", "failed", "cancelled"):
            self._end(event.response, kind)
        elif event.response:
            writer.start(event.response.model)

    def read_whole(self, data: bytes) -> None:
        response = msgspec.json.decode(data, type=_Response)
        self._end(response, "failed" if response.output is None else response.status or "completed")

    def _read_delta(self, kind: str, index: int, piece: str) -> None:
        if kind in ("output_text.delta", "refusal.delta"):
            self.writer.text(piece)
        elif kind in ("reasoning_summary_text.delta", "reasoning_text.delta"):
            self.writer.reasoning(piece)
        elif kind == "function_call_arguments.delta" and index in self.calls:
            self.writer.arguments(self.calls[index], piece)
        else:
            return
        if piece:
            self._streamed.add(index)

    def _read_item(self, index: int, item: _Item) -> None:
        writer, is_new = self.writer, index not in self._streamed
        self._done.add(index)
        if item.type == "function_call":
            call = self.calls.get(index) or writer.call(item.call_id, item.name)
            call.tool = call.tool if call.tool.name else ClientTool(item.name or "")
            writer.arguments(call, (item.arguments or "") if is_new else "")
            return
        texts = [part.text or part.refusal or "" for part in item.summary or item.content or ()] if is_new else []
        if item.type == "message":
            writer.text("".join(texts))
        elif item.type == "reasoning" and (item.encrypted_content or any(texts)):
            seal = (ENCRYPTED, item.encrypted_content) if item.encrypted_content else None
            writer.reasoning("\n\n".join(texts), seal)
        writer.close_blocks()

    def _end(self, response: _Response, status: str) -> None:
        if response.error or status not in ("completed", "incomplete"):
            raise read_error(response.error) if response.error else broken("did not complete its response")
        self.writer.start(response.model)
        for index, item in enumerate(response.output or ()):
            if index not in self._done:
                self._read_item(index, item)
        is_filtered = dig(response.incomplete_details, "reason") == "content_filter"
        self.writer.end("end" if status == "completed" else "refusal" if is_filtered else "length")


class ResponsesWriter(Writer):
    def __init__(self, expected: Expected) -> None:
        super().__init__(expected)
        self._number = -1  # Of the latest event.
        self._items: list[Json] = []  # Those that are done.
        self._at: Json = {}  # The open item, as its events name it.

    def write_start(self) -> None:
        self._event("created", response=self.whole())
        self.write_ping()

    def write_open(self, block: Block) -> None:
        item = self._item(block, is_done=False)
        self._at = {"item_id": item["id"], "output_index": len(self._items)}
        self._event("output_item.added", output_index=len(self._items), item=item)
        if block.kind != "call":
            _, part_event, index_name = _TEXT_EVENTS[block.kind]
            self._at[index_name] = 0
            self._event(f"{part_event}.added", **self._at, part=_part(block))

    def write_piece(self, block: Block, piece: str) -> None:
        if block.kind == "text":
            self._event("output_text.delta", **self._at, delta=piece, logprobs=[])
        elif block.kind == "reasoning":
            self._event("reasoning_summary_text.delta", **self._at, delta=piece)
        elif not (block.tool.is_custom or block.tool.is_search):  # Their input is known only once the JSON is whole.
            self._event("function_call_arguments.delta", **self._at, delta=piece)

    def write_close(self, block: Block) -> None:
        item = self._item(block, is_done=True)
        if block.kind != "call":
            text_event, part_event, _ = _TEXT_EVENTS[block.kind]
            logprobs: Json = {"logprobs": []} if block.kind == "text" else {}
            self._event(f"{text_event}.done", **self._at, text=block.text, **logprobs)
            self._event(f"{part_event}.done", **self._at, part=_part(block))
        elif block.tool.is_custom:
            self._event("custom_tool_call_input.delta", **self._at, delta=item["input"])
            self._event("custom_tool_call_input.done", **self._at, input=item["input"])
        elif not block.tool.is_search:
            self._event("function_call_arguments.done", **self._at, name=item["name"], arguments=item["arguments"])
        self._event("output_item.done", output_index=len(self._items), item=item)
        self._items.append(item)

    def write_end(self) -> None:
        response = self.whole()
        self._event(response["status"], response=response)

    def write_error(self, error: ProxyError) -> None:
        """Codex acts on these codes, and tries again on any other."""
        code = {400: "invalid_prompt", 429: "rate_limit_exceeded"}.get(error.status, "server_error")
        problem = {"code": OVERFLOW if error.code == OVERFLOW else code, "message": error.message}
        self.start()
        self._event("failed", response=self.whole() | {"status": "failed", "error": problem})

    def write_ping(self) -> None:
        """Codex's idle timer counts events, and no comments."""
        if self.has_started:
            self._event("in_progress", response=self.whole() | {"output": []})
        else:
            super().write_ping()

    def whole(self) -> Json:
        reason = _INCOMPLETE.get(self.stop)
        return {
            "id": f"resp_{self.id}",
            "object": "response",
            "created_at": self.created,
            "model": self.model,
            "status": "incomplete" if reason else "completed" if self.stop else "in_progress",
            "incomplete_details": {"reason": reason} if reason else None,
            "error": None,
            "store": False,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "output": self._items,
            "usage": self.openai_counts("input_tokens", "output_tokens") if self.stop else None,
        }

    def _event(self, kind: str, **fields: Any) -> None:
        self._number += 1
        self.events.append(named_event({"type": f"response.{kind}", "sequence_number": self._number, **fields}))

    def _item(self, block: Block, *, is_done: bool) -> Json:
        unique = f"{self.id}{len(self._items)}"
        status = "incomplete" if self.stop in _INCOMPLETE else "completed" if is_done else "in_progress"
        parts = [_part(block)] if is_done else []
        if block.kind == "text":
            return {"id": f"msg_{unique}", "type": "message", "role": "assistant", "status": status, "content": parts}
        if block.kind == "reasoning":
            seal = sealed(*block.seal) if is_done else None
            return present(id=MADE_ID_PREFIX + unique, type="reasoning", summary=parts, encrypted_content=seal)
        if block.tool.is_search:
            search = {"call_id": block.id, "execution": "client", "arguments": as_object(block.text) or {}}
            return {"id": f"tsc_{unique}", "type": "tool_search_call", "status": status, **search}
        call = present(call_id=block.id, name=block.tool.name, namespace=block.tool.namespace, status=status)
        if block.tool.is_custom:
            return {"id": f"ctc_{unique}", "type": "custom_tool_call", **call, "input": block.custom_input}
        return {"id": f"fc_{unique}", "type": "function_call", **call, "arguments": block.text}


def _part(block: Block) -> Json:
    if block.kind == "text":
        return {"type": "output_text", "text": block.text, "annotations": []}
    return {"type": "summary_text", "text": block.text}
