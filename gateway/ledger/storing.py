"""The ledger's queries for the request path. They run in a database thread."""

import time
from collections.abc import Collection, Iterable
from datetime import timedelta
from decimal import Decimal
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
from gateway.ledger.models import Request, Spend, UnsettledResponse
from gateway.ledger.rows import Estimate, Row
from gateway.ledger.totals import add_to_totals
from models_config.snapshot import Per


def store_rows(rows: list[Row]) -> None:
    """Call it in a transaction, so that rows and totals agree."""
    if rows:
        columns = dict(zip(Row.__struct_fields__, zip(*map(astuple, rows), strict=True), strict=True))
        # A row that two workers store at once must fail here, or its totals would count twice.
        insert_columns(Request, columns, None)
        add_to_totals(rows)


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
