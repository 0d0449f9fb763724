"""Token counts in one convention, whichever interface reported them. Pure."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

MAX_TOKENS = 1 << 40


@dataclass(frozen=True, slots=True)
class Usage:
    """None is a count that the provider did not report."""

    input: int | None = None  # Cache reads and writes included.
    cache_read: int | None = None
    cache_write: int | None = None
    cache_write_long: int | None = None  # The part of the writes that lasts one or twelve hours.
    output: int | None = None
    service_tier: object = None
    reported: Mapping[str, Any] = field(default_factory=dict)  # The provider's own object, for price trees.

    @property
    def read_share(self) -> float | None:
        if self.input is None or self.cache_read is None:
            return None
        return self.cache_read / self.input if self.input else 0

    @property
    def is_whole(self) -> bool:
        return self.input is not None and self.output is not None

    @property
    def total(self) -> int:
        return (self.input or 0) + (self.output or 0)


def dig(value: object, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, Mapping) else None
    return value


def count(usage: object, *path: str) -> int | None:
    value = dig(usage, *path)
    return int(value) if type(value) in (int, float) and 0 <= value < MAX_TOKENS else None
