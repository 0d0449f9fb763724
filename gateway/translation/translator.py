"""Translates an answer, streamed or whole, by joining the upstream's reader to the client's writer."""

import re
from collections.abc import Callable
from typing import Self

import msgspec

from gateway.interfaces.errors import ProxyError
from gateway.interfaces.sse import Framer, parse_event
from gateway.interfaces.usage import Usage
from gateway.translation.answer import OVERFLOW, Expected, broken, encode, read_error
from gateway.translation.chat_answer import ChatReader, ChatWriter
from gateway.translation.messages_answer import MessagesReader, MessagesWriter
from gateway.translation.request import without_lone_surrogates
from gateway.translation.responses_answer import ResponsesReader, ResponsesWriter
from models_config.interfaces import Interface

EVENT_STREAM = b"text/event-stream"
MAX_QUOTED_BYTES = 500

# Nearly every chunk is one such event, which needs no framing.
_PLAIN_EVENT = re.compile(rb"(?:event: [\w.]+\n)?data: ([^\r\n]++)\n\n")
_READERS = {Interface.CHAT: ChatReader, Interface.MESSAGES: MessagesReader, Interface.RESPONSES: ResponsesReader}
_WRITERS = {Interface.CHAT: ChatWriter, Interface.MESSAGES: MessagesWriter, Interface.RESPONSES: ResponsesWriter}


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
