"""What is wrong with a piece of configuration, and where."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, NoReturn

MAX_SHOWN = 200


class Problem(NamedTuple):
    place: str  # A path such as `models.sonnet.upstreams[1].weight`, or nothing for the whole.
    message: str

    def __str__(self) -> str:
        return f"{self.place}: {self.message}" if self.place else self.message


class ConfigError(Exception):
    """Its text has one line for each problem. No problem quotes a secret."""

    def __init__(self, *problems: Problem) -> None:
        more = [f"... and {len(problems) - MAX_SHOWN} more."] if len(problems) > MAX_SHOWN else []
        super().__init__("\n".join([*map(str, problems[:MAX_SHOWN]), *more]))
        self.problems = problems


class Problems(list[Problem]):
    """Lets the work go on after one part has failed, so that one run names every fault."""

    @contextmanager
    def collect(self) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            self.extend(error.problems)

    def raise_any(self) -> None:
        if self:
            raise ConfigError(*self)


def refuse(place: str, message: str) -> NoReturn:
    raise ConfigError(Problem(place, message)) from None


def child_place(place: str, *path: str | int) -> str:
    for step in path:
        if isinstance(step, int):
            place += f"[{step}]"
        else:
            shown = step if step.isprintable() and 0 < len(step) <= 200 else ascii(step[:200])
            place = f"{place}.{shown}" if place else shown
    return place
