import re
from typing import Any

from cachecore.shapes import as_list
from gateway.interfaces.base import SAY_OK, AnswerReader, Dialect, EventKind, Named
from gateway.interfaces.usage import count, dig
from models_config.interfaces import Operation


class ChatReader(AnswerReader):
    notable = re.compile(rb'"(?:usage"\s*:\s*\{|finish_reason"\s*:\s*"|error"|index"\s*:\s*[1-9])')

    def __init__(self, operation: Operation, *, hides_usage: bool = False) -> None:
        super().__init__(operation, hides_usage=hides_usage)
        self._is_finished: dict[int, bool] = {}  # By the choice's index.

    def is_notable(self, events: bytes) -> bool:
        # Not one pattern: without a fixed first character, the search takes three times as long.
        return self.notable.search(events) is not None or events.find(b"[DONE]") >= 0

    def read_answer(self, answer: dict[str, Any]) -> None:
        self.note_openai_usage(answer, "prompt_tokens", "completion_tokens")

    def read_event(self, kind: str, event: dict[str, Any]) -> EventKind:
        if event.get("error") or "error" in (kind, event.get("object")):  # Some servers send it with no envelope.
            self.note_error(event.get("error") or event)
            return EventKind.OUTPUT
        self.read_answer(event)
        choices = event.get("choices")
        if not isinstance(choices, list) or not choices:
            return EventKind.UNASKED if self.hides_usage and event.get("usage") else EventKind.OPENING
        for choice in choices:
            index = count(choice, "index") or 0
            self._is_finished[index] = self._is_finished.get(index) or bool(dig(choice, "finish_reason"))
        self.may_end = all(self._is_finished.values())  # Some servers send no [DONE].
        self._judge_usage()
        deltas = [delta for choice in choices if isinstance(delta := dig(choice, "delta"), dict)]
        has_output = any(value for delta in deltas for name, value in delta.items() if name != "role")
        return EventKind.OUTPUT if has_output or any(self._is_finished.values()) else EventKind.OPENING

    def read_text_event(self, data: bytes) -> None:
        if data.strip() == b"[DONE]":
            self.has_ended = True
            self._judge_usage()

    def _judge_usage(self) -> None:
        """Some servers put running counts in every chunk."""
        self.usage_is_final = self.usage is not None and self.usage.is_whole and (self.may_end or self.has_ended)


class ChatDialect(Dialect):
    reader = ChatReader
    short_request = {"messages": SAY_OK, "max_completion_tokens": 16}

    def named_in(self, body: dict[str, Any]) -> Named:
        """Chat completions have no thinking blocks of their own."""
        messages = [each for each in as_list(body.get("messages")) if type(each) is dict and "thinking_blocks" in each]
        blocks = [block for each in messages for block in as_list(each["thinking_blocks"]) if type(block) is dict]
        return Named((), (), blocks)
