"""A request as the simulator replays it, whichever format it was read from."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from cachecore.shapes import Prompt
from models_config.interfaces import Interface

BYTES_PER_TOKEN = 4


class Arrival(NamedTuple):
    seconds: float
    interface: Interface
    tokens: int  # The whole input. Its end may lie past the last key, where no cache holds it.
    prompt: Prompt

    def hashes(self) -> list[str]:
        """The keys of its prefixes, longest first."""
        count = len(self.prompt.keys)
        return self.prompt.keys.hashes_downwards(range(count - 1, -1, -1)) if count else []


class Traffic(Protocol):
    """Collects the lines of one format, and then gives their requests in order of time."""

    def add(self, line: object) -> None:
        """Raises ValueError."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Arrival]: ...
