"""What keys have spent, their limits in effect and how much of each is used, for people."""

import time
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NamedTuple

from django.db.models import Q, Sum

from gateway.ledger.limits import ALL_DEPLOYMENTS, Amount, Payer, Tally, gauge_of, payers_of_key
from gateway.ledger.models import HourlyTotal
from gateway.ledger.storing import buckets_where
from models_config.loading.callers import RoleLimits
from models_config.models import ClientKey
from models_config.snapshot import Allowance, Caller, Limit, Per


class Spent(NamedTuple):
    """In USD as budgets count it, so with estimates. Days and months are those of UTC."""

    day: Decimal
    month: Decimal

    @classmethod
    def by(cls, payer: Payer, tally: Tally) -> "Spent":
        periods = Limit("cost", "day", 0), Limit("cost", "month", 0)
        return cls(*(Decimal(tally.used(period, payer, ALL_DEPLOYMENTS, time.time())) for period in periods))


class LimitInEffect(NamedTuple):
    limit: Limit
    deployment: str  # It is empty for a budget, which covers all deployments.
    used: Amount  # Requests under way are left out. A limit per user shows the user who has used the most.
    user: str = ""


def describe_key(caller: Caller, payers: Mapping[Per, Payer], tally: Tally, now: float) -> dict[str, Any]:
    """The answer of `GET /v1/key`."""

    def described(deployment: str, limit: Limit) -> dict[str, Any]:
        use, number = (limit, payers[limit.per], deployment, now), float if limit.measure == "cost" else int
        return {
            "role": limit.role,
            "per": limit.per,
            "deployment": deployment or None,
            "measure": limit.measure,
            "period": limit.period,
            "limit": number(limit.amount),
            "used": number(tally.used(*use)),
            "resets_at": f"{datetime.fromtimestamp(tally.lifts_at(*use), UTC):%Y-%m-%dT%H:%M:%SZ}",
        }

    return {
        "project": caller.project,
        "label": caller.key_label,
        "spend": {period: float(usd) for period, usd in Spent.by(payers["key"], tally)._asdict().items()},
        "limits": [described(*each) for each in _distinct_limits(caller.allowances)],
    }


def spend_of(keys: Iterable[ClientKey]) -> dict[int, Spent]:
    """By the key's id, in one query for a page of keys."""
    payers = {key.pk: payers_of_key(key.project, key.pk)["key"] for key in keys}
    tally = stored_tally(payers.values())
    return {pk: Spent.by(payer, tally) for pk, payer in payers.items()}


def unpriced_requests_of(keys: Iterable[ClientKey], since: datetime) -> dict[int, int]:
    """By the key's id. Their cost is unknown, so a key's spend has at most an estimate for them."""
    totals = HourlyTotal.objects.filter(hour__gte=since, key_id__in=[key.pk for key in keys], unpriced_requests__gt=0)
    return dict(totals.values_list("key_id").annotate(Sum("unpriced_requests")))


def limits_in_effect(key: ClientKey) -> list[LimitInEffect]:
    allowances = RoleLimits().allowances(frozenset(role.name for role in key.roles.all()))
    limits, own = _distinct_limits(allowances), payers_of_key(key.project, key.pk)
    holders = Q(holder__in=[payer.holder for payer in own.values()])
    if any(limit.per == "user" for _, limit in limits):
        holders |= Q(holder__startswith="user:")
    buckets, now = buckets_where(holders, project=key.project, deployment__in=allowances), time.time()
    users = {Payer(key.project, bucket.meter.holder) for bucket in buckets if bucket.meter.per == "user"}
    tally, found = Tally(buckets=buckets), []
    for deployment, limit in limits:
        payers = users if limit.per == "user" else [own[limit.per]]
        used, holder = max(
            ((tally.used(limit, each, deployment, now), each.holder) for each in payers), default=(0, "")
        )
        user = holder.removeprefix("user:") if limit.per == "user" and used else ""
        found.append(LimitInEffect(limit, deployment, used, user))
    return found


def stored_tally(payers: Collection[Payer], deployments: Iterable[str] = ()) -> Tally:
    """What the payers have spent, and used on these deployments."""
    projects, holders = {payer.project for payer in payers}, {payer.holder for payer in payers}
    deployments = {ALL_DEPLOYMENTS, *deployments}
    return Tally(buckets=buckets_where(project__in=projects, holder__in=holders, deployment__in=deployments))


def _distinct_limits(allowances: Mapping[str, Iterable[Allowance]]) -> list[tuple[str, Limit]]:
    """Each with its deployment, which is empty for a budget."""
    found = (
        (gauge_of(deployment, limit.measure)[0], limit)
        for deployment, choices in sorted(allowances.items())
        for allowance in choices
        for limit in allowance
    )
    return list(dict.fromkeys(found))
