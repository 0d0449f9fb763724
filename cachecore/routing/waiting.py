"""One request's waits: how long each upstream would keep it, its place in the queue, and the time it has left. Pure."""

import itertools
from collections.abc import Callable

from cachecore.keys import BYTES_PER_TOKEN
from cachecore.routing.fleet import Fleet
from cachecore.routing.queue import OVERLOAD_WAIT_SECONDS, Line, Wait, Waiter, WaitReason
from cachecore.routing.quota import Quota
from cachecore.routing.request import Request
from models_config.snapshot import Target

MAX_RETRY_WAIT_SECONDS = 10

_serials = itertools.count(1)


class Waiting:
    def __init__(self, request: Request, fleet: Fleet, clock: Callable[[], float]) -> None:
        self.waited: dict[tuple[WaitReason, str], float] = {}  # Seconds, by the reason and the upstream.
        self.waiters: dict[str, Waiter] = {}  # By upstream. A request keeps its turn there, also after a 429.
        self._request, self._fleet, self._clock = request, fleet, clock
        self._states = fleet.states(request.service.deployment)
        self._sender, self._serial, self._since = (request.project, request.key_id), next(_serials), clock()
        self._current: tuple[Wait, float, Line | None] | None = None
        self.deadline = self._since + request.service.timeouts.headers
        self.max_seconds = request.service.max_wait_seconds
        if not request.goes_by_price:
            self.max_seconds = min(self.max_seconds, MAX_RETRY_WAIT_SECONDS)
        elif self._is_overloaded():
            self.max_seconds = min(self.max_seconds, OVERLOAD_WAIT_SECONDS)

    @property
    def seconds_left(self) -> float:
        return max(min(self.max_seconds - sum(self.waited.values()), self.deadline - self._clock()), 0)

    def quota(self, target: Target) -> Quota:
        return self._states[target.id].quota(self._request.service.matched_name)

    def until_room(self, target: Target, readable: int, retry_at: float, now: float) -> float:
        request, quota, rules = self._request, self.quota(target), target.cache_rules
        need = quota.need(request.tokens, readable / BYTES_PER_TOKEN, request.max_output_tokens, rules.reads_use_quota)
        if not (waiter := self.waiters.get(target.id)):
            turn = quota.line.next_turn(self._sender, cost := quota.cost(need))
            waiter = self.waiters[target.id] = Waiter(False, turn, self._since, self._serial, self._sender, need, cost)
            waiter.served_before = quota.line.served
        waiter.need, waiter.ready_at = need, retry_at
        if not request.goes_by_price:
            return retry_at - now
        seconds = quota.seconds_until_room(waiter, now)
        # Without headers only the line's pace shows a newcomer that its turn would come too late.
        if seconds > 0 and not (quota.buckets or self.waited):
            by_pace = quota.line.seconds_until_turn(waiter, now)
            return max(by_pace, seconds) if by_pace > self.seconds_left else seconds
        return seconds

    def begin(self, wait: Wait, line: Line | None = None) -> Wait | None:
        """A request that finds the queue full waits for nothing any more."""
        if not self._fleet.queue.enter(self._sender, self._request.size):
            self.max_seconds = 0
            return None
        if line is not None:
            line.join(self.waiters[wait.upstream])
        self._current = wait, self._clock(), line
        return wait

    def end(self) -> None:
        if self._current:
            ((_, reason, upstream), since, line), self._current = self._current, None
            self.waited[reason, upstream] = self.waited.get((reason, upstream), 0) + self._clock() - since
            self._fleet.queue.leave(self._sender, self._request.size)
            if line is not None:
                line.leave(self.waiters[upstream])

    def note_loss(self, line: Line | None = None) -> None:
        """The request will get no answer. That tells of overload if it has queued, or if this `line` was too long."""
        service, queue, now = self._request.service, self._fleet.queue, self._clock()
        queued = sum(seconds for (why, _), seconds in self.waited.items() if why in (WaitReason.WARM, WaitReason.ROOM))
        if queued > OVERLOAD_WAIT_SECONDS or line or (line is not None and self._is_overloaded()):
            queue.note_loss(service.deployment, self._sender, now)
            if (senders := queue.overloaded(service.deployment, now)) != set():
                for target in service.targets:
                    self.quota(target).line.let_newer_pass(senders, now)

    def _is_overloaded(self) -> bool:
        senders = self._fleet.queue.overloaded(self._request.service.deployment, self._clock())
        return senders is None or self._sender in senders
