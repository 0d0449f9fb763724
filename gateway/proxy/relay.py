"""An upstream's answer on its way to the client. `open` reads as far as needed to judge it; `relay` passes it on."""

import asyncio
import contextlib
from typing import Protocol

from cachecore.routing.plan import Fault
from cachecore.silence import SilenceTimeout
from gateway.interfaces import json_text
from gateway.interfaces.base import AnswerReader, EventReader
from gateway.interfaces.errors import SHORTEST_SECRET, ProxyError
from gateway.interfaces.sse import MAX_HELD_BYTES, Excerpt
from gateway.providers.headers import Headers, relayable
from gateway.providers.http import UpstreamError, UpstreamResponse
from gateway.proxy.client import Client
from models_config.snapshot import Target

HOLD_SECONDS = 1
LAST_WORDS_SECONDS = 1


class RelayHooks(Protocol):
    """What the gateway must have recorded before the client can act on the answer."""

    async def pin(self, answer: "Answer") -> None:
        """Awaited at most once, before the client has the end."""

    async def keep_state(self, answer: "Answer") -> None:
        """Awaited before the client sees new state, such as a response's id."""


class Answer:
    def __init__(self, response: UpstreamResponse, reader: AnswerReader, target: Target, idle_seconds: float) -> None:
        self.response = response
        self.reader = reader
        self.is_complete = False  # The upstream's whole answer has been read.
        self._target = target
        self._idle_seconds = idle_seconds
        self._held: list[bytes] = []

    @property
    def is_good(self) -> bool:
        return self.response.status < 300 and self.reader.error_status is None

    @property
    def failed_status(self) -> int | None:
        """The status by which to decide on another attempt. None once there is output, which is never thrown away."""
        return self.response.status

    @property
    def rough_output_tokens(self) -> int:
        raise NotImplementedError

    async def open(self) -> None:
        """Raises UpstreamError."""
        raise NotImplementedError

    async def relay(self, client: Client, own_headers: Headers, hooks: RelayHooks) -> None:
        """Raises UpstreamError if the answer breaks off, after ending it as well as the client can be told."""
        raise NotImplementedError

    def _take_held(self) -> bytes:
        held, self._held = b"".join(self._held), []
        return held if self.is_good else self._without_key(held)

    def _without_key(self, error_text: bytes) -> bytes:
        for secret in self._target.secrets:
            if len(secret) >= SHORTEST_SECRET:
                error_text = error_text.replace(secret.encode(), b"[key]")
        return error_text

    def _fell_silent(self) -> UpstreamError:
        return UpstreamError(Fault.TIMEOUT, f"was silent for {self._idle_seconds:g} s")


class WholeAnswer(Answer):
    """Anything but an event stream. It is read to its end first, unless it is too large to hold."""

    _size = 0

    @property
    def rough_output_tokens(self) -> int:
        return min(self._size, 1 << 18) // 4

    async def open(self) -> None:
        try:
            async with SilenceTimeout(self._idle_seconds) as silence:
                while chunk := await self.response.read():
                    silence.heard()
                    self._held.append(chunk)
                    self._size += len(chunk)
                    if self._size > self.reader.max_held_bytes:
                        return
        except TimeoutError:
            raise self._fell_silent() from None
        self.is_complete = True
        self._held = [b"".join(self._held)]
        with contextlib.suppress(ValueError):
            if self.is_good and isinstance(document := json_text.loads(self._held[0]), dict):
                self.reader.read_answer(document)
                if self.reader.operation.runs_model and document.get("error"):
                    self.reader.note_error(document["error"])

    async def relay(self, client: Client, own_headers: Headers, hooks: RelayHooks) -> None:
        await hooks.pin(self)
        headers = relayable(self.response.raw_headers) + own_headers
        if self.is_complete:
            await hooks.keep_state(self)
            await client.respond(self.response.status, headers, self._take_held())
            return
        excerpt, held = Excerpt(), self._take_held()
        try:
            async with SilenceTimeout(self._idle_seconds) as silence:
                await client.begin(self.response.status, headers)
                # The client stays one chunk behind, so that the last can wait for `keep_state`.
                while chunk := await self.response.read():
                    excerpt.feed(held)
                    await client.write(held)
                    held = chunk
                    silence.heard()
        except TimeoutError:
            raise self._fell_silent() from None
        excerpt.feed(held)
        self.is_complete = True
        if self.is_good:
            self.reader.read_answer(excerpt.document())
            await hooks.keep_state(self)
        await client.finish(held)


class StreamedAnswer(Answer):
    """Its opening events are held for a moment, while another upstream could still take over."""

    def __init__(self, response: UpstreamResponse, reader: AnswerReader, target: Target, idle_seconds: float) -> None:
        super().__init__(response, reader, target, idle_seconds)
        self._events = EventReader(reader)
        self._is_writing = False

    @property
    def rough_output_tokens(self) -> int:
        return self._events.events

    @property
    def failed_status(self) -> int | None:
        return None if self._events.has_output else self.reader.error_status

    async def open(self) -> None:
        size = 0
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(HOLD_SECONDS):
                while not (self._events.has_output or self.reader.has_ended) and size < MAX_HELD_BYTES:
                    self._held.append(await self._next_events())
                    size += len(self._held[-1])

    async def relay(self, client: Client, own_headers: Headers, hooks: RelayHooks) -> None:
        await client.begin(self.response.status, relayable(self.response.raw_headers) + own_headers)
        try:
            # In its own task, a chunk resumes one coroutine and not the view's whole stack.
            await asyncio.create_task(self._pass_on(client, hooks))
        except UpstreamError as error:
            if not self.reader.has_ended:
                await self._break_off(client, f"Upstream {self._target.id!r} {error.reason}.")
                raise
        except asyncio.CancelledError:
            if not client.has_left and not self.reader.has_ended:
                await self._break_off(client, "The gateway stopped before the answer was complete.")
            raise
        finally:
            self.is_complete = self.reader.has_ended
        await client.finish()

    async def _pass_on(self, client: Client, hooks: RelayHooks) -> None:
        reader, read, feed = self.reader, self.response.read, self._events.feed

        async def write(events: bytes) -> None:
            if reader.new_state:
                await hooks.keep_state(self)
            self._is_writing = True
            await client.write(events if reader.error_status is None else self._without_key(events))
            self._is_writing = False

        try:
            async with SilenceTimeout(self._idle_seconds) as silence:
                events = self._take_held()
                while not (self._events.has_output or reader.has_ended):  # It may yet fail, and deserve no pin.
                    await write(events)
                    events = await self._next_events()
                    silence.heard()
                if reader.has_ended or reader.may_end:
                    await hooks.pin(self)
                    await write(events)
                else:  # The first output need not wait for Redis.
                    await write(events)
                    await asyncio.shield(hooks.pin(self))  # The prompt is cached, even if the client leaves now.
                while chunk := await read():
                    silence.heard()
                    if events := feed(chunk):
                        await write(events)
                if not reader.has_ended:
                    await write(self._last_events())
        except TimeoutError:
            if self._is_writing:  # It is the client that stalled, which is as good as leaving.
                client.has_left = True
                raise asyncio.CancelledError from None
            raise self._fell_silent() from None

    async def _next_events(self) -> bytes:
        chunk = await self.response.read()
        return self._events.feed(chunk) if chunk else self._last_events()

    def _last_events(self) -> bytes:
        events = self._events.end()
        if not self.reader.has_ended:
            raise UpstreamError(Fault.DROPPED, "ended its stream before the answer was complete")
        return events

    async def _break_off(self, client: Client, message: str) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LAST_WORDS_SECONDS):
                await client.finish(self._events.failure_event(ProxyError(502, "upstream_error", message)))


def answer_for(response: UpstreamResponse, reader: AnswerReader, target: Target, idle_seconds: float) -> Answer:
    is_stream = response.headers.get(b"content-type", b"").lower().startswith(b"text/event-stream")
    kind = StreamedAnswer if is_stream and response.status == 200 else WholeAnswer
    return kind(response, reader, target, idle_seconds)
