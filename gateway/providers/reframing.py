"""Answers that a cloud frames or words in its own way, read as if they were in the interface's format."""

import base64
import re
from collections.abc import Callable, Iterator
from typing import Any

from cachecore.routing.verdicts import Fault
from gateway.interfaces.errors import ProxyError
from gateway.interfaces.json_text import compact, json_or_none, loads
from gateway.interfaces.sse import Frame, Framer, format_event, parse_event
from gateway.interfaces.usage import dig
from gateway.providers.http import Reframed, UpstreamError, UpstreamResponse
from models_config.interfaces import Interface

MAX_REWRITTEN_BYTES = 1 << 20
JSON = b"application/json"

# From botocore's model of bedrock-runtime. Its 400 for a quota, its 408 and its 424 would all blame the request.
_AWS_STATUSES = {
    "ValidationException": 400,
    "AccessDeniedException": 403,
    "ResourceNotFoundException": 404,
    "UnknownOperationException": 404,
    "ThrottlingException": 429,
    "ServiceQuotaExceededException": 429,
    "ModelNotReadyException": 429,
    "InternalServerException": 500,
    "ModelErrorException": 502,
    "ModelStreamErrorException": 502,
    "ServiceUnavailableException": 503,
    "ModelTimeoutException": 504,
}


class ShortAnswer(Reframed):
    """Its body is read whole, but only when it is asked for. `rewrite` replaces it by JSON."""

    def __init__(self, source: UpstreamResponse, status: int, rewrite: Callable[[bytes], bytes] | None = None) -> None:
        super().__init__(source, status, JSON if rewrite else None)
        self.body = b""
        self._rewrite, self._arrived, self._is_whole = rewrite or bytes, bytearray(), False

    @classmethod
    async def read_from(cls, source: UpstreamResponse) -> "ShortAnswer":
        try:
            answer = cls(source, source.status)
            answer.body = await answer.read()
        except BaseException:
            source.close()
            raise
        return answer

    async def read(self) -> bytes:
        if not self._is_whole:
            while len(self._arrived) <= MAX_REWRITTEN_BYTES and (chunk := await self._source.read()):
                self._arrived += chunk
            self.body, self._is_whole = self._rewrite(bytes(self._arrived)), True
        body, self.body = self.body, b""
        return body


def reshaped_error(response: UpstreamResponse, interface: Interface) -> UpstreamResponse:
    """An error that already has the interface's shape keeps its bytes."""
    name = _aws_name(response.headers.get(b"x-amzn-errortype", b"").decode(errors="replace"))
    status = _AWS_STATUSES.get(name, response.status)

    def rewrite(body: bytes) -> bytes:
        document = error_in(body)
        has_message = isinstance(dig(document, "error", "message"), str) and not _google_status(document)
        if has_message and (interface is not Interface.MESSAGES or document.get("type") == "error"):
            return body if body.lstrip().startswith(b"{") else compact(document)
        return compact(_reshaped(interface, status, document, name))

    return ShortAnswer(response, status, rewrite)


async def counted(response: UpstreamResponse, interface: Interface) -> UpstreamResponse:
    """The answer to a count. Bedrock's two ways of saying that it cannot count become the 404 of other servers."""
    answer = await ShortAnswer.read_from(response)
    if (b"#UnknownOperationException" if answer.status == 200 else b"doesn't support counting tokens") in answer.body:
        problem = {"code": "counting_unsupported", "message": "The upstream cannot count this model's tokens."}
        answer.status, answer.body = 404, compact(_reshaped(interface, 404, problem))
    elif (tokens := dig(json_or_none(answer.body), "inputTokens")) is not None:
        answer.body = compact({"input_tokens": tokens})
    return answer


class VertexEvents(Reframed):
    """Messages events, among which Google may put an error of its own: as an event, or as bare JSON at the end."""

    def __init__(self, source: UpstreamResponse) -> None:
        super().__init__(source, source.status, None)
        self._framer = Framer()

    async def read(self) -> bytes:
        while chunk := await self._source.read():
            if self._framer.is_between_events and chunk.endswith(b"\n\n") and b'"error"' not in chunk:
                return chunk
            if events := b"".join(map(self._reframed, self._framer.feed(chunk))):
                return events
        rest, self._framer = self._framer.rest(), Framer()
        return self._reframed(rest)

    @staticmethod
    def _reframed(frame: Frame) -> bytes:
        if b'"error"' in frame.data:
            document = error_in(parse_event(frame.data)[1] or frame.data)
            if status := _google_status(document):
                return format_event(_reshaped(Interface.MESSAGES, status, document))
        return frame.data


class BedrockEvents(Reframed):
    """InvokeModel's binary frames, each of which holds a Messages event or an exception."""

    def __init__(self, source: UpstreamResponse, frames: Any) -> None:
        super().__init__(source, source.status, b"text/event-stream")
        self._frames = frames  # botocore's EventStreamBuffer.
        self._is_corrupt = False

    async def read(self) -> bytes:
        while not self._is_corrupt:
            if not (chunk := await self._source.read()):
                return b""
            self._frames.add_data(chunk)
            if events := b"".join(self._events()):
                return events
        raise UpstreamError(Fault.DROPPED, "sent a stream that is not in Bedrock's frames")

    def _events(self) -> Iterator[bytes]:
        try:
            for frame in self._frames:
                yield _event_in(frame.headers, frame.payload)
        except Exception:  # botocore has no one class for a bad frame. The events before it still count.
            self._is_corrupt = True


def _event_in(headers: dict[str, Any], payload: bytes) -> bytes:
    if headers.get(":message-type") != "event":
        name = _aws_name(headers.get(":exception-type") or headers.get(":error-code") or "")
        document = error_in(payload) or {"message": headers.get(":error-message")}
        return format_event(_reshaped(Interface.MESSAGES, _AWS_STATUSES.get(name, 500), document, name))
    if headers.get(":event-type") != "chunk":
        return b""
    data = base64.b64decode(loads(payload)["bytes"])
    kind = loads(data).get("type")
    if not (isinstance(kind, str) and re.fullmatch(r"[\w.]+", kind)):
        return b""
    # In JSON a line can end only between values, where a space does as well.
    return b"event: %s\ndata: %s\n\n" % (kind.encode(), data.replace(b"\r", b" ").replace(b"\n", b" "))


def error_in(body: bytes) -> Any:
    """Google puts the error of a streaming call into a list."""
    document = json_or_none(body)
    return document[0] if isinstance(document, list) and len(document) == 1 else document


def _aws_name(text: str) -> str:
    """A header may add ":URL", a body may put "namespace#" first, and a stream begins the name in lower case."""
    name = text.partition(":")[0].rpartition("#")[2].strip()
    return name[:1].upper() + name[1:]


def _google_status(document: object) -> int | None:
    """None unless it is an error in Google's shape."""
    code, status = dig(document, "error", "code"), dig(document, "error", "status")
    return code if isinstance(status, str) and type(code) is int and 400 <= code <= 599 else None


def _reshaped(interface: Interface, status: int, document: object, name: str = "") -> dict[str, Any]:
    """An error of AWS, Google or Azure. Its name, from a header, a frame or the `document`, becomes its code."""
    error = dig(document, "error") if isinstance(dig(document, "error"), dict) else document
    names = (name, dig(error, "__type"), dig(error, "status"), dig(error, "code"))
    code = next((each.rpartition("#")[2] for each in names if each and isinstance(each, str)), "upstream_error")
    texts = (dig(error, "message"), dig(error, "Message"), f"The upstream answered {status}.")
    message = next(text for text in texts if text and isinstance(text, str))
    body = ProxyError(status, code, message).body(interface)
    body["error"]["code"] = code
    if details := dig(error, "details"):  # Google says there which quota ran out, and when to try again.
        body["error"]["details"] = details
    return body
