"""Prometheus metrics. With several workers the counters live in files under PROMETHEUS_MULTIPROC_DIR and are summed."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector

from cachecore.routing.fleet import Fleet
from cachecore.store.link import RedisState
from gateway.ledger.rows import REFRESH, Row
from models_config.snapshot import Snapshot

disable_created_metrics()  # type: ignore[no-untyped-call]
registry = CollectorRegistry()


def _counter(name: str, description: str, *labels: str) -> Callable[..., Counter]:
    """Finds the counter for the labels' values. The library's own look-up checks them each time."""
    return cache(Counter(f"warmgate_{name}", description, ["deployment", *labels], registry=registry).labels)


_requests = _counter("requests", "Authenticated requests.", "interface", "upstream", "status", "route", "cause")
_tokens = _counter("tokens", "Reported tokens. Input includes cache reads and writes.", "project", "kind")
_cost = _counter("cost_usd", "What the requests cost.", "project")
# A request's saving can be negative, and a counter cannot fall.
_saved = _counter("saved_usd", "Saved by requests that caching made cheaper.", "project")
_surcharge = _counter("cache_surcharge_usd", "Paid extra by requests that mostly wrote a cache.", "project")
_routing_saved = _counter("routing_saved_usd", "Saved by requests that routing made cheaper.", "project")
_routing_lost = _counter("routing_lost_usd", "Paid extra by requests that routing made dearer.", "project")
_lost = _counter("lost_usd", "What misses cost beyond reading the prefix that was known.", "project", "cause")
_refreshes = _counter("refreshes", "Calls that kept a cache warm. They are no requests.", "upstream", "status")
_failed_attempts = _counter("failed_attempts", "Calls to an upstream that failed.", "upstream", "verdict")
dropped = Counter("warmgate_dropped", "What could not be kept.", ["kind"], registry=registry)
_first_byte_histogram = Histogram(
    "warmgate_first_byte_seconds",
    "From a request's arrival to the start of its answer.",
    ["deployment"],
    buckets=(0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 30, 60, 300),
    registry=registry,
)
_first_byte = cache(_first_byte_histogram.labels)
_TOKEN_KINDS = ("input", "cache_read", "cache_write", "output")
_amounts_of = attrgetter(*(f"{kind}_tokens" for kind in _TOKEN_KINDS), "cost", "saved", "routing_saved", "lost")


def observe(rows: Iterable[Row]) -> None:
    """Every label is a configured name or one of a few words. `row.model` is neither, if a pattern served it."""
    alike = defaultdict(list)
    for row in rows:
        alike[row.deployment, row.project, row.interface, row.upstream, row.status, row.route, row.cause].append(row)
        if row.first_byte_ms is not None:
            _first_byte(row.deployment).observe(row.first_byte_ms / 1000)
        for attempt in row.attempt_log:
            if attempt.verdict and row.cause != REFRESH:
                tried = attempt.deployment_in(row.deployment, row.fallback_from)
                _failed_attempts(tried, attempt.upstream, attempt.verdict).inc()
    for (deployment, project, interface, upstream, status, route, cause), some in alike.items():
        if cause == REFRESH:
            _refreshes(deployment, upstream, status).inc(len(some))
        else:
            _requests(deployment, interface, upstream, status, route, cause).inc(len(some))
        *tokens, costs, saved, routing_saved, lost = zip(*map(_amounts_of, some), strict=True)
        for kind, counts in zip(_TOKEN_KINDS, tokens, strict=True):
            _add(_tokens, (deployment, project, kind), counts)
        _add(_cost, (deployment, project), costs)
        _add(_lost, (deployment, project, cause), lost)
        for amounts, gains, losses in ((saved, _saved, _surcharge), (routing_saved, _routing_saved, _routing_lost)):
            _add(gains, (deployment, project), [amount for amount in amounts if amount and amount > 0])
            _add(losses, (deployment, project), [amount for amount in amounts if amount and amount < 0])


def _add(counter: Callable[..., Counter], labels: tuple[str, ...], amounts: Iterable[Any]) -> None:
    if total := sum(filter(None, amounts)):
        counter(*labels).inc(abs(float(total)))


def state_gauges(snapshot: Snapshot, fleet: Fleet, redis: RedisState | None, database_is_up: bool) -> list[Metric]:
    """As the worker that answers sees things. Workers share load and health, so any one will do."""
    labels, now = ["deployment", "upstream"], time.time()
    healthy = GaugeMetricFamily("warmgate_upstream_healthy", "0 while ejected or blocked.", labels=labels)
    cooling = GaugeMetricFamily("warmgate_upstream_cooling", "1 while an upstream waits out a 429.", labels=labels)
    load = GaugeMetricFamily("warmgate_upstream_load_bytes", "Recent input, halved every two minutes.", labels=labels)
    services = (service for by_name in snapshot.services.values() for service in by_name.values())
    for names in sorted({(service.deployment, target.id) for service in services for target in service.targets}):
        state = fleet.states(names[0])[names[1]]
        healthy.add_metric(names, not (state.health.is_ejected(now) or state.health.blocks))
        cooling.add_metric(names, state.health.is_cooling(now))
        load.add_metric(names, state.load(now))
    redis_state = GaugeMetricFamily("warmgate_redis_state", "1 for the current state.", labels=["state"])
    for each in RedisState:
        redis_state.add_metric([each], each is redis)
    database = GaugeMetricFamily("warmgate_database_up", "0 while queries fail.", value=database_is_up)
    return [healthy, cooling, load, redis_state, database]


def render(gauges: list[Metric]) -> bytes:
    has_peers = "PROMETHEUS_MULTIPROC_DIR" in os.environ
    counters = MultiProcessCollector(None) if has_peers else registry  # type: ignore[no-untyped-call]
    return generate_latest(SimpleNamespace(collect=lambda: [*counters.collect(), *gauges]))
