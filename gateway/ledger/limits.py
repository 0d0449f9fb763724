"""What each project has used, against its limits. Pure.

Every worker counts into buckets of its own and reads the others', so counts are never contended, and writing one twice
does no harm. Minutes and hours roll; days, weeks and months are those of the UTC calendar.
"""

import math
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

import msgspec

from models_config.snapshot import Caller, Limit, Measure, Period

DAY = 86_400
ALL_DEPLOYMENTS = ""

_ROLLING_SPANS: dict[Measure, int] = {"tokens": 1, "cost": 1, "requests": 60}
_ROLLING_SECONDS: dict[Period, int] = {"minute": 60, "hour": 3600}


class Meter(msgspec.Struct, frozen=True, order=True, gc=False):
    project: str
    deployment: str  # Cost is counted over ALL_DEPLOYMENTS.
    measure: Measure
    span: int  # The seconds that one bucket covers.
    holder: str = ""


class Bucket(msgspec.Struct, frozen=True, order=True, gc=False):
    meter: Meter
    start: int
    worker: str
    amount: Decimal
    version: int  # Rises with each change, so that a late write cannot undo a newer one.

    @property
    def expires(self) -> int:
        return self.start + (32 if self.meter.span == DAY else 61) * self.meter.span


class Excess(NamedTuple):
    limit: Limit
    retry_after: int


class Tally:
    def __init__(self, worker: str) -> None:
        self.worker = worker
        self._meters: dict[Meter, dict[tuple[int, str], Bucket]] = {}

    def add(self, project: str, deployment: str, measure: Measure, amount: int | Decimal, at: float) -> list[Bucket]:
        """Returns the changed buckets, to be stored."""
        changed = []
        for span in (_ROLLING_SPANS[measure], DAY):
            meter = Meter(project, ALL_DEPLOYMENTS if measure == "cost" else deployment, measure, span)
            buckets, start = self._meters.setdefault(meter, {}), int(at // span) * span
            old = buckets.get((start, self.worker))
            total, version = (old.amount + amount, old.version + 1) if old else (Decimal(amount), 1)
            buckets[start, self.worker] = new = Bucket(meter, start, self.worker, total, version)
            changed.append(new)
        return changed

    def absorb(self, from_other_workers: Iterable[Bucket]) -> None:
        for bucket in from_other_workers:
            self._meters.setdefault(bucket.meter, {})[bucket.start, bucket.worker] = bucket

    def forget_expired(self, now: float) -> None:
        for meter, buckets in list(self._meters.items()):
            self._meters[meter] = {key: bucket for key, bucket in buckets.items() if bucket.expires > now}
            if not self._meters[meter]:
                del self._meters[meter]

    def excess(self, caller: Caller, deployment: str, now: float) -> Excess | None:
        """Of the limits that are reached, the one that lifts last. A limit of zero never does."""
        limits = caller.cost_limits + caller.deployment_limits.get(deployment, ())
        reached = [
            Excess(limit, max(math.ceil(lifts - now), 1))
            for limit in limits
            if (lifts := self._lifts_at(limit, caller.project, deployment, now)) is not None
        ]
        return max(reached, key=lambda each: (not each.limit.amount, each.retry_after), default=None)

    def _lifts_at(self, limit: Limit, project: str, deployment: str, now: float) -> float | None:
        measure, period, allowed = limit
        window = _ROLLING_SECONDS.get(period)
        span = _ROLLING_SPANS[measure] if window else DAY
        since, until = (now - window - span, now) if window else _calendar_period(period, now)
        meter = Meter(project, ALL_DEPLOYMENTS if measure == "cost" else deployment, measure, span)
        counted = [bucket for bucket in self._meters.get(meter, {}).values() if bucket.start >= since]
        used = sum(bucket.amount for bucket in counted)
        if used < allowed:
            return None
        if window:
            for bucket in sorted(counted, key=lambda each: each.start):
                used -= bucket.amount
                if used < allowed:
                    return bucket.start + span + window
        return until


def _calendar_period(period: Period, now: float) -> tuple[float, float]:
    start = datetime.fromtimestamp(now // DAY * DAY, UTC)
    if period == "month":
        start = start.replace(day=1)
        return start.timestamp(), (start + timedelta(days=31)).replace(day=1).timestamp()
    if period == "week":
        start -= timedelta(days=start.weekday())
    return start.timestamp(), start.timestamp() + DAY * (7 if period == "week" else 1)
