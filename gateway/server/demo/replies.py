"""One answer in the wire form of each interface, whole and as a stream. Pure."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gateway.server.demo.prompt_cache import Tokens
from models_config.interfaces import Interface

Json = dict[str, Any]


@dataclass(frozen=True)
class Reply:
    id: str
    created: int
    request: Json
    text: str
    tokens: Tokens

    @property
    def words(self) -> list[str]:
        return re.findall(r"\S+\s*", self.text)

    def whole(self) -> Json:
        raise NotImplementedError

    def events(self) -> Iterator[str]:
        raise NotImplementedError


def _event(kind: str, **fields: Any) -> str:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


class ChatReply(Reply):
    def whole(self) -> Json:
        choice = {"index": 0, "message": {"role": "assistant", "content": self.text}, "finish_reason": "stop"}
        return self._head("chat.completion") | {"choices": [choice], "usage": self._usage()}

    def events(self) -> Iterator[str]:
        deltas = [{"role": "assistant", "content": ""}, *({"content": word} for word in self.words), {}]
        chunks: list[Json] = [
            {"choices": [{"index": 0, "delta": delta, "finish_reason": None if delta else "stop"}]} for delta in deltas
        ]
        options = self.request.get("stream_options")
        if isinstance(options, dict) and options.get("include_usage"):
            chunks.append({"choices": [], "usage": self._usage()})
        for chunk in chunks:
            yield f"data: {json.dumps(self._head('chat.completion.chunk') | chunk)}\n\n"
        yield "data: [DONE]\n\n"

    def _head(self, kind: str) -> Json:
        return {"id": f"chatcmpl-{self.id}", "object": kind, "created": self.created, "model": self.request["model"]}

    def _usage(self) -> Json:
        return {
            "prompt_tokens": self.tokens.input,
            "completion_tokens": len(self.words),
            "total_tokens": self.tokens.input + len(self.words),
            "prompt_tokens_details": {"cached_tokens": self.tokens.read},
        }


class MessagesReply(Reply):
    def whole(self) -> Json:
        return {
            "id": f"msg_{self.id}",
            "type": "message",
            "role": "assistant",
            "model": self.request["model"],
            "content": [{"type": "text", "text": self.text}],
            "stop_reason": "end_turn",
            "stop_sequence": None,
            "usage": {
                "input_tokens": self.tokens.input - self.tokens.read - self.tokens.written,
                "cache_read_input_tokens": self.tokens.read,
                "cache_creation_input_tokens": self.tokens.written,
                "output_tokens": len(self.words),
            },
        }

    def events(self) -> Iterator[str]:
        whole = self.whole()
        begun: Json = whole | {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
        yield _event("message_start", message=begun)
        yield _event("content_block_start", index=0, content_block={"type": "text", "text": ""})
        for word in self.words:
            yield _event("content_block_delta", index=0, delta={"type": "text_delta", "text": word})
        yield _event("content_block_stop", index=0)
        yield _event("message_delta", delta={"stop_reason": "end_turn", "stop_sequence": None}, usage=whole["usage"])
        yield _event("message_stop")


class ResponsesReply(Reply):
    def whole(self) -> Json:
        part = {"type": "output_text", "text": self.text, "annotations": []}
        item = {"id": f"msg_{self.id}", "type": "message", "status": "completed", "role": "assistant"}
        return {
            "id": f"resp_{self.id}",
            "object": "response",
            "created_at": self.created,
            "status": "completed",
            "model": self.request["model"],
            "output": [item | {"content": [part]}],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": self.tokens.input,
                "input_tokens_details": {"cached_tokens": self.tokens.read},
                "output_tokens": len(self.words),
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": self.tokens.input + len(self.words),
            },
        }

    def events(self) -> Iterator[str]:
        whole = self.whole()
        (item,) = whole["output"]
        (part,) = item["content"]
        place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
        events: list[tuple[str, Json]] = [
            ("created", {"response": whole | {"status": "in_progress", "output": [], "usage": None}}),
            ("output_item.added", {"output_index": 0, "item": item | {"status": "in_progress", "content": []}}),
            ("content_part.added", place | {"part": part | {"text": ""}}),
            *(("output_text.delta", place | {"delta": word, "logprobs": []}) for word in self.words),
            ("output_text.done", place | {"text": self.text, "logprobs": []}),
            ("content_part.done", place | {"part": part}),
            ("output_item.done", {"output_index": 0, "item": item}),
            ("completed", {"response": whole}),
        ]
        for number, (kind, fields) in enumerate(events):
            yield _event(f"response.{kind}", sequence_number=number, **fields)


REPLIES: dict[Interface, type[Reply]] = {
    Interface.CHAT: ChatReply,
    Interface.MESSAGES: MessagesReply,
    Interface.RESPONSES: ResponsesReply,
}
