"""Each upstream's health and load, as this worker saw them and as the others report them. Pure."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

FAILURES_TO_EJECT = 3
FIRST_EJECTION_SECONDS = 10
MAX_EJECTION_SECONDS = 300
DEFAULT_COOLING_SECONDS = 30
MAX_COOLING_SECONDS = 3600


class Health(msgspec.Struct, frozen=True, omit_defaults=True):
    failures: int = 0  # In a row.
    ejections: int = 0  # Since the last success. After one, a single failure ejects again, for twice as long.
    ejected_until: float = 0
    cooling_until: float = 0
    changed_at: float = 0

    def is_ejected(self, now: float) -> bool:
        return now < self.ejected_until

    def is_cooling(self, now: float) -> bool:
        return now < self.cooling_until

    def after_rate_limit(self, retry_after: float | None, now: float) -> "Health":
        seconds = DEFAULT_COOLING_SECONDS if retry_after is None else min(retry_after, MAX_COOLING_SECONDS)
        return replace(self, cooling_until=max(self.cooling_until, now + seconds))

    def after_failure(self, now: float) -> "Health":
        if self.is_ejected(now):
            return self
        failed = replace(self, failures=self.failures + 1, changed_at=now)
        if failed.failures < FAILURES_TO_EJECT:
            return failed
        seconds = min(FIRST_EJECTION_SECONDS * 2 ** min(self.ejections, 16), MAX_EJECTION_SECONDS)
        return replace(failed, ejections=self.ejections + 1, ejected_until=now + seconds)

    def after_success(self, began: float, now: float) -> "Health":
        """A long answer that began before an ejection says nothing against it."""
        if not self.failures or (self.is_ejected(now) and began < self.changed_at):
            return self
        return Health(cooling_until=self.cooling_until, changed_at=now)

    def merged(self, other: "Health") -> "Health":
        newer = other if other.changed_at > self.changed_at else self
        return replace(newer, cooling_until=max(self.cooling_until, other.cooling_until))


HALF_LIFE_SECONDS = 120
FORGOTTEN_AFTER_SECONDS = 15 * HALF_LIFE_SECONDS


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

    def load(self, now: float) -> float:
        return self.own_load.value(now) + self.peer_load.value(now)

    def add_load(self, size: int, now: float) -> None:
        self.own_load = self.own_load.plus(size, now)


class Observation(msgspec.Struct, frozen=True, array_like=True):
    """What one worker reports about one upstream."""

    deployment: str
    upstream: str
    load: Load
    health: Health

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
    def __init__(self) -> None:
        self.unanswered = Unanswered()
        self._deployments: defaultdict[str, UpstreamStates] = defaultdict(lambda: defaultdict(UpstreamState))

    def states(self, deployment: str) -> UpstreamStates:
        return self._deployments[deployment]

    def report(self, now: float) -> list[Observation]:
        observations = (
            Observation(deployment, upstream, state.own_load, state.health)
            for deployment, states in self._deployments.items()
            for upstream, state in states.items()
        )
        return [observation for observation in observations if not observation.is_stale(now)]

    def absorb(self, from_all_peers: Iterable[Observation], now: float) -> None:
        for states in self._deployments.values():
            for state in states.values():
                state.peer_load = Load()
        for seen in from_all_peers:
            state = self._deployments[seen.deployment][seen.upstream]
            state.peer_load = state.peer_load.plus(seen.load.value(now), now)
            state.health = state.health.merged(seen.health)
