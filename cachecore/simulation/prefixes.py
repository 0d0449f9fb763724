"""Recovers positions from a trace's blocks. Pure.

A trace has fixed-size blocks where a request has messages. A message is taken to end wherever some request ends or
two requests part. Those are also the only places where a cache hit can end.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple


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
