"""The spans of time that the home page offers, and the slices into which its charts cut them. Pure."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

HOUR = timedelta(hours=1)


@dataclass(frozen=True)
class Period:
    name: str
    label: str
    step: timedelta
    steps: int
    step_label: str
    time_format: str

    @property
    def is_from_totals(self) -> bool:
        return self.step >= HOUR

    def slice_starts(self, now: datetime) -> list[datetime]:
        """Oldest first. The last slice is still running."""
        latest = datetime.fromtimestamp(now.timestamp() - now.timestamp() % self.step.total_seconds(), UTC)
        return [latest - self.step * back for back in reversed(range(self.steps))]

    def start(self, now: datetime) -> datetime:
        return self.slice_starts(now)[0]


PERIODS = {
    period.name: period
    for period in (
        Period("5m", "5 minutes", timedelta(seconds=5), 60, "5 seconds", "%H:%M:%S"),
        Period("1h", "1 hour", timedelta(minutes=1), 60, "minute", "%H:%M"),
        Period("24h", "24 hours", HOUR, 24, "hour", "%H:%M"),
        Period("7d", "7 days", 6 * HOUR, 28, "6 hours", "%b %d, %H:%M"),
        Period("30d", "30 days", 24 * HOUR, 30, "day", "%b %d"),
    )
}
USUAL_PERIOD = PERIODS["24h"]


def shortest_reaching(moment: datetime, now: datetime) -> Period:
    return next((period for period in PERIODS.values() if period.start(now) <= moment), PERIODS["30d"])
