import re
from typing import Any

from gateway.interfaces.base import SAY_OK, AnswerReader, Dialect, EventKind
from gateway.interfaces.errors import ProxyError, malformed
from gateway.interfaces.references import Reference
from gateway.interfaces.sse import format_event
from gateway.interfaces.usage import anthropic_usage

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}


class MessagesReader(AnswerReader):
    notable = re.compile(rb'"(?:usage|error|message_stop)"')

    def read_answer(self, answer: dict[str, Any]) -> None:
        self._note_usage(answer, is_final=True)

    def read_event(self, kind: str, event: dict[str, Any]) -> EventKind:
        if kind == "message_start":
            self._note_usage(event.get("message"), is_final=False)
        elif kind == "message_delta":
            self._note_usage(event, is_final=True)
        elif kind == "message_stop":
            self.has_ended = True
        elif kind == "error":
            self.note_error(event.get("error"))
        return EventKind.OPENING if kind in ("message_start", "ping") else EventKind.OUTPUT

    def failure_event(self, error: ProxyError, last_sent: bytes) -> bytes:
        return format_event(MessagesDialect.error_body(error), "error")

    def _note_usage(self, holder: object, *, is_final: bool) -> None:
        if usage := anthropic_usage(holder, self.usage):
            self.usage, self.usage_is_final = usage, is_final and usage.is_whole


class MessagesDialect(Dialect):
    reader = MessagesReader
    short_request = {"messages": SAY_OK, "max_tokens": 16}

    @staticmethod
    def error_body(error: ProxyError) -> dict[str, Any]:
        kind = _ERROR_TYPES.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": error.message}}

    @staticmethod
    def references(body: dict[str, Any]) -> list[Reference]:
        if body.get("thread") is not None:
            raise malformed("'thread' is not supported by this gateway. Send the whole history in 'messages'.")
        return []
