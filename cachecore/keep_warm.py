"""When it pays to send a finished request again, so that the provider keeps its prefix. Pure.

Time is counted in steps of nine tenths of the cache's lifetime. A refresh at the start of a step keeps the prefix
through it. Every prefix is watched for as long as it is silent, refreshed or not, so the chances are learned for free.
"""

import math
import operator
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, NamedTuple

import msgspec

from cachecore.keys import CacheKeys

STEP = 0.9  # Of a lifetime.
MAX_STEPS = 12
MAX_HEAD_START = 0.12  # Of a lifetime. Each series has its own, so that what came at once is not refreshed at once.
LATEST = 0.98  # Of a lifetime. A later refresh may arrive after the entry has gone, and pay for a write.

PRIOR_WEIGHT = 4  # The prior counts as this many prefixes.
PRIOR_CHANCE = 0.25  # Of a use in the first silent step, and within a pause that the prefix has just come back from.
MEMORY = 300  # Older prefixes than about this many fade from a step's counts.
LONG_CONVERSATION = 6  # Positions of messages.

_PerStep = Annotated[list[float], msgspec.Meta(min_length=MAX_STEPS, max_length=MAX_STEPS)]


class Kind(StrEnum):
    """One project's traffic is a mix, whose parts come back at very different rates."""

    SHORT = "short"
    LONG = "long"
    RECURRING = "recurring"  # It is short, and most of it has just come back from a pause, as a periodic job does.

    @classmethod
    def of(cls, keys: CacheKeys, *, ends_pause: bool) -> "Kind":
        messages = len(keys) - max((end.positions for end in keys.node_ends[:-1]), default=0)
        return cls.LONG if messages >= LONG_CONVERSATION else cls.RECURRING if ends_pause else cls.SHORT


class Stakes(NamedTuple):
    refresh: float  # What one costs.
    miss: float  # What it costs more to write the whole prefix than to read it.


class Returns(msgspec.Struct):
    """What became of silent prefixes. Each counts by the share of it that was silent, or was used."""

    silent: _PerStep = msgspec.field(default_factory=lambda: [0.0] * MAX_STEPS)
    used: _PerStep = msgspec.field(default_factory=lambda: [0.0] * MAX_STEPS)
    refreshes: float = 0
    missed: float = 0  # Refreshes that had to write, as when the cache is shorter-lived than its rules say.

    def count(self, step: int, silent: float, used: float) -> None:
        kept = 1 - silent / MEMORY
        self.silent[step - 1] = self.silent[step - 1] * kept + silent
        self.used[step - 1] = self.used[step - 1] * kept + used
        if step == 1:  # Misses fade even while they stop all refreshes, so that one is tried again some day.
            self.refreshes *= kept
            self.missed *= kept

    def count_refresh(self, missed: float) -> None:
        self.refreshes += 1
        self.missed += missed

    def chance(self, step: int, prior: float) -> float:
        return (self.used[step - 1] + prior * PRIOR_WEIGHT) / (self.silent[step - 1] + PRIOR_WEIGHT)

    @property
    def chance_of_miss(self) -> float:
        return self.missed / (self.refreshes + PRIOR_WEIGHT)


@dataclass(slots=True, eq=False)
class Series:
    """The silence after one request."""

    began: float
    lifetime: float
    stakes: Stakes
    head_start: float  # From 0 to 1.
    paused: float = 0  # For how many seconds most of the prefix had been silent before this request.
    step: int = 0
    silent: float = 1  # The share of the prefix that no later request has had. The rest is that request's to keep.

    @property
    def due(self) -> float:
        """When the next step begins."""
        return self.began + ((self.step + 1) * STEP - self.head_start * MAX_HEAD_START) * self.lifetime

    def advance(self, used: float, returns: Returns) -> bool:
        """Begins the next step, given the share that later requests have had. False ends the series."""
        silent = min(self.silent, 1 - used)
        if 0 < self.step <= MAX_STEPS:
            returns.count(self.step, self.silent, self.silent - silent)
        self.step, self.silent = self.step + 1, silent
        return self.step <= MAX_STEPS and silent * self.stakes.miss > self.stakes.refresh

    def worth(self, returns: Returns) -> float:
        """What the best plan that refreshes now is expected to save, by backward induction."""
        cost, worth = self.stakes.refresh + self.stakes.miss * returns.chance_of_miss, 0.0
        gain, hopeful_steps = self.silent * self.stakes.miss, 1 + self.paused / (STEP * self.lifetime)
        for step in range(MAX_STEPS, max(self.step, 1) - 1, -1):
            chance = returns.chance(step, PRIOR_CHANCE if step <= hopeful_steps else 0)
            worth = chance * gain - cost + ((1 - chance) * worth if worth > 0 else 0)
        return worth


class Estimator:
    """What refreshes would have saved where there are none. It needs no timers, only each request's own figures."""

    def __init__(self) -> None:
        # What each number of refreshes would have saved so far: after new prompts, and after those that continue one.
        self._savings: dict[tuple[Hashable, bool], list[float]] = defaultdict(lambda: [0.0] * (MAX_STEPS + 1))

    def add(
        self,
        scope: Hashable,
        *,
        lifetime: float,
        idle: float | None,
        read: float,
        known_read: float,
        lost: float,
        reread: float = 0,
    ) -> float:
        """By how much this request changes the saving of the best of those numbers.

        A request is charged all its refreshes, at `read` each, as if it were never continued. One that continues a
        prefix after `idle` seconds gets back those that were not needed, at `known_read` each, and gains what it `lost`
        to expiry. `reread` is the share of that prefix that its previous request had continued too.
        """
        steps = (idle or 0) / lifetime + MAX_HEAD_START / 2
        sent, needed, counts = int(steps / STEP), math.ceil((steps - 1) / STEP), range(MAX_STEPS + 1)
        gains = (max(count - sent, 0) * known_read + lost * (count >= max(needed, 1)) for count in counts)
        costs = (-count * read for count in counts)
        return self._book((scope, known_read > read / 2), costs) + self._book((scope, reread > 0.5), gains)

    def _book(self, key: tuple[Hashable, bool], amounts: Iterable[float]) -> float:
        before = self._savings[key]
        after = self._savings[key] = list(map(operator.add, before, amounts))
        return max(after) - max(before)
