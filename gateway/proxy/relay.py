"""An upstream's answer on its way to the client. It is read as far as needed to judge it, and then relayed."""

import asyncio
import contextlib
import io
import json
import re
import time
from typing import Protocol

from cachecore.routing.verdicts import Fault
from cachecore.silence import SilenceTimeout
from gateway.interfaces import json_text
from gateway.interfaces.base import AnswerReader, EventReader
from gateway.interfaces.errors import ProxyError, masked
from gateway.interfaces.sse import MAX_HELD_BYTES, Excerpt, parse_event
from gateway.providers.headers import Headers, relayable
from gateway.providers.http import UpstreamError, UpstreamResponse, silence_error
from gateway.proxy.budget import BodyLease, Memory
from gateway.proxy.client import Client
from gateway.proxy.parser import MAX_INLINE_BYTES, run_apart
from gateway.proxy.translating import TranslatingClient
from gateway.translation.translator import EVENT_STREAM
from models_config.snapshot import Target

HOLD_SECONDS = 1
ERROR_BODY_SECONDS = 2  # Another upstream could be asked in the meantime.
LAST_WORDS_SECONDS = 1
KEEP_ALIVE_SECONDS = 15
USAGE_SECONDS = 3  # How long to read on for the usage after a client has left with all the output.
MEMORY_SECONDS = 5  # How long a large answer waits for room to be held in.
MAX_BLANK_BYTES = 64 << 10
MAX_ERROR_BYTES = 1 << 20

_BLANK = b" \t\r\n\xef\xbb\xbf"
_STREAM_START = re.compile(rb":|(?:data|event|id|retry):")

Recipient = Client | TranslatingClient


class RelayHooks(Protocol):
    """What the gateway must have recorded before the client can act on the answer."""

    async def note_output(self) -> None:
        """Awaited once for a good answer, at its first output and before the client has its end."""

    async def keep_state(self) -> None:
        """Awaited before the client sees new state, such as a response's id."""


class Answer:
    is_stream: bool

    def __init__(self, response: UpstreamResponse, reader: AnswerReader, target: Target, idle_seconds: float) -> None:
        self.response, self.reader, self.target = response, reader, target
        self.is_complete = False  # The upstream's whole answer has been read.
        self.is_relayed = False
        self.advice: Headers = []  # For the client, in place of any headers of the upstream's with these names.
        self._idle_seconds = idle_seconds
        self._held: list[bytes] = []

    @property
    def is_good(self) -> bool:
        return self.response.status < 300 and self.reader.error is None

    @property
    def has_output(self) -> bool:
        """Output is never thrown away, so with any there is no further attempt."""
        raise NotImplementedError

    @property
    def rough_output_tokens(self) -> int:
        raise NotImplementedError

    def error_document(self) -> object:
        """With no secret in it."""
        if self.reader.error is not None:
            text = json.dumps({"error": self.reader.error}).encode()
        else:
            text = b"".join(self._held)[:MAX_ERROR_BYTES]
        return json_text.json_or_none(self._masked(parse_event(text)[1] or text))

    async def relay(self, client: Recipient, own_headers: Headers, hooks: RelayHooks) -> None:
        """Raises UpstreamError if the answer breaks off, after ending it as well as the client can be told."""
        raise NotImplementedError

    def _headers(self, own: Headers) -> Headers:
        self.is_relayed = True
        headers = relayable(self.response.raw_headers, own + self.advice)
        return headers if self.is_good else [(name, self._masked(value)) for name, value in headers]

    def _take_held(self) -> bytes:
        held, self._held = b"".join(self._held), []
        return held if self.is_good else self._masked(held)

    def _masked(self, error_text: bytes) -> bytes:
        secrets = (*self.response.secrets, *self.target.secrets)
        return masked(error_text.decode(errors="surrogateescape"), secrets).encode(errors="surrogateescape")


class WholeAnswer(Answer):
    """Anything but an event stream. It is read to its end first, unless there is no memory to hold it."""

    is_stream = False
    _size = 0
    _lease: BodyLease | None = None

    @property
    def has_output(self) -> bool:
        return self.is_good

    @property
    def rough_output_tokens(self) -> int:
        return min(self._size, 1 << 18) // 4

    async def open(self, head: bytes, memory: Memory | None) -> None:
        status, reader = self.response.status, self.reader
        if status >= 500 or status in (401, 402, 403, 429):  # The status alone is enough to go elsewhere.
            with contextlib.suppress(TimeoutError, UpstreamError):
                async with asyncio.timeout(ERROR_BODY_SECONDS):
                    await self._read_all(head, memory)
            return
        await self._read_all(head, memory)
        if not self.is_good:
            return
        is_answer = head.lstrip(_BLANK).startswith(b"{")
        if self.is_complete and self._size <= MAX_INLINE_BYTES:
            is_answer = reader.read_body(self._held[0])
        elif self.is_complete and not await self._read_apart():
            reader.read_answer(Excerpt(self._held[0]).document())
        if reader.operation.runs_model and not is_answer:
            raise UpstreamError(Fault.EMPTY, "answered 200 with something that is no answer")

    async def relay(self, client: Recipient, own_headers: Headers, hooks: RelayHooks) -> None:
        if self.is_good:
            await hooks.note_output()
        headers, held, excerpt = self._headers(own_headers), self._take_held(), Excerpt()
        if self.is_complete:
            await hooks.keep_state()
            await client.respond(self.response.status, headers, held)
            return
        await client.begin(self.response.status, headers)
        # The client stays one chunk behind, so that the last can wait for `keep_state`.
        while chunk := await self.response.read_within(self._idle_seconds):
            excerpt.feed(held)
            await client.write(held)
            held = chunk if self.is_good else self._masked(chunk)
            if self._lease:
                self._lease.release()
        excerpt.feed(held)
        self.is_complete = True
        if self.is_good:
            self.reader.read_answer(excerpt.document())
            await hooks.keep_state()
        await client.finish(held)

    async def _read_all(self, head: bytes, memory: Memory | None) -> None:
        length = self.response.headers.get(b"content-length", b"")
        declared, body = int(length) if length.isdigit() else 0, io.BytesIO()
        self._size = body.write(head)
        try:
            while chunk := await self.response.read_within(self._idle_seconds):
                self._size += body.write(chunk)
                if self._size > MAX_INLINE_BYTES and max(self._size, declared) > self.reader.max_held_bytes:
                    return
                if self._size > MAX_INLINE_BYTES and memory:
                    self._lease = self._lease or memory(declared)
                    await self._lease.grow(self._size, MEMORY_SECONDS)
            self.is_complete = True
        except ProxyError:  # There is no room, so the rest passes through as it comes.
            pass
        finally:
            self._held = [body.getvalue()]

    async def _read_apart(self) -> bool:
        """False if an excerpt must do. The answer has been billed, so the client gets it even if the helper dies."""
        with contextlib.suppress(ProxyError):
            if self.reader.needs_whole:
                vars(self.reader).update(await run_apart(self.reader.notes_on, self._held[0]))
                return True
        return False


class StreamedAnswer(Answer):
    """Its opening events are held for a moment, while another upstream could still take over."""

    is_stream = True

    def __init__(self, response: UpstreamResponse, reader: AnswerReader, target: Target, idle_seconds: float) -> None:
        super().__init__(response, reader, target, idle_seconds)
        self._events = EventReader(reader)
        self._is_writing, self._written_at = False, 0.0

    @property
    def has_output(self) -> bool:
        return self._events.has_output

    @property
    def rough_output_tokens(self) -> int:
        return self._events.events

    async def open(self, head: bytes, hold_seconds: float | None) -> None:
        events, reader = self._events, self.reader
        self._held, size = [events.feed(head)], len(head)
        if events.has_output:
            return
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(hold_seconds):
                while not (events.has_output or reader.has_ended) and size < MAX_HELD_BYTES:
                    self._held.append(await self._next_events())
                    size += len(self._held[-1])
        # Azure fails a response with no error, and says why in a further event.
        with contextlib.suppress(TimeoutError, UpstreamError):
            async with asyncio.timeout(HOLD_SECONDS):
                while reader.error == {} and (chunk := await self.response.read()):
                    self._held.append(events.feed(chunk))
        self.is_complete = reader.error is not None and not events.has_output

    async def relay(self, client: Recipient, own_headers: Headers, hooks: RelayHooks) -> None:
        own_headers = [*own_headers, (b"x-accel-buffering", b"no")]  # Without it, nginx holds events back.
        if not self.response.is_declared_stream:
            own_headers.append((b"content-type", EVENT_STREAM))
        await client.begin(self.response.status, self._headers(own_headers))
        # In its own task, a chunk resumes one coroutine and not the view's whole stack.
        passing = asyncio.create_task(self._pass_on(client, hooks))
        try:
            await self._keep_alive(client, passing)
            passing.result()
        except UpstreamError as error:
            if not self.reader.has_ended:
                await self._break_off(client, f"Upstream {self.target.id!r} {error.reason}.")
                raise
        except asyncio.CancelledError:
            if client.has_left and self._events.may_only_lack_usage:
                await asyncio.wait([passing], timeout=USAGE_SECONDS)
            if not passing.cancel() and not passing.cancelled():
                passing.exception()  # Nobody is left to hear of it.
            if not client.has_left and not self.reader.has_ended:
                await self._break_off(client, "The gateway stopped before the answer was complete.")
            raise
        finally:
            passing.cancel()
            self.is_complete = self.reader.has_ended
        await client.finish()

    async def _keep_alive(self, client: Recipient, passing: "asyncio.Task[None]") -> None:
        """A comment line now and then keeps proxies and clients from closing a stream while the model thinks."""
        self._written_at = time.monotonic()
        while not passing.done():
            if (seconds := self._written_at + KEEP_ALIVE_SECONDS - time.monotonic()) > 0:
                await asyncio.wait([passing], timeout=seconds)
                continue
            self._written_at = time.monotonic()
            if not self._is_writing and self._events.is_between_events:
                await client.write(b": keep-alive\n\n")

    async def _pass_on(self, client: Recipient, hooks: RelayHooks) -> None:
        reader, feed, events = self.reader, self._events.feed, self._take_held()

        def pass_at_once(chunk: bytes) -> bool:
            """Nearly every chunk goes this way, which wakes no task. After False, its events must be written."""
            nonlocal events
            silence.heard()
            if events := feed(chunk):
                self._written_at = time.monotonic()
            return not reader.new_state and reader.error is None and (not events or client.write_at_once(events))

        async def write(events: bytes) -> None:
            if reader.new_state:
                await hooks.keep_state()
            if events and not client.has_left:
                self._is_writing = True
                await client.write(events if reader.error is None else self._masked(events))
                self._is_writing, self._written_at = False, time.monotonic()

        try:
            async with SilenceTimeout(self._idle_seconds) as silence:
                while not (self._events.has_output or reader.has_ended):  # It may yet fail, and deserve no pin.
                    await write(events)
                    events = await self._next_events()
                    silence.heard()
                if not self.is_good:
                    await write(events)
                elif reader.has_ended or reader.may_end:
                    await hooks.note_output()
                    await write(events)
                else:  # The first output need not wait for Redis.
                    await write(events)
                    await asyncio.shield(hooks.note_output())  # The prompt is cached, even if the client leaves.
                while not self.is_complete and await self.response.pass_to(pass_at_once):
                    await write(events)
                if not reader.has_ended:
                    await write(self._last_events())
        except TimeoutError:
            if self._is_writing:  # It is the client that stalled, which is as good as leaving.
                client.has_left = True
                raise asyncio.CancelledError from None
            raise silence_error(self._idle_seconds) from None

    async def _next_events(self) -> bytes:
        chunk = await self.response.read()
        return self._events.feed(chunk) if chunk else self._last_events()

    def _last_events(self) -> bytes:
        events = self._events.end()
        if not self.reader.has_ended:
            fault = Fault.DROPPED if self._events.events else Fault.EMPTY
            raise UpstreamError(fault, "ended its stream before the answer was complete")
        return events

    async def _break_off(self, client: Recipient, message: str) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LAST_WORDS_SECONDS):
                await client.finish(self._events.failure_event(ProxyError(502, "upstream_error", message)))


async def open_answer(
    response: UpstreamResponse,
    reader: AnswerReader,
    target: Target,
    idle_seconds: float,
    *,
    is_patient: bool,
    memory: Memory | None = None,
) -> Answer:
    """An answer is a stream if its content is one. If `is_patient`, a stream is held until its first output."""
    head, is_stream, began = b"", False, time.monotonic()
    if response.status == 200:
        is_declared = response.is_declared_stream
        with contextlib.suppress(TimeoutError):  # It reads enough to tell a stream from JSON, unless the hold ends.
            async with asyncio.timeout(HOLD_SECONDS) if is_declared and not is_patient else contextlib.nullcontext():
                while len(head.lstrip(_BLANK)) < len(b"event:") and len(head) < MAX_BLANK_BYTES:
                    if not (chunk := await response.read_within(idle_seconds)):
                        break
                    head += chunk
        start = head.lstrip(_BLANK)
        is_stream = not start.startswith((b"{", b"[")) if is_declared else _STREAM_START.match(start) is not None
    if not is_stream:
        whole = WholeAnswer(response, reader, target, idle_seconds)
        await whole.open(head, memory)
        return whole
    stream = StreamedAnswer(response, reader, target, idle_seconds)
    await stream.open(head, None if is_patient else began + HOLD_SECONDS - time.monotonic())
    return stream
