"""Each upstream's load against its share, and its health and room as the workers report it."""

from collections.abc import Mapping
from typing import Any

from cachecore.admin.wording import State, trouble_of
from cachecore.routing.fleet import Fleet, UpstreamState
from cachecore.routing.health import Health
from cachecore.store.catalog import Catalog
from gateway.ledger.rows import Outcome
from gateway.site.home.traffic import Figures, Traffic
from models_config.models import Deployment

TROUBLING_SHARE = 0.25


def read_fleet(now: float) -> Fleet | None:
    """Returns None if Redis does not answer."""
    with Catalog() as catalog:
        return catalog.fleet(now)
    return None


def upstream_rows(
    deployment: Deployment, fleet: Fleet | None, in_period: Traffic, latest: Traffic, now: float
) -> list[dict[str, Any]]:
    configured = {each.name: each for each in deployment.upstreams.all()}
    # An upstream that has been removed keeps its row, so that the others' past shares stay true.
    past = sorted(name for owner, name in in_period.upstreams if owner == deployment.name and name)
    figures = {name: in_period.upstreams[deployment.name, name] for name in (*configured, *past)}
    states = {name: fleet.states(deployment.name)[name] for name in figures} if fleet else {}
    # A share is what an upstream's weight entitles it to while the best tier is in service.
    best = min(((each.draining, each.tier) for each in configured.values() if each.weight > 0), default=None)
    serving = (each for each in configured.values() if each.weight > 0 and (each.draining, each.tier) == best)
    shares = _shares({each.name: each.weight for each in serving})
    loads = _shares({name: state.load(now) for name, state in states.items()})
    inputs, rows = _shares({name: own.input_tokens for name, own in figures.items()}), []
    for name, own in figures.items():
        recent, state = latest.upstreams[deployment.name, name], states.get(name)
        row: dict[str, Any] = {"name": name, "upstream": configured.get(name), "figures": own, "recent": recent}
        row |= {"share": shares.get(name, 0), "load": loads.get(name), "input_share": inputs.get(name)}
        row["state"] = _state(state.health if state else None, recent, now) if name in configured else None
        rows.append(row | _room(state, now) if state else row)
    return rows


def _shares(amounts: Mapping[str, float]) -> dict[str, float]:
    total = sum(amounts.values())
    return {upstream: amount / total for upstream, amount in amounts.items()} if total else {}


def _state(health: Health | None, latest: Figures, now: float) -> State:
    """Routing overlooks failures that it cannot blame on an upstream, so the ledger has a say too."""
    if health and (trouble := trouble_of(health, now)):
        return trouble
    failed, answered = latest.failed_attempts, latest.outcomes[Outcome.ANSWERED]
    why = f": it {health.reason}" if health and health.reason else ""
    if latest.last_failure:
        _, attempt = latest.last_failure
        why = f": it {attempt.problem or f'answered {attempt.status}'}"
    if failed and failed >= TROUBLING_SHARE * (calls := failed + answered):
        return State("warning" if answered else "bad", f"Failed {failed:,} of {calls:,} recent calls{why}")
    if health is None:
        return State("unknown", "Unknown")
    if health.failures or health.reason:
        return State("warning", f"Its last call failed{why}")
    return State("good", "Healthy") if answered else State("unknown", "No recent answers")


def _room(state: UpstreamState, now: float) -> dict[str, Any]:
    """The quota that has the least room, by the upstream's rate-limit headers, and the line for it."""
    buckets = [bucket for quota in state.quotas.values() for bucket in quota.buckets]
    tightest = min(buckets, key=lambda each: each.level_at(now) / (each.capacity or 1), default=None)
    return {"quota": tightest, "free": tightest and max(tightest.level_at(now), 0), "waiting": state.waiting}
