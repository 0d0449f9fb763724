"""The neutral form of an answer: the calls that a reader of the upstream's events makes on a writer of the client's.

An answer is `start`, then blocks of text, reasoning and tool calls that never overlap, then `end` or `fail`. A writer
keeps the blocks, so an unstreamed answer is the same events, collected.
"""

import re
import secrets
import time
from collections import deque
from collections.abc import Mapping
from typing import Literal, NamedTuple

import msgspec

from gateway.interfaces.errors import ProxyError
from gateway.interfaces.sse import format_event
from gateway.interfaces.usage import Usage, count, dig
from gateway.translation.request import ClientTool, Json, as_object
from models_config.interfaces import Interface

Stop = Literal["end", "tools", "length", "refusal"]
MAX_ANSWER_CHARACTERS = 32 << 20
OVERFLOW = "context_length_exceeded"

_STATUSES = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    OVERFLOW: 400,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "overloaded_error": 503,
    "server_is_overloaded": 503,
}
_OVERFLOW = re.compile(
    r"prompt is too long|input is too long|maximum context length|exceeds? (the )?(available )?context"
    r"|input token count.{0,40}exceeds",
    re.IGNORECASE,
)

encode = msgspec.json.encode


class Expected(NamedTuple):
    """What a request leaves for the translation of its answer."""

    client: Interface
    upstream: Interface
    model: str  # As the client named it.
    provider: str
    is_streamed: bool
    shows_usage: bool
    tools: Mapping[str, ClientTool]


class Block(msgspec.Struct):
    kind: Literal["text", "reasoning", "call"]
    pieces: list[str] = []
    seal: tuple[str, str] = ("", "")  # Of reasoning: its kind and its secret.
    id: str = ""
    tool: ClientTool = ClientTool("")

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @property
    def custom_input(self) -> str:
        given = (as_object(self.text) or {}).get("input")
        return given if isinstance(given, str) else self.text


def broken(why: str) -> ProxyError:
    return ProxyError(502, "upstream_error", f"The upstream {why}.")


def read_error(document: object, status: int | None = None) -> ProxyError:
    """An error inside a stream has no status of its own."""
    document = document[0] if isinstance(document, list) and document else document  # Gemini's is in a list.
    error = dig(document, "error") or document
    texts = (error, dig(error, "message"), dig(error, "detail"), "The upstream failed, and gave no reason.")
    message = next(text for text in texts if text and isinstance(text, str))
    names = [name for name in (dig(error, "code"), dig(error, "type")) if name and isinstance(name, str)]
    if not status and 400 <= (number := count(error, "code") or 0) < 600:  # OpenRouter, vLLM and Google give it so.
        status = number
    status = status or next((_STATUSES[name] for name in names if name in _STATUSES), 502)
    if status in (400, 413, 502) and (OVERFLOW in names or _OVERFLOW.search(message)):
        return ProxyError(400, OVERFLOW, message)
    return ProxyError(status, names[0] if names else "upstream_error", message)


def named_event(event: Json) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (event["type"].encode(), encode(event))


class Writer:
    """A subclass adds the client's events to `events`, and renders the whole answer."""

    def __init__(self, expected: Expected) -> None:
        self.expected = expected
        self.events: list[bytes] = []
        self.blocks: list[Block] = []
        self.id, self.model, self.created = secrets.token_hex(12), expected.model, int(time.time())
        self.usage = Usage()
        self.stop: Stop | None = None
        self.error: ProxyError | None = None
        self.has_started = self.has_ended = False
        self._open: Block | None = None
        self._waiting: deque[Block] = deque()  # The pieces of calls may come mixed, so each call waits for its turn.
        self._size = 0

    @property
    def reasoning_tokens(self) -> int:
        reported = self.usage.reported
        details = reported.get("output_tokens_details") or reported.get("completion_tokens_details")
        return count(details, "reasoning_tokens") or count(details, "thinking_tokens") or 0

    def openai_counts(self, given: str, output: str) -> Json:
        """Chat completions and Responses differ only in their names for the input and the output."""
        usage = self.usage
        return {
            given: usage.input or 0,
            f"{given}_details": {"cached_tokens": usage.cache_read or 0, "cache_write_tokens": usage.cache_write or 0},
            output: usage.output or 0,
            f"{output}_details": {"reasoning_tokens": self.reasoning_tokens},
            "total_tokens": usage.total,
        }

    def start(self, model: str | None = None) -> None:
        if not self.has_started:
            self.has_started, self.model = True, model or self.model
            self.write_start()

    def text(self, piece: str) -> None:
        if piece:
            self._add(self._open_block("text"), piece)

    def reasoning(self, piece: str, seal: tuple[str, str] | None = None) -> None:
        block = self._open_block("reasoning")
        block.seal = seal or block.seal
        self._add(block, piece)

    def call(self, call_id: str | None, name: str | None) -> Block:
        self.hold(call_id or "")
        self._waiting.append(Block("call", id=call_id or f"call_{secrets.token_hex(12)}", tool=ClientTool(name or "")))
        return self._waiting[-1]

    def arguments(self, call: Block, piece: str) -> None:
        """A call opens with its first piece if the one before it is whole, and else once something else follows."""
        if self._waiting and call is self._waiting[0] and piece and not call.pieces:
            earlier = self._open.text.strip() if self._open and self._open.kind == "call" else "{}"
            if earlier and as_object(earlier) is not None:
                self.open_call()
        self._add(call, piece)

    def open_call(self) -> None:
        """Of those that wait, the first."""
        call = self._waiting.popleft()
        if call.seal[0]:  # Gemini signs a call, and clients keep only a seal that is on reasoning.
            self._begin(Block("reasoning", seal=call.seal))
        arguments, call.pieces, call.tool = call.text, [], self.expected.tools.get(call.tool.name, call.tool)
        self._add(self._begin(call), arguments)

    def close_blocks(self) -> None:
        while self._waiting:
            self.open_call()
        self._close()

    def end(self, stop: Stop) -> None:
        """Some servers say that they have simply stopped when they have called a tool."""
        self.start()
        while self._waiting:
            self.open_call()
        self.stop = "tools" if stop == "end" and any(block.kind == "call" for block in self.blocks) else stop
        self._close()
        self.write_end()
        self.has_ended = True

    def fail(self, error: ProxyError) -> None:
        if not self.has_ended:
            self.error, self.has_ended = error, True
            self.write_error(error)

    def hold(self, piece: str) -> None:
        """Counts text that is kept in memory."""
        self._size += len(piece) + 64
        if self._size > MAX_ANSWER_CHARACTERS:
            raise broken("sent an answer that is too large to translate")

    def _open_block(self, kind: Literal["text", "reasoning"]) -> Block:
        if self._open and self._open.kind == kind and not self._waiting:
            return self._open
        self.close_blocks()
        return self._begin(Block(kind))

    def _begin(self, block: Block) -> Block:
        self.start()
        self._close()
        self.hold(block.id)
        self.blocks.append(block)
        self._open = block
        self.write_open(block)
        return block

    def _add(self, block: Block, piece: str) -> None:
        if piece:
            self.hold(piece)
            block.pieces.append(piece)
            if block is self._open:
                self.write_piece(block, piece)

    def _close(self) -> None:
        if block := self._open:
            if block.kind == "call" and not any(map(str.strip, block.pieces)):
                self._add(block, "{}")
            self._open = None
            self.write_close(block)

    def write_start(self) -> None:
        raise NotImplementedError

    def write_open(self, block: Block) -> None:
        raise NotImplementedError

    def write_piece(self, block: Block, piece: str) -> None:
        raise NotImplementedError

    def write_close(self, block: Block) -> None:
        raise NotImplementedError

    def write_end(self) -> None:
        raise NotImplementedError

    def write_error(self, error: ProxyError) -> None:
        self.events.append(format_event(self.worded(error)[1]))

    def worded(self, error: ProxyError) -> tuple[int, Json]:
        """The status and the body by which the client knows what to do."""
        return 503 if error.status == 529 else error.status, error.body(self.expected.client)

    def write_ping(self) -> None:
        self.events.append(b": keep-alive\n\n")

    def whole(self) -> Json:
        raise NotImplementedError


class Reader:
    """Its methods raise ProxyError for an answer that failed, and msgspec's errors for one that is malformed."""

    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self.calls: dict[int | None, Block] = {}  # By the upstream's index.

    def read_event(self, data: bytes) -> None:
        raise NotImplementedError

    def read_whole(self, data: bytes) -> None:
        raise NotImplementedError

    def read_end(self) -> None:
        """The upstream's stream has ended without a closing event."""
        raise broken("ended its stream before the answer was complete")
