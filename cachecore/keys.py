"""Prefix keys: one rolling SHA-256 over a request's positions, so that a key stands for everything up to its position.

A position has a path, in the grammar that adapters know: `prefix.body.messages[1]` or `...messages[1].content[2]`.
"""

import hashlib
import hmac
import itertools
import json
import re
from array import array
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from models_config.interfaces import Node

_INDEX = r"\[(0|[1-9][0-9]{0,8})\]"
_PATH = re.compile(rf"(prefix\.body\.[a-z]+){_INDEX}(?:\.content{_INDEX})?")


class PrefixPath(NamedTuple):
    node: Node
    element: int
    block: int | None = None

    def __str__(self) -> str:
        path = f"{self.node.designator}[{self.element}]"
        return path if self.block is None else f"{path}.content[{self.block}]"

    @classmethod
    def parse(cls, text: str) -> "PrefixPath":
        """Accepts only what `str` produces, so two paths are equal just when their texts are."""
        parts = _PATH.fullmatch(text)
        if not parts:
            raise ValueError(f"{text!r} is not a prefix path")
        designator, element, block = parts.groups()
        return cls(Node.from_designator(designator), int(element), None if block is None else int(block))


MAX_POSITIONS = 200_000
BYTES_PER_TOKEN = 4
INNER_STEP_BYTES = 1024
NO_BLOCK = -1

_DIGEST_BYTES = 32
_encode_sorted = msgspec.msgpack.Encoder(order="deterministic").encode  # Unlike JSON, it copies text as it is.


class TooManyPositionsError(ValueError):
    pass


class CacheKey(NamedTuple):
    path: str
    hash: str
    has_breakpoint: bool


class Prefix(NamedTuple):
    """The prompt up to the end of a position, or up to an offset inside it."""

    size: int
    position: int
    hash: str
    offset: int = 0


class NodeEnd(NamedTuple):
    """Where a node stops: after how many positions of the whole request, and with which key."""

    node: Node
    positions: int
    hash: str


@lru_cache(maxsize=4096)
def _path_at(node: Node, element: int, block: int) -> PrefixPath:
    return PrefixPath(node, element, None if block == NO_BLOCK else block)


_text_of = lru_cache(maxsize=4096)(str)  # Most requests have the same few paths.


def scope_seed(secret: bytes, *scope: str) -> bytes:
    return hmac.digest(secret, b"prefix\0" + msgspec.json.encode(scope), "sha256")


def frame_of(value: object) -> bytes:
    """The same bytes for equal values, whatever the order of their fields."""
    try:
        return _encode_sorted(value)
    except (UnicodeEncodeError, OverflowError):  # It has a lone surrogate or a huge integer.
        return json.dumps(value, sort_keys=True).encode()


def _steps_within(length: int) -> Iterator[int]:
    """Offsets that do not depend on where a text ends, so that two texts share one close to where they part.

    There are four for each doubling of the length, and more towards the end, where texts most often differ.
    """
    last, step = length // INNER_STEP_BYTES, 1
    while step <= last:
        yield step * INNER_STEP_BYTES
        step += 1 << max(step.bit_length() - 3, 0)
    for bits in range(max(last.bit_length() - 3, 0)):
        yield (last >> bits << bits) * INNER_STEP_BYTES
    yield (last - 1) * INNER_STEP_BYTES


class CacheKeys:
    """A request's keys in order. They are packed, since a request reads few of what may be very many."""

    def __init__(self) -> None:
        self.sizes = array("q")  # Bytes of prompt up to and with each position.
        self.node_ends: list[NodeEnd] = []
        self._digests = bytearray()
        self._breakpoints: dict[int, None] = {}  # An ordered set.
        self._indices = array("i")  # An element and a block for each position.

    def __len__(self) -> int:
        return len(self.sizes)

    def __iter__(self) -> Iterator[CacheKey]:
        return (self[position] for position in range(len(self)))

    def __getitem__(self, position: int) -> CacheKey:
        position = range(len(self))[position]
        return CacheKey(self.path_text(position), self.hash(position), position in self._breakpoints)

    def hash(self, position: int) -> str:
        return self._digests[position * _DIGEST_BYTES : (position + 1) * _DIGEST_BYTES].hex()

    def prefix(self, position: int) -> Prefix:
        return Prefix(self.sizes[position], position, self.hash(position))

    def breakpoints(self) -> list[int]:
        """The last four, since no provider writes at more."""
        return sorted(itertools.islice(reversed(self._breakpoints), 4))

    def hashes_downwards(self, positions: range) -> list[str]:
        """Of consecutive positions that are given longest first, at a fraction of the cost of `hash` for each."""
        digests = self._digests[positions[-1] * _DIGEST_BYTES : (positions[0] + 1) * _DIGEST_BYTES]
        return digests.hex(" ", _DIGEST_BYTES).split()[::-1]

    def path(self, position: int) -> PrefixPath:
        for node, end, _ in self.node_ends:
            if position < end:
                return _path_at(node, self._indices[2 * position], self._indices[2 * position + 1])
        raise IndexError(position)

    def path_text(self, position: int) -> str:
        return _text_of(self.path(position))

    def position_of(self, text: str) -> int | None:
        try:
            wanted = PrefixPath.parse(text)
        except ValueError:
            return None
        indices = array("i", (wanted.element, NO_BLOCK if wanted.block is None else wanted.block))
        alike = (at for at in reversed(range(len(self))) if self._indices[2 * at : 2 * at + 2] == indices)
        return next((at for at in alike if self.path(at) == wanted), None)

    @property
    def last_breakpoint(self) -> int | None:
        return next(reversed(self._breakpoints), None)

    def first_changed_node(self, earlier: list[NodeEnd]) -> Node | None:
        """None if these keys continue the earlier request: only its last node may have grown."""
        for before, now in zip(earlier[:-1], self.node_ends, strict=False):
            if before != now:
                return now.node
        tip = earlier[-1] if earlier else None
        return None if not tip or not tip.positions or self.hash(tip.positions - 1) == tip.hash else tip.node


Position = tuple[int, int, object]  # Its element, its block and its value.


class KeyBuilder:
    def __init__(self, seed: bytes) -> None:
        self.keys = CacheKeys()
        self.values: list[Any] = []  # Of each position.
        self.size = 0  # Of the prompt so far.
        self._seed = seed
        self._digest = hashlib.sha256(seed)

    def add_node(self, node: Node, positions: Iterable[Position]) -> None:
        """As an array with the node's name, a value cannot run into its neighbours."""
        keys, digest, name = self.keys, self._digest, str(node)
        sizes, digests, indices, values = keys.sizes, keys._digests, keys._indices, self.values
        for element, block, value in itertools.islice(positions, MAX_POSITIONS + 1 - len(values)):
            digest.update(frame := frame_of((name, value)))
            self.size += len(frame)
            sizes.append(self.size)
            digests += digest.digest()
            indices.append(element)
            indices.append(block)
            values.append(value)
        if len(values) > MAX_POSITIONS:
            raise TooManyPositionsError
        keys.node_ends.append(NodeEnd(node, len(values), digests[-_DIGEST_BYTES:].hex()))

    def add_frame(self, frame: bytes) -> None:
        """It becomes part of the next position."""
        self._digest.update(frame)
        self.size += len(frame)

    def mark(self, position: int) -> None:
        """Positions are marked in their order."""
        self.keys._breakpoints[position] = None

    def prefixes_within(self, position: int, head: object, parts: list[bytes]) -> list[Prefix]:
        """Keys at the ends of a position's first and last parts, and at steps through its text."""
        keys, text = self.keys, memoryview(b"".join(parts))
        before = keys.prefix(position - 1) if position else Prefix(0, -1, self._seed.hex())
        ends = list(itertools.accumulate(map(len, parts)))[:-1]
        digest, start, found = hashlib.sha256(frame_of((before.hash, head))), 0, []
        for end in sorted({*ends[:4], *ends[-4:], *_steps_within(len(text))}):
            if end >= INNER_STEP_BYTES:
                digest.update(text[start:end])
                size, start = min(before.size + end, keys.sizes[position] - 1), end
                found.append(Prefix(size, position, digest.hexdigest(), end))
        return found
