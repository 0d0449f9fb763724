"""What the home page shows to one user."""

from datetime import datetime
from typing import Any, NamedTuple

from django.contrib import messages
from django.db.models import Prefetch
from django.http import HttpRequest
from django.urls import reverse
from django.utils import timezone

from cachecore.routing.causes import Cause
from gateway.ledger.models import HourlyTotal
from gateway.ledger.rows import Outcome
from gateway.site.home.charts import Chart, Point, column_chart, round_levels
from gateway.site.home.periods import PERIODS, Period
from gateway.site.home.traffic import (
    MAX_ROWS,
    Figures,
    Traffic,
    UpstreamName,
    period_that_suits,
    read_latest,
    read_traffic,
)
from gateway.site.home.upstreams import read_fleet, upstream_tables
from gateway.site.templatetags.figures import dollars, percent
from models_config.models import ClientKey, Deployment, Upstream

MEANINGS = {
    Cause.NEW: "Most of the prompt had not been seen before, as on a first turn.",
    Cause.EXPIRED: "The prompt was known, but came back after its cache lifetime.",
    Cause.CHANGED: "An early part of the prompt changed, or a setting that splits the cache.",
    Cause.UNMARKED: "The provider caches only up to a marker, and it was missing or too early.",
    Cause.SHORT: "The prompt was below the provider's minimum for caching.",
    Cause.FORCED: "The client chose an upstream that did not have the prompt.",
    Cause.UNROUTED: "Pinning is off, Redis was down, or the pin ended too early.",
    Cause.FAILOVER: "Its warm upstream failed, had no room or was out of service.",
    Cause.SPREAD: "It was moved to even the load, or back to a lower tier.",
    Cause.PROVIDER: "It went to its warm upstream, and the provider missed all the same.",
}


class Miss(NamedTuple):
    cause: Cause
    meaning: str
    requests: int
    share: float


class FirstSteps(NamedTuple):
    has_deployment: bool
    has_key: bool
    has_answer: bool


def home_context(request: HttpRequest) -> dict[str, Any]:
    may = request.user.has_perm
    sees_traffic = may("ledger.view_request")
    sees_upstreams = may("models_config.view_deployment") or may("models_config.change_deployment")
    context: dict[str, Any] = {
        "steps": _steps_left() if may("models_config.add_deployment") else None,
        "gateway_url": request.build_absolute_uri("/").rstrip("/"),
    }
    if not (sees_traffic or sees_upstreams):
        return context

    now = timezone.now()
    names = list(Deployment.objects.values_list("name", flat=True))
    deployment = request.GET.get("deployment") or None
    if deployment and deployment not in names:
        messages.warning(request, f"There is no deployment named “{deployment[:200]}”. The page shows all of them.")
        deployment = None
    context |= {"deployment_names": names, "deployment": deployment}

    figures: dict[UpstreamName, Figures] = {}
    if sees_traffic:
        period = PERIODS.get(request.GET.get("period", "")) or period_that_suits(now)
        traffic = read_traffic(period, deployment, now)
        figures = traffic.upstreams
        context |= _traffic_context(traffic, period, deployment)
    if sees_upstreams and names:
        context |= _upstreams_context(figures, deployment, now)
    return context


def _steps_left() -> FirstSteps | None:
    """Returns None once every step is done."""
    steps = FirstSteps(
        Upstream.objects.exists(),
        ClientKey.objects.exists(),
        HourlyTotal.objects.filter(outcome=Outcome.ANSWERED).exists(),
    )
    return None if all(steps) else steps


def _misses_in(figures: Figures) -> list[Miss]:
    """Returns the causes of misses, the most frequent first."""
    total = figures.judged - figures.hits
    counts = sorted(((cause, figures.causes[cause]) for cause in MEANINGS), key=lambda each: -each[1])
    return [Miss(cause, MEANINGS[cause], count, count / total) for cause, count in counts if count]


def _traffic_context(traffic: Traffic, period: Period, deployment: str | None) -> dict[str, Any]:
    times = {"since": traffic.since, "before": traffic.until}
    query = {name: moment.replace(tzinfo=None).isoformat(" ") for name, moment in times.items()}
    outcomes = traffic.total.outcomes
    return {
        "periods": PERIODS.values(),
        "period": period,
        "total": traffic.total,
        "traffic": traffic,
        "requests_url": reverse("admin:ledger_request_changelist", query=query | {"deployment": deployment or ""}),
        "max_rows": MAX_ROWS,
        "unanswered": [(each, outcomes[each]) for each in Outcome if each != Outcome.ANSWERED and outcomes[each]],
        "uncounted": traffic.total.causes[Cause.UNKNOWN],
        "misses": _misses_in(traffic.total),
        "hit_chart": _hit_chart(traffic, period),
        "saved_chart": _saved_chart(traffic, period),
    }


def _upstreams_context(figures: dict[UpstreamName, Figures], deployment: str | None, now: datetime) -> dict[str, Any]:
    without_secrets = Upstream.objects.only("deployment", "name", "weight", "tier", "draining")
    deployments = Deployment.objects.only("name").prefetch_related(Prefetch("upstreams", without_secrets))
    fleet = read_fleet(now.timestamp())
    chosen = deployments.filter(name=deployment) if deployment else deployments
    tables = upstream_tables(chosen, fleet, figures, read_latest(deployment, now), now.timestamp())
    return {"tables": tables, "redis_is_down": not fleet}


def _hit_chart(traffic: Traffic, period: Period) -> Chart:
    points = [
        Point(
            f"{start:{period.time_format}}",
            each.hit_rate,
            f"{percent(each.hit_rate)}, {each.hits:,} of {each.judged:,}",
        )
        for start, each in traffic.slices.items()
    ]
    return column_chart(points, [0, 0.25, 0.5, 0.75, 1], percent)


def _saved_chart(traffic: Traffic, period: Period) -> Chart:
    points = [
        Point(
            f"{start:{period.time_format}}",
            float(each.routing_saved) if each.is_priced else None,
            f"{dollars(each.routing_saved)} saved, {dollars(each.cost)} spent",
        )
        for start, each in traffic.slices.items()
    ]
    levels = round_levels([point.value or 0 for point in points])
    return column_chart(points, levels, lambda level: dollars(level).removesuffix(".00"))
