"""A key's limits in effect and how much of each is used, read from the database for people."""

import time
from typing import NamedTuple

from django.db.models import Q
from django.utils import timezone

from gateway.ledger.limits import Amount, Payer, Tally
from gateway.ledger.models import Spend
from gateway.ledger.storing import buckets_in
from models_config.callers import RoleLimits
from models_config.models import ClientKey
from models_config.snapshot import Measure, Per, Period


class LimitInEffect(NamedTuple):
    role: str
    per: Per
    deployment: str  # It is empty for a budget, which covers all deployments.
    measure: Measure
    period: Period
    amount: Amount
    used: Amount  # Requests under way are left out. A limit per user shows the user who has used the most.
    user: str = ""


def limits_in_effect(key: ClientKey) -> list[LimitInEffect]:
    allowances = RoleLimits().allowances(frozenset(role.name for role in key.roles.all()))
    limits = {
        ("" if limit.measure == "cost" else deployment, limit): None
        for deployment, choices in sorted(allowances.items())
        for allowance in choices
        for limit in allowance
    }
    if not limits:
        return []
    holders = Q(holder__in=("", f"key:{key.pk}"))
    if any(limit.per == "user" for _, limit in limits):
        holders |= Q(holder__startswith="user:")
    buckets = list(buckets_in(Spend.objects.filter(holders, project=key.project, expires_at__gt=timezone.now())))
    tally, now = Tally(worker=""), time.time()
    tally.absorb(buckets)
    users = {bucket.meter.holder for bucket in buckets if bucket.meter.per == "user"}
    holders_per = {"project": {""}, "key": {f"key:{key.pk}"}, "user": users or {"user:"}}
    found = []
    for deployment, limit in limits:
        uses = ((tally.used(limit, Payer(key.project, each), deployment, now), each) for each in holders_per[limit.per])
        used, holder = max(uses)
        user = holder.removeprefix("user:") if limit.per == "user" and used else ""
        found.append(
            LimitInEffect(limit.role, limit.per, deployment, limit.measure, limit.period, limit.amount, used, user)
        )
    return found
