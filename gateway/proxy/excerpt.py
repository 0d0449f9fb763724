"""What matters of a JSON answer or event that is too large to hold. Pure."""

import contextlib
import json
import re
from typing import Any

KEPT_BYTES = 256 << 10

_TYPE = re.compile(r'"type"\s*:\s*"([\w.]+)"')
_ID = re.compile(r'"id"\s*:\s*"([^"\\]+)"')
_USAGE = re.compile(r'"usage"\s*:\s*(?=\{)')


class Excerpt:
    """Keeps both ends of a text: all three providers put the type and the id before the output, and usage after it."""

    def __init__(self) -> None:
        self._head = b""
        self._tail = b""

    def feed(self, piece: bytes) -> None:
        self._head += piece[: KEPT_BYTES - len(self._head)]
        self._tail = (self._tail + piece[-KEPT_BYTES:])[-KEPT_BYTES:]

    def document(self) -> dict[str, Any]:
        head, tail = self._head.decode(errors="replace"), self._tail.decode(errors="replace")
        document: dict[str, Any] = {}
        for name, pattern in (("type", _TYPE), ("id", _ID)):
            if found := pattern.search(head):
                document[name] = found[1]
        for found in _USAGE.finditer(tail):
            with contextlib.suppress(ValueError, RecursionError):
                document["usage"] = json.JSONDecoder().raw_decode(tail, found.end())[0]
        return document
