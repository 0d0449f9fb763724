"""One request's waits: how long each upstream would keep it, its place in the queue, and the time it has left. Pure."""

from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import NamedTuple

from cachecore.keys import BYTES_PER_TOKEN
from cachecore.routing.demand import Demand
from cachecore.routing.fleet import Fleet
from cachecore.routing.room import Need, Ticket
from models_config.snapshot import Target


class WaitReason(StrEnum):
    RETRY = "retry"  # To try the same upstream again.
    WARM = "warm"  # For room on the upstream that holds its prefix.
    ROOM = "room"  # For room anywhere.
    BURST = "burst"  # For another request, which is writing its prefix.


class Wait(NamedTuple):
    """Ask again after this time at the latest."""

    seconds: float
    reason: WaitReason
    upstream: str


class Waiting:
    def __init__(self, demand: Demand, fleet: Fleet, clock: Callable[[], float]) -> None:
        self.waited: dict[tuple[WaitReason, str], float] = {}  # Seconds, by the reason and the upstream.
        self.not_before: dict[Target, float] = {}  # What this request's own failures have told it.
        self.warm_sizes: Mapping[str, int] = {}  # The bytes of the request that are warm, by upstream.
        self.max_seconds = demand.service.max_wait_seconds
        self.deadline = clock() + demand.service.timeouts.headers
        self._demand, self._clock = demand, clock
        self._queue, self._states = fleet.queue, fleet.states(demand.service.deployment)
        self._turn: tuple[float, int] | None = None
        self._current: tuple[Wait, float, Ticket | None] | None = None

    @property
    def seconds_left(self) -> float:
        return max(min(self.max_seconds - sum(self.waited.values()), self.deadline - self._clock()), 0)

    def need(self, target: Target) -> Need:
        demand, warm = self._demand, self.warm_sizes.get(target.id, 0) / BYTES_PER_TOKEN
        return self._states[target.id].room.need(demand.tokens, warm, demand.max_output_tokens)

    def surely_until_room(self, target: Target, now: float) -> float:
        """The seconds that this upstream's own words ask of this very request."""
        room = self._states[target.id].room
        by_headers = room.seconds_by_headers(self._ticket(target), now) if room.buckets else 0
        return max(self.not_before.get(target, now) - now, by_headers)

    def until_room(self, target: Target, now: float, *, is_first_choice: bool) -> float:
        """Another's 429 may be about that request alone, so each project tries its first choice before it queues."""
        room, seconds = self._states[target.id].room, self.surely_until_room(target, now)
        if is_first_choice and not self._turn and not room.has_in_line(self._demand.project):
            return seconds
        return max(seconds, room.seconds_by_refusals(self._ticket(target), now))

    def begin(self, wait: Wait, target: Target) -> bool:
        """False if the queue is full. Only a wait for room takes a place in the upstream's line."""
        demand, ticket = self._demand, self._ticket(target)
        if not self._queue.enter(demand.project, demand.size):
            return False
        is_in_line = wait.reason in (WaitReason.WARM, WaitReason.ROOM)
        if is_in_line:
            self._turn = ticket.turn  # It keeps its turn in any line, and after a further 429.
            self._queue.note_turn(demand.project, demand.service.deployment, ticket.turn)
            self._states[wait.upstream].room.join(ticket)
        self._current = wait, self._clock(), ticket if is_in_line else None
        return True

    def end(self) -> None:
        if self._current:
            (wait, since, ticket), self._current = self._current, None
            what = wait.reason, wait.upstream
            self.waited[what] = self.waited.get(what, 0) + self._clock() - since
            self._queue.leave(self._demand.project, self._demand.size)
            if ticket:
                self._states[wait.upstream].room.leave(ticket)

    def _ticket(self, target: Target) -> Ticket:
        demand, need, room = self._demand, self.need(target), self._states[target.id].room
        turn = self._turn or self._queue.next_turn(demand.project, demand.service.deployment, room, need, self._clock())
        return Ticket(turn, need, self.not_before.get(target, 0), demand.project)
