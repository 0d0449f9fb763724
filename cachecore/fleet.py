"""Each upstream's load and health, as this worker saw them and as the others report them. Pure."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec

from cachecore.health import Health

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
