"""A request's way over the upstreams: what follows a failure, and what it costs the upstream's health. Pure."""

from collections.abc import Sequence
from enum import StrEnum
from random import Random
from typing import NamedTuple

from cachecore.routing.entries import Match
from cachecore.routing.fleet import Standings
from cachecore.routing.placement import Placement, Pool, RouteKind
from models_config.snapshot import Service, Target

MOST_WAIT_SECONDS = 10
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

    @property
    def may_be_billed(self) -> bool:
        return self.fault is Fault.DROPPED or self.status == 504


class Route:
    def __init__(
        self,
        service: Service,
        placement: Placement,
        policy: CachePolicy,
        matches: Sequence[Match],
        standings: Standings,
        size: int,
        now: float,
    ) -> None:
        self.target, self.kind = placement
        self.attempts = 0
        self._service = service
        self._matches = matches
        self._standings = standings
        self._size = size
        self._stays = self.kind is RouteKind.BOUND or (self.kind is RouteKind.PINNED and policy is CachePolicy.CACHE)
        self._tried: set[Target] = set()
        self._waited = 0.0
        self._replayed = False
        self._begin_attempt(now)

    def note_success(self, now: float) -> None:
        standing = self._standings[self.target.id]
        standing.health = standing.health.after_success(self._began, now)

    def note_failure(self, failure: Failure, now: float) -> None:
        standing = self._standings[self.target.id]
        if failure.status == 429:
            standing.health = standing.health.after_rate_limit(failure.retry_after, now)
        elif failure.status != 403:  # That is about this request, not the upstream.
            standing.health = standing.health.after_failure(now)

    def retry(self, failure: Failure, now: float, deadline: float, chance: Random) -> float | None:
        """Moves on to the next attempt and returns the seconds to wait before it. None: there is no further one."""
        exhausted = self.attempts >= self._service.max_attempts or self.kind is RouteKind.FORCED
        if exhausted or failure.fault is Fault.TIMEOUT or (failure.may_be_billed and self._replayed):
            return None
        self._replayed |= failure.may_be_billed
        wait = self._wait_for_same(failure, chance) if self._stays else 0.0
        if self._waited + wait > MOST_WAIT_SECONDS or now + wait >= deadline:
            return None
        self._waited += wait
        if not self._stays:
            if other := self._best_untried(now, chance):
                self.target, self.kind = other, RouteKind.FAILOVER
            elif failure.fault is not Fault.DROPPED:  # A drop may be a stale keep-alive, so it is worth one repeat.
                return None
        self._begin_attempt(now)
        return wait

    def _begin_attempt(self, now: float) -> None:
        if self.target not in self._tried:
            self._standings[self.target.id].add_load(self._size, now)
        self._tried.add(self.target)
        self.attempts += 1
        self._began = now

    def _wait_for_same(self, failure: Failure, chance: Random) -> float:
        if failure.retry_after is not None:
            return failure.retry_after
        return chance.uniform(0.5, 1) * FIRST_BACKOFF_SECONDS * 2.0 ** (self.attempts - 1)

    def _best_untried(self, now: float, chance: Random) -> Target | None:
        pool = Pool(self._service.targets, self._standings, now)
        warm_size: dict[Target, int] = {}
        for match in self._matches:
            for target in pool.holders(match):
                warm_size.setdefault(target, match.size)
        return min(
            (target for target in pool.enabled if target not in self._tried),
            key=lambda t: (pool.reluctance(t), -warm_size.get(t, 0), t.tier, pool.load_per_weight(t), chance.random()),
            default=None,
        )
