"""Reads a trace, in Mooncake's format or in WEKA's, and recovers positions from its blocks.

A trace has fixed-size blocks where a request has messages. A message is taken to end wherever some request ends or
two requests part. Those are also the only places where a cache hit can end.
"""

import gzip
import zlib
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Annotated, Literal, NamedTuple

import msgspec


class Run(NamedTuple):
    """Blocks with consecutive ids. Ids are comparable only within a scope."""

    scope: Hashable
    first: int
    blocks: int


@dataclass(slots=True, eq=False)
class Prefix:
    """A node of the tree of all prompts, one run longer than its parent. It stands for a cache key."""

    parent: "Prefix | None" = None
    blocks: int = 0  # In its own run.
    tokens: int = 0  # From the start of the prompt.
    ends_request: bool = False
    children: dict[tuple[Hashable, int], "Prefix"] = field(default_factory=dict)  # By their first block.

    def extended(self, runs: Iterable[Run], block_tokens: int) -> "Prefix":
        """Adds a request's blocks below this node, and returns the request's tip."""
        node = self
        for scope, first, blocks in runs:
            while blocks:
                child = node.children.get((scope, first))
                if child is None or child.blocks > blocks:
                    longer, child = child, Prefix(node, blocks, node.tokens + blocks * block_tokens)
                    node.children[scope, first] = child
                    if longer:
                        longer.parent, longer.blocks = child, longer.blocks - blocks
                        child.children[scope, first + blocks] = longer
                node, first, blocks = child, first + child.blocks, blocks - child.blocks
        node.ends_request = True
        return node

    def positions(self) -> list["Prefix"]:
        """Shortest first. Ask only once the whole trace is in the tree."""
        found, node = [], self
        while node.parent:
            if node.ends_request or len(node.children) > 1:
                found.append(node)
            node = node.parent
        return found[::-1]


class Request(NamedTuple):
    seconds: float
    tokens: int  # The whole input, with the partial last block that no cache holds.
    tip: Prefix


MOONCAKE_BLOCK_TOKENS = 512
START_WINDOW_SECONDS = 3600

Count = Annotated[int, msgspec.Meta(ge=0, le=10**9)]
Moment = Annotated[float, msgspec.Meta(ge=0, le=1e15)]


class RequestLine(msgspec.Struct):
    timestamp: Moment  # Milliseconds.
    input_length: Count
    hash_ids: list[int]


class Step(msgspec.Struct):
    """A request, or a subagent with requests of its own, the first of which is sent at its `t`."""

    t: Moment
    tokens: Count | None = msgspec.field(default=None, name="in")
    hash_runs: list[tuple[int, Count]] | None = None
    hash_ids: list[int] | None = None
    requests: "list[Step] | None" = None
    tool_tokens: Count = 0


class ConversationLine(msgspec.Struct):
    requests: list[Step]
    block_size: Annotated[int, msgspec.Meta(ge=1, le=10**9)] = 64
    hash_id_scope: Literal["local", "global"] = "local"
    tool_tokens: Count = 0


class TraceBuilder:
    """Takes a trace's lines in order. The first decides the format."""

    def __init__(self, block_tokens: int, rng: Random) -> None:
        self.requests: list[Request] = []
        self.conversations = 0
        self._root = Prefix()
        self._block_tokens = block_tokens
        self._rng = rng

    def add(self, line: object) -> None:
        """Raises ValueError."""
        if self.conversations or (not self.requests and isinstance(line, dict) and "requests" in line):
            conversation = msgspec.convert(line, ConversationLine, strict=False)
            self.conversations += 1
            start = self._rng.uniform(0, START_WINDOW_SECONDS)
            self._add_steps(conversation, conversation.requests, conversation.tool_tokens, start)
        else:
            request = msgspec.convert(line, RequestLine, strict=False)
            runs = _runs_of(None, request.hash_ids)
            whole = _whole_blocks(runs, request.input_length, self._block_tokens, "--block-tokens")
            tip = self._root.extended(whole, self._block_tokens)
            self.requests.append(Request(request.timestamp / 1000, request.input_length, tip))

    def _add_steps(self, conversation: ConversationLine, steps: list[Step], tool_tokens: int, start: float) -> None:
        block_tokens, tools = conversation.block_size, None
        scope = self.conversations if conversation.hash_id_scope == "local" else None
        for step in steps:
            if step.requests is not None:
                first = min((inner.t for inner in step.requests), default=0)
                self._add_steps(conversation, step.requests, step.tool_tokens, start + step.t - first)
                continue
            if step.tokens is None or (step.hash_runs is None and step.hash_ids is None):
                raise ValueError(f"The request at t={step.t:g} needs `in`, and `hash_ids` or `hash_runs`")
            runs = [Run(scope, *run) for run in step.hash_runs or ()] or _runs_of(scope, step.hash_ids or ())
            runs = list(_whole_blocks(runs, step.tokens, block_tokens, "`block_size`"))
            if runs and scope is not None:
                tools = tools or Run(("tools", tool_tokens, block_tokens), runs[0].first, tool_tokens // block_tokens)
                runs = _with_shared_tools(runs, tools)
            self.requests.append(Request(start + step.t, step.tokens, self._root.extended(runs, block_tokens)))


def _runs_of(scope: Hashable, ids: Iterable[int]) -> list[Run]:
    spans: list[list[int]] = []
    for block in ids:
        if spans and spans[-1][1] == block:
            spans[-1][1] += 1
        else:
            spans.append([block, block + 1])
    return [Run(scope, first, end - first) for first, end in spans]


def _whole_blocks(runs: list[Run], tokens: int, block_tokens: int, setting: str) -> Iterator[Run]:
    """A partial last block gets another id once the next turn fills it, so it is left out."""
    listed, wanted = sum(run.blocks for run in runs), tokens // block_tokens
    if abs(listed - wanted) > 1:
        raise ValueError(
            f"{listed:,} blocks of {block_tokens} tokens do not make an input of {tokens:,}; see {setting}"
        )
    for run in runs:
        if blocks := min(run.blocks, wanted):
            yield Run(run.scope, run.first, blocks)
        wanted -= blocks


def _with_shared_tools(runs: list[Run], tools: Run) -> list[Run]:
    """Local ids hide what conversations have in common, so tool lists of equal size are taken to be one."""
    scope, first, blocks = runs[0]
    if first != tools.first:
        return runs
    shared = min(blocks, tools.blocks)
    return [Run(tools.scope, 0, shared), Run(scope, first + shared, blocks - shared), *runs[1:]]


class TraceError(Exception):
    """Its message is written to follow the file's name."""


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


def read_trace(lines: Iterable[str], rng: Random, block_tokens: int = MOONCAKE_BLOCK_TOKENS) -> list[Request]:
    builder = TraceBuilder(block_tokens, rng)
    for number, line in enumerate(lines, start=1):
        if line.isspace():
            continue
        try:
            builder.add(msgspec.json.decode(line))
        except UnicodeError:
            raise TraceError(f"line {number}: not UTF-8 text. A trace is UTF-8, or gzip with a name in .gz") from None
        except RecursionError:
            raise TraceError(f"line {number}: nested too deeply") from None
        except msgspec.ValidationError as error:
            raise TraceError(f"line {number}: {error}") from None
        except msgspec.DecodeError as error:
            raise TraceError(f"line {number}: {error}. Each line must be one whole JSON object") from None
        except ValueError as error:
            raise TraceError(f"line {number}: {error}") from None
    if not any(request.tokens for request in builder.requests):
        raise TraceError("its requests have no input tokens" if builder.requests else "empty: it holds no requests")
    return sorted(builder.requests, key=lambda request: request.seconds)
