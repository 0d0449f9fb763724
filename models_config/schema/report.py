"""What a write did, or what is wrong with it and where, in words that hold no secret."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, NoReturn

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


class Change(NamedTuple):
    action: Literal["added", "changed", "removed", "revoked", "restored"]
    place: str
    fields: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.action} {self.place}" + (f": {', '.join(self.fields)}" if self.fields else "")


@dataclass
class Report:
    dry_run: bool = False
    changes: list[Change] = field(default_factory=list)
    skipped: dict[str, list[str]] = field(default_factory=dict)  # The places of each kind of thing.
    notes: list[str] = field(default_factory=list)

    def skip(self, kind: str, place: str) -> None:
        self.skipped.setdefault(kind, []).append(place)

    def lines(self, limit: int | None = 10) -> list[str]:
        """Up to `limit` lines each of changes, skipped things and notes, and then a summary."""
        skipped = [f"skipped {_listed(places, 1 if limit else len(places))}" for places in self.skipped.values()]
        notes = [f"note: {note}" for note in dict.fromkeys(self.notes)]
        groups = ([str(change) for change in self.changes], skipped, notes)
        return [*(line for group in groups for line in _shortened(group, limit)), self._summary()]

    def _summary(self) -> str:
        counts = Counter(change.action for change in self.changes)
        summary = ", ".join(f"{count} {action}" for action, count in counts.items()) or "no changes"
        return f"Dry run, nothing saved: {summary}." if self.dry_run else f"Configuration imported: {summary}."


def _listed(places: list[str], limit: int) -> str:
    return ", ".join(places[:limit]) + (f" and {len(places) - limit} more like it" if len(places) > limit else "")


def _shortened(lines: list[str], limit: int | None) -> list[str]:
    return lines if limit is None or len(lines) <= limit else [*lines[:limit], f"... and {len(lines) - limit} more"]
