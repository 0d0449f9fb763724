"""Sums the ledger for the home page: long periods from the hourly totals, short ones from the rows."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple

from django.db.models import Count, Max, Min, Q, QuerySet, Sum

from cachecore.routing.causes import Cause
from gateway.ledger.models import HourlyTotal, Request
from gateway.ledger.money import MoneySum
from gateway.ledger.reports import Selection
from gateway.ledger.rows import Outcome
from gateway.ledger.storing import MODEL_RUNS
from gateway.site.home.periods import USUAL_PERIOD, Period, shortest_reaching

MAX_ROWS = 100_000  # A short period is cut to this many, so that a busy gateway's page stays quick.
MIN_SLICES = 6
_RUNS_MODEL = Q(operation__in=sorted(MODEL_RUNS))


class Group(NamedTuple):
    deployment: str
    upstream: str
    outcome: str
    cause: str
    requests: int
    input_tokens: int | None
    cache_read_tokens: int | None
    cost: Decimal | None
    saved: Decimal | None


@dataclass
class Figures:
    outcomes: Counter[str] = field(default_factory=Counter)
    causes: Counter[str] = field(default_factory=Counter)  # Only answered requests are counted here.
    input_tokens: int = 0  # Tokens are summed over the same requests as the hit rate.
    cache_read_tokens: int = 0
    cost: Decimal = Decimal(0)
    saved: Decimal = Decimal(0)

    def add(self, group: Group) -> None:
        self.outcomes[group.outcome] += group.requests
        self.cost += group.cost or 0
        self.saved += group.saved or 0
        if group.outcome == Outcome.ANSWERED:
            self.causes[group.cause] += group.requests
            if group.cause != Cause.UNKNOWN:
                self.input_tokens += group.input_tokens or 0
                self.cache_read_tokens += group.cache_read_tokens or 0

    @property
    def requests(self) -> int:
        return self.outcomes.total()

    @property
    def hits(self) -> int:
        return self.causes[Cause.HIT]

    @property
    def judged(self) -> int:
        """Answered requests whose provider said what it read from its cache."""
        return self.causes.total() - self.causes[Cause.UNKNOWN]

    @property
    def hit_rate(self) -> float | None:
        return self.hits / self.judged if self.judged else None

    @property
    def cached_share(self) -> float | None:
        return self.cache_read_tokens / self.input_tokens if self.input_tokens else None

    @property
    def saved_share(self) -> float | None:
        uncached = self.cost + self.saved
        return float(self.saved / uncached) if uncached else None


@dataclass
class Traffic:
    total: Figures = field(default_factory=Figures)
    slices: dict[datetime, Figures] = field(default_factory=dict)
    upstreams: defaultdict[tuple[str, str], Figures] = field(default_factory=lambda: defaultdict(Figures))
    cut_at: datetime | None = None  # Where a period with too many rows was made to begin.


def period_that_suits(now: datetime) -> Period:
    """Returns the shortest period that holds the last day's traffic or, after a quiet day, the latest there was."""
    first = Request.objects.filter(time__gte=USUAL_PERIOD.start(now)).aggregate(at=Min("time"))["at"]
    moment = first or HourlyTotal.objects.aggregate(at=Max("hour"))["at"]
    return shortest_reaching(moment, now) if moment else USUAL_PERIOD


def read_traffic(period: Period, deployment: str | None, now: datetime) -> Traffic:
    starts = _without_empty_past(period, period.slice_starts(now))
    traffic = Traffic(cut_at=None if period.is_from_totals else _cut(starts[0]))
    since = traffic.cut_at or starts[0]
    # A query for each slice walks the index, while grouping by a truncated time would call Python for each SQLite row.
    for start in (start for start in starts if start + period.step > since):
        traffic.slices[start] = Figures()
        for row in _groups(period, Selection(max(start, since), start + period.step, deployment=deployment)):
            group = Group(*row)
            for figures in (traffic.total, traffic.slices[start], traffic.upstreams[group.deployment, group.upstream]):
                figures.add(group)
    return traffic


def _without_empty_past(period: Period, starts: list[datetime]) -> list[datetime]:
    """A young gateway's charts begin with its first request."""
    first = (
        HourlyTotal.objects.aggregate(at=Min("hour"))
        if period.is_from_totals
        else Request.objects.aggregate(at=Min("time"))
    )["at"]
    lived = sum(start + period.step > first for start in starts) if first else 0
    return starts[-max(lived, MIN_SLICES) :]


def _cut(start: datetime) -> datetime | None:
    newest_first = Request.objects.filter(time__gte=start).order_by("-time").values_list("time", flat=True)
    return next(iter(newest_first[MAX_ROWS - 1 : MAX_ROWS]), None)


def _groups(period: Period, selection: Selection) -> QuerySet[Any, Any]:
    rows: QuerySet[Any]
    requests: Sum | Count
    if period.is_from_totals:
        rows, requests = HourlyTotal.objects.filter(selection.condition("hour")), Sum("requests")
    else:
        rows, requests = Request.objects.filter(selection.condition("time")), Count("time", filter=_RUNS_MODEL)
    return rows.values_list("deployment", "upstream", "outcome", "cause").annotate(
        sum_requests=requests,
        sum_input=Sum("input_tokens"),
        sum_read=Sum("cache_read_tokens"),
        sum_cost=MoneySum("cost"),
        sum_saved=MoneySum("saved"),
    )
