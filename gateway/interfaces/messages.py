import re
from typing import Any

from cachecore.shapes import as_list
from gateway.interfaces.base import SAY_OK, AnswerReader, Dialect, EventKind
from gateway.interfaces.errors import ProxyError, malformed
from gateway.interfaces.references import Reference
from gateway.interfaces.sse import format_event
from gateway.interfaces.usage import Usage, count, dig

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
        self._note_usage(answer.get("usage"), is_final=True)

    def read_event(self, kind: str, event: dict[str, Any]) -> EventKind:
        if kind == "message_start":
            self._note_usage(dig(event, "message", "usage"), is_final=False)
        elif kind == "message_delta":
            self._note_usage(event.get("usage"), is_final=True)
        elif kind == "message_stop":
            self.has_ended = True
        elif kind == "error":
            self.note_error(event.get("error"))
        return EventKind.OPENING if kind in ("message_start", "ping") else EventKind.OUTPUT

    def failure_event(self, error: ProxyError, last_sent: bytes) -> bytes:
        return format_event(MessagesDialect.error_body(error), "error")

    def _note_usage(self, update: object, *, is_final: bool) -> None:
        """Later counts replace earlier ones. Anthropic's `input_tokens` leaves out cache reads and writes."""
        if not isinstance(update, dict) or not update:
            return
        usage = dict(self.usage.reported) if self.usage else {}
        usage |= {name: value for name, value in update.items() if value is not None}
        compactions = [each for each in as_list(usage.get("iterations")) if dig(each, "type") == "compaction"]

        def total(*path: str) -> int | None:
            """A compaction is billed, and is missing from the top-level counts."""
            counts = [number for each in (usage, *compactions) if (number := count(each, *path)) is not None]
            return sum(counts) if counts else None

        fresh, read, written = (total(f"{kind}input_tokens") for kind in ("", "cache_read_", "cache_creation_"))
        if fresh is None and total("output_tokens") is None:
            return
        self.usage = Usage(
            input=None if fresh is None else fresh + (read or 0) + (written or 0),
            cache_read=read,
            cache_write=written,
            cache_write_long=total("cache_creation", "ephemeral_1h_input_tokens"),
            output=total("output_tokens"),
            service_tier=usage.get("service_tier"),
            reported=usage,
        )
        self.usage_is_final = is_final and self.usage.is_whole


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
