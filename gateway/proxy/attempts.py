"""Carries out a route: calls upstreams until there is an answer to relay, and chooses what to say if there is none."""

import asyncio
import math
import re
import time
from collections.abc import Callable
from functools import cache
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from msgspec.structs import replace

from cachecore.router import Route
from cachecore.routing.adapter_contract import offer_headers
from cachecore.routing.verdicts import Failure, Fault, Verdict, judge
from gateway.interfaces import DIALECTS
from gateway.interfaces.errors import DO_NOT_RETRY, LONG_WAIT_SECONDS, ProxyError, quoted, rate_limited, shutting_down
from gateway.ledger.rows import Attempt
from gateway.providers import provider_for
from gateway.providers.base import Outgoing
from gateway.providers.http import UpstreamClient, UpstreamError, UpstreamResponse
from gateway.proxy.relay import Answer, open_answer
from models_config.interfaces import Operation

MIN_GIVING_UP_SECONDS = 0.5  # A client that leaves sooner has changed its mind, and has not waited in vain.
MAX_SEARCHED_BYTES = 1 << 20
NO_SUCH_ROUTE = frozenset({404, 405, 501})

_NO_ROOM = Failure(Verdict.THROTTLED, Fault.REFUSED, "has no room")
_ESCAPED_LETTER = re.compile(rb"\\u00(?:20|[46][1-9a-fA-F]|[57][0-9aA])")


class _Setback(NamedTuple):
    upstream: str
    failure: Failure
    answer: Answer | None  # Set if it can be relayed.
    at: float

    @property
    def wait(self) -> float:
        retry_after = self.failure.retry_after
        return LONG_WAIT_SECONDS / 2 if retry_after is None else max(self.at + retry_after - time.time(), 0)

    def unhelpfulness(self) -> tuple[float, ...]:
        """A client can act best on a 429 that ends soon, then on an error that may pass, and least on an account's."""
        verdict = self.failure.verdict
        if verdict is Verdict.THROTTLED:
            return 0 if self.wait <= LONG_WAIT_SECONDS else 2, self.wait
        return {Verdict.REQUEST: -1, Verdict.SERVER: 1, Verdict.ACCOUNT: 3}[verdict], not self.answer, -self.at


class Attempts:
    def __init__(self, route: Route, client: UpstreamClient, operation: Operation) -> None:
        self.route, self.plan = route, route.plan
        self.log: list[Attempt] = []
        self.answer: Answer | None = None  # Of the latest attempt.
        self._client, self._operation = client, operation
        self._response: UpstreamResponse | None = None
        self._setbacks: list[_Setback] = []
        self._failure: Failure | None = None  # Of the latest attempt.

    @property
    def may_be_billed(self) -> bool:
        """Whether the provider may charge for the latest attempt."""
        if self.answer and self.answer.has_output:
            return True
        return self._failure.may_be_billed if self._failure else bool(self.log)

    async def run(self, outgoing: Outgoing) -> Answer:
        """Returns a good answer, or the upstreams' most helpful error. Raises ProxyError if there is neither."""
        while placement := await self.route.next_attempt():
            self.answer = self._failure = None
            self.log.append(Attempt(placement.target.id))
            try:
                answer = self.answer = await self._call(outgoing)
            except UpstreamError as error:
                self.note_failure(error.failure)
                self.close()
                continue
            if answer.has_output or answer.is_good:
                self._amend_log(status=answer.response.status)
                return answer
            failure = self._judge(answer, outgoing)
            self.note_failure(failure)
            if failure.verdict is Verdict.REQUEST:
                return answer
            self.close()
            is_own_fault = failure.verdict is Verdict.ACCOUNT and failure.is_certain  # Its body may quote our key.
            if answer.is_complete and not is_own_fault:
                self._setbacks[-1] = self._setbacks[-1]._replace(answer=answer)
        return self._give_up()

    def note_failure(self, failure: Failure) -> None:
        self._failure = failure
        self._setbacks.append(_Setback(self.plan.target.id, failure, None, time.time()))
        self._amend_log(
            status=self._response.status if self._response else None,
            problem=failure.reason,
            verdict=failure.verdict,
            error_type=failure.error_type,
            error_code=failure.error_code,
            message=failure.message,
        )
        self.plan.failed(failure)

    def note_end(self, *, has_client_left: bool) -> None:
        """Takes the latest attempt's end, whatever became of it."""
        answer = self.answer
        if answer and answer.reader.error is not None and not self._failure:
            self.note_failure(self._judge(answer, None))
        if failure := self._failure:
            was_too_late = failure.fault is Fault.TIMEOUT or bool(answer and answer.is_relayed and answer.is_stream)
            # Where no other upstream was asked, only the client's next tries can give a contrast.
            was_alone = not self.plan.demand.fixed and len({attempt.upstream for attempt in self.log}) == 1
            if (was_too_late or was_alone) and failure.verdict in (Verdict.SERVER, Verdict.ACCOUNT):
                self.plan.went_unanswered()
        elif answer and answer.is_complete:
            self.plan.completed()
        elif has_client_left and self.log and not (answer and answer.has_output):
            self._amend_log()
            if time.time() - self.plan.began >= MIN_GIVING_UP_SECONDS:
                self.plan.went_unanswered()

    def close(self) -> None:
        if self._response:
            self._response.close()
            self._response = None

    async def _call(self, outgoing: Outgoing) -> Answer:
        plan = self.plan
        service, target, now = plan.demand.service, plan.target, time.time()
        timeouts = service.timeouts
        offer = offer_headers(plan.demand.prompt, plan.history.matches, target.id, now) if service.adapter else []
        reader = DIALECTS[service.interface].reader(self._operation, hides_usage=outgoing.request.hides_usage)
        seconds_left = plan.waiting.deadline - now
        first_output = timeouts.first_output if timeouts.first_output and timeouts.first_output < seconds_left else None
        try:
            async with asyncio.timeout(first_output or seconds_left) as timeout:
                self._response = await provider_for(service, target).send(self._client, outgoing, offer)
                plan.heard(self._response.headers)
                if not first_output:
                    timeout.reschedule(None)
                return await open_answer(self._response, reader, target, timeouts.idle, is_patient=bool(first_output))
        except TimeoutError:
            if first_output:
                raise UpstreamError(Fault.SILENT, f"gave no output within {first_output:g} s") from None
            raise UpstreamError(Fault.TIMEOUT, f"did not answer within {timeouts.headers:g} s") from None

    def _judge(self, answer: Answer, outgoing: Outgoing | None) -> Failure:
        """`outgoing` is None once the request's body is gone, and then any word may have been in it."""
        client_sent = _search_in(outgoing) if outgoing else lambda text: " " not in text
        operation, response = self._operation, answer.response
        also_retried = self.plan.demand.service.retriable_statuses
        if not (operation.runs_model or self.plan.demand.fixed):  # Not every upstream can count tokens.
            also_retried |= NO_SUCH_ROUTE
        error = answer.error_document()
        failure = judge(
            response.status, response.headers, error, time.time(), also_retried=also_retried, client_sent=client_sent
        )
        if failure.status == 404 and operation is Operation.COMPACT and not failure.is_certain:
            return failure._replace(verdict=Verdict.REQUEST)  # A server that lacks this one route is not broken.
        return failure

    def _give_up(self) -> Answer:
        plan, deployment = self.plan, self.plan.demand.service.deployment
        if plan.retry_after is not None and self.route.is_stopping:
            raise shutting_down("The gateway is stopping, and cannot wait for an upstream to have room.")
        best = min(self._setbacks, key=_Setback.unhelpfulness, default=None)
        # An upstream that was never asked may have room sooner than any that refused.
        is_unasked = all(setback.upstream != plan.target.id for setback in self._setbacks)
        sooner = _Setback("", _NO_ROOM._replace(retry_after=(plan.retry_after or 0) + 1), None, time.time())
        if plan.retry_after is not None and is_unasked and (not best or sooner.unhelpfulness() < best.unhelpfulness()):
            message = f"No upstream of {quoted(deployment)} has room for this request in time."
            raise rate_limited("rate_limit_exceeded", message, math.ceil(plan.retry_after))
        assert best
        if best.answer:
            if best.failure.verdict is Verdict.THROTTLED and best.wait > LONG_WAIT_SECONDS + 1:
                best.answer.advice = [(name.encode(), value.encode()) for name, value in DO_NOT_RETRY.items()]
            return best.answer
        failure, message = best.failure, f"Upstream {best.upstream!r} {best.failure.reason}."
        if failure.verdict is Verdict.THROTTLED:
            raise rate_limited("rate_limit_exceeded", message, math.ceil(best.wait))
        if failure.fault in (Fault.TIMEOUT, Fault.SILENT):
            raise ProxyError(504, "upstream_timeout", message)
        raise ProxyError(502, "upstream_error", message)

    def _amend_log(self, **facts: object) -> None:
        self.log[-1] = replace(self.log[-1], ms=round((time.time() - self.plan.began) * 1000), **facts)


def _search_in(outgoing: Outgoing) -> Callable[[str], bool]:
    """Says whether a request may hold a text. Most failures ask about none, and so cost no pass over a large body."""
    body, query = outgoing.request.body.data, unquote_to_bytes(outgoing.address.query.replace(b"+", b" "))
    beside_body = b"\n".join([query, *(value for _, value in outgoing.headers)])
    is_opaque = cache(lambda: _ESCAPED_LETTER.search(body) is not None)

    def holds(text: str) -> bool:
        wanted = text.encode(errors="replace")
        if b" " not in wanted:  # Many words are asked about, so a large body is searched only for phrases.
            return len(body) > MAX_SEARCHED_BYTES or wanted in body or is_opaque()
        return wanted in beside_body or wanted in body or is_opaque()

    return holds
