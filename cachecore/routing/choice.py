"""Where a request's next attempt goes, given those that have failed. Pure."""

from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from operator import attrgetter
from typing import NamedTuple

import msgspec

from cachecore.keys import BYTES_PER_TOKEN
from cachecore.routing.caching import Forecast
from cachecore.routing.placement import Pool, tier_of
from cachecore.routing.request import Placement, Request, RouteKind
from cachecore.routing.verdicts import Failure, Fault, Verdict
from models_config.prices import Prices, Rate, RateTree
from models_config.snapshot import CachePolicy, Target

TOKENS_PER_SECOND = 2000  # A second of waiting is worth keeping this much warm, at the lowest prices that are paid.
COOLING_SECONDS = 0.25  # What it costs to try an upstream that has just refused another request.
MAX_DELAY_SECONDS = 30
RANK_SECONDS = 0.0005  # Pins, tiers and load decide only between choices that cost all but the same.
TIMES_TO_GIVE_UP = 2
AMBIGUOUS_STATUSES = (403, 404, 500)  # A request can cause these itself, so it is not taken to a third upstream.
TIMED_OUT_STATUSES = (408, 504, 524)  # Like a dropped call, these may have been billed, so only one is made again.
EQUAL_PRICES = Prices(*map(Decimal, ("3e-6", "15e-6", "0.3e-6", "3.75e-6", "6e-6")))  # Only their ratios matter.


class Option(msgspec.Struct, frozen=True):
    target: Target
    wait: float  # Until the upstream would take this request.
    cache: Forecast


class Failed(NamedTuple):
    """An attempt that failed."""

    target: Target
    failure: Failure
    retry_at: float = 0  # When this request may try that upstream again.
    is_excused: bool = False  # The gateway's own connection or edit caused it, so the same upstream is asked again.


def choose(
    pool: Pool, first: Placement, failed: Sequence[Failed], option_of: Callable[[Target], Option], seconds_left: float
) -> Option | None:
    """The cheapest option that comes in time, else the soonest that does not. None means that nothing would help."""
    if not failed and _is_unrivalled(pool, first, home := option_of(first.target)):
        return home
    late: list[Option] = []
    for targets in _candidates(pool, first, failed, option_of):
        # The first choice has been made in spite of its penalty.
        penalties = {target: 0 if target is first.target else pool.penalty(target) for target in targets}
        options = [option_of(target) for target in targets if penalties[target] == min(penalties.values())]
        if in_time := [option for option in options if option.wait <= seconds_left]:
            return _cheapest(pool, first, failed, in_time)
        late += options
    return min(late, key=lambda option: option.wait, default=None)


def kind_of(pool: Pool, first: Placement, failed: Sequence[Failed], target: Target) -> RouteKind:
    if target is first.target or first.kind is RouteKind.BOUND:
        return first.kind
    if failed or first.target.id in silent_upstreams(pool):
        return RouteKind.FAILOVER
    if first.is_own:
        return RouteKind.RETURNED if target.tier < first.target.tier else RouteKind.FAILOVER
    return RouteKind.NEW if first.kind is RouteKind.NEW else RouteKind.SPREAD


def silent_upstreams(pool: Pool) -> set[str]:
    """Those that have left this very request unanswered again and again, when its client sent it before."""
    unanswered = () if pool.request.is_forced else pool.history.unanswered
    return {upstream for upstream in unanswered if unanswered.count(upstream) >= TIMES_TO_GIVE_UP}


def _is_unrivalled(pool: Pool, first: Placement, home: Option) -> bool:
    """Whether nothing speaks for another upstream than the first choice, as with nearly every request."""
    target = first.target
    if not pool.is_in_service(target) or (pool.history.unanswered and target.id in silent_upstreams(pool)):
        return False
    if not pool.request.goes_by_price:
        return True
    if first.is_own:
        return home.wait <= 0 and target.tier <= min(map(attrgetter("tier"), [target, *pool.healthy]))
    return home.wait <= 0 and not pool.health(target).is_cooling(pool.now)


def _candidates(
    pool: Pool, first: Placement, failed: Sequence[Failed], option_of: Callable[[Target], Option]
) -> Iterator[list[Target]]:
    """Groups of upstreams. A group counts only if none before it has room in time."""
    request, home = pool.request, first.target
    if not failed:
        is_open = pool.is_in_service(home) and home.id not in silent_upstreams(pool) and option_of(home).wait <= 0
        if is_open and first.is_own:  # A conversation that has spilled to a spare tier returns once that is cheaper.
            yield [home, *(each for each in pool.healthy if each.tier < home.tier)]
        else:
            yield _untried(pool, first, failed) or [home]
        return
    target, failure, _, is_excused = failed[-1]
    if failure.verdict is Verdict.REQUEST:
        unable = {(each.target.provider, each.target.format) for each in failed if each.failure.is_unsupported}
        if is_excused:
            yield [target]
        elif failure.is_unsupported and _may_go_on(request, first, failed):
            yield [each for each in _untried(pool, first, failed) if (each.provider, each.format) not in unable]
        return
    if not _may_go_on(request, first, failed):
        return
    may_pass = failure.lacks_room or (failure.verdict is Verdict.SERVER and failure.fault is not Fault.SILENT)
    stays, is_bound = may_pass and request.policy is CachePolicy.CACHE, first.kind is RouteKind.BOUND
    if is_excused or (stays and first.kind is RouteKind.PINNED and target is home):
        yield [target]
        return
    if stays and is_bound:
        yield [target]
    yield _untried(pool, first, failed)
    if (may_pass and is_bound) or (failure.fault is Fault.DROPPED and not any(each.is_excused for each in failed)):
        yield [target]


def _untried(pool: Pool, first: Placement, failed: Sequence[Failed]) -> list[Target]:
    """Where prices decide, an upstream that only lacked room stays in the running."""
    request, home = pool.request, first.target
    if request.is_forced:
        allowed = [home]
    elif first.kind is RouteKind.BOUND:
        siblings = [each for each in pool.enabled if each.account and each.account == home.account and each is not home]
        allowed = [home, *siblings] if pool.is_in_service(home) or not siblings else siblings
    else:  # If every upstream is blocked or ejected, all are tried anyway.
        allowed = [each for each in pool.enabled if not (pool.healthy and pool.health(each).is_blocked(pool.now))]
    spent = {each.target.id for each in failed if not (request.goes_by_price and each.failure.lacks_room)}
    silent = silent_upstreams(pool)
    allowed = [each for each in allowed if each.id not in silent] or allowed
    return [each for each in allowed if each.id not in spent]


def _may_go_on(request: Request, first: Placement, failed: Sequence[Failed]) -> bool:
    service = request.service
    # A request that may queue is bounded by its time, or a few full upstreams would use up its attempts at once.
    may_queue = request.goes_by_price and service.max_wait_seconds > 0 and service.max_attempts > 1
    attempts = sum(not (may_queue and each.failure.lacks_room) for each in failed)
    failures = [each.failure for each in failed if not each.is_excused]
    replays = sum(each.fault in (Fault.DROPPED, Fault.STALE) or each.status in TIMED_OUT_STATUSES for each in failures)
    is_final = failed[-1].failure.fault is Fault.TIMEOUT or first.kind is RouteKind.FORCED
    return not is_final and attempts < service.max_attempts and replays < 2 and len(_ambiguous(request, failed)) < 2


def _ambiguous(request: Request, failed: Sequence[Failed]) -> set[str]:
    return {each.target.id for each in failed if request.runs_model and each.failure.status in AMBIGUOUS_STATUSES}


def _cheapest(pool: Pool, first: Placement, failed: Sequence[Failed], options: list[Option]) -> Option:
    if len(options) == 1:
        return options[0]
    request, now = pool.request, pool.now
    if _ambiguous(request, failed):  # The next upstream is the last, so it should be one that answers others.
        fewest = min(pool.states[option.target.id].failures for option in options)
        options = [option for option in options if pool.states[option.target.id].failures == fewest]
    ranked = sorted(options, key=lambda option: _preference(pool, first, failed, option.target))
    if not request.goes_by_price:
        return ranked[0]
    prices = _price_lists(request)
    second = TOKENS_PER_SECOND * min(filter(None, (_price_of_miss(request, each) for each in prices.values())))

    def score(rank: int) -> float:
        """In dollars."""
        target, wait, cache = ranked[rank].target, ranked[rank].wait, ranked[rank].cache
        if not (target is first.target and first.is_own):
            wait += COOLING_SECONDS * (not wait and pool.health(target).is_cooling(now))
            wait += min(pool.delay(target), MAX_DELAY_SECONDS)
        return _input_price(request, prices[target], cache) + second * (wait + RANK_SECONDS * rank)

    return ranked[min(range(len(ranked)), key=score)]


def _preference(pool: Pool, first: Placement, failed: Sequence[Failed], target: Target) -> tuple[object, ...]:
    pinned = (match.size for match in pool.history.matches if match.entry.pin_on(target.id, pool.now))
    is_unproven = bool(_ambiguous(pool.request, failed)) and not pool.states[target.id].is_answering(pool.now)
    return target is not first.target, -next(pinned, 0), is_unproven, tier_of(target), pool.load_per_weight(target)


def _price_lists(request: Request) -> dict[Target, Prices]:
    """An upstream without prices is taken to cost what another does. If none costs anything, time still counts."""
    known = {target: target.prices or target.assumed_prices for target in request.service.targets}
    paid = next((prices for prices in known.values() if prices and _rate(request, prices.prompt)), None)
    if paid is None and all(known.values()):
        return dict.fromkeys(known, EQUAL_PRICES)
    return {target: prices or paid or EQUAL_PRICES for target, prices in known.items()}


def _price_of_miss(request: Request, prices: Prices) -> float:
    """For a token. Where a cache saves little, waiting is still worth no less than elsewhere."""
    saving = _rate(request, prices.cache_write, prices.prompt) - _rate(request, prices.cache_read, prices.prompt)
    return max(saving, 0.9 * _rate(request, prices.prompt))


def _input_price(request: Request, prices: Prices, cache: Forecast) -> float:
    read, written = cache.readable / BYTES_PER_TOKEN, (cache.cacheable - cache.readable) / BYTES_PER_TOKEN
    long_write = prices.cache_write_long if cache.writes_long else None
    return (
        read * _rate(request, prices.cache_read, prices.prompt)
        + written * _rate(request, long_write, prices.cache_write, prices.prompt)
        + (request.tokens - read - written) * _rate(request, prices.prompt)
    )


def _rate(request: Request, *choices: Rate) -> float:
    for choice in choices:
        while isinstance(choice, RateTree):  # Only the prompt's size is known before the answer.
            holds = choice.holds_for(request.tokens if choice.field == "promptTokens" else None)
            choice = choice.if_true if holds else choice.if_false
        if choice is not None:
            return float(choice)
    return 0
