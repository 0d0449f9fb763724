"""Reads any valid JSON, and edits an object's members while the others keep their bytes. Pure.

msgspec does the work. It refuses lone surrogates and numbers beyond Python's range, which the standard library takes.
"""

import gc
import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

MAX_DEPTH = 256
MOST_VALUES_IN_A_HURRY = 40_000
MOST_MEMBERS_IN_A_HURRY = 1000

_SPACE = re.compile(r"[ \t\r\n]*[{:,]?[ \t\r\n]*")


class TooDeepError(ValueError):
    pass


class TooHeavyError(Exception):
    """The text needs slow work, for which a hurried caller has no time."""


class Member(NamedTuple):
    name: str
    value: bytes | msgspec.Raw


class _Name:
    """Equal only to itself, so that a dict keeps a name that occurs twice."""

    def __init__(self, text: str) -> None:
        self.text = text


def _integer(digits: str) -> object:
    try:
        return int(digits)
    except ValueError:
        return ("number", digits)


def _fraction(digits: str) -> object:
    return float(digits) if math.isfinite(float(digits)) else ("number", digits)


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


_lenient = json.JSONDecoder(parse_int=_integer, parse_float=_fraction, parse_constant=_refuse_constant)
_Members = dict[_Name, msgspec.Raw]


def loads(data: bytes, *, hurried: bool = False) -> Any:
    """Raises ValueError, with a message that quotes none of the text."""
    try:
        try:
            return msgspec.json.decode(data)
        except msgspec.DecodeError:
            if hurried:
                raise TooHeavyError from None
            return _lenient.decode(data.decode())
    except RecursionError:
        raise TooDeepError from None
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text") from None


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


def members(data: bytes, *, hurried: bool = False) -> list[Member]:
    """Of a valid JSON object, in order, repeated names included."""
    numbers = itertools.count(1)

    def read_name(_: type, text: str) -> _Name:
        if hurried and next(numbers) > MOST_MEMBERS_IN_A_HURRY:  # A parsed document hides how often a name came.
            raise TooHeavyError
        return _Name(text)

    try:
        found = msgspec.json.decode(data, type=_Members, dec_hook=read_name)
        return [Member(name.text, value) for name, value in found.items()]
    except msgspec.DecodeError:
        return list(_scan_members(data.decode()))


def join(parts: list[Member]) -> bytes:
    pieces: list[Any] = []
    for name, value in parts:
        pieces += (b",", json.dumps(name).encode(), b":", value)
    return b"".join([b"{", *pieces[1:], b"}"])


def with_member(parts: list[Member], name: str, value: bytes) -> list[Member]:
    if any(part.name == name for part in parts):
        return [Member(name, value) if part.name == name else part for part in parts]
    return [*parts, Member(name, value)]


def with_defaults(
    parts: list[Member], document: dict[str, Any], defaults: Mapping[str, Any], *, hurried: bool = False
) -> list[Member]:
    """Fills in what is missing, at any depth, in the members and in their parsed `document` alike."""
    for name, default in defaults.items():
        if name not in document:
            encoded = json.dumps(default).encode()
            document[name], parts = json.loads(encoded), [*parts, Member(name, encoded)]
        elif isinstance(default, dict) and isinstance(document[name], dict):
            inner = members(value_of(parts, name), hurried=hurried)
            if (filled := with_defaults(inner, document[name], default, hurried=hurried)) is not inner:
                parts = with_member(parts, name, join(filled))
    return parts


def value_of(parts: list[Member], name: str) -> bytes:
    return bytes(next(part.value for part in reversed(parts) if part.name == name))


def _scan_members(text: str) -> Iterator[Member]:
    def skip(position: int) -> int:
        space = _SPACE.match(text, position)
        return space.end() if space else position

    position = skip(0)
    while text[position] == '"':
        name, position = _lenient.raw_decode(text, position)
        start = skip(position)
        _, position = _lenient.raw_decode(text, start)
        yield Member(name, text[start:position].encode())
        position = skip(position)
