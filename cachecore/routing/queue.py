"""The requests that wait: how many may, in which order they are served, and when waiting stops helping. Pure.

Projects share an upstream equally, and keys share their project's part, by self-clocked fair queueing. A rush is
served in order. Once requests are being lost from the queue the overload is a lasting one, and as in CoDel with
adaptive LIFO, new requests go before old ones and wait only briefly.
"""

import bisect
from collections import Counter, defaultdict, deque
from enum import StrEnum
from typing import NamedTuple

import msgspec

MAX_WAITING_REQUESTS = 1024
MAX_WAITING_BYTES = 128 << 20
LOSSES_TO_OVERLOAD = 3
OVERLOAD_SECONDS = 15
OVERLOAD_WAIT_SECONDS = 1
PASSING_RATIO = 4
MIN_PACE_SECONDS, MIN_PACE_REQUESTS = 5, 3

Sender = tuple[str, int | None]  # A project, and one of its keys.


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


class Need(msgspec.Struct, frozen=True):
    """What one or more requests take of a quota."""

    requests: float = 0
    tokens: float = 0
    uncached_tokens: float = 0
    output_tokens: float = 0  # No provider reserves it, so it only needs to be there.

    def plus(self, other: "Need", times: int = 1) -> "Need":
        uncached = self.uncached_tokens + times * other.uncached_tokens
        return Need(self.requests + times * other.requests, self.tokens + times * other.tokens, uncached)


class Waiter(msgspec.Struct, order=True):
    """A request's place in one line, whether it has taken it yet or not. The fields up to `serial` give the order."""

    is_overtaken: bool
    turn: float
    since: float
    serial: int
    sender: Sender
    need: Need
    cost: float = 0
    ready_at: float = 0  # Until then it is sitting out a refusal of its own.
    served_before: int = 0  # By its line, when it came.


class Line(list[Waiter]):
    """Those who wait for one quota, in order."""

    clock = 0.0  # The turn of the latest that was served.
    served = 0

    def next_turn(self, sender: Sender, cost: float) -> float:
        """A request may pass its own key's far larger ones, or a cold document would turn warm conversations away."""
        if not self:
            return self.clock + cost
        project = [each for each in self if each.sender[0] == sender[0] and not each.is_overtaken]
        own = [each.turn for each in project if each.sender == sender and each.cost <= PASSING_RATIO * cost]
        return max([self.clock, *own]) + cost * len({sender, *(each.sender for each in project)})

    def ahead_of(self, waiter: Waiter, by: float) -> list[Need]:
        return [each.need for each in self[: bisect.bisect_left(self, waiter)] if each.ready_at <= by]

    def seconds_until_turn(self, waiter: Waiter, now: float) -> float:
        """At the pace that it has had since its oldest request came. It is zero while that says too little."""
        if not (oldest := min(self, key=lambda each: each.since, default=None)):
            return 0
        seconds, served = now - oldest.since, self.served - oldest.served_before
        is_known = seconds > MIN_PACE_SECONDS and served >= MIN_PACE_REQUESTS
        return bisect.bisect_left(self, waiter) * seconds / served if is_known else 0

    def join(self, waiter: Waiter) -> None:
        bisect.insort(self, waiter)

    def leave(self, waiter: Waiter) -> None:
        del self[bisect.bisect_left(self, waiter)]

    def let_newer_pass(self, senders: set[Sender] | None, now: float) -> None:
        """Their clients are the next to leave, so they are served last, and the newest of them first."""
        for each in self:
            if now - each.since > OVERLOAD_WAIT_SECONDS and (senders is None or each.sender in senders):
                each.is_overtaken, each.turn = True, -each.since
        self.sort()


class Queue:
    """Bounds the requests that wait in one worker, and remembers which were lost."""

    def __init__(self) -> None:
        self._held: Counter[object] = Counter()  # Requests and bytes: in all, by project and by key.
        self._losses: defaultdict[str, deque[tuple[float, Sender]]] = defaultdict(lambda: deque(maxlen=32))

    def __len__(self) -> int:
        return self._held["requests", None]

    def enter(self, sender: Sender, size: int) -> bool:
        """A project and its key may hold no more, on average, than is still free. So there is space for another."""
        held = self._held
        for unit, amount, limit in (("requests", 1, MAX_WAITING_REQUESTS), ("bytes", size, MAX_WAITING_BYTES)):
            if (held[unit, sender[0]] + held[unit, sender]) / 2 + amount > limit - held[unit, None]:
                return False
        held.update(_shares(sender, size))
        return True

    def leave(self, sender: Sender, size: int) -> None:
        self._held.subtract(_shares(sender, size))
        if not len(self):
            self._held.clear()

    def note_loss(self, deployment: str, sender: Sender, now: float) -> None:
        self._losses[deployment].append((now, sender))

    def overloaded(self, deployment: str, now: float) -> set[Sender] | None:
        """Those who keep losing requests. One key's losses are its own affair; those of several mean all, as None."""
        losses = self._losses.get(deployment)
        if not losses or now - losses[-1][0] > OVERLOAD_SECONDS:
            return set()
        counts = Counter(sender for at, sender in losses if now - at <= OVERLOAD_SECONDS)
        if len(counts) >= LOSSES_TO_OVERLOAD:
            return None
        return {sender for sender, count in counts.items() if count >= LOSSES_TO_OVERLOAD}


def _shares(sender: Sender, size: int) -> dict[object, int]:
    return {(unit, who): n for unit, n in (("requests", 1), ("bytes", size)) for who in (None, sender[0], sender)}
