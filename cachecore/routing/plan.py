"""A request's way over the upstreams: the first one, and after each failure a wait, a move or a stop. Pure.

The proxy, the admin's body check and the simulator all run this, each with its own clock.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from random import Random

from cachecore.keys import BYTES_PER_TOKEN, Prefix
from cachecore.routing import writes
from cachecore.routing.blame import Blame
from cachecore.routing.demand import Demand
from cachecore.routing.entries import History
from cachecore.routing.fleet import Fleet
from cachecore.routing.placement import Placement, Pool, RouteKind, cheaper_targets, follow, is_shared, place
from cachecore.routing.room import Receipt
from cachecore.routing.verdicts import Failure, Fault, Verdict
from cachecore.routing.waiting import Wait, Waiting, WaitReason
from models_config.snapshot import CachePolicy, Target

MAX_RETRY_WAIT_SECONDS = 10
MAX_BURST_WAIT_SECONDS = 10
TIMES_TO_GIVE_UP = 2
MAX_UNANSWERED_KEPT = 16
FIRST_BACKOFF_SECONDS = 0.25
FIRST_ROOM_BACKOFF_SECONDS = 1
MIN_ROOM_WAIT_SECONDS = 0.05  # Even a Retry-After of 0 is a wait, which a small prompt does not take.
WARM_TOKENS_PER_SECOND = 2000  # A request waits one second to keep this many tokens warm.
AMBIGUOUS_STATUSES = (403, 404, 500)  # A request can cause these itself, so it is not taken to a third upstream.


class Plan:
    """Ask for the `next` step, report how each attempt went, and `release` the plan when the request ends."""

    def __init__(self, demand: Demand, history: History, fleet: Fleet, clock: Callable[[], float], rng: Random) -> None:
        self.demand = demand
        self.waiting = Waiting(demand, fleet, clock)
        self.attempts = 0
        self.began = clock()  # Of the latest attempt.
        self.retry_after: float | None = None  # Set if the plan stopped because no upstream had room in time.
        self._clock, self._rng = clock, rng
        self._states, self._unanswered = fleet.states(demand.service.deployment), fleet.unanswered
        self._blame = Blame(fleet, demand)
        self._tried: set[Target] = set()
        self._spent: set[Target] = set()  # They failed in a way that waiting for room does not cure.
        self._ambiguous: set[Target] = set()
        self._refusals: Counter[Target] = Counter()  # For lack of room.
        self._failure: Failure | None = None
        self._has_replayed = self._has_repeated = False
        self._contested: str | None = None
        self._receipt: Receipt | None = None
        self._expected: tuple[Target, float] | None = None  # Where and when its load was counted before an attempt.
        self._shared: tuple[int, ...] = ()  # A position that an unanswered request has too.
        self.place(history)

    def pool(self) -> Pool:
        return Pool(self.demand.service.targets, self._states, self._clock())

    def place(self, history: History, leader: str | None = None) -> None:
        """Chooses the first upstream. A request that has waited in a burst is placed again, behind its `leader`."""
        self._withdraw_load()
        demand, pool = self.demand, self.pool()
        self.history, self.longest = history, pool.longest(history.matches)
        self.waiting.warm_sizes = history.warm_sizes(pool.now)
        self.markers = writes.markers_for(demand.prompt, history.matches, pool.now, self._shared)
        self._unanswered.leave(self._contested)
        self._contested = self.longest.hash if self.longest else None
        rivals = self._unanswered.join(self._contested)
        self._is_own = bool(self.longest and not is_shared(self.longest, rivals))
        if demand.fixed:
            self._first = demand.fixed
        elif behind_leader := follow(pool, leader, demand.size):
            self._first = behind_leader
        else:
            session, opening = history.session.upstream if history.session else None, demand.prompt.opening_size
            self._first = place(pool, history.matches, demand.size, self._rng, session, rivals, opening)
            if self._first.target.tier and self._is_own and demand.goes_by_price:
                self._first = self._return_from_spill(pool) or self._first
        self.target, self.kind = self._first
        self.unanswered = history.unanswered
        silent = {each for each in pool.enabled if history.unanswered.count(each.id) >= TIMES_TO_GIVE_UP}
        if (
            silent
            and not demand.is_forced
            and (other := self._best_other(silent) if self.target in silent else self.target)
        ):
            self._blame.suspect_of_silence(silent)
            self._spent |= silent
            self._move(other)
        elif self.kind is RouteKind.BOUND and self.target.id not in pool.pin_holders:
            self._move(self._best_other(set()) or self.target)
        # Others are placed while this one asks Redis for a lock, and would all choose the same idlest upstream.
        self._states[self.target.id].add_load(demand.size, pool.now)
        self._expected = self.target, pool.now

    @property
    def may_join_burst(self) -> bool:
        demand = self.demand
        is_large = demand.prompt.last_candidate is not None and demand.prompt.keys.sizes[-1] >= writes.MIN_BURST_BYTES
        return is_large and demand.goes_by_price and not demand.fixed and self.waiting.max_seconds > 0

    def cold_prefixes(self) -> list[Prefix]:
        """What this request would write to the provider's cache that the others of a burst should not write too."""
        return writes.cold_prefixes(
            self.demand.prompt, self.history.matches, self.target.id, self.markers, self._clock()
        )

    def mark(self, position: int) -> None:
        self._shared = (position,)
        self.markers = writes.markable(self.demand.prompt, (*self.markers, position))

    def wait_for_leader(self, upstream: str, since: float) -> Wait | None:
        """None once this request should wait no longer for one that has been writing its prefix `since` then."""
        waiting = self.waiting
        waiting.end()
        self._withdraw_load()
        waited = max(self._clock() - since, sum(waiting.waited.values()))
        wait = Wait(min(MAX_BURST_WAIT_SECONDS - waited, waiting.seconds_left), WaitReason.BURST, upstream)
        return wait if wait.seconds > 0 and waiting.begin(wait, self.target) else None

    def next(self) -> Placement | Wait | None:
        """None means that there is no further attempt."""
        self.waiting.end()
        failure, self._failure = self._failure, None
        if failure and not self._go_on_after(failure):
            return None
        now = self._clock()
        # It may have been blocked, or have got its one probe, while this request waited.
        is_blocked = self._states[self.target.id].health.is_blocked(now) and self.target not in self._tried
        if is_blocked and self.target.id not in self.pool().pin_holders:
            self._move(self._best_other(self._spent) or self.target)
        return self._attempt_or_wait(now)

    def heard(self, headers: Mapping[bytes, bytes]) -> None:
        """Takes the headers of any answer."""
        if self._receipt:
            self._states[self.target.id].room.learn(headers, self._receipt, self._clock())

    def succeeded(self) -> None:
        """A good answer has had its first output."""
        self._blame.note_answer(self.target, self.began, self._clock())
        if self._receipt:
            self._states[self.target.id].room.answered(self._receipt)

    def completed(self) -> None:
        self.unanswered = ()
        self._blame.note_whole_answer(self.target, self.began, self._clock())

    def failed(self, failure: Failure) -> None:
        self._failure, now = failure, self._clock()
        self._blame.note_failure(self.target, failure, now)
        if self._receipt and not (failure.lacks_room or failure.may_be_billed):
            self._states[self.target.id].room.give_back(self._receipt)
            self._receipt = None
        if failure.lacks_room and self.demand.runs_model:
            self._refusals[self.target] += 1
            growth = 2.0 ** (self._refusals[self.target] - 1)
            seconds = self._backoff(failure, FIRST_ROOM_BACKOFF_SECONDS * growth)
            self._states[self.target.id].room.refused(self.waiting.need(self.target), now, seconds)
            if self.demand.goes_by_price:
                self.waiting.not_before[self.target] = now + max(seconds, MIN_ROOM_WAIT_SECONDS * growth)

    def went_unanswered(self) -> None:
        """The client gave up on the upstream, or got its failure from a request that could not move."""
        if self.demand.runs_model:
            self.unanswered = (*self.unanswered, self.target.id)[-MAX_UNANSWERED_KEPT:]
            self._states[self.target.id].note_unanswered(self._clock())

    def release(self) -> None:
        """The request no longer waits or counts as unanswered. A second call does nothing."""
        self.waiting.end()
        self._withdraw_load()
        self._unanswered.leave(self._contested)
        self._contested = None

    def _attempt_or_wait(self, now: float) -> Placement | Wait | None:
        if self.demand.goes_by_price and self.target not in self._spent:
            wait = self._choose_by_room(now)
        else:
            wait = Wait(self.waiting.not_before.get(self.target, now) - now, WaitReason.RETRY, self.target.id)
        if wait.seconds <= 0:
            return self._begin_attempt(now)
        self._withdraw_load()
        if wait.seconds > self.waiting.seconds_left:
            self.retry_after = wait.seconds
            return None
        if self.waiting.begin(wait, self.target):
            return wait
        self.waiting.max_seconds = 0  # The queue is full, but another upstream may have room now.
        return self._attempt_or_wait(now)

    def _begin_attempt(self, now: float) -> Placement:
        target, state = self.target, self._states[self.target.id]
        if self._expected and self._expected[0] is target:
            self._expected = None
        elif target not in self._tried:
            self._withdraw_load()
            state.add_load(self.demand.size, now)
        if self.demand.runs_model:
            self._receipt = state.room.take(self.waiting.need(target), now)
        self._blame.note_attempt(target, now)
        self._tried.add(target)
        self.attempts, self.began = self.attempts + 1, now
        return Placement(target, self.kind)

    def _withdraw_load(self) -> None:
        if self._expected:
            (target, since), self._expected = self._expected, None
            self._states[target.id].remove_load(self.demand.size, since, self._clock())

    def _go_on_after(self, failure: Failure) -> bool:
        """Chooses the upstream of the next attempt, if there is to be one."""
        if not self._allows_another_attempt(failure):
            return False
        if failure.fault is Fault.STALE and not self._has_repeated:
            self._has_repeated = True
            return True
        if failure.lacks_room and self.demand.goes_by_price:
            self._spent.discard(self.target)
            return True
        may_pass = failure.lacks_room or (failure.verdict is Verdict.SERVER and failure.fault is not Fault.SILENT)
        is_bound = self.kind is RouteKind.BOUND
        stays = may_pass and self.demand.policy is CachePolicy.CACHE
        if stays and self.kind is RouteKind.PINNED:
            return self._retry_in_place(failure)
        if stays and is_bound and self._retry_in_place(failure):
            return True
        self._spent.add(self.target)
        if other := self._best_other(self._spent):
            self._move(other)
            return True
        if is_bound:
            return may_pass and self._retry_in_place(failure)
        return failure.fault is Fault.DROPPED and not self._has_repeated

    def _allows_another_attempt(self, failure: Failure) -> bool:
        is_first_stale = failure.fault is Fault.STALE and not self._has_repeated
        if not is_first_stale and (failure.fault in (Fault.DROPPED, Fault.STALE) or failure.status in (504, 524)):
            if self._has_replayed:  # Such a call may have been billed, so only one is made again.
                return False
            self._has_replayed = True
        if failure.status in AMBIGUOUS_STATUSES and self.demand.runs_model:
            self._ambiguous.add(self.target)
        is_final = failure.verdict is Verdict.REQUEST or failure.fault is Fault.TIMEOUT or len(self._ambiguous) > 1
        # A request that may queue is bounded by its time, or a few full upstreams would use up its attempts at once.
        limit = self.demand.service.max_attempts
        if limit > 1 and self.demand.goes_by_price and self.waiting.max_seconds:
            limit += self._refusals.total()
        is_used_up = self.attempts >= limit or self._clock() >= self.waiting.deadline
        return not (is_final or is_used_up or self.kind is RouteKind.FORCED)

    def _retry_in_place(self, failure: Failure) -> bool:
        waiting, seconds = self.waiting, self._backoff(failure, FIRST_BACKOFF_SECONDS * 2.0 ** (self.attempts - 1))
        if seconds > min(MAX_RETRY_WAIT_SECONDS - sum(waiting.waited.values()), waiting.seconds_left):
            return False
        waiting.not_before[self.target] = self._clock() + seconds
        return True

    def _backoff(self, failure: Failure, seconds: float) -> float:
        if failure.retry_after is not None:
            return failure.retry_after
        return self._rng.uniform(0.5, 1) * seconds

    def _move(self, target: Target) -> None:
        first, self.target = self._first, target
        if first.kind is RouteKind.BOUND or target is first.target:
            self.kind = first.kind
        elif self._tried or self._spent or self._is_own:
            self.kind = RouteKind.FAILOVER
        else:
            self.kind = RouteKind.NEW if first.kind is RouteKind.NEW else RouteKind.SPREAD

    def _candidates(self, pool: Pool) -> list[Target]:
        if self.demand.is_forced:
            return []
        if self._first.kind is RouteKind.BOUND:
            return [each for each in pool.enabled if each.account and each.account == self._first.target.account]
        return pool.unblocked()

    def _best_other(self, excluded: set[Target]) -> Target | None:
        pool, warm = self.pool(), self.waiting.warm_sizes

        def rank(target: Target) -> tuple[object, ...]:
            # After an ambiguous failure the next upstream is the last, so it should be one that answers others.
            state, is_last = pool.states[target.id], bool(self._ambiguous)
            promise = is_last * state.doubts, -warm.get(target.id, 0), is_last and not state.is_answering(pool.now)
            return pool.reluctance(target), promise, target.tier, pool.load_per_weight(target), self._rng.random()

        return min((each for each in self._candidates(pool) if each not in excluded), key=rank, default=None)

    def _return_from_spill(self, pool: Pool) -> Placement | None:
        cheaper = cheaper_targets(pool, self._first.target, self.demand.tokens, self.waiting.warm_sizes)
        with_room = (each for each in cheaper if not self.waiting.until_room(each, pool.now, is_first_choice=False))
        return next((Placement(target, RouteKind.RETURNED) for target in with_room), None)

    def _choose_by_room(self, now: float) -> Wait:
        """Moves to the upstream with the least wait, counting what is warm there as time gained."""
        waiting, first = self.waiting, self._first.target
        waits = {self.target: waiting.until_room(self.target, now, is_first_choice=self.target is first)}
        if not waits[self.target]:
            return Wait(0, WaitReason.ROOM, self.target.id)
        pool, warm, left = self.pool(), waiting.warm_sizes, waiting.seconds_left
        for target in self._candidates(pool):
            is_open = target.id in pool.pin_holders and (target is first or not target.draining)
            if is_open and target not in self._spent and target not in waits:
                waits[target] = waiting.until_room(target, now, is_first_choice=False)

        def rank(target: Target) -> tuple[bool, float, int, float]:
            is_in_time = waits[target] <= left
            gain = is_in_time * warm.get(target.id, 0) / BYTES_PER_TOKEN / WARM_TOKENS_PER_SECOND
            return not is_in_time, waits[target] - gain, target.tier, pool.load_per_weight(target)

        best = min(waits, key=rank)
        # Another request's 429 is too little reason to leave a conversation's cache, so it asks for itself.
        is_leaving = self._is_own and first in waits and (best is not first or waits[best] > left)
        if is_leaving and not self._tried and not waiting.surely_until_room(first, now):
            best, waits[first] = first, 0
        self._move(best)
        is_for_cache = warm.get(best.id, 0) >= writes.MIN_CACHED_BYTES
        return Wait(waits[best], WaitReason.WARM if is_for_cache else WaitReason.ROOM, best.id)
