"""What is wrong with a file, and where."""

from collections.abc import Iterator
from contextlib import contextmanager

MAX_SHOWN = 20


class ConfigError(Exception):
    """One line for each problem, which starts with its place. None quotes a secret."""

    def __init__(self, *problems: str) -> None:
        more = [f"... and {len(problems) - MAX_SHOWN} more."] if len(problems) > MAX_SHOWN else []
        super().__init__("\n".join([*problems[:MAX_SHOWN], *more]))
        self.problems = problems


class Problems:
    """Lets the work go on after one part has failed, so that one run names many faults."""

    def __init__(self) -> None:
        self._found: list[str] = []

    @contextmanager
    def collect(self) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            self._found += error.problems

    def raise_any(self) -> None:
        if self._found:
            raise ConfigError(*self._found)


def child_place(place: str, name: str) -> str:
    shown = name if name.isprintable() and 0 < len(name) <= 200 else ascii(name[:200])
    return f"{place}.{shown}" if place else shown


def key_place(index: int) -> str:
    """In the keys section a name is a secret, so an entry goes by its position."""
    return f"keys[{index}]"


def is_within_keys(place: str) -> bool:
    return place.startswith("keys")
