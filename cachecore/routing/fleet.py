"""Each upstream's health, load and room, as this worker saw them and as the others report them. Pure."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import StrEnum

import msgspec
from msgspec.structs import replace

from cachecore.routing.room import Bucket, Queue, Room

FAILURES_TO_EJECT = 3
FIRST_EJECTION_SECONDS = 10
MAX_EJECTION_SECONDS = 300
DEFAULT_COOLING_SECONDS = 30
MAX_COOLING_SECONDS = 3600
FIRST_BLOCK_SECONDS = 10
MAX_BLOCK_SECONDS = 900
ANSWERING_SECONDS = 300  # An upstream that has answered within this time is known to work.
HUNG_SECONDS = 60
LINE_SECONDS = 5
HALF_LIFE_SECONDS = 120
FORGOTTEN_AFTER_SECONDS = 15 * HALF_LIFE_SECONDS


class Condition(StrEnum):
    AVAILABLE = "available"
    COOLING = "cooling"
    EJECTED = "ejected"
    BLOCKED = "blocked"


class Health(msgspec.Struct, frozen=True, omit_defaults=True):
    failures: int = 0  # In a row.
    ejections: int = 0  # Since the last success. After one, a single failure ejects again, for twice as long.
    ejected_until: float = 0
    cooling_until: float = 0
    changed_at: float = 0
    blocks: int = 0  # How many times it has been blocked or probed since the last success.
    blocked_until: float = 0  # When one request may try it.
    reason: str = ""  # Its latest fault since the last success, in words that follow its name.

    def is_ejected(self, now: float) -> bool:
        return now < self.ejected_until

    def is_blocked(self, now: float) -> bool:
        """False also while it is blocked and a probe is due."""
        return now < self.blocked_until

    def is_cooling(self, now: float) -> bool:
        return now < self.cooling_until

    def condition(self, now: float) -> Condition:
        if self.blocks:
            return Condition.BLOCKED
        if self.is_ejected(now):
            return Condition.EJECTED
        return Condition.COOLING if self.is_cooling(now) else Condition.AVAILABLE

    def with_reason(self, reason: str, now: float) -> "Health":
        return self if reason == self.reason else replace(self, reason=reason, changed_at=now)

    def after_rate_limit(self, retry_after: float | None, now: float) -> "Health":
        seconds = DEFAULT_COOLING_SECONDS if retry_after is None else min(retry_after, MAX_COOLING_SECONDS)
        return replace(self, cooling_until=max(self.cooling_until, now + seconds))

    def after_failure(self, now: float, reason: str = "") -> "Health":
        if self.is_ejected(now) or self.blocks:
            return self
        failed = replace(self, failures=self.failures + 1, changed_at=now, reason=reason)
        if failed.failures < FAILURES_TO_EJECT:
            return failed
        seconds = min(FIRST_EJECTION_SECONDS * 2 ** min(self.ejections, 16), MAX_EJECTION_SECONDS)
        return replace(failed, ejections=self.ejections + 1, ejected_until=now + seconds)

    def after_account_fault(self, reason: str, now: float, *, at_once: bool) -> "Health":
        if self.blocks:
            return self.with_reason(reason, now)
        failed = replace(self, failures=self.failures + 1, changed_at=now, reason=reason)
        return failed.after_probe(now) if at_once or failed.failures >= FAILURES_TO_EJECT else failed

    def after_probe(self, now: float) -> "Health":
        """The next interval begins as the probe is sent, so that no other request follows it."""
        if self.is_blocked(now):
            return self
        seconds = min(FIRST_BLOCK_SECONDS * 2 ** min(self.blocks, 16), MAX_BLOCK_SECONDS)
        return replace(self, blocks=self.blocks + 1, blocked_until=now + seconds, changed_at=now)

    def after_success(self, began: float, now: float) -> "Health":
        """A slow answer that began before an ejection or a block says nothing against it."""
        is_out = self.is_ejected(now) or self.blocks == 1
        if not (self.failures or self.reason) or (is_out and began < self.changed_at):
            return self
        return Health(cooling_until=self.cooling_until, changed_at=now)

    def merged(self, other: "Health") -> "Health":
        newer = other if other.changed_at > self.changed_at else self
        return replace(newer, cooling_until=max(self.cooling_until, other.cooling_until))


class Load(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Input bytes that fade with time."""

    amount: float = 0
    at: float = 0

    def value(self, now: float) -> float:
        return float(self.amount * 0.5 ** (max(now - self.at, 0) / HALF_LIFE_SECONDS))

    def plus(self, amount: float, now: float) -> "Load":
        return Load(self.value(now) + amount, now)


@dataclass(slots=True)
class UpstreamState:
    own_load: Load = field(default_factory=Load)
    peer_load: Load = field(default_factory=Load)
    health: Health = field(default_factory=Health)
    room: Room = field(default_factory=Room)
    answered_at: float = -ANSWERING_SECONDS
    doubts: int = 0  # Failures since its last answer, whoever was at fault.
    give_ups: int = 0  # Requests that it has left without an answer since its last one.
    gave_up_at: float = 0
    peer_waiting: int = 0

    @property
    def waiting(self) -> int:
        """The requests in its line, on all workers."""
        return len(self.room.line) + self.peer_waiting

    def is_answering(self, now: float) -> bool:
        return now - self.answered_at < ANSWERING_SECONDS

    def note_unanswered(self, now: float) -> None:
        self.give_ups, self.gave_up_at = self.give_ups + 1, now

    def seems_hung(self, now: float) -> bool:
        return self.give_ups >= FAILURES_TO_EJECT and now - self.gave_up_at < HUNG_SECONDS

    def load(self, now: float) -> float:
        return self.own_load.value(now) + self.peer_load.value(now)

    def add_load(self, size: int, now: float) -> None:
        self.own_load = self.own_load.plus(size, now)

    def remove_load(self, size: int, added_at: float, now: float) -> None:
        self.own_load = Load(max(self.own_load.value(now) - Load(size, added_at).value(now), 0), now)


class Observation(msgspec.Struct, frozen=True, array_like=True):
    """What one worker reports about one upstream."""

    deployment: str
    upstream: str
    load: Load
    health: Health
    buckets: list[Bucket] = []
    learnt_at: float = 0
    waiting: int = 0
    answered_at: float = 0
    reported_at: float = 0  # Given while requests wait, so that the line of a worker that has died is forgotten.

    def is_stale(self, now: float) -> bool:
        last_news = max(self.load.at, self.health.changed_at, self.health.cooling_until)
        return now - last_news > FORGOTTEN_AFTER_SECONDS


UpstreamStates = defaultdict[str, UpstreamState]  # Of one deployment, by upstream id.


class Unanswered(dict[str, int]):
    """How many of this worker's requests await an answer, by the hash of their longest match."""

    def join(self, digest: str | None) -> int:
        """Returns how many were there before."""
        if digest is None:
            return 0
        self[digest] = self.get(digest, 0) + 1
        return self[digest] - 1

    def leave(self, digest: str | None) -> None:
        if digest is not None and (others := self.pop(digest) - 1):
            self[digest] = others


class Fleet:
    def __init__(self, on_change: Callable[[str, str, Health, float], None] = lambda *_: None) -> None:
        self.on_change = on_change  # It is told the deployment, the upstream, its new health and the time.
        self.unanswered = Unanswered()
        self.queue = Queue()
        self._deployments: defaultdict[str, UpstreamStates] = defaultdict(lambda: defaultdict(UpstreamState))

    def states(self, deployment: str) -> UpstreamStates:
        return self._deployments[deployment]

    def report(self, now: float) -> list[Observation]:
        observations = (
            Observation(
                *(deployment, upstream, state.own_load, state.health),
                *(state.room.buckets, state.room.learnt_at, len(state.room.line)),
                *(state.answered_at, now if state.room.line else 0),
            )
            for deployment, states in self._deployments.items()
            for upstream, state in states.items()
        )
        return [observation for observation in observations if not observation.is_stale(now)]

    def absorb(self, from_all_peers: Iterable[Observation], now: float) -> None:
        for states in self._deployments.values():
            for state in states.values():
                state.peer_load, state.peer_waiting = Load(), 0
        for seen in from_all_peers:
            state = self._deployments[seen.deployment][seen.upstream]
            state.peer_load = state.peer_load.plus(seen.load.value(now), now)
            state.health = state.health.merged(seen.health)
            state.room.adopt(seen.buckets, seen.learnt_at)
            state.answered_at = max(state.answered_at, seen.answered_at)
            if now - seen.reported_at < LINE_SECONDS:
                state.peer_waiting += seen.waiting
