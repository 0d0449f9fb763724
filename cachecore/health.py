"""Whether an upstream should get requests. Pure."""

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
