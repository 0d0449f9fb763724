"""What one request's attempts do to the upstreams' health. Pure.

A failure counts against an upstream only if another then answers the same request, or if nothing could be sent.
A request that fails everywhere therefore harms nobody else.
"""

from collections.abc import Iterable

from cachecore.routing.demand import Demand
from cachecore.routing.fleet import Fleet, Health
from cachecore.routing.verdicts import Failure, Fault, Verdict
from models_config.snapshot import Target

_SILENCE = Failure.of(Fault.TIMEOUT, "left a request unanswered twice")


class Blame:
    def __init__(self, fleet: Fleet, demand: Demand) -> None:
        deployment = demand.service.deployment
        self._fleet, self._deployment, self._states = fleet, deployment, fleet.states(deployment)
        self._is_active = demand.runs_model
        self._suspects: dict[str, Failure] = {}
        self._blamed: set[str] = set()

    def suspect_of_silence(self, targets: Iterable[Target]) -> None:
        self._suspects.update((target.id, _SILENCE) for target in targets)

    def note_attempt(self, target: Target, now: float) -> None:
        state = self._states[target.id]
        if self._is_active and state.health.blocks:
            state.health = state.health.after_probe(now)

    def note_failure(self, target: Target, failure: Failure, now: float) -> None:
        state = self._states[target.id]
        if not self._is_active or failure.verdict is Verdict.REQUEST:
            return
        if failure.verdict is Verdict.THROTTLED:
            if failure.lacks_room:
                self._update(target.id, state.health.after_rate_limit(failure.retry_after, now), now)
            return
        state.doubts += 1
        if not failure.was_sent:
            self._blame(target.id, failure, now)
            return
        self._suspects[target.id] = failure
        if (
            failure.verdict is Verdict.ACCOUNT and failure.is_certain
        ):  # Operators should see why, even with no contrast.
            state.health = state.health.with_reason(failure.reason, now)

    def note_answer(self, target: Target, began: float, now: float) -> None:
        if not self._is_active:
            return
        state = self._states[target.id]
        state.doubts, state.give_ups, state.answered_at = 0, 0, now
        if state.health.blocks:
            self._update(target.id, state.health.after_success(began, now), now)
        for upstream, failure in self._suspects.items():
            if upstream != target.id:
                self._blame(upstream, failure, now)

    def note_whole_answer(self, target: Target, began: float, now: float) -> None:
        """Only this clears failures, since an upstream can begin every answer and finish none."""
        if self._is_active:
            self._update(target.id, self._states[target.id].health.after_success(began, now), now)

    def _blame(self, upstream: str, failure: Failure, now: float) -> None:
        if upstream in self._blamed:
            return
        self._blamed.add(upstream)
        state = self._states[upstream]
        if failure.verdict is Verdict.ACCOUNT:
            # An upstream that answers others may only lack what this request used, so it must fail several in a row.
            at_once = failure.is_certain or not state.is_answering(now)
            self._update(upstream, state.health.after_account_fault(failure.reason, now, at_once=at_once), now)
        else:
            self._update(upstream, state.health.after_failure(now, failure.reason), now)

    def _update(self, upstream: str, health: Health, now: float) -> None:
        state = self._states[upstream]
        before, state.health = state.health, health
        # An ejection runs out by itself, so only the answer after it shows that the upstream is back.
        is_back = health.ejections < before.ejections
        if health is not before and (is_back or health.condition(now) is not before.condition(now)):
            self._fleet.on_change(self._deployment, upstream, health, now)
