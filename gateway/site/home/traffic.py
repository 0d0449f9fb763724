"""Sums the ledger for the home page: long periods from the hourly totals, short ones from the rows."""

from collections import Counter, defaultdict
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec
from django.conf import settings
from django.db.models import Max, Min, Q, Sum

from cachecore.routing.causes import Cause
from gateway.ledger.models import SUM_COLUMNS, HourlyTotal, Request
from gateway.ledger.reports import HOUR, Line, Selection, Sums, exact_parts, round_down, round_up
from gateway.ledger.rows import Attempt, Outcome

MAX_ROWS = 100_000  # A short period is cut to this many, so that a busy gateway's page stays quick.
MIN_SLICES = 6
SECOND = timedelta(seconds=1)
_GROUPS = ("deployment", "upstream", "outcome", "cause")
_CHARTED = ("requests", "cost", "routing_saved", "markers_saved", "refresh_saved", "refresh_cost")


class Period(NamedTuple):
    label: str
    steps: int  # Its charts cut it into slices of one step.
    step: timedelta
    step_label: str
    unit: str  # The largest by which the ledger can group, of which a step is a multiple.
    time_format: str

    def start(self, now: datetime) -> datetime:
        return now - self.step * self.steps


PERIODS = {
    "5m": Period("5 minutes", 60, 5 * SECOND, "5 seconds", "second", "H:i:s"),
    "1h": Period("1 hour", 60, 60 * SECOND, "minute", "minute", "H:i"),
    "24h": Period("24 hours", 24, HOUR, "hour", "hour", "H:i"),
    "7d": Period("7 days", 28, 6 * HOUR, "6 hours", "hour", "M d, H:i"),
    "30d": Period("30 days", 30, 24 * HOUR, "day", "day", "M d"),
}


def period_that_suits(now: datetime) -> str:
    """Names the shortest period that holds the last day's traffic or, after a quiet day, the latest there was."""
    first = Request.objects.filter(time__gte=PERIODS["24h"].start(now)).aggregate(at=Min("time"))["at"]
    if not (moment := first or HourlyTotal.objects.aggregate(at=Max("hour"))["at"]):
        return "24h"
    return next((name for name, period in PERIODS.items() if period.start(now) <= moment), "30d")


class Figures:
    def __init__(self) -> None:
        self.sums: defaultdict[str, Any] = defaultdict(int)  # By the columns of a total.
        self.outcomes: Counter[str] = Counter()
        self.causes: Counter[str] = Counter()  # Only answered requests are counted here.
        self.input_tokens = self.cache_read_tokens = 0  # These are summed over the same requests as the hit rate.
        self.failed_attempts = 0
        self.last_failure: tuple[str, Attempt] | None = None  # With its request's id.

    def add(self, line: Line) -> None:
        for name in line.keys() & SUM_COLUMNS:
            self.sums[name] += line[name]
        self.outcomes[line["outcome"]] += line["requests"]
        if line["outcome"] == Outcome.ANSWERED and line["requests"]:
            self.causes[line["cause"]] += line["requests"]
            if line["cause"] != Cause.UNKNOWN:
                self.input_tokens += line.get("input_tokens", 0)
                self.cache_read_tokens += line.get("cache_read_tokens", 0)

    @property
    def judged(self) -> int:
        """Answered requests whose provider said what it read from its cache."""
        return self.causes.total() - self.causes[Cause.UNKNOWN]

    @property
    def hit_rate(self) -> float | None:
        return self.causes[Cause.HIT] / self.judged if self.judged else None

    @property
    def cached_share(self) -> float | None:
        return self.cache_read_tokens / self.input_tokens if self.input_tokens else None

    @property
    def refreshes_net(self) -> Decimal:
        return Decimal(self.sums["refresh_saved"] - self.sums["refresh_cost"])

    @property
    def saving(self) -> Decimal:
        """All that the gateway saved, against calling the providers directly."""
        return Decimal(self.sums["routing_saved"] + self.sums["markers_saved"]) + self.refreshes_net

    @property
    def saving_share(self) -> float | None:
        direct = self.sums["cost"] + self.saving
        return float(self.saving / direct) if direct else None


class Traffic:
    """One period's figures: in all, and for each deployment, each of its causes and each of its upstreams."""

    def __init__(self, period: Period, deployment: str | None, now: datetime, columns: Sums = SUM_COLUMNS) -> None:
        self.period, self.total = period, Figures()
        self.deployments = defaultdict[str, Figures](Figures)
        self.causes, self.upstreams = (defaultdict[tuple[str, str], Figures](Figures) for _ in range(2))
        self.until = round_down(now, SECOND) + SECOND  # Whole seconds make a readable link to the same requests.
        self.since, self.is_cut = period.start(self.until), False
        rows = self._selection = Selection(self.since, self.until, deployment=deployment)
        if period.step >= HOUR:
            # It begins inside an hour, whose part is summed from rows. If they are gone or too many, it is all taken.
            are_kept = now - self.since < timedelta(days=settings.LEDGER_RETENTION_DAYS)
            if not are_kept or _cut(rows.within(until=round_up(self.since))):
                self.since = round_down(self.since)
            # Nothing is stored for the future, so the present hour can come from its total.
            self._selection = replace(rows, since=self.since, until=round_down(now) + HOUR)
            rows = self._selection.within(until=round_up(self.since))
            failed = self._selection.hours().values_list("deployment", "upstream").annotate(Sum("failed_attempts"))
            for name, upstream, count in failed.filter(failed_attempts__gt=0):
                self.upstreams[name, upstream].failed_attempts += count
        elif cut := _cut(rows):
            self.since, self.is_cut = cut, True
            rows = self._selection = rows.within(since=cut)
        self._add_failures(rows)
        for line in exact_parts(self._selection, _GROUPS, columns):
            name = line["deployment"]
            parts = self.deployments[name], self.causes[name, line["cause"]], self.upstreams[name, line["upstream"]]
            for figures in (self.total, *parts):
                figures.add(line)

    def slices(self) -> dict[datetime, Figures]:
        """They begin at round times, so the first and the last may be partly outside the period."""
        step, unit, start = self.period.step, self.period.unit, round_down(self.until - SECOND, self.period.step)
        # A young gateway's charts begin with its first request.
        stored, column = (HourlyTotal.objects, "hour") if step >= HOUR else (Request.objects, "time")
        first = min(stored.aggregate(at=Min(column))["at"] or start, start - step * (MIN_SLICES - 1))
        count = (start - round_down(max(first, self.since), step)) // step
        slices = {start - step * number: Figures() for number in range(count, -1, -1)}
        for line in exact_parts(self._selection, [unit, "outcome", "cause"], _CHARTED):
            if figures := slices.get(round_down(datetime.fromisoformat(line[unit]).replace(tzinfo=UTC), step)):
                figures.add(line)
        return slices

    def _add_failures(self, selection: Selection) -> None:
        """A deployment's failures may be in the rows of its fallbacks, so those are read too."""
        rows = replace(selection, deployment=None, only_requests=True).rows()
        if selection.deployment:
            rows = rows.filter(Q(deployment=selection.deployment) | Q(fallback_from=selection.deployment))
        troubled = rows.filter(Q(attempts__gt=1) | Q(outcome__in=(Outcome.FAILED, Outcome.BROKEN))).order_by("time")
        for pk, *names, log in troubled.values_list("pk", "deployment", "fallback_from", "attempt_log").iterator():
            for attempt in msgspec.convert(log, list[Attempt]):
                if attempt.has_failed:
                    figures = self.upstreams[attempt.deployment_in(*names), attempt.upstream]
                    figures.failed_attempts, figures.last_failure = figures.failed_attempts + 1, (pk, attempt)


def _cut(selection: Selection) -> datetime | None:
    """Returns the time after which the selection has MAX_ROWS requests, or None if it has no more than that."""
    return replace(selection, only_requests=True).horizon(MAX_ROWS)
