"""What an import did, in words that hold no value from the file but names."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple


class Change(NamedTuple):
    action: Literal["added", "changed", "removed"]
    place: str
    fields: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.action} {self.place}" + (f": {', '.join(self.fields)}" if self.fields else "")


@dataclass
class ImportReport:
    dry_run: bool = False
    changes: list[Change] = field(default_factory=list)
    skipped: dict[str, list[str]] = field(default_factory=dict)  # The places of each kind of thing.
    notes: list[str] = field(default_factory=list)

    def skip(self, kind: str, place: str) -> None:
        self.skipped.setdefault(kind, []).append(place)

    def lines(self, most: int | None = 10) -> list[str]:
        """Up to `most` lines each of changes, skipped things and notes, and then a summary."""
        skipped = [f"skipped {_listed(places, 1 if most else len(places))}" for places in self.skipped.values()]
        notes = [f"note: {note}" for note in self.notes]
        groups = ([str(change) for change in self.changes], skipped, notes)
        return [*(line for group in groups for line in _shortened(group, most)), self._summary()]

    def _summary(self) -> str:
        counts = Counter(change.action for change in self.changes)
        summary = ", ".join(f"{count} {action}" for action, count in counts.items()) or "no changes"
        return f"Dry run, nothing saved: {summary}." if self.dry_run else f"Configuration imported: {summary}."


def _listed(places: list[str], most: int) -> str:
    return ", ".join(places[:most]) + (f" and {len(places) - most} more like it" if len(places) > most else "")


def _shortened(lines: list[str], most: int | None) -> list[str]:
    return lines if most is None or len(lines) <= most else [*lines[:most], f"... and {len(lines) - most} more"]
