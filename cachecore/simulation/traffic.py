"""From a file of JSON lines to its requests: a log of bodies, or a trace in Mooncake's format or in WEKA's.

A trace has fixed-size blocks where a request has messages. A message is taken to end wherever some request ends or
two requests part. Those are also the only places where a cache hit can end.
"""

import gzip
import itertools
import json
import pickle
import sqlite3
import tempfile
import weakref
import zlib
from array import array
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from random import Random
from typing import Annotated, Any, Literal

import msgspec

from cachecore.keys import BYTES_PER_TOKEN, MAX_POSITIONS, CacheKeys, Prefix, TooManyPositionsError
from cachecore.shapes import Prompt
from cachecore.simulation.provider import Arrival
from models_config.interfaces import Interface, Node

MAX_UNIX_SECONDS = 10**10  # This is in the year 2286, so a larger number counts milliseconds or less.
TRACE_FIELDS = {"hash_ids", "input_length", "requests"}
MOONCAKE_BLOCK_TOKENS = 512
START_WINDOW_SECONDS = 3600
IDS_IN_A_SCOPE = 2**64  # Ids are comparable only within a scope, so each scope's are moved to a range of their own.

Count = Annotated[int, msgspec.Meta(ge=0, le=10**9)]
Moment = Annotated[float, msgspec.Meta(ge=0, le=1e13)]
Run = tuple[int, Count]  # Blocks with consecutive ids: the first id, and how many.


class RequestLine(msgspec.Struct):
    timestamp: Moment  # Milliseconds.
    input_length: Count
    hash_ids: list[int]


class Step(msgspec.Struct):
    """A request, or a subagent with requests of its own, the first of which is sent at its `t`."""

    t: Moment
    tokens: Count | None = msgspec.field(default=None, name="in")
    hash_runs: list[Run] | None = None
    hash_ids: list[int] | None = None
    requests: "list[Step] | None" = None
    tool_tokens: Count = 0


class ConversationLine(msgspec.Struct):
    requests: list[Step]
    block_size: Annotated[int, msgspec.Meta(ge=1, le=10**9)] = 64
    hash_id_scope: Literal["local", "global"] = "local"
    tool_tokens: Count = 0


class Branch(msgspec.Struct, eq=False):
    """A node of the tree of all prompts, one run longer than its parent."""

    blocks: int = 0  # In its own run.
    tokens: int = 0  # From the start of the prompt.
    ends_request: bool = False
    children: dict[int, "Branch"] = {}  # By the id of their first block.

    def extended(self, runs: Iterable[Run], block_tokens: int) -> "Branch":
        """Adds a request's blocks below this node, and returns the request's tip."""
        node = self
        for first, blocks in runs:
            while blocks:
                child = node.children.get(first)
                if child is None or child.blocks > blocks:
                    longer, child = child, Branch(blocks, node.tokens + blocks * block_tokens)
                    node.children[first] = child
                    if longer:
                        longer.blocks -= blocks
                        child.children[first + blocks] = longer
                node, first, blocks = child, first + child.blocks, blocks - child.blocks
        node.ends_request = True
        return node


class TraceKeys(CacheKeys):
    """As much of a prompt's keys as the router reads. A node of the tree is already unique, so it needs no hashing."""

    def __init__(self, prefixes: list[Prefix], hashes: list[str], sizes: "array[int]") -> None:
        self._prefixes, self.hashes, self.sizes, self.node_ends = prefixes, hashes, sizes, []

    def then(self, digest: str, size: int) -> "TraceKeys":
        prefixes = [*self._prefixes, Prefix(size, len(self.hashes), digest)]
        return TraceKeys(prefixes, [*self.hashes, digest], self.sizes + array("q", [size]))

    def prefix(self, position: int) -> Prefix:
        return self._prefixes[position]

    def path_text(self, position: int) -> str:
        return ""


class BlockTrace:
    """Takes a trace's lines in order. The first decides the format."""

    def __init__(self, block_tokens: int, rng: Random, interface: Interface) -> None:
        self._block_tokens, self._rng, self._interface = block_tokens, rng, interface
        self._requests: list[tuple[float, int, Branch]] = []  # The tokens include a partial last block.
        self._conversations = 0
        self._first_ids: dict[Hashable, int] = defaultdict(itertools.count(IDS_IN_A_SCOPE, IDS_IN_A_SCOPE).__next__)
        self._root = Branch()

    def add(self, line: object) -> None:
        """Raises ValueError."""
        if self._conversations or (not self._requests and isinstance(line, dict) and "requests" in line):
            conversation = msgspec.convert(line, ConversationLine, strict=False)
            self._conversations += 1
            start = self._rng.uniform(0, START_WINDOW_SECONDS)
            self._add_steps(conversation, conversation.requests, conversation.tool_tokens, start)
        else:
            request, size = msgspec.convert(line, RequestLine, strict=False), self._block_tokens
            runs = _whole_blocks(_runs_of(request.hash_ids), request.input_length, size, "--block-tokens")
            self._requests.append((request.timestamp / 1000, request.input_length, self._root.extended(runs, size)))

    def __len__(self) -> int:
        return len(self._requests)

    def __iter__(self) -> Iterator[Arrival]:
        for seconds, tokens, tip in sorted(self._requests, key=itemgetter(0)):
            keys = self._keys[tip]
            prefixes = dict(zip(reversed(keys.hashes), reversed(keys.sizes), strict=True))
            yield Arrival(seconds, self._interface, tokens, Prompt(keys, len(keys) - 1 if prefixes else None), prefixes)

    @cached_property
    def _keys(self) -> dict[Branch, TraceKeys]:
        """Of each node. They are known only once the whole trace is in the tree."""
        found: dict[Branch, TraceKeys] = {}
        pending = [(self._root, TraceKeys([], [], array("q")))]
        while pending:
            node, keys = pending.pop()
            if node.tokens and (node.ends_request or len(node.children) > 1):
                keys = keys.then(str(len(found)), node.tokens * BYTES_PER_TOKEN)
            found[node] = keys
            pending += [(child, keys) for child in node.children.values()]
        return found

    def _add_steps(self, conversation: ConversationLine, steps: list[Step], tool_tokens: int, start: float) -> None:
        size, is_local, opening = conversation.block_size, conversation.hash_id_scope == "local", 0
        own, tools = self._first_ids[is_local and self._conversations], self._first_ids[tool_tokens, size]
        for step in steps:
            if step.requests is not None:
                earliest = min((inner.t for inner in step.requests), default=0)
                self._add_steps(conversation, step.requests, step.tool_tokens, start + step.t - earliest)
                continue
            if step.tokens is None or (step.hash_runs is None and step.hash_ids is None):
                raise ValueError(f"The request at t={step.t:g} needs `in`, and `hash_ids` or `hash_runs`")
            listed = _whole_blocks(step.hash_runs or _runs_of(step.hash_ids or []), step.tokens, size, "`block_size`")
            runs = [(own + first, blocks) for first, blocks in listed]
            # Local ids hide what conversations have in common, so tool lists of equal size are taken to be one.
            if is_local and runs and runs[0][0] == (opening := opening or runs[0][0]):
                shared = min(runs[0][1], tool_tokens // size)
                runs[:1] = (tools, shared), (opening + shared, runs[0][1] - shared)
            self._requests.append((start + step.t, step.tokens, self._root.extended(runs, size)))


def _runs_of(ids: list[int]) -> list[Run]:
    starts = [at for at in range(len(ids)) if not at or ids[at] != ids[at - 1] + 1]
    return [(ids[start], end - start) for start, end in itertools.pairwise([*starts, len(ids)])]


def _whole_blocks(runs: list[Run], tokens: int, block_tokens: int, setting: str) -> Iterator[Run]:
    """A partial last block gets another id once the next turn fills it, so it is left out."""
    listed, wanted = sum(blocks for _, blocks in runs), tokens // block_tokens
    if abs(listed - wanted) > 1:
        raise ValueError(
            f"{listed:,} blocks of {block_tokens} tokens do not make an input of {tokens:,}; see {setting}"
        )
    for first, blocks in runs:
        if blocks := min(blocks, wanted):
            yield first, blocks
        wanted -= blocks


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
    """The first line decides the format."""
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
