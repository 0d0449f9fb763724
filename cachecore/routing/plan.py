"""A request's way over the upstreams: the first one, and after each failure a wait, a move or a stop. Pure.

The proxy, the admin's body check and the simulator all run this, each with its own clock.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from random import Random
from typing import NamedTuple

from cachecore.routing.entries import History
from cachecore.routing.fleet import Fleet
from cachecore.routing.placement import Placement, Pool, RouteKind, place
from cachecore.shapes import Prompt
from models_config.snapshot import Service, Target

MAX_WAIT_SECONDS = 10
FIRST_BACKOFF_SECONDS = 0.25


class CachePolicy(StrEnum):
    AVAILABILITY = "availability-priority"
    CACHE = "cache-priority"


class Fault(StrEnum):
    STATUS = "status"  # A retriable status, or its like inside a 200 stream.
    UNREACHABLE = "unreachable"  # Nothing was sent.
    DROPPED = "dropped"  # The request was sent and the connection broke.
    TIMEOUT = "timeout"


class Failure(NamedTuple):
    fault: Fault
    status: int | None = None
    retry_after: float | None = None


@dataclass(frozen=True, slots=True)
class Demand:
    """All that routing knows of a request."""

    service: Service
    size: int
    prompt: Prompt = field(default_factory=Prompt)
    policy: CachePolicy = CachePolicy.AVAILABILITY
    fixed: Placement | None = None  # Stored state or a header has already chosen the upstream.
    project: str = ""
    session_key: str | None = None
    agent: int = 0
    affects_health: bool = True  # Token counting and stored responses have limits and faults of their own.


class Wait(NamedTuple):
    seconds: float


class Plan:
    """Ask for the `next` step, report how each attempt went, and `release` the plan when the request ends."""

    def __init__(self, demand: Demand, history: History, fleet: Fleet, clock: Callable[[], float], rng: Random) -> None:
        self.demand, self.history = demand, history
        self._clock, self._rng = clock, rng
        self._states, self._unanswered = fleet.states(demand.service.deployment), fleet.unanswered
        self._began = clock()
        self._deadline = self._began + demand.service.timeouts.headers
        pool = self.pool()
        self.longest = pool.longest(history.matches)
        self._contested = demand.prompt.keys.hash(self.longest.position) if self.longest else None
        rivals = self._unanswered.join(self._contested)
        session_upstream = history.session.upstream if history.session else None
        self.target, self.kind = demand.fixed or place(
            pool, history.matches, demand.size, rng, session_upstream, rivals
        )
        self._stays = self.kind is RouteKind.BOUND or (
            self.kind is RouteKind.PINNED and demand.policy is CachePolicy.CACHE
        )
        self._tried: list[Target] = []
        self._failure: Failure | None = None
        self._waited = 0.0
        self._replayed = False

    @property
    def seconds_left(self) -> float:
        return self._deadline - self._clock()

    def pool(self) -> Pool:
        return Pool(self.demand.service.targets, self._states, self._clock())

    def next(self) -> Placement | Wait | None:
        """None means that there is no further attempt."""
        failure, self._failure = self._failure, None
        if failure:
            if not self._may_retry(failure):
                return None
            if self._stays:
                return self._wait_for_same(failure)
            if other := self._best_untried():
                self.target, self.kind = other, RouteKind.FAILOVER
            elif failure.fault is not Fault.DROPPED:  # A drop may be a stale keep-alive, so it is worth one repeat.
                return None
        self._began = self._clock()
        if self.target not in self._tried:
            self._states[self.target.id].add_load(self.demand.size, self._began)
        self._tried.append(self.target)
        return Placement(self.target, self.kind)

    def succeeded(self) -> None:
        if self.demand.affects_health:
            state = self._states[self.target.id]
            state.health = state.health.after_success(self._began, self._clock())

    def failed(self, failure: Failure) -> None:
        self._failure, state = failure, self._states[self.target.id]
        if not self.demand.affects_health or failure.status == 403:  # A 403 is about the request, not the upstream.
            return
        if failure.status == 429:
            state.health = state.health.after_rate_limit(failure.retry_after, self._clock())
        else:
            state.health = state.health.after_failure(self._clock())

    def release(self) -> None:
        """The request no longer counts as unanswered. A second call does nothing."""
        self._unanswered.leave(self._contested)
        self._contested = None

    def _may_retry(self, failure: Failure) -> bool:
        if failure.fault is Fault.DROPPED or failure.status == 504:  # Such a call may have been billed.
            if self._replayed:
                return False
            self._replayed = True
        exhausted = len(self._tried) >= self.demand.service.max_attempts or self.seconds_left <= 0
        return not (exhausted or self.kind is RouteKind.FORCED or failure.fault is Fault.TIMEOUT)

    def _wait_for_same(self, failure: Failure) -> Wait | None:
        seconds = failure.retry_after
        if seconds is None:
            seconds = self._rng.uniform(0.5, 1) * FIRST_BACKOFF_SECONDS * 2.0 ** (len(self._tried) - 1)
        self._waited += seconds
        return Wait(seconds) if self._waited <= MAX_WAIT_SECONDS and seconds < self.seconds_left else None

    def _best_untried(self) -> Target | None:
        pool, rng = self.pool(), self._rng
        warm_size: dict[Target, int] = {}
        for match in self.history.matches:
            for target in pool.holders(match):
                warm_size.setdefault(target, match.size)
        return min(
            (target for target in pool.enabled if target not in self._tried),
            key=lambda t: (pool.reluctance(t), -warm_size.get(t, 0), t.tier, pool.load_per_weight(t), rng.random()),
            default=None,
        )
