"""What the home page shows to one user."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

from django.contrib import messages
from django.db.models import Prefetch
from django.http import HttpRequest
from django.urls import reverse
from django.utils import timezone

from cachecore.routing.causes import Cause
from gateway.ledger.models import HourlyTotal
from gateway.ledger.reports import MISSES
from gateway.ledger.rows import Outcome
from gateway.site.home.traffic import MAX_ROWS, PERIODS, Figures, Traffic, period_that_suits
from gateway.site.home.upstreams import read_fleet, upstream_rows
from models_config.models import ClientKey, Deployment, Upstream

LEFT, RIGHT, TOP, BOTTOM = 54, 472, 10, 146  # A chart's plot, in the view box of templates/site/chart.html.
COLUMN_SHARE = 0.78
MAX_GRID_STEPS = 4
MAX_TIME_LABELS = 4
MAX_LOSSES = 4
TELLING_SHARE = Decimal("0.01")  # A setting that would save less of a loss is not worth a mention.
# Each has the cause that it helps, the setting, the deployment's field and value, and the total that it would save.
REMEDIES = (
    (Cause.EXPIRED, "keepWarm", "keep_warm", "auto", "keep_warm_would_save"),
    (Cause.EXPIRED, "cacheTtl", "cache_ttl", "1h", "long_ttl_would_save"),
    (Cause.UNMARKED, "cacheMarkers", "cache_markers", "auto", "markers_would_save"),
)


def home_context(request: HttpRequest) -> dict[str, Any]:
    may, now, traffic = request.user.has_perm, timezone.now(), None
    sees_traffic = may("ledger.view_request")
    sees_upstreams = may("models_config.view_deployment") or may("models_config.change_deployment")
    context: dict[str, Any] = {"gateway_url": request.build_absolute_uri("/").rstrip("/")}
    if may("models_config.add_deployment"):
        answers = HourlyTotal.objects.filter(outcome=Outcome.ANSWERED)
        done = {"deployment": Upstream.objects.exists(), "key": ClientKey.objects.exists(), "answer": answers.exists()}
        context["steps"] = None if all(done.values()) else done
    if not (sees_traffic or sees_upstreams):
        return context

    names = list(Deployment.objects.values_list("name", flat=True))
    if sees_traffic:  # A deleted deployment can be chosen for as long as a period has its requests.
        used = HourlyTotal.objects.filter(hour__gte=PERIODS["30d"].start(now)).exclude(deployment="")
        names = sorted({*names, *used.values_list("deployment", flat=True).distinct()})
    deployment = request.GET.get("deployment") or None
    if deployment and deployment not in names:
        messages.warning(request, f"There is no deployment named “{deployment[:200]}”. The page shows all of them.")
        deployment = None
    context |= {"deployment_names": names, "deployment": deployment}

    if sees_traffic:
        name = asked if (asked := request.GET.get("period", "")) in PERIODS else period_that_suits(now)
        traffic = Traffic(PERIODS[name], deployment, now)
        context |= {"periods": PERIODS, "period_name": name, "period": traffic.period} | _traffic_context(traffic)
    if sees_upstreams and names:
        without_secrets = Upstream.objects.only("deployment", "name", "weight", "tier", "draining")
        deployments = Deployment.objects.only("name").prefetch_related(Prefetch("upstreams", without_secrets))
        fleet, latest = read_fleet(now.timestamp()), Traffic(PERIODS["5m"], deployment, now, ["requests"])
        chosen = deployments.filter(name=deployment) if deployment else deployments
        tables = [(each, upstream_rows(each, fleet, traffic or latest, latest, now.timestamp())) for each in chosen]
        context |= {"tables": tables, "redis_is_down": not fleet}
    return context


def _traffic_context(traffic: Traffic) -> dict[str, Any]:
    total, times = traffic.total, {"since": traffic.since, "before": traffic.until}
    query = {name: moment.replace(tzinfo=None).isoformat(" ") for name, moment in times.items()}
    misses = [(cause, count) for cause, count in total.causes.most_common() if cause in MISSES]
    slices = traffic.slices()
    savings = [float(each.saving) if each.sums["cost"] or each.saving else None for each in slices.values()]
    return {
        "hit_chart": _chart(slices, [each.hit_rate for each in slices.values()], [0, 0.25, 0.5, 0.75, 1]),
        "saved_chart": _chart(slices, savings, _round_levels([saving or 0 for saving in savings])),
        "total": total,
        "traffic": traffic,
        "period_url": reverse("admin:ledger_request_changelist", query=query),
        "losses": _largest_losses(traffic),
        "max_rows": MAX_ROWS,
        "unanswered": [(each, count) for each in Outcome if each != "answered" and (count := total.outcomes[each])],
        "misses": [(cause, count, count / (total.judged - total.causes[Cause.HIT])) for cause, count in misses],
    }


def _largest_losses(traffic: Traffic) -> list[dict[str, Any]]:
    """Each with what the settings that are off would have saved of it, the best first."""
    losses = []
    for (name, cause), figures in traffic.causes.items():
        # New prompts make the writes, and any later request may be the one that reads them.
        amount = traffic.deployments[name].sums["unread_writes"] if cause == Cause.NEW else figures.sums["lost"]
        if amount > 0:
            losses.append({"amount": amount, "deployment": name, "cause": cause, "requests": figures.sums["requests"]})
    losses = sorted(losses, key=lambda loss: -loss["amount"])[:MAX_LOSSES]
    for loss in losses:
        sums = traffic.deployments[loss["deployment"]].sums
        settings = loss["settings"] = Deployment.objects.filter(name=loss["deployment"]).first()
        remedies = (
            (min(sums[column], loss["amount"]), f"{setting}: {value}")
            for cause, setting, field, value, column in REMEDIES
            if cause == loss["cause"] and getattr(settings, field, "") != value
        )
        loss["remedies"] = sorted((each for each in remedies if each[0] > loss["amount"] * TELLING_SHARE), reverse=True)
    return losses


def _chart(slices: Mapping[datetime, Figures], values: Sequence[float | None], levels: Sequence[float]) -> object:
    """`levels` are the grid's values, in ascending order. A slice without a value leaves a gap."""
    slot, stride, columns = (RIGHT - LEFT) / len(slices), math.ceil(len(slices) / MAX_TIME_LABELS), []

    def y(value: float) -> float:
        return BOTTOM - (value - levels[0]) / (levels[-1] - levels[0]) * (BOTTOM - TOP)

    for index, ((time, figures), value) in enumerate(zip(slices.items(), values, strict=True)):
        if value is not None:
            height = max(abs(y(value) - y(0)), 1)  # A zero is drawn thin, so that it differs from a gap.
            x, top = LEFT + slot * (index + (1 - COLUMN_SHARE) / 2), y(0) if value < 0 else y(0) - height
            columns.append({"x": x, "y": top, "height": height, "value": value, "time": time, "figures": figures})
    times = [(LEFT + slot * (index + 0.5), time) for index, time in enumerate(slices)]
    grid, times = [(y(level), level) for level in levels], times[: len(times) - stride // 3 : stride]
    return {
        "left": LEFT,
        "right": RIGHT,
        "width": slot * COLUMN_SHARE,
        "columns": columns,
        "grid": grid,
        "times": times,
    }


def _round_levels(values: Sequence[float]) -> list[float]:
    """Multiples of 1, 2 or 5 times a power of ten that span zero and all the values."""
    low, high = min(0, *values), max(0, *values)
    if low == high:
        return [0, 1]
    rough = (high - low) / MAX_GRID_STEPS
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    return [step * count for count in range(math.floor(low / step), math.ceil(high / step) + 1)]
