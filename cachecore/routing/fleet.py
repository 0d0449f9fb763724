"""Whether an upstream should get requests. Pure."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

FAILURES_TO_EJECT = 3
FIRST_EJECTION_SECONDS = 10
LONGEST_EJECTION_SECONDS = 300
DEFAULT_COOLING_SECONDS = 30
LONGEST_COOLING_SECONDS = 3600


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
        seconds = DEFAULT_COOLING_SECONDS if retry_after is None else min(retry_after, LONGEST_COOLING_SECONDS)
        return replace(self, cooling_until=max(self.cooling_until, now + seconds))

    def after_failure(self, now: float) -> "Health":
        if self.is_ejected(now):
            return self
        failed = replace(self, failures=self.failures + 1, changed_at=now)
        if failed.failures < FAILURES_TO_EJECT:
            return failed
        seconds = min(FIRST_EJECTION_SECONDS * 2 ** min(self.ejections, 16), LONGEST_EJECTION_SECONDS)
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
class Standing:
    own_load: Load = field(default_factory=Load)
    peer_load: Load = field(default_factory=Load)
    health: Health = field(default_factory=Health)

    def load(self, now: float) -> float:
        return self.own_load.value(now) + self.peer_load.value(now)

    def add_load(self, size: int, now: float) -> None:
        self.own_load = self.own_load.plus(size, now)


class Observation(msgspec.Struct, frozen=True, array_like=True):
    """One worker's word on one upstream."""

    deployment: str
    upstream: str
    load: Load
    health: Health

    def is_stale(self, now: float) -> bool:
        last_news = max(self.load.at, self.health.changed_at, self.health.cooling_until)
        return now - last_news > FORGOTTEN_AFTER_SECONDS


Standings = defaultdict[str, Standing]  # Of one deployment, by upstream id.


class Fleet:
    def __init__(self) -> None:
        self._deployments: defaultdict[str, Standings] = defaultdict(lambda: defaultdict(Standing))

    def standings(self, deployment: str) -> Standings:
        return self._deployments[deployment]

    def report(self, now: float) -> list[Observation]:
        observations = (
            Observation(deployment, upstream, standing.own_load, standing.health)
            for deployment, standings in self._deployments.items()
            for upstream, standing in standings.items()
        )
        return [observation for observation in observations if not observation.is_stale(now)]

    def absorb(self, from_all_peers: Iterable[Observation], now: float) -> None:
        for standings in self._deployments.values():
            for standing in standings.values():
                standing.peer_load = Load()
        for seen in from_all_peers:
            standing = self._deployments[seen.deployment][seen.upstream]
            standing.peer_load = standing.peer_load.plus(seen.load.value(now), now)
            standing.health = standing.health.merged(seen.health)
