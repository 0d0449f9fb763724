import re
from typing import Any

from gateway.ledger.usage import dig
from gateway.proxy.dialects.base import Dialect, EventKind
from gateway.proxy.errors import ProxyError
from gateway.proxy.sse import format_event


class ChatDialect(Dialect):
    notable = re.compile(rb'"(?:usage"\s*:\s*\{|finish_reason"\s*:\s*"|error")')

    def is_notable(self, events: bytes) -> bool:
        # Not one pattern: without a fixed first character, the search takes three times as long.
        return self.notable.search(events) is not None or events.find(b"[DONE]") >= 0

    def read_answer(self, answer: dict[str, Any]) -> None:
        self.note_openai_usage(answer, "prompt_tokens", "completion_tokens")

    def read_event(self, kind: str, event: dict[str, Any]) -> EventKind:
        if event.get("error"):
            self.note_error(event["error"])
            return EventKind.OUTPUT
        self.read_answer(event)
        choices = event.get("choices")
        if not isinstance(choices, list) or not choices:
            return EventKind.UNASKED if self.hides_usage and event.get("usage") else EventKind.OPENING
        self.may_end |= any(dig(choice, "finish_reason") for choice in choices)  # Some servers send no [DONE].
        deltas = [delta for choice in choices if isinstance(delta := dig(choice, "delta"), dict)]
        has_output = any(value for delta in deltas for name, value in delta.items() if name != "role")
        return EventKind.OUTPUT if has_output or self.may_end else EventKind.OPENING

    def read_text_event(self, data: bytes) -> None:
        self.has_ended |= data.strip() == b"[DONE]"

    def failure_event(self, error: ProxyError, last_sent: bytes) -> bytes:
        return format_event(self.error_body(error))
