"""A rehearsal in people's words. Templates get these and never a Target or an Entry, which hold secrets. Pure."""

from bisect import bisect_left
from collections.abc import Iterable
from typing import NamedTuple

from cachecore.admin.wording import ShownEntry, duration
from cachecore.keys import CacheKeys
from cachecore.routing.placement import Pool, RouteKind, is_shared
from cachecore.routing.plan import Demand
from gateway.site.preview.rehearsal import Rehearsal
from models_config.snapshot import Target

SHOWN_AT_EACH_END = 25
MAX_MATCHES_SHOWN = 50


class Finding(NamedTuple):
    headline: str
    detail: str


class PositionRow(NamedTuple):
    skipped_before: int
    number: int
    path: str
    size: int
    is_marked: bool
    is_looked_up: bool
    is_in_warm_prefix: bool
    is_parting: bool
    entry: ShownEntry | None


class UpstreamRow(NamedTuple):
    id: str
    tier: int
    weight: int
    state: str
    load: int
    warm_up_to: str
    is_chosen: bool


def shared_positions(first: CacheKeys, second: CacheKeys) -> int:
    """Each key stands for all before it, so keys that have parted never meet again."""
    return bisect_left(range(min(len(first), len(second))), True, key=lambda at: first.hash(at) != second.hash(at))


def compare(first: Demand, second: Demand) -> Finding:
    if first.service.deployment != second.service.deployment:
        names = f"“{first.service.deployment}” and “{second.service.deployment}”"
        return Finding("They are for different deployments", f"{names} share no cache, whatever the prompts are.")
    one, other = first.prompt.keys, second.prompt.keys
    if not (one and other):
        return Finding("They cannot be compared", "At least one of them has no positions.")
    shared = shared_positions(one, other)
    if shared == len(one) == len(other):
        return Finding("They have the same prompt", "They differ at most in what is no part of a prefix key.")
    if shared in (len(one), len(other)):
        longer, shorter, keys = ("second", "first", other) if shared == len(one) else ("first", "second", one)
        detail = f"It has all of the {shorter}, and goes on at {keys.path(shared)}. That is as good as a cache can get."
        return Finding(f"The {longer} body continues the {shorter}", detail)
    here, there = one.path(shared), other.path(shared)
    place = str(here) if here == there else f"{here} in the first and {there} in the second"
    percent = 100 * other.sizes[shared - 1] // other.sizes[-1] if shared else 0
    detail = (
        f"They share {shared:,} of the second body's {len(other):,} positions, which is {percent}% of its prompt. "
        "A provider can reuse nothing after the first difference."
    )
    return Finding(f"They part at {place}", detail)


def destination(admitted: Demand, rehearsal: Rehearsal) -> Finding:
    (target, kind), longest = rehearsal.placement, rehearsal.pool.longest(rehearsal.matches)
    if kind is RouteKind.BOUND:
        why = "It names a stored response or encrypted content, which only this upstream can read."
    elif kind is RouteKind.FORCED:
        why = "The deployment's default headers choose this upstream."
    elif kind is RouteKind.NEW:
        why = "No upstream in the best available tier is warm for it. It takes the least loaded; ties go at random."
    elif kind is RouteKind.SPREAD:
        why = "Its usual upstream is much busier than this one, which is the least loaded."
    elif longest and not is_shared(longest):
        why = f"This upstream last served its longest warm prefix, up to {admitted.prompt.keys.path(longest.position)}."
    elif target.id == rehearsal.session_upstream:
        why = "Its client session last went to this upstream."
    else:
        why = "It starts with a prefix that others share, and this is the least loaded upstream on which that is warm."
    return Finding(f"It would go to “{target.id}” ({kind})", why)


def warnings(admitted: Demand) -> list[str]:
    rules, prompt = admitted.service.body_rules, admitted.prompt
    if not (rules.cache_supported or rules.auto_caching_supported):
        return ["This deployment pins nothing: an operator has to turn that on."]
    if not prompt.keys:
        return ["The body has no positions on this interface. Is it meant for another one?"]
    if prompt.last_candidate is None:
        return ["This deployment pins only at cache markers, and the body has none."]
    return ["The body has no cache marker, and the provider needs one."] if prompt.lacks_needed_marker else []


def position_rows(admitted: Demand, rehearsal: Rehearsal | None, parting: int | None) -> list[PositionRow]:
    """A long request is cut to its two ends and the positions that have something to show."""
    keys, last = admitted.prompt.keys, admitted.prompt.last_candidate
    entries, warm_end = {}, -1
    if rehearsal:
        for match in rehearsal.matches[:MAX_MATCHES_SHOWN]:
            entries[match.position] = ShownEntry.of(keys.hash(match.position), match.entry, rehearsal.pool.now)
        if longest := rehearsal.pool.longest(rehearsal.matches):
            warm_end = longest.position
    everything = range(len(keys))
    notable: Iterable[int | None] = (*entries, last, keys.last_breakpoint, parting)
    shown = {*everything[:SHOWN_AT_EACH_END], *everything[-SHOWN_AT_EACH_END:]}
    shown.update(at for at in notable if at is not None and at < len(keys))
    rows: list[PositionRow] = []
    for at in sorted(shown):
        row = PositionRow(
            skipped_before=at - rows[-1].number if rows else 0,
            number=at + 1,
            path=keys[at].path,
            size=keys.sizes[at],
            is_marked=keys[at].has_breakpoint,
            is_looked_up=last is not None and at <= last,
            is_in_warm_prefix=at <= warm_end,
            is_parting=at == parting,
            entry=entries.get(at),
        )
        rows.append(row)
    return rows


def upstream_rows(admitted: Demand, rehearsal: Rehearsal) -> list[UpstreamRow]:
    pool, rows = rehearsal.pool, []
    for target in admitted.service.targets:
        warm = (match.position for match in rehearsal.matches if target.id in match.entry.warm_upstreams(pool.now))
        warm_up_to = next((str(admitted.prompt.keys.path(position)) for position in warm), "")
        load = round(pool.states[target.id].load(pool.now))
        is_chosen = target is rehearsal.placement.target
        rows.append(
            UpstreamRow(target.id, target.tier, target.weight, _state(target, pool), load, warm_up_to, is_chosen)
        )
    return rows


def _state(target: Target, pool: Pool) -> str:
    health = pool.states[target.id].health
    if not target.enabled:
        return "disabled"
    if health.is_ejected(pool.now):
        return f"ejected for {duration(health.ejected_until - pool.now)}"
    if health.is_cooling(pool.now):
        return f"rate-limited for {duration(health.cooling_until - pool.now)}"
    return "draining" if target.draining else "available"
