"""Attempts on upstreams, until one gives an answer to relay."""

import asyncio
import time
from dataclasses import dataclass
from random import Random

from cachecore.router import Lookup
from cachecore.routing.adapter_contract import offer_headers
from cachecore.routing.plan import Failure, Fault, Route
from gateway.interfaces import DIALECTS
from gateway.interfaces.errors import ProxyError
from gateway.ledger.rows import Attempt
from gateway.providers import headers
from gateway.providers.base import Address
from gateway.providers.http import UpstreamClient, UpstreamError
from gateway.proxy.relay import Answer, answer_for


@dataclass(slots=True)
class Outgoing:
    """What is the same in every attempt."""

    method: str
    address: Address
    headers: headers.Headers
    body: bytes
    hides_usage: bool


class Call:
    def __init__(self, outgoing: Outgoing, lookup: Lookup, route: Route, log: list[Attempt]) -> None:
        self.route = route
        self.answer: Answer | None = None
        self.may_be_billed = False  # By the latest attempt.
        self._outgoing = outgoing
        self._lookup = lookup
        self._log = log
        self._began = 0.0

    async def run(self, upstreams: UpstreamClient, chance: Random) -> Answer:
        """Returns a good answer, or the last upstream's own error. Raises ProxyError if there is neither."""
        deadline = time.time() + self._lookup.service.timeouts.headers
        while True:
            self._log.append(Attempt(self.route.target.id))
            self._began = time.monotonic()
            try:
                answer = await self._attempt(upstreams, deadline)
                failure = self._failure_in(answer)
                if failure is None:
                    return self._final(answer)
                reason = f"answered {failure.status}" if answer.response.status != 200 else "failed inside its stream"
            except UpstreamError as error:
                answer, failure, reason = None, error.failure, error.reason
            self.note_failure(failure, reason)
            self.may_be_billed = failure.fault is Fault.TIMEOUT or failure.fault is Fault.DROPPED
            wait = self.route.retry(failure, time.time(), deadline, chance)
            if wait is None:
                return await self._give_up(answer, failure, reason)
            self.may_be_billed = False
            await self.close()
            self.answer = None
            await asyncio.sleep(wait)

    def note_failure(self, failure: Failure, reason: str) -> None:
        self._log[-1].problem = reason
        self._time_attempt()
        # Token counting and stored responses have limits and faults of their own.
        if self._outgoing.address.operation.runs_model:
            self.route.note_failure(failure, time.time())

    def note_end(self, answer: Answer) -> None:
        status = answer.dialect.error_status
        if answer.is_good and self._outgoing.address.operation.runs_model:
            self.route.note_success(time.time())
        elif status in self._lookup.service.retriable_statuses and not self._log[-1].problem:
            self.note_failure(Failure(Fault.STATUS, status), "failed inside its stream")

    async def close(self) -> None:
        if self.answer:
            await self.answer.close()

    async def _attempt(self, upstreams: UpstreamClient, deadline: float) -> Answer:
        outgoing, lookup, target = self._outgoing, self._lookup, self.route.target
        service, address = lookup.service, outgoing.address
        offer = offer_headers(lookup.prompt, lookup.matches, target.id, time.time()) if service.adapter else []
        sent_headers = headers.for_upstream(outgoing.headers, service, target, offer)
        self.may_be_billed = True
        try:
            async with asyncio.timeout(deadline - time.time()):
                url = address.to_call(service, target)
                response = await upstreams.send(
                    outgoing.method, url, sent_headers, outgoing.body, service.timeouts.connect
                )
        except TimeoutError:
            raise UpstreamError(Fault.TIMEOUT, f"did not answer within {service.timeouts.headers:g} s") from None
        dialect = DIALECTS[service.interface](address.operation, hides_usage=outgoing.hides_usage)
        self.answer = answer_for(response, dialect, target, service.timeouts.idle)
        self._log[-1].status = response.status
        if response.status not in service.retriable_statuses:  # Such an error's body is read only to be relayed.
            await self.answer.open()
        return self.answer

    def _failure_in(self, answer: Answer) -> Failure | None:
        if answer.failed_status not in self._lookup.service.retriable_statuses:
            return None
        return Failure(Fault.STATUS, answer.failed_status, headers.retry_after(answer.response.headers, time.time()))

    async def _give_up(self, answer: Answer | None, failure: Failure, reason: str) -> Answer:
        if answer and answer.response.status == 401:  # The client's key was fine, and the body may quote ours.
            reason = "refused the gateway's key for it (401)"
        elif answer:
            try:
                if answer.response.status != 200:
                    await answer.open()
                return self._final(answer)
            except UpstreamError as error:
                reason = f"{reason} and {error.reason}"
        status, code = (504, "upstream_timeout") if failure.fault is Fault.TIMEOUT else (502, "upstream_error")
        raise ProxyError(status, code, f"Upstream {self.route.target.id!r} {reason}.")

    def _final(self, answer: Answer) -> Answer:
        self._time_attempt()
        self.may_be_billed = answer.is_good or answer.failed_status is None
        self._outgoing.body = b""  # It cannot be sent again, and the answer may stream for minutes.
        return answer

    def _time_attempt(self) -> None:
        self._log[-1].ms = round((time.monotonic() - self._began) * 1000)
