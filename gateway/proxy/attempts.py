"""Carries out a plan: calls upstreams, and waits where it says, until there is an answer to relay."""

import asyncio
import time
from typing import NamedTuple

from msgspec.structs import replace

from cachecore.routing.adapter_contract import offer_headers
from cachecore.routing.plan import Failure, Fault, Plan, Wait
from gateway.interfaces import DIALECTS
from gateway.interfaces.errors import ProxyError
from gateway.ledger.rows import Attempt
from gateway.providers.base import Outgoing, provider_for
from gateway.providers.headers import retry_after
from gateway.providers.http import UpstreamClient, UpstreamError
from gateway.proxy.relay import Answer, answer_for


class _Setback(NamedTuple):
    failure: Failure
    reason: str


class Attempts:
    def __init__(self, plan: Plan, client: UpstreamClient) -> None:
        self.plan = plan
        self.log: list[Attempt] = []
        self.answer: Answer | None = None  # Of the latest attempt.
        self._client = client
        self._setback: _Setback | None = None
        self._began = 0.0

    @property
    def may_be_billed(self) -> bool:
        """Whether the provider may charge for the latest attempt."""
        if self._setback and self._setback.failure.fault is not Fault.STATUS:
            return self._setback.failure.fault is not Fault.UNREACHABLE
        if self.answer:
            return self.answer.is_good or self.answer.failed_status is None
        return bool(self.log) and not self._setback

    async def run(self, outgoing: Outgoing) -> Answer:
        """Returns a good answer, or the last upstream's own error. Raises ProxyError if there is neither."""
        while step := self.plan.next():
            self.close()
            self.answer = None
            if isinstance(step, Wait):
                await asyncio.sleep(step.seconds)
                continue
            self._setback, self._began = None, time.monotonic()
            self.log.append(Attempt(step.target.id))
            try:
                answer = await self._call(outgoing)
            except UpstreamError as error:
                self.note_failure(error.failure, error.reason)
                continue
            if answer.failed_status not in self.plan.demand.service.retriable_statuses:
                self._amend_log(ms=self._elapsed_ms())
                return answer
            failure = Failure(Fault.STATUS, answer.failed_status, retry_after(answer.response.headers, time.time()))
            is_inside = answer.response.status == 200
            self.note_failure(failure, "failed inside its stream" if is_inside else f"answered {failure.status}")
        return await self._give_up()

    def note_failure(self, failure: Failure, reason: str) -> None:
        self._setback = _Setback(failure, reason)
        self._amend_log(problem=reason, ms=self._elapsed_ms())
        self.plan.failed(failure)

    def note_end(self, answer: Answer) -> None:
        status = answer.reader.error_status
        if answer.is_good:
            self.plan.succeeded()
        elif status in self.plan.demand.service.retriable_statuses and not self._setback:
            self.note_failure(Failure(Fault.STATUS, status), "failed inside its stream")

    def close(self) -> None:
        if self.answer:
            self.answer.response.close()

    async def _call(self, outgoing: Outgoing) -> Answer:
        plan = self.plan
        service, target = plan.demand.service, plan.target
        offer = (
            offer_headers(plan.demand.prompt, plan.history.matches, target.id, time.time()) if service.adapter else []
        )
        try:
            async with asyncio.timeout(plan.seconds_left):
                response = await provider_for(service, target).send(self._client, outgoing, offer)
        except TimeoutError:
            raise UpstreamError(Fault.TIMEOUT, f"did not answer within {service.timeouts.headers:g} s") from None
        reader = DIALECTS[service.interface].reader(
            outgoing.address.operation, hides_usage=outgoing.request.hides_usage
        )
        self.answer = answer_for(response, reader, target, service.timeouts.idle)
        self._amend_log(status=response.status)
        if response.status not in service.retriable_statuses:  # The body of such an error is read only to be relayed.
            await self.answer.open()
        return self.answer

    async def _give_up(self) -> Answer:
        assert self._setback
        (failure, reason), answer = self._setback, self.answer
        if failure.status == 401 and answer and answer.response.status == 401:
            reason = "refused the gateway's key for it (401)"  # The client's key was fine, and the body may quote ours.
        elif answer and failure.fault is Fault.STATUS:
            try:
                if answer.response.status != 200:
                    await answer.open()
                return answer
            except UpstreamError as error:
                reason = f"{reason} and {error.reason}"
        status, code = (504, "upstream_timeout") if failure.fault is Fault.TIMEOUT else (502, "upstream_error")
        raise ProxyError(status, code, f"Upstream {self.plan.target.id!r} {reason}.")

    def _amend_log(self, **facts: object) -> None:
        self.log[-1] = replace(self.log[-1], **facts)

    def _elapsed_ms(self) -> int:
        return round((time.monotonic() - self._began) * 1000)
