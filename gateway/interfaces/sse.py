"""Cuts a byte stream into whole server-sent events, whatever the chunking, and excerpts the huge ones. Pure."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

MAX_HELD_BYTES = 16 << 20
KEPT_BYTES = 256 << 10

# The last byte of a line ending, and an empty line. After "\n" a final "\r" waits, since its "\n" is likely to come.
_EVENT_END = re.compile(rb"\n\n|\n\r\n|\r\r\n?|\n\r(?=[^\n])")
_LINE_END = re.compile(rb"\r\n?|\n")


class Frame(NamedTuple):
    data: bytes
    is_start: bool = True
    is_end: bool = True  # Both are true, unless the event is too large to hold and comes in pieces.


class Framer:
    def __init__(self, max_held: int = MAX_HELD_BYTES) -> None:
        self.is_between_events = True
        self.is_inside_large_event = False
        self._max_held = max_held
        self._held = bytearray()

    def feed(self, chunk: bytes) -> Iterator[Frame]:
        searched = max(len(self._held) - 2, 0)
        self._held += chunk
        start = 0
        for end in [found.end() for found in _EVENT_END.finditer(self._held, searched)]:
            yield Frame(bytes(self._held[start:end]), is_start=not self.is_inside_large_event)
            start, self.is_inside_large_event = end, False
        del self._held[:start]
        if len(self._held) > (min(self._max_held, KEPT_BYTES) if self.is_inside_large_event else self._max_held):
            yield Frame(bytes(self._held[:-2]), is_start=not self.is_inside_large_event, is_end=False)
            del self._held[:-2]
            self.is_inside_large_event = True
        self.is_between_events = not self._held

    def rest(self) -> Frame:
        """What was left without an empty line after it."""
        return Frame(bytes(self._held), is_start=not self.is_inside_large_event)


def parse_event(event: bytes) -> tuple[bytes, bytes | None]:
    """Its name and its data. A comment has no data."""
    name, data = b"", []
    for line in _LINE_END.split(event.removeprefix(b"\xef\xbb\xbf")):
        field, _, value = line.partition(b":")
        if field == b"data":
            data.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.removeprefix(b" ")
    return name, b"\n".join(data) if data else None


def format_event(data: dict[str, Any]) -> bytes:
    """One that has a type is named after it."""
    head = f"event: {data['type']}\n" if "type" in data else ""
    return f"{head}data: {json.dumps(data)}\n\n".encode()


_TYPE = re.compile(r'"type"\s*:\s*"([\w.]+)"')
_ID = re.compile(r'"id"\s*:\s*"([^"\\]+)"')
_USAGE = re.compile(r'"usage"\s*:\s*(?=\{)')


class Excerpt:
    """Keeps both ends of a text: all three providers put the type and the id before the output, and usage after it."""

    def __init__(self, text: bytes = b"") -> None:
        self._head, self._tail = text[:KEPT_BYTES], text[-KEPT_BYTES:]

    def feed(self, piece: bytes) -> None:
        self._head += piece[: KEPT_BYTES - len(self._head)]
        self._tail = (self._tail + piece[-KEPT_BYTES:])[-KEPT_BYTES:]

    def document(self) -> dict[str, Any]:
        head, tail = self._head.decode(errors="replace"), self._tail.decode(errors="replace")
        document: dict[str, Any] = {}
        document.update(zip(("type", "inner_type"), (found[1] for found in _TYPE.finditer(head)), strict=False))
        if found := _ID.search(head):
            document["id"] = found[1]
        for text in (head, tail):  # Some servers put the usage of embeddings first.
            for found in _USAGE.finditer(text):
                with contextlib.suppress(ValueError, RecursionError):
                    document["usage"] = json.JSONDecoder().raw_decode(text, found.end())[0]
        return document
