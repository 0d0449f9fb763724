"""One request's way over the upstreams. `choose` decides each step, and this enters its effects in the fleet.

It does no I/O. The proxy, the admin's body check and the simulator all run it, each with its own clock.
"""

import math
from collections.abc import Callable, Mapping
from random import Random

import msgspec

from cachecore.routing.blame import Blame
from cachecore.routing.caching import Forecast, forecast
from cachecore.routing.choice import Failed, Option, choose, kind_of, silent_upstreams
from cachecore.routing.entries import History
from cachecore.routing.fleet import Fleet, Load
from cachecore.routing.placement import Pool, follow, place
from cachecore.routing.queue import Wait, WaitReason
from cachecore.routing.quota import Receipt
from cachecore.routing.request import Request, RouteKind
from cachecore.routing.verdicts import Failure, Fault, Scope
from cachecore.routing.waiting import Waiting
from models_config.snapshot import Target

MIN_PATIENCE_SECONDS = 0.5  # A client that leaves sooner has changed its mind, and has not waited in vain.
MAX_UNANSWERED_KEPT = 16
FIRST_BACKOFF_SECONDS = 0.25
FIRST_ROOM_BACKOFF_SECONDS = 1
MIN_ROOM_WAIT_SECONDS = 0.05  # Even a Retry-After of 0 is a wait, which a small prompt does not take.
MAX_ROOM_FLOOR_SECONDS = 2  # That wait doubles up to this, so that no request calls in a tight loop.

_SILENCE = Failure.of(Fault.TIMEOUT, "left a request unanswered twice")


class Step(msgspec.Struct, frozen=True):
    """An attempt that is to be made now."""

    target: Target
    kind: RouteKind
    cache: Forecast
    began: float
    receipt: Receipt | None = None  # Only a request that runs a model takes quota, or says anything about health.


class Plan:
    """Ask for the `next` step, report how each attempt went, and `release` the plan when the request ends."""

    def __init__(self, request: Request, history: History, fleet: Fleet, clock: Callable[[], float], rng: Random):
        self.request, self.unanswered = request, history.unanswered
        self.waiting, self.blame = Waiting(request, fleet, clock), Blame(fleet, request.service)
        self.states = fleet.states(request.service.deployment)
        self.failed: list[Failed] = []
        self.too_late: Option | None = None  # Set if the plan stopped because no upstream had room in time.
        self.shared: tuple[int, ...] | None = ()  # As `forecast` takes it.
        self._rivals, self._clock, self._rng = fleet.unanswered, clock, rng
        self._contested: str | None = None
        self._expected: tuple[Target, Load] | None = None  # Load that is counted although nothing has been sent.
        self._place(history)

    def pool(self) -> Pool:
        return Pool(self.request, self.history, self.states, self._clock())

    def forecast(self, target: Target) -> Forecast:
        return forecast(self.request, self.history.matches, target, self._clock(), self.shared)

    def place(self, history: History, leader: str = "", avoided: str = "") -> None:
        """Makes the first choice again, as after a wait in a burst."""
        self.release()
        self._place(history, leader, avoided)

    def reconfigure(self, request: Request) -> None:
        """An upstream that has a new URL or credential gets a new chance."""
        current = {(target.id, target.identity): target for target in request.service.targets}
        renewed = ((each, current.get((each.target.id, each.target.identity))) for each in self.failed)
        self.request, self.failed = request, [each._replace(target=target) for each, target in renewed if target]
        self.place(self.history)

    def next(self) -> Step | Wait | None:
        """None means that there is no further attempt."""
        waiting, failed = self.waiting, self.failed
        waiting.end()
        pool, left = self.pool(), waiting.seconds_left
        options: dict[Target, Option] = {}

        def option_of(target: Target) -> Option:
            if target not in options:
                cache = forecast(self.request, self.history.matches, target, pool.now, self.shared)
                retry_at = max([0, *(each.retry_at for each in failed if each.target.id == target.id)]) if failed else 0
                wait = waiting.until_room(target, cache.readable, retry_at, pool.now)
                if wait > 0 and cache.readable:  # The prefix may expire before there is room.
                    cache = forecast(self.request, self.history.matches, target, pool.now + wait, self.shared)
                options[target] = Option(target, wait, cache)
            return options[target]

        if (failed and pool.now >= waiting.deadline) or not (
            option := choose(pool, self.first, failed, option_of, left)
        ):
            return None
        target, seconds, cache = option.target, option.wait, option.cache
        if seconds <= 0:
            return self._send(target, kind_of(pool, self.first, failed, target), cache, pool.now)
        self.expect_load(None)
        lacks_room = all(each.failure.lacks_room for each in failed if each.target.id == target.id)
        line = waiting.quota(target).line if lacks_room and self.request.goes_by_price else None
        if seconds > left:
            self.too_late = option
            waiting.note_loss(line)
            return None
        reason = WaitReason.RETRY if line is None else WaitReason.WARM if cache.readable else WaitReason.ROOM
        return waiting.begin(Wait(seconds, reason, target.id), line) or self.next()

    def note_headers(self, step: Step, status: int, headers: Mapping[bytes, bytes]) -> None:
        if step.receipt:
            quota, now = self.waiting.quota(step.target), self._clock()
            quota.learn(headers, step.receipt, now)
            if status < 300:
                quota.accepted(headers, step.receipt, self.request.tokens, self.request.max_output_tokens, now)

    def note_failure(self, step: Step, failure: Failure, *, has_edited_markers: bool = False) -> None:
        target, now = step.target, self._clock()
        is_excused = failure.fault is Fault.STALE and all(each.failure.fault is not Fault.STALE for each in self.failed)
        if failure.scope is Scope.MARKERS and has_edited_markers and self.shared is not None:
            is_excused, self.shared = True, None
        seconds = 0 if is_excused or failure.fault is Fault.DROPPED else self._backoff(target, failure)
        self.failed.append(Failed(target, failure, now + seconds, is_excused))
        if step.receipt:
            self.blame.note_failure(target, failure, now)
            if failure.lacks_room:
                self.waiting.quota(target).refused(step.receipt, now, seconds)
            elif not failure.may_be_billed:
                self.withdraw(step)
            self.states[target.id].latency.end(self, now, math.inf if failure.fault is Fault.SILENT else None)

    def withdraw(self, step: Step) -> None:
        """The upstream has not run this attempt, so it gives its room back."""
        if step.receipt:
            self.waiting.quota(step.target).give_back(step.receipt)

    def note_output(self, step: Step) -> None:
        self.states[step.target.id].latency.pending.clear()
        self.blame.note_output(step.target, step.began, self._clock())

    def note_whole_answer(self, step: Step, latency: float, cache_read: int | None) -> None:
        state, now, self.unanswered = self.states[step.target.id], self._clock(), ()
        state.latency.end(self, now, latency)
        state.misses = 0 if cache_read else state.misses + bool(step.cache.readable)
        self.blame.note_whole_answer(step.target, step.began, now)

    def note_unanswered(self, step: Step, *, was_in_vain: bool) -> None:
        """The client will send the request again, and that try may do better elsewhere."""
        self.unanswered = (*self.unanswered, step.target.id)[-MAX_UNANSWERED_KEPT:]
        self.states[step.target.id].latency.end(self, self._clock(), math.inf if was_in_vain else None)

    def note_client_left(self, step: Step | None) -> None:
        """It has left before any output, during this attempt or else during a wait."""
        self.waiting.end()
        self.waiting.note_loss()
        if step and (seconds := self._clock() - step.began) >= MIN_PATIENCE_SECONDS:
            latency = self.states[step.target.id].latency
            # It is only the client's impatience if the upstream has answered others meanwhile, or is never faster.
            self.note_unanswered(step, was_in_vain=self in latency.pending and not seconds < latency.typical < math.inf)

    def release(self) -> None:
        """The request no longer waits or counts as unanswered. A second call does nothing."""
        self.waiting.end()
        self.expect_load(None)
        for upstream in self.waiting.waiters:
            self.states[upstream].latency.pending.pop(self, None)
        if self._contested and (others := self._rivals.pop(self._contested) - 1):
            self._rivals[self._contested] = others
        self._contested = None

    def _place(self, history: History, leader: str = "", avoided: str = "") -> None:
        self.history = history
        pool, rivals = self.pool(), 0
        self.longest = longest = pool.longest
        if longest:
            rivals, self._contested = self._rivals.get(longest.hash, 0), longest.hash
            self._rivals[longest.hash] = rivals + 1
        first = self.request.fixed or (follow(pool, leader) if leader else None)
        self.first = first or place(pool, longest, self._rng, rivals, avoided)
        if not self.first.is_own and (pool.slow() or pool.healthy != pool.enabled):
            for target in {*pool.enabled}.difference(pool.healthy).union(pool.slow()):
                self.states[target.id].avoided_at = pool.now
        if history.unanswered:
            self.blame.suspects |= {each: _SILENCE for each in pool.enabled if each.id in silent_upstreams(pool)}
        # Others are placed while this one asks Redis for a lock, and would all choose the same idlest upstream.
        self.expect_load(self.first.target)

    def _send(self, target: Target, kind: RouteKind, cache: Forecast, now: float) -> Step:
        self.expect_load(None if self.failed and any(each.target.id == target.id for each in self.failed) else target)
        self._expected, receipt = None, None
        if self.request.runs_model:
            receipt = self.waiting.quota(target).take(self.waiting.waiters[target.id], now)
            self.states[target.id].latency.pending[self] = now
            self.blame.note_attempt(target, now)
        return Step(target, kind, cache, now, receipt)

    def expect_load(self, target: Target | None) -> None:
        if target is not ((expected := self._expected) and expected[0]):
            now = self._clock()
            if expected:
                self.states[expected[0].id].add_load(-expected[1].value(now), now)
            if target:
                self.states[target.id].add_load(self.request.size, now)
            self._expected = (target, Load(self.request.size, now)) if target else None

    def _backoff(self, target: Target, failure: Failure) -> float:
        growth = 2.0 ** sum(each.target.id == target.id for each in self.failed)
        is_queued = failure.lacks_room and self.request.goes_by_price
        if (seconds := failure.retry_after) is None:
            first = FIRST_ROOM_BACKOFF_SECONDS if is_queued else FIRST_BACKOFF_SECONDS
            seconds = self._rng.uniform(0.5, 1) * first * growth
        return max(seconds, min(MIN_ROOM_WAIT_SECONDS * growth, MAX_ROOM_FLOOR_SECONDS) * is_queued)
