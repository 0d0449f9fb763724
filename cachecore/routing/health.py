"""Whether an upstream is in service, and how promptly it answers. Pure."""

import itertools
import math
from collections import deque
from enum import StrEnum

import msgspec
from msgspec.structs import replace

FAILURES_TO_EJECT = 3
FIRST_EJECTION_SECONDS, MAX_EJECTION_SECONDS = 10, 300
FIRST_BLOCK_SECONDS, MAX_BLOCK_SECONDS = 10, 900
DEFAULT_COOLING_SECONDS, MAX_COOLING_SECONDS = 30, 3600
LATENCY_SECONDS = 60  # After this long without news, an upstream that was slow is given the benefit of the doubt.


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
        return replace(self, cooling_until=max(self.cooling_until, now + seconds), changed_at=now)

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
        """A slow answer that began before a 429, an ejection or a block says nothing against it."""
        is_out = self.is_cooling(now) or self.is_ejected(now) or self.blocks == 1
        if not (is_out or self.failures or self.reason) or (is_out and began < self.changed_at):
            return self
        return Health(changed_at=now)


class Latency:
    """How long an upstream has lately taken to begin its answers. One that never came, or broke, took for ever."""

    def __init__(self) -> None:
        self.pending: dict[object, float] = {}  # When each request since its latest answer was sent.
        self._samples: deque[float] = deque(maxlen=5)
        self._usual = self._sampled_at = 0.0  # Three of the samples, and the latest among them, took this long.

    @property
    def typical(self) -> float:
        """It is infinite until there has been an answer."""
        answered = sorted(filter(math.isfinite, self._samples))
        return answered[len(answered) // 2] if answered else math.inf

    def end(self, request: object, now: float, seconds: float | None) -> None:
        """`seconds` is None for an attempt that ended in a way that says nothing about time."""
        self.pending.pop(request, None)
        if seconds is not None:
            self._samples.append(seconds)
            self._usual = min(seconds, sorted(self._samples)[-3]) if len(self._samples) >= 3 else 0
            self._sampled_at = now

    def delay(self, now: float) -> float:
        """Three requests that it still has, or three of its last five, took this long."""
        usual = self._usual if now - self._sampled_at <= LATENCY_SECONDS else 0
        if len(self.pending) < 3:
            return usual
        return max(usual, now - next(itertools.islice(self.pending.values(), 2, None)))
