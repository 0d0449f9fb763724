"""Each upstream's load against its share, and its health as the workers report it."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from django.core.cache import caches
from django_redis import get_redis_connection
from redis.exceptions import RedisError

from cachecore.routing.fleet import Fleet, Health, UpstreamStates
from cachecore.store.entries import CACHE_ALIAS
from cachecore.store.fleet import FLEET_KEY, observations_in
from gateway.site.home.traffic import Figures
from models_config.models import Deployment, Upstream


class State(NamedTuple):
    tone: str
    text: str


@dataclass(frozen=True)
class UpstreamRow:
    name: str
    share: float  # What its weight entitles it to while the best tier is in service.
    role: str
    load: float | None
    input_share: float | None
    figures: Figures
    state: State


def read_fleet(now: float) -> Fleet | None:
    """Returns None if Redis does not answer."""
    try:
        reports = get_redis_connection(CACHE_ALIAS).hvals(caches[CACHE_ALIAS].make_key(FLEET_KEY))
    except RedisError:
        return None
    fleet = Fleet()
    fleet.absorb((seen for seen in observations_in(reports) if not seen.is_stale(now)), now)
    return fleet


def upstream_tables(
    deployments: Iterable[Deployment], fleet: Fleet | None, figures: Mapping[tuple[str, str], Figures], now: float
) -> list[tuple[Deployment, list[UpstreamRow]]]:
    tables = []
    for deployment in deployments:
        own = {each: figures.get((deployment.name, each.name), Figures()) for each in deployment.upstreams.all()}
        tables.append((deployment, _rows(own, fleet.states(deployment.name) if fleet else None, now)))
    return tables


def _rows(figures: Mapping[Upstream, Figures], states: UpstreamStates | None, now: float) -> list[UpstreamRow]:
    best = min(((each.draining, each.tier) for each in figures if each.weight > 0), default=None)
    shares = _shares({each: max(each.weight, 0) * ((each.draining, each.tier) == best) for each in figures})
    loads = {} if states is None else _shares({each: states[each.name].load(now) for each in figures})
    inputs = _shares({each: own.input_tokens for each, own in figures.items()})
    return [
        UpstreamRow(
            each.name,
            shares.get(each, 0),
            _role(each, is_spare=not shares.get(each)),
            loads.get(each),
            inputs.get(each),
            own,
            _state(states[each.name].health, states[each.name].load(now), now)
            if states is not None
            else State("unknown", "Unknown"),
        )
        for each, own in figures.items()
    ]


def _shares(amounts: Mapping[Upstream, float]) -> dict[Upstream, float]:
    total = sum(amounts.values())
    return {upstream: amount / total for upstream, amount in amounts.items()} if total else {}


def _role(upstream: Upstream, is_spare: bool) -> str:
    if upstream.weight <= 0:
        return "disabled"
    return "draining" if upstream.draining else "spare" if is_spare else ""


def _state(health: Health, load: float, now: float) -> State:
    if health.is_ejected(now):
        return State("bad", f"Ejected for {math.ceil(health.ejected_until - now)} s")
    if health.is_cooling(now):
        return State("warning", f"Rate limited for {math.ceil(health.cooling_until - now)} s")
    if health.failures:
        return State("warning", f"Failed {health.failures} in a row" if health.failures > 1 else "Last call failed")
    return State("good", "Healthy") if load else State("unknown", "No recent calls")
