"""What the gateway must know of an interface, and how it follows a stream by that. Pure."""

import re
from enum import Enum, auto
from typing import Any, ClassVar

from gateway.interfaces import json_text
from gateway.interfaces.errors import ProxyError
from gateway.interfaces.references import Reference
from gateway.interfaces.sse import MAX_HELD_BYTES, Excerpt, Frame, Framer, parse_event
from gateway.interfaces.usage import Usage, dig, openai_usage
from models_config.interfaces import Operation

# Errors inside a 200 stream, by type or code, as the status that they would have had before it.
_ERROR_STATUSES = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "context_length_exceeded": 400,
    "content_filter": 400,
    "request_too_large": 413,
    "not_found_error": 404,
    "permission_error": 403,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "insufficient_quota": 429,
    "timeout_error": 504,
    "overloaded_error": 529,
}


SAY_OK = [{"role": "user", "content": "Say OK."}]


class EventKind(Enum):
    OPENING = auto()  # Says nothing yet, so another upstream could still take over.
    OUTPUT = auto()
    UNASKED = auto()  # There because the gateway asked for it; the client did not.


class AnswerReader:
    """Follows one answer, and notes its usage, its end and the state that it creates."""

    notable: ClassVar[re.Pattern[bytes]]  # Quotes inside generated text are escaped, and never match.
    max_held_bytes: ClassVar[int] = MAX_HELD_BYTES  # Of an unstreamed answer. A larger one is only excerpted.

    def __init__(self, operation: Operation, *, hides_usage: bool = False) -> None:
        self.operation = operation
        self.hides_usage = hides_usage
        self.usage: Usage | None = None
        self.usage_is_final = False
        self.has_ended = False  # The stream has had its closing event, good or bad.
        self.may_end = False  # It would be whole if the connection now ended properly.
        self.error_status: int | None = None
        self.response_id: str | None = None
        self.new_state: list[str] = []  # Ids and encrypted content that work only on this upstream.

    def take_new_state(self) -> list[str]:
        taken, self.new_state = self.new_state, []
        return taken

    def is_notable(self, events: bytes) -> bool:
        """Once output has begun, only these are parsed."""
        return self.notable.search(events) is not None

    def read_answer(self, answer: dict[str, Any]) -> None:
        """Takes a whole, unstreamed answer."""
        raise NotImplementedError

    def read_event(self, kind: str, event: dict[str, Any]) -> EventKind:
        raise NotImplementedError

    def read_large_event(self, excerpt: dict[str, Any]) -> None:
        self.read_event(excerpt.get("type", ""), excerpt)

    def read_text_event(self, data: bytes) -> None:
        """Takes an event whose data is no JSON object."""

    def failure_event(self, error: ProxyError, last_sent: bytes) -> bytes:
        raise NotImplementedError

    def note_error(self, error: object) -> None:
        self.has_ended, self.error_status = True, 500
        for name in (str(dig(error, "code")), str(dig(error, "type"))):
            if name in _ERROR_STATUSES or re.fullmatch("[45][0-9][0-9]", name):
                self.error_status = _ERROR_STATUSES.get(name) or int(name)
                return
            if name.startswith(("invalid_", "image_")):
                self.error_status = 400

    def note_openai_usage(self, answer: dict[str, Any], input_name: str, output_name: str) -> None:
        if usage := openai_usage(answer, input_name, output_name):
            self.usage, self.usage_is_final = usage, usage.is_whole


class Dialect:
    """An interface's requests and errors. The defaults are OpenAI's."""

    reader: ClassVar[type[AnswerReader]]
    short_request: ClassVar[dict[str, Any]]  # The connection test sends it, with a model added.

    @staticmethod
    def error_body(error: ProxyError) -> dict[str, Any]:
        kind = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}.get(
            error.status, "server_error" if error.status >= 500 else "invalid_request_error"
        )
        return {"error": {"message": error.message, "type": kind, "param": None, "code": error.code}}

    @staticmethod
    def references(body: dict[str, Any]) -> list[Reference]:
        """The stored state that a request names, oldest first. Raises ProxyError for a kind that is not supported."""
        return []


class EventReader:
    def __init__(self, answer: AnswerReader, framer: Framer | None = None) -> None:
        self.has_output = False
        self.events = 0
        self._answer = answer
        self._framer = framer or Framer()
        self._excerpt = Excerpt()
        self._last_passed = b""

    def feed(self, chunk: bytes) -> bytes:
        """Returns what the client may have now."""
        is_whole = self._framer.is_between_events and chunk.endswith(b"\n\n")
        if self.has_output and is_whole and not self._answer.is_notable(chunk):
            self.events += chunk.count(b"\n\n")
        else:
            chunk = b"".join([frame.data for frame in self._framer.feed(chunk) if self._passes(frame)])
        self._last_passed = chunk or self._last_passed
        return chunk

    def end(self) -> bytes:
        """The upstream has ended properly. Returns its last event if that only lacked the empty line."""
        rest = self._framer.rest()
        passes = bool(rest.data) and self._passes(rest)
        self._answer.has_ended |= self._answer.may_end and not rest.data.strip()
        return rest.data if passes and self._answer.has_ended else b""

    def failure_event(self, error: ProxyError) -> bytes:
        separator = b"\n\n" if self._framer.is_inside_large_event else b""
        return separator + self._answer.failure_event(error, self._last_passed)

    def _passes(self, frame: Frame) -> bool:
        self.events += frame.is_end
        if not (frame.is_start and frame.is_end):
            self._read_piece(frame)
            return True
        if self.has_output and not self._answer.is_notable(frame.data):
            return True
        kind = self._read_event(frame.data)
        self.has_output |= kind is EventKind.OUTPUT and self._answer.error_status is None
        return kind is not EventKind.UNASKED

    def _read_event(self, event: bytes) -> EventKind:
        name, data = parse_event(event)
        if data is None:
            return EventKind.OPENING
        try:
            document = json_text.loads(data)
        except ValueError:
            document = None
        if not isinstance(document, dict):
            self._answer.read_text_event(data)
            return EventKind.OUTPUT
        return self._answer.read_event(str(document.get("type") or name.decode(errors="replace")), document)

    def _read_piece(self, frame: Frame) -> None:
        self.has_output = True
        self._excerpt.feed(frame.data)
        if frame.is_end:
            self._answer.read_large_event(self._excerpt.document())
            self._excerpt = Excerpt()
