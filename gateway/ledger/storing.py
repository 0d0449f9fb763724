"""The ledger's queries for the request path. They run in a database thread."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import timedelta
from decimal import Decimal
from operator import attrgetter
from typing import Any

from django.conf import settings
from django.db import connection
from django.db.models import Q, QuerySet
from django.utils import timezone
from msgspec.structs import asdict, astuple

from gateway.db.journal import Section
from gateway.db.sql import insert, insert_columns
from gateway.interfaces.references import OWNER_SECONDS
from gateway.ledger.limits import Bucket, Meter
from gateway.ledger.models import GROUP, MONEY_COLUMNS, SUM_COLUMNS, HourlyTotal, Request, Spend, UnsettledResponse
from gateway.ledger.rows import BILLED_COLUMNS, MODEL_RUNS, REFRESH, RUNS_AND_REFRESHES, Estimate, Row
from models_config.snapshot import Per

_OF_ROWS = tuple(name for name in SUM_COLUMNS if name in Row.__struct_fields__)
_amounts_of = attrgetter(*_OF_ROWS)
_kind_of = attrgetter(*GROUP[1:], "operation", "estimated")
_ADDED = (*SUM_COLUMNS, "failed_attempts")


def store_rows(rows: list[Row]) -> None:
    """Call it in a transaction, so that rows and totals agree."""
    if rows:
        columns = dict(zip(Row.__struct_fields__, zip(*map(astuple, rows), strict=True), strict=True))
        # A row that two workers store at once must fail here, or its totals would count twice.
        insert_columns(Request, columns, None)
        add_to_totals(rows)


def add_to_totals(rows: Iterable[Row]) -> None:
    totals: dict[tuple[Any, ...], dict[str, Any]] = defaultdict(lambda: dict.fromkeys(_ADDED, 0))

    def sums_at(row: Row, deployment: str, upstream: str) -> dict[str, Any]:
        hour = row.time // 3600 * 3600
        sums = totals[hour, row.project, row.key_id or 0, deployment, upstream, row.outcome, row.cause]
        sums["key_label"] = row.key_label
        return sums

    alike: defaultdict[tuple[Any, ...], list[Row]] = defaultdict(list)
    for row in rows:
        if row.operation in RUNS_AND_REFRESHES or row.input_tokens is not None:
            alike[row.time // 3600, _kind_of(row)].append(row)
    for some in alike.values():
        last = some[-1]
        sums = sums_at(last, last.deployment, last.upstream)
        for name, amounts in zip(_OF_ROWS, zip(*map(_amounts_of, some), strict=True), strict=True):
            sums[name] += sum(filter(None, amounts))
        sums["requests"] += len(some) * (last.operation in MODEL_RUNS)
        sums["estimated_requests"] += len(some) * last.estimated
        for row in some:
            sums["unpriced_requests"] += row.cost is None and (row.estimated or row.input_tokens is not None)
            for billed in row.billed_elsewhere:  # An upstream's total must agree with its own invoice.
                there = sums_at(row, billed.deployment, billed.upstream)
                for name in BILLED_COLUMNS:
                    sums[name] -= getattr(billed, name) or 0
                    there[name] += getattr(billed, name) or 0
            if row.operation == REFRESH:  # Its failure counts against nobody.
                sums["refreshes"] += 1
                sums["refresh_cost"] += row.cost or 0
                continue
            for attempt in row.attempt_log:
                if attempt.has_failed:
                    deployment = attempt.deployment_in(row.deployment, row.fallback_from)
                    sums_at(row, deployment, attempt.upstream)["failed_attempts"] += 1
    # They are sorted, so that two workers lock them in the same order.
    lines = [dict(zip(GROUP, group, strict=True)) | totals[group] for group in sorted(totals)]
    insert(HourlyTotal, lines, f"({', '.join(GROUP)}) DO UPDATE SET {', '.join(map(_addition, _ADDED))}")


def _addition(name: str) -> str:
    if name in MONEY_COLUMNS and connection.vendor == "sqlite":
        return f"{name} = money_add(old.{name}, excluded.{name})"
    return f"{name} = old.{name} + excluded.{name}"


def store_estimates(estimates: list[Estimate]) -> None:
    insert(UnsettledResponse, [asdict(each) | {"expires_at": each.time + OWNER_SECONDS} for each in estimates])


def store_buckets(buckets: Iterable[Bucket]) -> None:
    """Takes them oldest first."""
    latest = {(bucket.meter, bucket.start, bucket.worker): bucket for bucket in buckets}
    now = _database_time() if latest else 0
    rows = [
        asdict(bucket.meter) | asdict(bucket) | {"written_at": now, "expires_at": bucket.expires}
        for bucket in latest.values()
    ]
    insert(
        Spend,
        rows,
        "(project, holder, deployment, measure, span, start, worker) DO UPDATE SET amount = excluded.amount, "
        "version = excluded.version, written_at = excluded.written_at WHERE excluded.version > old.version",
    )


def load_buckets(
    limited: Collection[tuple[str, Per]], written_since: float, own_worker: str
) -> tuple[list[Bucket], float]:
    """The other workers' buckets that limits per project, key or user need, and the time from which to ask next."""
    asked_at = _database_time()
    holders = Q(holder="") if all(per == "project" for _, per in limited) else Q()
    buckets = buckets_where(holders, ~Q(worker=own_worker), written_at__gte=written_since)
    return [each for each in buckets if (each.meter.project, each.meter.payer.per) in limited], asked_at


def buckets_where(*conditions: Q, **lookups: object) -> list[Bucket]:
    spends = Spend.objects.filter(*conditions, **lookups, expires_at__gt=timezone.now())
    values: Iterable[Any] = spends.values_list(*Bucket.__struct_fields__[1:], *Meter.__struct_fields__)
    return [Bucket(Meter(*meter), start, worker, amount, version) for start, worker, amount, version, *meter in values]


def claim_unsettled(digest: str) -> Estimate | None:
    """Gives a response's estimate to exactly one caller."""
    stored = UnsettledResponse.objects.filter(digest=digest)
    fields: Any = stored.values(*Estimate.__struct_fields__).first()
    if fields is None or not stored.delete()[0]:
        return None
    return Estimate(**fields | {"time": fields["time"].timestamp()})


def outdated_rows() -> list[QuerySet[Any]]:
    now = timezone.now()
    requests = Request.objects.filter(time__lt=now - timedelta(days=settings.LEDGER_RETENTION_DAYS))
    return [requests, *(model.objects.filter(expires_at__lt=now) for model in (Spend, UnsettledResponse))]


def _of_new_requests(rows: list[Any]) -> list[Any]:
    stored = Request.objects.only("pk").in_bulk([row.request_id for row in rows])
    return [row for row in rows if row.request_id not in stored]


def _database_time() -> float:
    """One clock for all nodes."""
    if connection.vendor == "sqlite":
        return time.time()
    with connection.cursor() as cursor:
        cursor.execute("SELECT extract(epoch FROM clock_timestamp())")
        return float(cursor.fetchone()[0])


def _buckets_from_version_1(buckets: list[Any]) -> list[Bucket]:
    return [Bucket(Meter(*meter), start, worker, Decimal(amount), n) for meter, start, worker, amount, n in buckets]


ROWS = Section("rows", Row, store_rows, _of_new_requests)
ESTIMATES = Section("estimates", Estimate, store_estimates, _of_new_requests)
BUCKETS = Section("buckets", Bucket, store_buckets, from_version_1=_buckets_from_version_1)
