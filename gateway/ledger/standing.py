"""What keys have spent, their limits in effect and how much of each is used, for people."""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from django.db.models import Q, Sum

from gateway.ledger.limits import ALL_DEPLOYMENTS, DAY, Amount, Payer, Tally, calendar_period, gauge_of, payers_of_key
from gateway.ledger.models import HourlyTotal
from gateway.ledger.storing import buckets_where
from models_config.loading.callers import RoleLimits
from models_config.models import ClientKey
from models_config.snapshot import Allowance, Caller, Limit, Per, Period

_PERIODS: tuple[Period, ...] = ("day", "month")


class LimitInEffect(NamedTuple):
    limit: Limit
    deployment: str  # It is empty for a budget, which covers all deployments.
    used: Amount  # Requests under way are left out.
    payer: Payer  # Of several users, the one who has used the most.

    @property
    def percent(self) -> int:
        return int(100 * self.used / self.limit.amount) if self.limit.amount else 100


def describe_key(caller: Caller, payers: Mapping[Per, Payer], tally: Tally) -> dict[str, Any]:
    """The answer of `GET /v1/key`."""

    def described(limit: Limit, deployment: str, used: Amount, payer: Payer) -> dict[str, Any]:
        number = float if limit.measure == "cost" else int
        resets = tally.lifts_at(limit, payer, deployment, time.time())
        return {
            "role": limit.role,
            "per": limit.per,
            "deployment": deployment or None,
            "measure": limit.measure,
            "period": limit.period,
            "limit": number(limit.amount),
            "used": number(used),
            "resets_at": f"{datetime.fromtimestamp(resets, UTC):%Y-%m-%dT%H:%M:%SZ}",
        }

    spend = {period: float(_spent(payers["key"], period, tally)) for period in _PERIODS}
    limits = [described(*each) for each in _in_effect(_distinct_limits(caller.allowances), payers.values(), tally)]
    return {"project": caller.project, "label": caller.key_label, "spend": spend, "limits": limits}


def spend_of(keys: Iterable[ClientKey]) -> Iterator[tuple[ClientKey, Period, Amount, int]]:
    """With the count of requests whose cost is unknown, for which the spend has at most an estimate."""
    payers = {key: payers_of_key(key.project, key.pk)["key"] for key in keys}
    tally = stored_tally(payers.values())
    totals = HourlyTotal.objects.filter(key_id__in=[key.pk for key in payers], unpriced_requests__gt=0)
    for period in _PERIODS:
        since = datetime.fromtimestamp(calendar_period(period, time.time() // DAY)[0], UTC)
        unpriced = dict(totals.filter(hour__gte=since).values_list("key_id").annotate(Sum("unpriced_requests")))
        for key, payer in payers.items():
            yield key, period, _spent(payer, period, tally), unpriced.get(key.pk, 0)


def limits_in_effect(key: ClientKey) -> list[LimitInEffect]:
    allowances = RoleLimits().allowances(frozenset(role.name for role in key.roles.all()))
    limits = _distinct_limits(allowances)
    payers = {*payers_of_key(key.project, key.pk).values(), Payer(key.project, "user:")}
    holders = Q(holder__in=[payer.holder for payer in payers])
    if any(limit.per == "user" for _, limit in limits):
        holders |= Q(holder__startswith="user:")
    buckets = buckets_where(holders, project=key.project, deployment__in=allowances)
    payers |= {bucket.meter.payer for bucket in buckets}
    return list(_in_effect(limits, payers, Tally(buckets=buckets)))


def stored_tally(payers: Collection[Payer], deployments: Iterable[str] = ()) -> Tally:
    """What the payers have spent, and used on these deployments."""
    projects, holders = {payer.project for payer in payers}, {payer.holder for payer in payers}
    deployments = {ALL_DEPLOYMENTS, *deployments}
    return Tally(buckets=buckets_where(project__in=projects, holder__in=holders, deployment__in=deployments))


def _spent(payer: Payer, period: Period, tally: Tally) -> Amount:
    """In USD as budgets count it, so with estimates."""
    return tally.used(Limit("cost", period, 0), payer, ALL_DEPLOYMENTS, time.time())


def _in_effect(limits: list[tuple[str, Limit]], payers: Collection[Payer], tally: Tally) -> Iterator[LimitInEffect]:
    for deployment, limit in limits:
        uses = ((tally.used(limit, each, deployment, time.time()), each) for each in payers if each.per == limit.per)
        yield LimitInEffect(limit, deployment, *max(uses))


def _distinct_limits(allowances: Mapping[str, Iterable[Allowance]]) -> list[tuple[str, Limit]]:
    """Each with its deployment, which is empty for a budget."""
    found = (
        (gauge_of(deployment, limit.measure)[0], limit)
        for deployment, choices in sorted(allowances.items())
        for allowance in choices
        for limit in allowance
    )
    return list(dict.fromkeys(found))
