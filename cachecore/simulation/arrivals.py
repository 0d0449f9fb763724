"""A request as the simulator replays it, whichever format it was read from."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from cachecore.shapes import Prompt
from models_config.interfaces import Interface


class Prefixes(NamedTuple):
    """The places at which a provider's cache can match a prompt, longest first."""

    hashes: list[str]
    sizes: Sequence[int]


class Arrival(NamedTuple):
    seconds: float
    interface: Interface
    tokens: int  # The whole input. Its end may lie past the last key, where no cache holds it.
    prompt: Prompt

    def prefixes(self) -> Prefixes:
        keys = self.prompt.keys
        hashes = keys.hashes_downwards(range(len(keys) - 1, -1, -1)) if keys else []
        if self.interface is Interface.MESSAGES or not self.prompt.inner:  # Anthropic matches only whole blocks.
            return Prefixes(hashes, keys.sizes[::-1])
        inner = ((prefix.size, prefix.hash) for prefix in self.prompt.inner)
        ordered = sorted([*zip(keys.sizes[::-1], hashes, strict=True), *inner], reverse=True)
        return Prefixes([digest for _, digest in ordered], [size for size, _ in ordered])


class Traffic(Protocol):
    """Collects the lines of one format, and then gives their requests in order of time."""

    def add(self, line: object) -> None:
        """Raises ValueError."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Arrival]: ...
