"""What projects, keys and users have used, against their limits. Pure.

Every worker counts into buckets of its own and reads the others', so counts are never contended, and writing one twice
does no harm. Minutes and hours roll; days, weeks and months are those of the UTC calendar.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

import msgspec

from gateway.interfaces.errors import ProxyError, quoted, rate_limited
from gateway.ledger.money import plain
from models_config.snapshot import Allowance, Caller, Limit, Measure, Per, Period

DAY = 86_400
ALL_DEPLOYMENTS = ""
MAX_HOLDERS = 100_000  # Of one project. Further users share the count of the requests that name none.
UNDER_WAY_RETRY_SECONDS = 5

Amount = int | Decimal
Gauge = tuple[str, Measure]  # A deployment, and what is counted on it.
Amounts = Mapping[Gauge, Amount]
COST: Gauge = ALL_DEPLOYMENTS, "cost"

_ROLLING_SPANS: dict[Measure, int] = {"tokens": 1, "cost": 1, "requests": 60}
_ROLLING_SECONDS: dict[Period, int] = {"minute": 60, "hour": 3600}
_FORGET_STEP = 60


class Payer(NamedTuple):
    """A project, or one of its keys or users."""

    project: str
    holder: str = ""  # It is "key:ID" or "user:NAME", and empty for the whole project.

    @property
    def per(self) -> str:
        return self.holder.partition(":")[0] or "project"

    @property
    def name(self) -> str:
        return self.holder.partition(":")[2]


UnderWay = Mapping[Payer, Amounts]  # The estimates of requests that have not ended.


class Meter(msgspec.Struct, frozen=True, order=True, gc=False):
    project: str
    deployment: str
    measure: Measure
    span: int  # The seconds that one bucket covers.
    holder: str = ""

    @property
    def payer(self) -> Payer:
        return Payer(self.project, self.holder)


class Bucket(msgspec.Struct, frozen=True, order=True, gc=False):
    meter: Meter
    start: int
    worker: str
    amount: Decimal
    version: int  # It rises with each change, so that a late write cannot undo a newer one.

    @property
    def expires(self) -> int:
        return self.start + (32 if self.meter.span == DAY else 61) * self.meter.span


class Applicant(msgspec.Struct):
    """Whose limits a request counts against, and on which deployment. It needs room in one of the allowances."""

    payers: Mapping[Per, Payer]
    deployment: str
    allowances: Sequence[Allowance]


class Excess(NamedTuple):
    limit: Limit
    retry_after: int
    is_provisional: bool = False  # The limit is reached only with the estimates of requests under way.

    def error(self, project: str, deployment: str) -> ProxyError:
        measure, period, amount, per, _ = self.limit
        scope = "all deployments" if measure == "cost" else quoted(deployment)
        limit = f"${plain(Decimal(amount))} per {period}" if measure == "cost" else f"{amount} {measure} per {period}"
        if not amount:
            return ProxyError(403, "permission_denied", f"This key's role allows {limit} on {scope}.")
        payer = f"Project {quoted(project)}" if per == "project" else f"This {per}"
        message = f"{payer} has reached its {measure} limit of {limit} on {scope}"
        if self.is_provisional:
            message += ", if its requests under way are counted by an estimate. Try again when some have ended."
            headers = {"retry-after": str(self.retry_after), "x-should-retry": "true"}
            return ProxyError(429, "rate_limit_exceeded", message, headers)
        # Codex sleeps out any Retry-After in silence, unless it sees OpenAI's code for a spent budget.
        code = "rate_limit_exceeded" if period == "minute" else "insufficient_quota"
        return rate_limited(code, f"{message}.", self.retry_after, is_long=period != "minute")


def gauge_of(deployment: str, measure: Measure) -> Gauge:
    return COST if measure == "cost" else (deployment, measure)


class Tally:
    def __init__(self, worker: str = "", buckets: Iterable[Bucket] = ()) -> None:
        self.worker = worker
        self._meters: dict[Meter, dict[tuple[int, str], Bucket]] = {}
        self._holders: defaultdict[str, dict[str, set[Meter]]] = defaultdict(dict)  # Each project's, with their meters.
        self._expiring: defaultdict[int, list[Bucket]] = defaultdict(list)  # By the step in which they expire.
        self._changed: dict[tuple[Meter, int], Bucket] = {}
        # What is added within one second is summed first, and reaches the buckets only when something reads them.
        self._second, self._sums = 0, defaultdict[tuple[Payer, Gauge, bool], Amount](int)
        self.absorb(buckets)

    def payers(self, caller: Caller, user: str) -> Mapping[Per, Payer]:
        """A user is counted only where a limit asks for it, because clients choose those names."""
        payers = payers_of_key(caller.project, caller.key_id)
        if "user" not in caller.limited_per:
            return payers
        holders, named = self._holders[caller.project], f"user:{user}"
        has_room = named in holders or len(holders) < MAX_HOLDERS
        return {**payers, "user": Payer(caller.project, named if has_room else "user:")}

    def add(self, payer: Payer, amounts: Amounts, at: float, *, rolls: bool = True) -> None:
        """Unless they roll, the amounts count only for whole days."""
        if int(at) != self._second:
            self._enter_sums()
            self._second = int(at)
        for gauge, amount in amounts.items():
            self._sums[payer, gauge, rolls] += amount

    def take_changed(self) -> list[Bucket]:
        """The buckets that were added to since the last call, to be stored."""
        self._enter_sums()
        changed, self._changed = self._changed, {}
        return list(changed.values())

    def absorb(self, from_other_workers: Iterable[Bucket]) -> None:
        """A bucket may come by two ways, and so out of order."""
        for bucket in from_other_workers:
            old = self._meters.get(bucket.meter, {}).get((bucket.start, bucket.worker))
            if old is None:
                self._open(bucket)
            elif old.version < bucket.version:
                self._meters[bucket.meter][bucket.start, bucket.worker] = bucket

    def own_buckets(self, payer: Payer, since: float, until: float) -> list[Bucket]:
        """This worker's buckets for a payer that cover these few seconds."""
        self._enter_sums()
        return [
            bucket
            for meter in self._holders[payer.project].get(payer.holder, ())
            for start in range(int(since // meter.span) * meter.span, int(until) + 1, meter.span)
            if (bucket := self._meters[meter].get((start, self.worker)))
        ]

    def forget_expired(self, now: float) -> None:
        for step in [step for step in self._expiring if step * _FORGET_STEP <= now]:
            for bucket in self._expiring.pop(step):
                meter, holders = bucket.meter, self._holders[bucket.meter.project]
                del self._meters[meter][bucket.start, bucket.worker]
                if not self._meters[meter]:
                    del self._meters[meter]
                    holders[meter.holder].remove(meter)
                if not holders[meter.holder]:
                    del holders[meter.holder]

    def used(self, limit: Limit, payer: Payer, deployment: str, now: float) -> Amount:
        return sum([bucket.amount for bucket in self._counted(limit, payer, deployment, now)])

    def lifts_at(self, limit: Limit, payer: Payer, deployment: str, now: float, below: Amount = 0) -> float:
        """When the present use will have fallen below this amount, or to nothing."""
        if not (window := _ROLLING_SECONDS.get(limit.period)):
            return calendar_period(limit.period, now // DAY)[1]
        used = self.used(limit, payer, deployment, now)
        for bucket in sorted(self._counted(limit, payer, deployment, now)):
            used -= bucket.amount
            if used < below or not used:
                return bucket.start + bucket.meter.span + window
        return now

    def budget_left(self, applicant: Applicant, now: float) -> Amount | None:
        """What can be spent until no allowance has room. It is None if one of them has no budget."""
        payers, rests = applicant.payers, []
        for allowance in applicant.allowances:
            if not (budgets := [limit for limit in allowance if limit.measure == "cost"]):
                return None
            rests.append(min(each.amount - self.used(each, payers[each.per], ALL_DEPLOYMENTS, now) for each in budgets))
        return max(0, *rests) if rests else None

    def excess(self, applicant: Applicant, now: float, *under_way: UnderWay) -> Excess | None:
        """None if an allowance has room in all its limits. Else the limit that holds up the first one to have room."""
        deployment, obstacles = applicant.deployment, []
        for allowance in applicant.allowances:
            reached = []
            for limit in allowance:
                payer, gauge = applicant.payers[limit.per], gauge_of(deployment, limit.measure)
                if (room := limit.amount - self.used(limit, payer, deployment, now)) <= 0:
                    wait = self.lifts_at(limit, payer, deployment, now, below=limit.amount) - now
                    reached.append(Excess(limit, max(math.ceil(wait), 1)))
                elif room <= sum(each[payer].get(gauge, 0) for each in under_way if payer in each):
                    reached.append(Excess(limit, UNDER_WAY_RETRY_SECONDS, is_provisional=True))
            if not reached:
                return None
            obstacles.append(max(reached, key=_severity))
        return min(obstacles, key=_severity, default=None)

    def _counted(self, limit: Limit, payer: Payer, deployment: str, now: float) -> list[Bucket]:
        window = _ROLLING_SECONDS.get(limit.period)
        span = _ROLLING_SPANS[limit.measure] if window else DAY
        since = now - window - span if window else calendar_period(limit.period, now // DAY)[0]
        if amount := self._sums.pop((payer, gauge := gauge_of(deployment, limit.measure), True), 0):
            self._enter(payer, gauge, True, amount)
        buckets = self._meters.get(Meter(payer.project, *gauge, span, payer.holder), {})
        return [bucket for bucket in buckets.values() if bucket.start >= since]

    def _enter_sums(self) -> None:
        for key, amount in self._sums.items():
            if amount:
                self._enter(*key, amount)
        self._sums.clear()

    def _enter(self, payer: Payer, gauge: Gauge, rolls: bool, amount: Amount) -> None:
        for span in (_ROLLING_SPANS[gauge[1]], DAY) if rolls else (DAY,):
            meter, start = Meter(payer.project, *gauge, span, payer.holder), self._second // span * span
            if (buckets := self._meters.get(meter)) and (old := buckets.get(slot := (start, self.worker))):
                new = buckets[slot] = Bucket(meter, *slot, old.amount + amount, old.version + 1)
            else:
                self._open(new := Bucket(meter, start, self.worker, Decimal(amount), 1))
            self._changed[meter, start] = new

    def _open(self, bucket: Bucket) -> None:
        meter = bucket.meter
        self._holders[meter.project].setdefault(meter.holder, set()).add(meter)
        self._meters.setdefault(meter, {})[bucket.start, bucket.worker] = bucket
        self._expiring[math.ceil(bucket.expires / _FORGET_STEP)].append(bucket)


@lru_cache(maxsize=4096)
def payers_of_key(project: str, key_id: int | None) -> Mapping[Per, Payer]:
    return {"project": Payer(project), "key": Payer(project, f"key:{key_id}")}


def _severity(excess: Excess) -> tuple[bool, bool, int]:
    """A limit of zero never lifts."""
    return not excess.limit.amount, not excess.is_provisional, excess.retry_after


@lru_cache(maxsize=8)
def calendar_period(period: Period, day: float) -> tuple[float, float]:
    """Days are counted from 1970."""
    start = datetime.fromtimestamp(day * DAY, UTC)
    if period == "month":
        start = start.replace(day=1)
        return start.timestamp(), (start + timedelta(days=31)).replace(day=1).timestamp()
    if period == "week":
        start -= timedelta(days=start.weekday())
    return start.timestamp(), start.timestamp() + DAY * (7 if period == "week" else 1)
