"""Follows an event stream as it passes, and lets only whole events through. Pure."""

from gateway.interfaces import json_text
from gateway.interfaces.base import AnswerReader, EventKind
from gateway.interfaces.errors import ProxyError
from gateway.interfaces.sse import Excerpt, Frame, Framer, parse_event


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
