"""Reads a trace, in Mooncake's format or in WEKA's, and recovers positions from its blocks.

A trace has fixed-size blocks where a request has messages. A message is taken to end wherever some request ends or
two requests part. Those are also the only places where a cache hit can end.
"""

import itertools
from array import array
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property
from operator import itemgetter
from random import Random
from typing import Annotated, Literal

import msgspec

from cachecore.keys import BYTES_PER_TOKEN, CacheKeys, Prefix
from cachecore.shapes import Prompt
from cachecore.simulation.provider import Arrival
from models_config.interfaces import Interface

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
            listed = _whole_blocks(step.hash_runs or _runs_of(step.hash_ids or ()), step.tokens, size, "`block_size`")
            runs = [(own + first, blocks) for first, blocks in listed]
            # Local ids hide what conversations have in common, so tool lists of equal size are taken to be one.
            if is_local and runs and runs[0][0] == (opening := opening or runs[0][0]):
                shared = min(runs[0][1], tool_tokens // size)
                runs[:1] = (tools, shared), (opening + shared, runs[0][1] - shared)
            self._requests.append((start + step.t, step.tokens, self._root.extended(runs, size)))


def _runs_of(ids: Iterable[int]) -> list[Run]:
    spans: list[list[int]] = []
    for block in ids:
        if spans and spans[-1][1] == block:
            spans[-1][1] += 1
        else:
            spans.append([block, block + 1])
    return [(first, end - first) for first, end in spans]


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
