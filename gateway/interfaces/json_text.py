"""Reads any valid JSON, and edits some of its values while the others keep their bytes. Pure.

msgspec does the work. It refuses lone surrogates and numbers beyond Python's range, which the standard library takes.
"""

import contextlib
import gc
import io
import itertools
import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple, cast

import msgspec

from gateway.interfaces.errors import too_large

MAX_DEPTH = 256
COPY_STEP_BYTES = 1 << 20
MAX_INLINE_VALUES = 40_000
MAX_INLINE_MEMBERS = 1000
MAX_MEMBERS = 100_000  # Each takes about 500 bytes.
MAX_STRUCTURE_MARKS = 2_000_000  # Each stands for a name or a value, which takes up to 120 bytes once it is parsed.

_BEFORE_MEMBER = re.compile(rb'\s*[{,](\s*(?P<name>"(?:[^"\\]++|\\.)*+")\s*:\s*)')

Path = tuple[str | int, ...]
# A new value, None to remove a member, edits inside one by name or index, or a function that chooses by the old value.
Edit = bytes | None | Mapping[Any, "Edit"] | Callable[[bytes], "Edit"]


class TooDeepError(ValueError):
    pass


class NeedsSubprocess(Exception):
    """The text needs slow work, which must not be done on the event loop."""


class Span(NamedTuple):
    name: str | None  # None: it cannot be edited.
    start: int
    value: int
    end: int


class Body:
    """The bytes of a valid object. It is searched for its members only if one is read or edited."""

    def __init__(self, data: bytes = b"", spans: list[Span] | None = None, *, on_event_loop: bool = False) -> None:
        self.data, self._on_event_loop = data, on_event_loop
        if spans is not None:
            self.spans = spans

    @cached_property
    def spans(self) -> list[Span]:
        """Of a repeated name, only the last counts."""
        spans = spans_in(self.data, on_event_loop=self._on_event_loop) if self.data else []
        last = {span.name: span for span in spans}
        return [span if last[span.name] is span else span._replace(name=None) for span in spans]

    def locating(self, names: Collection[str]) -> "Body":
        """Searches it now, so that editing these members is quick however many others there are."""
        runs = itertools.groupby(self.spans, lambda span: span.name if span.name in names else None)
        spans = [(name, list(run)) for name, run in runs]
        return Body(self.data, [Span(name, run[0].start, run[0].value, run[-1].end) for name, run in spans])

    def value(self, name: str) -> bytes | None:
        return next((self.data[span.value : span.end] for span in self.spans if span.name == name), None)

    def edited(self, edits: Mapping[Any, Edit]) -> bytes:
        """A new member is added at the end."""
        if not edits:
            return self.data
        view, missing = memoryview(self.data), dict(edits)
        pieces: list[bytes | memoryview] = []
        for name, start, value, end in self.spans:
            if name not in edits:
                pieces += (b",", view[start:end])
            elif (edit := missing.pop(name)) is not None:
                pieces += (b",", view[start:value], self._apply(edit, self.data[value:end]))
        for name, edit in missing.items():
            pieces += (b",", compact(name), b":", edit) if isinstance(edit, bytes) else ()
        pieces = [b"{", *pieces[1:], b"}"]
        return b"".join(pieces) if len(self.data) <= COPY_STEP_BYTES else _joined_in_steps(pieces)

    def _apply(self, edit: Edit, old: bytes) -> bytes:
        if callable(edit):
            return self._apply(edit(old), old)
        if not isinstance(edit, Mapping):
            return edit or old
        if not any(type(key) is int for key in edit):
            return Body(old, on_event_loop=self._on_event_loop).edited(edit) if old.startswith(b"{") else old
        if not old.startswith(b"["):  # As for positions, a value that is no array counts as an array of one.
            return self._apply(edit.get(0), old)
        listed = elements(old)
        for index, inner in edit.items():
            listed[index] = self._apply(inner, bytes(listed[index]))
        return b"[%s]" % b",".join(listed)


def edits_at(places: Iterable[tuple[Path, Edit]]) -> dict[Any, Edit]:
    edits: dict[Any, Any] = {}
    for (*steps, last), edit in places:
        inner = edits
        for step in steps:
            inner = inner.setdefault(step, {})
        inner[last] = edit
    return edits


def compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _joined_in_steps(pieces: list[bytes | memoryview]) -> bytes:
    """A single join would hold the GIL for the whole copy, and so stall the event loop even from a thread."""
    joined = io.BytesIO()
    for piece in pieces:
        for start in range(0, len(piece), COPY_STEP_BYTES):
            joined.write(piece[start : start + COPY_STEP_BYTES])
    return joined.getvalue()


def spans_in(data: bytes, *, on_event_loop: bool = False) -> list[Span]:
    """Of a valid object, in order, repeated names included."""
    try:
        _, values = _members(data, msgspec.Raw, on_event_loop)
    except msgspec.DecodeError:
        _, values = _members(_without_surrogates(data), msgspec.Raw, on_event_loop)
    spans, end = [], 0
    for value in values:
        found = cast("re.Match[bytes]", _BEFORE_MEMBER.match(data, end))
        name, end = found["name"], found.end() + len(value)
        spans.append(Span(json.loads(name) if b"\\" in name else name[1:-1].decode(), found.start(1), found.end(), end))
    return spans


def elements(data: bytes) -> list[Any]:
    """The text of each element of a valid array."""
    with contextlib.suppress(msgspec.DecodeError):
        return msgspec.json.decode(data, type=list[msgspec.Raw])
    plain, found, end = _without_surrogates(data), [], 1
    for element in elements(plain):
        end = (start := plain.index(element, end)) + len(element)
        found.append(data[start:end])
    return found


def _without_surrogates(data: bytes) -> bytes:
    """Other characters take their places, so every value stays where it was."""
    return data.replace(b"\\ud", b"\\uf").replace(b"\\uD", b"\\uf")


class _Unique:
    """Stands in for a name, so that a dict keeps one that occurs twice."""


def _members(data: bytes, form: Any, on_event_loop: bool) -> tuple[list[str], Collection[Any]]:
    """An object's names and its values."""
    names: list[str] = []

    def read_name(_: type, name: str) -> _Unique:
        names.append(name)
        if on_event_loop and len(names) > MAX_INLINE_MEMBERS:
            raise NeedsSubprocess
        if len(names) > MAX_MEMBERS:
            raise too_large(f"The body has more than {MAX_MEMBERS:,} fields at one level.")
        return _Unique()

    return names, msgspec.json.decode(data, type=dict[_Unique, form], dec_hook=read_name).values()


def _number(digits: str) -> object:
    try:
        return msgspec.json.decode(digits)
    except msgspec.DecodeError:
        return ("number", digits)


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


_lenient = json.JSONDecoder(parse_int=_number, parse_float=_number, parse_constant=_refuse_constant)


def loads(data: bytes, *, on_event_loop: bool = False) -> Any:
    """Raises ValueError, with a message that quotes none of the text."""
    try:
        try:
            return msgspec.json.decode(data)
        except msgspec.DecodeError:
            if on_event_loop:
                raise NeedsSubprocess from None
            return _lenient.decode(data.decode())
    except RecursionError:
        raise TooDeepError from None
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text") from None


def load_object(data: bytes, *, on_event_loop: bool = False) -> tuple[Any, bool]:
    """Like `loads`, and also says whether a name may occur twice at the top level."""
    try:
        names, values = _members(data, Any, on_event_loop)
    except (ValueError, RecursionError):
        return loads(data, on_event_loop=on_event_loop), True
    document = dict(zip(names, values, strict=True))
    return document, len(document) < len(names)


def json_or_none(data: bytes) -> Any:
    try:
        return loads(data)
    except ValueError:
        return None


def count_values(document: object) -> int:
    """Raises TooDeepError. It takes a whole level at a time from the garbage collector, which is many times faster."""
    count, level = 0, [document]
    for _ in range(MAX_DEPTH):
        count += len(level)
        level = gc.get_referents(*level)
        if not level:
            return count
    if any(isinstance(value, dict | list) for value in level):
        raise TooDeepError
    return count


def count_structure_marks(text: bytes, step: int = 1 << 20) -> int:
    """Counts the commas, colons and opening brackets outside strings, in little memory."""
    count, in_string, escape = 0, False, b""
    for start in range(0, len(text), step):
        piece = (escape + text[start : start + step]).replace(b"\\\\", b"")
        escape = b"\\" if piece.endswith(b"\\") else b""
        parts = piece.replace(b'\\"', b"").split(b'"')
        count += sum(map(b"".join(parts[in_string::2]).count, b",:[{"))
        in_string ^= len(parts) % 2 == 0
    return count


def is_too_dense(text: bytes) -> bool:
    return len(text) > MAX_STRUCTURE_MARKS and count_structure_marks(text) > MAX_STRUCTURE_MARKS
