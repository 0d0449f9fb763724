"""Cuts a byte stream into whole server-sent events, whatever the chunking and the line ending. Pure."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

MAX_HELD_BYTES = 16 << 20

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
        if len(self._held) > self._max_held:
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


def format_event(data: object, name: str = "") -> bytes:
    head = f"event: {name}\n" if name else ""
    return f"{head}data: {json.dumps(data)}\n\n".encode()
