import re
from typing import Any

from cachecore.shapes import as_list
from gateway.interfaces.base import SAY_OK, AnswerReader, Dialect, EventKind, Named
from gateway.interfaces.errors import ProxyError, malformed
from gateway.interfaces.references import Reference, is_sealed, optional, required, state_in
from gateway.interfaces.sse import format_event
from gateway.interfaces.usage import billed_call
from models_config.interfaces import Operation

_OPENING = ("response.created", "response.queued", "response.in_progress", "keepalive", "ping")
_GOOD_ENDS = ("response.completed", "response.incomplete", "response.cancelled")
_USUAL_ITEMS = ("message", "function_call", "function_call_output", "user", "assistant")  # Types, or else roles.
_SEQUENCE_NUMBER = re.compile(rb'"sequence_number"\s*:\s*([0-9]{1,15})')


class ResponsesReader(AnswerReader):
    notable = re.compile(rb'"(?:response|item|error)"')
    last_output = re.compile(rb'"response\.[a-z_]+\.done"')
    max_held_bytes = 64 << 20  # An excerpt has no items, and answers with images are large.

    def __init__(self, operation: Operation, *, hides_usage: bool = False) -> None:
        super().__init__(operation, hides_usage=hides_usage)
        self._calls: list[dict[str, Any]] = []  # A closing event may be too large to hold, or leave its items out.

    def read_answer(self, answer: dict[str, Any]) -> None:
        lacks_calls = self._calls and not answer.get("output")
        self.note_openai_usage(
            answer | {"output": self._calls} if lacks_calls else answer, "input_tokens", "output_tokens"
        )
        if answer.get("status") in ("queued", "in_progress"):
            self.usage, self.usage_is_final = None, False
        if isinstance(answer.get("id"), str):
            self.response_id = answer["id"]
            self.new_state.append(answer["id"])
        if isinstance(answer.get("output"), list):
            for item in answer["output"]:
                self._note_item(item)

    def read_event(self, kind: str, event: dict[str, Any]) -> EventKind:
        self._note_item(item := event.get("item"))
        if kind == "response.output_item.done" and (call := billed_call(item)):
            self._calls.append(call)
        response = event.get("response")
        if isinstance(response, dict):
            self.read_answer(response)
        if kind in _GOOD_ENDS:
            self.has_ended = True
        elif kind == "response.failed":
            self.note_error(response.get("error") if isinstance(response, dict) else None)
        elif kind == "error" or (not kind and event.get("error")):
            self.note_error(event.get("error") or event)
        return EventKind.OPENING if kind in _OPENING else EventKind.OUTPUT

    def read_large_event(self, excerpt: dict[str, Any]) -> None:
        kind = excerpt.get("type", "")
        if kind.startswith("response.output_item."):
            self.read_event(kind, {"item": excerpt | {"type": excerpt.get("inner_type")}})
        else:
            self.read_event(kind, {"response": excerpt})

    def failure_event(self, error: ProxyError, last_sent: bytes) -> bytes:
        response = {
            "id": self.response_id or "",
            "object": "response",
            "status": "failed",
            "error": {"code": "server_error", "message": error.message},
            "output": [],
        }
        numbers = _SEQUENCE_NUMBER.findall(last_sent)
        number = int(numbers[-1]) + 1 if numbers else 0
        return format_event({"type": "response.failed", "sequence_number": number, "response": response})

    def _note_item(self, item: object) -> None:
        if not isinstance(item, dict):
            return
        is_encrypted, item_id = bool(item.get("encrypted_content")), item.get("id")
        # Compaction echoes the client's own messages, with ids of its choosing: those must not become its property.
        if is_encrypted or self.operation is not Operation.COMPACT:
            self.new_state += [*state_in(item), item_id] if item_id and isinstance(item_id, str) else state_in(item)


class ResponsesDialect(Dialect):
    reader = ResponsesReader
    short_request = {"input": SAY_OK, "max_output_tokens": 16, "store": False}

    def named_in(self, body: dict[str, Any]) -> Named:
        if body.get("conversation") is not None:
            raise malformed("'conversation' is not supported by this gateway. Use 'previous_response_id'.")
        hosted = [tool for tool in as_list(body.get("tools")) if type(tool) is dict and tool.get("type") != "function"]
        references = list(map(optional, state_in(hosted)))
        if (previous := body.get("previous_response_id")) is not None:
            references.append(required(_as_id(previous, "'previous_response_id'"), is_previous_response=True))
        items = [
            item
            for item in as_list(body.get("input"))
            if type(item) is dict
            if (item.get("type") or item.get("role")) not in _USUAL_ITEMS or "tools" in item or state_in(item)
        ]
        references += (reference for item in items for reference in _references_in(item))
        tools = [tool for item in items for tool in as_list(item.get("tools"))]
        return Named(references, tools, list(filter(is_sealed, items)))


def _references_in(item: dict[str, Any]) -> list[Reference]:
    kind, item_id, state = item.get("type"), item.get("id"), state_in(item)
    if kind == "item_reference" or (kind is None and item_id is not None and item.get("role") is None):
        return [required(_as_id(item_id, "The 'id' of an item reference"))]
    # The provider fetches an image, and reasoning that has no content, by the item's id.
    is_fetched = kind == "image_generation_call" or (kind == "reasoning" and not (state or item.get("content")))
    state += [item_id] if is_fetched and isinstance(item_id, str) else []
    return [optional(each, is_reasoning=kind == "reasoning") for each in state]


def _as_id(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise malformed(f"{what} must be a string.")
    return value
