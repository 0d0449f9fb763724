"""Stands in for the client at the relay, and translates what the relay writes."""

import json
import re
import time
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any, Protocol, Self

import msgspec

from gateway.interfaces.base import AnswerReader
from gateway.interfaces.errors import ProxyError
from gateway.interfaces.sse import Framer, parse_event
from gateway.interfaces.usage import Usage
from gateway.translation.answer import (
    MAX_ANSWER_CHARACTERS,
    OVERFLOW,
    Expected,
    Reader,
    Writer,
    broken,
    encode,
    read_error,
)
from gateway.translation.chat_answer import ChatReader, ChatWriter
from gateway.translation.messages_answer import MessagesReader, MessagesWriter
from gateway.translation.responses_answer import ResponsesReader, ResponsesWriter
from models_config.interfaces import Interface

Headers = list[tuple[bytes, bytes]]

QUIET_SECONDS = 10
MAX_INLINE_BYTES = 1 << 20  # A larger answer or event is given to `run_apart`, for another process.
MAX_QUOTED_BYTES = 500
EVENT_STREAM = b"text/event-stream"

# Nearly every chunk is one such event, which needs no framing.
_PLAIN_EVENT = re.compile(rb"(?:event: [\w.]+\n)?data: ([^\r\n]++)\n\n")
_READERS: dict[Interface, type[Reader]] = {
    Interface.CHAT: ChatReader,
    Interface.MESSAGES: MessagesReader,
    Interface.RESPONSES: ResponsesReader,
}
_WRITERS: dict[Interface, type[Writer]] = {
    Interface.CHAT: ChatWriter,
    Interface.MESSAGES: MessagesWriter,
    Interface.RESPONSES: ResponsesWriter,
}


class Recipient(Protocol):
    """What an answer is relayed to."""

    has_left: bool

    async def begin(self, status: int, headers: Iterable[tuple[bytes, bytes]]) -> None: ...

    def write(self, data: bytes) -> Awaitable[None]: ...

    def write_at_once(self, data: bytes) -> bool:
        """If it returns False, the same data must go to `write` next."""

    async def finish(self, data: bytes = b"") -> None: ...

    async def respond(self, status: int, headers: Headers, body: bytes) -> None: ...


class AnswerTranslator:
    """Takes the upstream's bytes, cut anywhere, and gives the client's."""

    def __init__(self, expected: Expected) -> None:
        self.writer = _WRITERS[expected.client](expected)
        self._reader = _READERS[expected.upstream](self.writer)
        self._framer = Framer()

    def feed(self, chunk: bytes, usage: Usage | None) -> Self:
        """Returns itself, for a helper process to send back."""
        self.writer.usage = usage or self.writer.usage
        if self._framer.is_between_events and (plain := _PLAIN_EVENT.fullmatch(chunk)):
            self._attempt(self._reader.read_event, plain[1])
            return self
        for frame in self._framer.feed(chunk):
            if frame.is_end:
                self._read_frame(frame.data)
            else:
                self.writer.fail(broken("sent an event that is too large to translate"))
        return self

    def end(self) -> None:
        self._read_frame(self._framer.rest().data)
        self._attempt(lambda _: self._reader.read_end(), b"")

    def reply_to(self, body: bytes, status: int, usage: Usage | None) -> tuple[int, bytes, bytes]:
        """Takes an answer that is no stream."""
        self.writer.usage = usage or self.writer.usage
        if status < 300:
            self._attempt(self._reader.read_whole, body.removeprefix(b"\xef\xbb\xbf"))
            return self.reply()
        try:
            document = msgspec.json.decode(parse_event(body)[1] or body)
        except (ValueError, RecursionError):
            document = body[:MAX_QUOTED_BYTES].decode(errors="replace")
        self.writer.fail(read_error(document, status))
        return self.reply()

    def reply(self) -> tuple[int, bytes, bytes]:
        """The status, the content type and the body of an answer that has ended, for a client that has none of it."""
        error, expected = self.writer.error, self.writer.expected
        # Codex compacts a conversation only if it hears of the overflow in a stream, as it does from OpenAI.
        if expected.is_streamed and (not error or (error.code == OVERFLOW and expected.client is Interface.RESPONSES)):
            return 200, EVENT_STREAM, self.take_events()
        status, document = self.writer.worded(error) if error else (200, self.writer.whole())
        return status, b"application/json", encode(document)

    def take_events(self) -> bytes:
        events = b"".join(self.writer.events)
        self.writer.events.clear()
        return events

    def _read_frame(self, event: bytes) -> None:
        if data := parse_event(event)[1]:
            self._attempt(self._reader.read_event, data)
        elif event.startswith(b":") and not self.writer.has_ended:
            self.writer.write_ping()

    def _attempt(self, read: Callable[[bytes], None], data: bytes) -> None:
        if self.writer.has_ended:
            return
        try:
            try:
                read(data)
            except (msgspec.DecodeError, UnicodeError):
                read(without_lone_surrogates(data))
        except ProxyError as error:
            self.writer.fail(error)
        except (ValueError, RecursionError):
            self.writer.fail(broken("sent an answer that is not in its interface's format"))


def without_lone_surrogates(data: bytes) -> bytes:
    """A text that was cut inside a character is valid JSON, which msgspec refuses. Raises ValueError."""
    return json.dumps(json.loads(data.decode(errors="replace")), ensure_ascii=False).encode(errors="replace")


class TranslatingClient:
    """The client gets a stream if it asked for one, whatever the upstream sends."""

    def __init__(
        self, client: Recipient, expected: Expected, run_apart: Callable[..., Awaitable[Any]], reader: AnswerReader
    ) -> None:
        """The `reader` sees each part of the answer first, so the client is told the same usage as the ledger."""
        self._client, self._expected, self._run_apart, self._reader = client, expected, run_apart, reader
        self._translator = AnswerTranslator(expected)
        self._status, self._headers = 200, Headers()
        self._body: bytearray | None = None  # Set if the upstream's answer is no stream.
        self._is_streaming = False
        self._unsent = b""
        self._quiet_since = 0.0

    @property
    def has_left(self) -> bool:
        return self._client.has_left

    @has_left.setter
    def has_left(self, value: bool) -> None:
        self._client.has_left = value

    async def begin(self, status: int, headers: Iterable[tuple[bytes, bytes]]) -> None:
        self._status, self._headers = status, list(headers)
        if status >= 300 or not dict(self._headers).get(b"content-type", b"").lower().startswith(EVENT_STREAM):
            self._body = bytearray()
        elif self._expected.is_streamed:
            self._is_streaming = True
            await self._client.begin(status, self._own_headers(EVENT_STREAM))

    async def write(self, data: bytes) -> None:
        if len(data) > MAX_INLINE_BYTES and self._body is None:
            try:
                self._translator = await self._run_apart(self._translator.feed, data, self._reader.usage)
            except ProxyError as error:
                self._translator.writer.fail(error)
            data = b""
        events, self._unsent = self._unsent or self._translated(data), b""
        if events:
            await self._client.write(events)

    def write_at_once(self, data: bytes) -> bool:
        if len(data) > MAX_INLINE_BYTES:
            return False
        if (events := self._translated(data)) and not self._client.write_at_once(events):
            self._unsent = events
        return not self._unsent

    async def finish(self, data: bytes = b"") -> None:
        if self._body is not None:
            await self.respond(self._status, self._headers, bytes(self._body + data))
            return
        self._translator.feed(data, self._reader.usage).end()
        if self._is_streaming:
            await self._client.finish(self._unsent + self._translator.take_events())
        else:
            await self._respond(*self._translator.reply())

    async def respond(self, status: int, headers: Headers, body: bytes) -> None:
        self._headers, work = headers, partial(self._translator.reply_to, status=status, usage=self._reader.usage)
        await self._respond(*(await self._run_apart(work, body) if len(body) > MAX_INLINE_BYTES else work(body)))

    async def _respond(self, status: int, content_type: bytes, body: bytes) -> None:
        await self._client.respond(status, self._own_headers(content_type), body)

    def _translated(self, data: bytes) -> bytes:
        if self._body is not None:
            self._body += data[: max(MAX_ANSWER_CHARACTERS - len(self._body), 0)]
            return b""
        translator = self._translator.feed(data, self._reader.usage)
        if translator.writer.events or translator.writer.has_ended:
            self._quiet_since = 0
        elif not self._quiet_since:
            self._quiet_since = time.monotonic()
        elif time.monotonic() - self._quiet_since > QUIET_SECONDS:
            self._quiet_since = 0
            translator.writer.write_ping()  # The relay cannot know that the client hears nothing.
        events = translator.take_events()
        return events if self._is_streaming else b""

    def _own_headers(self, content_type: bytes) -> Headers:
        """Each vendor's SDK reads the request's id under its own name."""
        own_id = b"request-id" if self._expected.client is Interface.MESSAGES else b"x-request-id"
        ids = [(own_id, value) for name, value in self._headers if name in (b"request-id", b"x-request-id")]
        replaced = (b"content-type", b"content-length", b"etag", own_id)
        return [*(each for each in self._headers if each[0] not in replaced), *ids[:1], (b"content-type", content_type)]
