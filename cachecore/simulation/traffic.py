"""From a file of JSON lines to its requests, in order of time. The first line decides the format."""

import gzip
import json
import pickle
import sqlite3
import tempfile
import weakref
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from random import Random
from typing import Any

import msgspec

from cachecore.keys import MAX_POSITIONS, TooManyPositionsError
from cachecore.simulation.provider import Arrival
from cachecore.simulation.traces import MOONCAKE_BLOCK_TOKENS, BlockTrace
from models_config.interfaces import Interface, Node

MAX_UNIX_SECONDS = 10**10  # This is in the year 2286, so a larger number counts milliseconds or less.
TRACE_FIELDS = {"hash_ids", "input_length", "requests"}


class TraceError(Exception):
    """Its message is written to follow the file's name."""


class LogLine(msgspec.Struct):
    time: float | str
    body: dict[str, Any]


class BodyLog:
    """A log of request bodies. Their keys are kept on disk, so that a log of any length fits in memory.

    Lines may come in any order, because a log is usually written as answers end, and by several nodes.
    """

    def __init__(self, interface: Interface | None) -> None:
        self._interface = interface
        self._file = tempfile.NamedTemporaryFile(prefix="warmgate-keys-")  # noqa: SIM115  # It holds no prompt text.
        self._writer = sqlite3.connect(self._file.name, isolation_level=None)
        self._writer.executescript("""PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
            CREATE TABLE arrivals (seconds, data); CREATE INDEX by_time ON arrivals (seconds)""")
        weakref.finalize(self, self._writer.close)

    def add(self, line: object) -> None:
        """Raises ValueError."""
        entry = msgspec.convert(line, LogLine)
        seconds, interface = _unix_seconds(entry.time), self._interface or interface_of(entry.body)
        if entry.body.keys().isdisjoint(interface.node_order):
            fields = ", ".join(f"`{node}`" for node in interface.node_order)
            raise ValueError(f"The body has no prompt. A {interface.label} request has one of {fields}")
        arrival = Arrival.of(seconds, interface, entry.body)
        self._writer.execute("INSERT INTO arrivals VALUES (?, ?)", (seconds, pickle.dumps(arrival)))

    def __len__(self) -> int:
        return self._writer.total_changes

    def __iter__(self) -> Iterator[Arrival]:
        with closing(sqlite3.connect(self._file.name)) as reader:  # A forked process must not use its parent's.
            for (data,) in reader.execute("SELECT data FROM arrivals ORDER BY seconds, rowid"):
                yield pickle.loads(data)


def lines_of(path: Path) -> Iterator[str]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        # Bad bytes pass here, so that the error can name their line.
        with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
            yield from file
    except EOFError:
        raise TraceError("the gzip data is cut short; copy or download the file again") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise TraceError(f"the name ends in .gz, but the file is damaged or is not gzip ({error})") from None
    except OSError as error:
        raise TraceError(f"cannot be read: {error.strerror}") from None


def read_traffic(
    lines: Iterable[str], rng: Random, block_tokens: int = MOONCAKE_BLOCK_TOKENS, interface: Interface | None = None
) -> BlockTrace | BodyLog:
    traffic: BlockTrace | BodyLog | None = None
    for number, text in enumerate(lines, start=1):
        if text.isspace():
            continue
        try:
            line = _decode(text)
            if traffic is None and isinstance(line, dict) and TRACE_FIELDS & line.keys():
                traffic = BlockTrace(block_tokens, rng, interface or Interface.MESSAGES)
            elif traffic is None:
                traffic = BodyLog(interface)
            traffic.add(line)
        except (ValueError, OverflowError, RecursionError, sqlite3.OperationalError) as error:
            raise TraceError(f"line {number}: {_explained(error)}") from None
    if not (traffic and any(request.tokens for request in traffic)):
        raise TraceError("its requests have no input tokens" if traffic else "empty: it holds no requests")
    return traffic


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


def _decode(text: str) -> object:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:  # Real prompts hold halves of surrogate pairs, which only the slower parser takes.
        return json.loads(text)


def _explained(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"{error.msg.removesuffix(' at')} at column {error.pos + 1}. Each line must be one whole JSON object"
    words = {
        UnicodeEncodeError: "not UTF-8 text. A trace is UTF-8, or gzip with a name in .gz",
        RecursionError: "nested too deeply",
        TooManyPositionsError: f"The body has more than {MAX_POSITIONS:,} messages and blocks",
        sqlite3.OperationalError: f"no room for a temporary file ({error}). Set TMPDIR",
    }
    return words.get(type(error), str(error))


def _unix_seconds(time: float | str) -> float:
    try:
        seconds = float(time)
    except ValueError:
        try:
            moment = datetime.fromisoformat(str(time).strip().upper())
        except ValueError:
            advice = "Write ISO 8601, such as 2027-01-31T09:00:00Z, or Unix seconds"
            raise ValueError(f"`time` is {str(time)[:40]!r}. {advice}") from None
        seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    if not 0 <= seconds < MAX_UNIX_SECONDS:
        hint = ". If it counts milliseconds, divide it by 1,000" if seconds > 0 else ""
        raise ValueError(f"`time` is {time!s:.40}, which is not between the years 1970 and 2286{hint}")
    return seconds
