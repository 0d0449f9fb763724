"""Each upstream's health, load and quota, as this worker saw them and as the others report them. Pure."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from cachecore.routing.health import Health, Latency
from cachecore.routing.queue import Queue
from cachecore.routing.quota import Bucket, Quota
from models_config.snapshot import Service, Snapshot, Target

ANSWERING_SECONDS = 300  # An upstream that has answered within this time is known to work.
LINE_SECONDS = 5
HALF_LIFE_SECONDS = 120
FORGOTTEN_AFTER_SECONDS = 15 * HALF_LIFE_SECONDS
MAX_NAMES = 64  # A pattern serves whatever names clients think of.
ACCOUNT = ""  # The scope of a fault that concerns all of an upstream's interfaces and models.
HEALTHY = Health()


class Load(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Input bytes that fade with time."""

    amount: float = 0
    at: float = 0

    def value(self, now: float) -> float:
        return self.amount * math.exp2((self.at - now) / HALF_LIFE_SECONDS) if now > self.at else self.amount

    def plus(self, amount: float, now: float) -> "Load":
        return Load(max(self.value(now) + amount, 0), now)


def scope_of(service: Service, target: Target) -> str:
    return f"{target.translated_to or service.interface} {service.matched_name}"


@dataclass(slots=True)
class UpstreamState:
    identity: str = ""
    own_load: Load = field(default_factory=Load)
    peer_load: Load = field(default_factory=Load)
    healths: dict[str, Health] = field(default_factory=dict)  # By scope.
    quotas: dict[str, Quota] = field(default_factory=dict)  # By the name that a pattern matched.
    latency: Latency = field(default_factory=Latency)
    answered_at: float = -math.inf
    failures: int = 0  # Since its last answer, whoever was at fault.
    avoided_at: float = -math.inf  # When new conversations last had to keep away from it.
    misses: int = 0  # Answers in a row that should have read from its cache, and read nothing.
    peer_waiting: int = 0
    troubled_until: float = 0  # After this, none of its scopes is cooling, ejected or blocked.

    @property
    def health(self) -> Health:
        """The worst of its scopes."""
        return max(
            self.healths.values(),
            key=lambda each: (each.blocks, each.ejected_until, each.cooling_until, each.failures, each.reason),
            default=HEALTHY,
        )

    @property
    def waiting(self) -> int:
        """The requests in its lines, on all workers."""
        return sum(len(quota.line) for quota in self.quotas.values()) + self.peer_waiting

    def health_for(self, service: Service, target: Target) -> Health:
        account = self.healths.get(ACCOUNT, HEALTHY)
        return account if account.blocks else self.healths.get(scope_of(service, target), HEALTHY)

    def set_health(self, scope: str, health: Health) -> None:
        self.healths[scope] = health
        self.troubled_until = max(self.troubled_until, health.cooling_until, health.ejected_until, health.blocked_until)
        if len(self.healths) > MAX_NAMES:
            del self.healths[min(self.healths.keys() - {ACCOUNT}, key=lambda each: self.healths[each].changed_at)]

    def quota(self, name: str = "") -> Quota:
        if name not in self.quotas:
            if len(self.quotas) >= MAX_NAMES:
                unused = min(self.quotas, key=lambda each: (len(self.quotas[each].line), self.quotas[each].learnt_at))
                del self.quotas[unused]
            self.quotas[name] = Quota()
        return self.quotas[name]

    def is_answering(self, now: float) -> bool:
        return now - self.answered_at < ANSWERING_SECONDS

    def load(self, now: float) -> float:
        return self.own_load.value(now) + (self.peer_load.amount and self.peer_load.value(now))

    def add_load(self, size: float, now: float) -> None:
        self.own_load = self.own_load.plus(size, now)


class Observation(msgspec.Struct, frozen=True, array_like=True):
    """What one worker reports about one upstream."""

    deployment: str
    upstream: str
    load: Load
    healths: dict[str, Health]
    quotas: dict[str, tuple[list[Bucket], float]] = {}  # Each has the time at which it was learnt.
    waiting: int = 0
    answered_at: float = 0
    reported_at: float = 0  # Given while requests wait, so that the line of a worker that has died is forgotten.
    identity: str = ""

    def is_stale(self, now: float) -> bool:
        news = (max(health.changed_at, health.cooling_until) for health in self.healths.values())
        return now - max([self.load.at, *news]) > FORGOTTEN_AFTER_SECONDS


UpstreamStates = defaultdict[str, UpstreamState]  # Of one deployment, by upstream id.


class Fleet:
    def __init__(self, on_change: Callable[[str, str, Health, float], None] = lambda *_: None) -> None:
        self.on_change = on_change  # It is told the deployment, the upstream, its new health and the time.
        self.unanswered: dict[str, int] = {}  # This worker's requests, by the hash of their longest match.
        self.queue = Queue()
        self._deployments: defaultdict[str, UpstreamStates] = defaultdict(lambda: defaultdict(UpstreamState))

    def states(self, deployment: str) -> UpstreamStates:
        return self._deployments[deployment]

    def configure(self, snapshot: Snapshot, now: float) -> None:
        """What was known of an upstream does not hold for another URL or credential."""
        for service in (each for by_name in snapshot.services.values() for each in by_name.values()):
            states = self._deployments[service.deployment]
            for target in service.targets:
                old = states[target.id]
                if old.identity and old.identity != target.identity:
                    # Those who only read the reports go by the latest news, so each scope says that it is well.
                    healths = dict.fromkeys(old.healths, Health(changed_at=now))
                    states[target.id] = UpstreamState("", old.own_load, old.peer_load, healths)
                    if old.health.blocks:
                        self.on_change(service.deployment, target.id, HEALTHY, now)
                states[target.id].identity = target.identity

    def report(self, now: float) -> list[Observation]:
        observations = (
            Observation(
                *(deployment, upstream, state.own_load, state.healths),
                {name: (quota.buckets, quota.learnt_at) for name, quota in state.quotas.items() if quota.buckets},
                waiting := state.waiting - state.peer_waiting,
                *(max(state.answered_at, 0), now if waiting else 0, state.identity),
            )
            for deployment, states in self._deployments.items()
            for upstream, state in states.items()
            if state.healths or state.own_load.at
        )
        return [observation for observation in observations if not observation.is_stale(now)]

    def absorb(self, from_all_peers: Iterable[Observation], now: float) -> None:
        for states in self._deployments.values():
            for state in states.values():
                state.peer_load, state.peer_waiting = Load(), 0
        for seen in from_all_peers:
            state = self._deployments[seen.deployment][seen.upstream]
            state.peer_load = state.peer_load.plus(seen.load.value(now), now)
            is_same = state.identity in ("", seen.identity)
            for scope, health in seen.healths.items():
                own = state.healths.get(scope, HEALTHY)
                if is_same and health.changed_at > own.changed_at:
                    state.set_health(scope, health)
                elif health.failures and health.changed_at > own.changed_at:  # It is about an earlier credential.
                    state.set_health(scope, replace(own, changed_at=now))
            if is_same:
                for name, (buckets, learnt_at) in seen.quotas.items():
                    state.quota(name).adopt(buckets, learnt_at)
                state.answered_at = max(state.answered_at, seen.answered_at or -math.inf)
            if now - seen.reported_at < LINE_SECONDS:
                state.peer_waiting += seen.waiting
