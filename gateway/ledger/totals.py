"""What a total is: its columns, and what a row adds to each, in Python and in SQL."""

from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter
from typing import Any

from django.db import connection
from django.db.models import Aggregate, Case, Count, Q, Sum, When

from gateway.db.sql import insert
from gateway.ledger.models import GROUP, MONEY_COLUMNS, SUM_COLUMNS, HourlyTotal
from gateway.ledger.money import MoneySum
from gateway.ledger.rows import BILLED_COLUMNS, MODEL_RUNS, REFRESH, Row

IS_REQUEST = Q(operation__in=sorted(MODEL_RUNS))
IS_REFRESH = Q(operation=REFRESH)
IS_TOTALLED = IS_REQUEST | IS_REFRESH | Q(input_tokens__isnull=False)  # A retrieval may settle a response.
IS_UNPRICED = Q(cost__isnull=True) & (Q(estimated=True) | Q(input_tokens__isnull=False))
_COUNTED = {
    "requests": IS_REQUEST,
    "estimated_requests": Q(estimated=True),
    "unpriced_requests": IS_UNPRICED,
    "refreshes": IS_REFRESH,
}
_OF_ROWS = tuple(name for name in SUM_COLUMNS if name in Row.__struct_fields__)
_amounts_of = attrgetter(*_OF_ROWS)
_kind_of = attrgetter(*GROUP[1:], "operation", "estimated")
_ADDED = (*SUM_COLUMNS, "failed_attempts")


def sum_of_totals(name: str) -> Aggregate:
    return MoneySum(name) if name in MONEY_COLUMNS else Sum(name, default=0)


def sum_of_rows(name: str) -> Aggregate:
    if name in _COUNTED:
        return Count("time", filter=_COUNTED[name])
    return MoneySum(Case(When(IS_REFRESH, "cost"))) if name == "refresh_cost" else sum_of_totals(name)


def add_to_totals(rows: Iterable[Row]) -> None:
    totals: dict[tuple[Any, ...], dict[str, Any]] = defaultdict(lambda: dict.fromkeys(_ADDED, 0))

    def sums_at(row: Row, deployment: str, upstream: str) -> dict[str, Any]:
        hour = row.time // 3600 * 3600
        sums = totals[hour, row.project, row.key_id or 0, deployment, upstream, row.outcome, row.cause]
        sums["key_label"] = row.key_label
        return sums

    alike: defaultdict[tuple[Any, ...], list[Row]] = defaultdict(list)
    for row in rows:
        if row.operation in MODEL_RUNS or row.operation == REFRESH or row.input_tokens is not None:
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
