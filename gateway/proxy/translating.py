"""Translates what the relay writes, for a client of another interface than its upstream."""

import time
from collections.abc import Iterable
from functools import partial

from gateway.interfaces.base import AnswerReader
from gateway.interfaces.errors import ProxyError
from gateway.providers.headers import Headers
from gateway.proxy.client import Client
from gateway.proxy.parser import MAX_INLINE_BYTES, run_apart
from gateway.translation.answer import MAX_ANSWER_CHARACTERS, Expected
from gateway.translation.translator import EVENT_STREAM, AnswerTranslator
from models_config.interfaces import Interface

QUIET_SECONDS = 10  # How long the events of a translated stream may come to nothing before the client gets a ping.


class TranslatingClient:
    """Stands in for the client, which gets a stream if it asked for one, whatever the upstream sends."""

    def __init__(self, client: Client, expected: Expected, reader: AnswerReader) -> None:
        """The `reader` sees each part of the answer first, so the client is told the same usage as the ledger."""
        self._client, self._expected, self._reader = client, expected, reader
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
                self._translator = await run_apart(self._translator.feed, data, self._reader.usage)
            except ProxyError as error:
                self._translator.writer.fail(error)
            data = b""
        events, self._unsent = self._unsent or self._translated(data), b""
        if events:
            await self._client.write(events)

    def write_at_once(self, data: bytes) -> bool:
        """If it returns False, the same data must go to `write` next."""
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
        await self._respond(*(await run_apart(work, body) if len(body) > MAX_INLINE_BYTES else work(body)))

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
