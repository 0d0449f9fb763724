"""Reads a log of request bodies, and keeps their keys on disk so that a log of any length fits in memory."""

import pickle
import sqlite3
import weakref
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec

from cachecore.keys import BYTES_PER_TOKEN, MAX_POSITIONS, TooManyPositionsError
from cachecore.shapes import read_prompt
from cachecore.simulation.arrivals import Arrival
from models_config.interfaces import Interface, Node
from models_config.snapshot import BodyRules

MAX_UNIX_SECONDS = 10**10  # This is in the year 2286, so a larger number counts milliseconds or less.


class LogLine(msgspec.Struct):
    time: float | str
    body: dict[str, Any]


class BodyLog:
    """Lines may come in any order, because a log is usually written as answers end, and by several nodes."""

    def __init__(self, interface: Interface | None) -> None:
        self._interface = interface
        self._count = 0
        self._file = sqlite3.connect("")  # SQLite deletes this temporary file by itself. It holds no prompt text.
        self._file.executescript("CREATE TABLE arrivals (seconds, data); CREATE INDEX by_time ON arrivals (seconds)")
        weakref.finalize(self, self._file.close)

    def add(self, line: object) -> None:
        entry = msgspec.convert(line, LogLine)
        seconds, body = _unix_seconds(entry.time), entry.body
        interface = self._interface or interface_of(body)
        if body.keys().isdisjoint(interface.node_order):
            fields = ", ".join(f"`{node}`" for node in interface.node_order)
            raise ValueError(f"The body has no prompt. A {interface.label} request has one of {fields}")
        try:
            # Each model has a cache of its own.
            prompt = read_prompt(
                body, interface, BodyRules(node_order=interface.node_order), b"", str(body.get("model")), ""
            )
        except TooManyPositionsError:
            raise ValueError(f"The body has more than {MAX_POSITIONS:,} messages and blocks") from None
        tokens = prompt.keys.sizes[-1] // BYTES_PER_TOKEN if prompt.keys else 0
        arrival = Arrival(seconds, interface, tokens, prompt)
        self._file.execute("INSERT INTO arrivals VALUES (?, ?)", (seconds, pickle.dumps(arrival)))
        self._count += 1

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Arrival]:
        for (data,) in self._file.execute("SELECT data FROM arrivals ORDER BY seconds, rowid"):
            yield pickle.loads(data)


def interface_of(body: dict[str, Any]) -> Interface:
    """It goes only by what stays the same in every turn, since a conversation must keep to one interface."""
    if Node.MESSAGES not in body and (Node.INPUT in body or Node.INSTRUCTIONS in body):
        return Interface.RESPONSES
    match body:
        case {"system": _}:
            return Interface.MESSAGES
        case {"messages": [{"role": "system" | "developer"}, *_]}:
            return Interface.CHAT
    return Interface.MESSAGES if "claude" in str(body.get("model")).lower() else Interface.CHAT


def _unix_seconds(time: float | str) -> float:
    try:
        seconds = float(time)
    except ValueError:
        try:
            moment = datetime.fromisoformat(str(time).strip().upper())
        except ValueError:
            raise ValueError(
                f"`time` is {str(time)[:40]!r}. Write ISO 8601, such as 2027-01-31T09:00:00Z, or Unix seconds"
            ) from None
        seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    if not 0 <= seconds < MAX_UNIX_SECONDS:
        hint = " If it counts milliseconds, divide it by 1,000" if seconds > 0 else ""
        raise ValueError(f"`time` is {time!s:.40}, which is not between the years 1970 and 2286.{hint}".rstrip("."))
    return seconds
