"""What the gateway must know of an interface, and how it follows a stream by that. Pure."""

import re
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple

from msgspec.structs import replace

from gateway.interfaces import json_text
from gateway.interfaces.errors import ProxyError
from gateway.interfaces.references import Reference
from gateway.interfaces.sse import MAX_HELD_BYTES, Excerpt, Frame, Framer, format_event, parse_event
from gateway.interfaces.usage import Usage, openai_usage
from models_config.interfaces import Operation

MAX_EVENT_VALUES = 100_000  # An event with more would take too long to parse on the event loop.

_ANSWER_FIELDS = frozenset({"id", "choices", "content", "output", "data", "usage"})
# Providers refuse each of these without the other.
_PREREQUISITES = {"stream_options": "stream", "tool_choice": "tools", "parallel_tool_calls": "tools"}
OUTPUT_LIMITS = frozenset({"max_tokens", "max_completion_tokens", "max_output_tokens"})
SAMPLING = frozenset({"temperature", "top_p", "top_k"})
SAY_OK = [{"role": "user", "content": "Say OK."}]


class EventKind(Enum):
    OPENING = auto()  # Says nothing yet, so another upstream could still take over.
    OUTPUT = auto()
    UNASKED = auto()  # There because the gateway asked for it; the client did not.


class AnswerReader:
    """Follows one answer, and notes its usage, its end and the state that it creates."""

    notable: ClassVar[re.Pattern[bytes]]  # Quotes inside generated text are escaped, and never match.
    last_output: ClassVar[re.Pattern[bytes] | None] = None  # After such an event, only the usage may be left.
    max_held_bytes: ClassVar[int] = MAX_HELD_BYTES  # Of an unstreamed answer. A larger one is only excerpted.
    needs_whole: ClassVar[bool] = True  # If not, an excerpt of a large answer says all that the gateway needs.

    def __init__(self, operation: Operation, *, hides_usage: bool = False) -> None:
        self.operation = operation
        self.hides_usage = hides_usage
        self.unpriced: tuple[str, ...] = ()  # What the request asks for that changes its price, and no answer shows.
        self.usage: Usage | None = None
        self.usage_is_final = False
        self.has_ended = False  # The stream has had its closing event, good or bad.
        self.may_end = False  # It would be whole if the connection now ended properly.
        self.error: dict[str, Any] | None = None  # From inside a 200. It is empty if the upstream gave no reason.
        self.response_id: str | None = None
        self.new_state: list[str] = []  # Ids and encrypted content that work only on this upstream.

    def is_notable(self, events: bytes) -> bool:
        """Once output has begun, only these are parsed."""
        return self.notable.search(events) is not None

    def read_body(self, body: bytes) -> bool:
        """Takes a whole, unstreamed 200. Returns whether it is an answer or an error, and not something else."""
        body = body.removeprefix(b"\xef\xbb\xbf")
        if json_text.is_too_dense(body):
            self.read_answer(Excerpt(body).document())
            return True
        document = json_text.json_or_none(body)
        fields = document if isinstance(document, dict) else {}
        self.read_answer(fields)
        if self.operation.runs_model and fields.get("error"):
            self.note_error(fields["error"])
        return self.error is not None or not _ANSWER_FIELDS.isdisjoint(fields)

    def notes_on(self, body: bytes) -> dict[str, Any]:
        """The attributes that it has after reading a body, for a helper process to send back."""
        self.read_body(body)
        return vars(self)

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
        return format_event(error.body(self.operation.interface))

    def note_error(self, error: object) -> None:
        self.has_ended = True
        self.error = self.error or (error if isinstance(error, dict) else {"message": str(error)} if error else {})

    def note_openai_usage(self, answer: dict[str, Any], input_name: str, output_name: str) -> None:
        if usage := openai_usage(answer, input_name, output_name):
            self.usage = replace(usage, extras=usage.extras + self.unpriced) if self.unpriced else usage
            self.usage_is_final = usage.is_whole


class Named(NamedTuple):
    """What a request's conversation names besides its prompt."""

    references: Sequence[Reference] = ()  # To stored state, oldest first.
    tools: Sequence[object] = ()  # Those that are defined in its course.
    foreign_reasoning: Sequence[dict[str, Any]] = ()  # No provider of this interface made it, and one may refuse it.


class Dialect:
    """An interface's requests. The defaults are OpenAI's."""

    reader: ClassVar[type[AnswerReader]]
    short_request: ClassVar[dict[str, Any]]  # The connection test sends it, with a model added.

    def named_in(self, body: dict[str, Any]) -> Named:
        """Raises ProxyError for a kind of stored state that is not supported."""
        return Named()

    def clashing_defaults(self, body: dict[str, Any], defaults: Mapping[str, Any]) -> set[str]:
        """The defaults with which this request would be refused."""
        unmet = {name for name, needed in _PREREQUISITES.items() if not body.get(needed, defaults.get(needed))}
        return unmet if OUTPUT_LIMITS.isdisjoint(body) else unmet | OUTPUT_LIMITS

    def identify(self, body: dict[str, Any]) -> tuple[object, object]:
        """The session and the user that a request names."""
        return body.get("prompt_cache_key"), body.get("user") or body.get("safety_identifier")


class EventReader:
    def __init__(self, answer: AnswerReader, framer: Framer | None = None) -> None:
        self.has_output = False
        self.events = 0
        self._answer = answer
        self._framer = framer or Framer()
        self._excerpt = Excerpt()
        self._last_passed = b""

    @property
    def is_between_events(self) -> bool:
        return not self._framer.is_inside_large_event

    @property
    def may_only_lack_usage(self) -> bool:
        answer, last_event = self._answer, self._last_passed.rstrip().rpartition(b"\n\n")[2]
        is_past_output = answer.may_end or bool(answer.last_output and answer.last_output.search(last_event))
        return is_past_output and not (answer.usage_is_final or answer.has_ended)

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
        is_dense = len(frame.data) > MAX_EVENT_VALUES and sum(map(frame.data.count, (b",", b"["))) > MAX_EVENT_VALUES
        if is_dense or not (frame.is_start and frame.is_end):
            self._read_piece(frame)
            return True
        if self.has_output and not self._answer.is_notable(frame.data):
            return True
        kind = self._read_event(frame.data)
        self.has_output |= kind is EventKind.OUTPUT and self._answer.error is None
        return kind is not EventKind.UNASKED

    def _read_event(self, event: bytes) -> EventKind:
        name, data = parse_event(event)
        if data is None:
            return EventKind.OPENING
        document = json_text.json_or_none(data)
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
