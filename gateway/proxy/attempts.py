"""One call to one upstream, and what to tell the client when every call has failed. Making one needs no client."""

import asyncio
import math
import re
import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from cachecore.routing.verdicts import Failure, Fault, Verdict, judge
from gateway.interfaces import DIALECTS
from gateway.interfaces.base import AnswerReader
from gateway.interfaces.errors import DO_NOT_RETRY, LONG_WAIT_SECONDS, ProxyError, quoted, rate_limited
from gateway.providers import provider_for
from gateway.providers.base import Outgoing, Provider
from gateway.providers.headers import Headers
from gateway.providers.http import UpstreamClient, UpstreamError, UpstreamResponse
from gateway.proxy.budget import Memory
from gateway.proxy.relay import Answer, open_answer
from gateway.translation.answer import Expected
from models_config.interfaces import Operation
from models_config.snapshot import Service, Target

MAX_SEARCHED_BYTES = 1 << 20

_ESCAPED_LETTER = re.compile(rb"\\u00(?:20|[46][1-9a-fA-F]|[57][0-9aA])")


class Attempt(NamedTuple):
    """It exists before its call is made, so that one that is cancelled on the way is accounted for too."""

    provider: Provider  # It has the upstream, and so the prices.
    reader: AnswerReader  # It has the usage.
    began: float
    opened: float | None = None  # When its answer could be judged, or it failed.
    status: int | None = None
    answer: Answer | None = None
    failure: Failure | None = None
    expected: Expected | None = None  # Set if its answer must be translated.
    dropped: tuple[str, ...] = ()  # The hints that translation has left out.

    @classmethod
    def of(cls, service: Service, target: Target, outgoing: Outgoing) -> "Attempt":
        operation = outgoing.address.operation
        reader = DIALECTS[operation.interface].reader(operation, hides_usage=outgoing.request.hides_usage)
        reader.unpriced = outgoing.request.unpriced
        return cls(provider_for(service, target), reader, time.time())

    @property
    def target(self) -> Target:
        return self.provider.target

    @property
    def may_be_billed(self) -> bool:
        if self.reader.usage or (self.answer and self.answer.has_output):
            return True
        return self.provider.has_sent and (self.failure is None or self.failure.may_be_billed)

    async def made(
        self,
        client: UpstreamClient,
        outgoing: Outgoing,
        seconds: float,
        offer: Headers = [],  # noqa: B006
        on_headers: Callable[[UpstreamResponse], None] = lambda response: None,
        memory: Memory | None = None,
    ) -> "Attempt":
        """Has a failure, or else an answer that has begun. Close that answer's response when you are done with it."""
        timeouts, response = self.provider.service.timeouts, None
        first_output = timeouts.first_output if timeouts.first_output and timeouts.first_output < seconds else None
        try:
            async with asyncio.timeout(first_output or seconds) as timeout:
                response = await self.provider.send(client, outgoing, offer)
                on_headers(response)
                if not first_output:
                    timeout.reschedule(None)
                answer = await open_answer(
                    response, self.reader, self.target, timeouts.idle, is_patient=bool(first_output), memory=memory
                )
        except BaseException as error:
            if response:
                response.close()
            if isinstance(error, UpstreamError):
                failure = error.failure
            elif not isinstance(error, TimeoutError):
                raise
            elif first_output:
                failure = Failure.of(Fault.SILENT, f"gave no output within {first_output:g} s")
            else:
                failure = Failure.of(Fault.TIMEOUT, f"did not answer within {timeouts.headers:g} s")
            return self._replace(opened=time.time(), status=response.status if response else None, failure=failure)
        attempt = self._replace(opened=time.time(), status=response.status, answer=answer)
        return attempt if answer.has_output or answer.is_good else attempt.judged(outgoing)

    def judged(self, outgoing: Outgoing | None = None) -> "Attempt":
        """Takes its answer as an error. Once the request's body is gone, any word may have been in it."""
        assert self.answer
        operation, response = self.reader.operation, self.answer.response
        failure = judge(
            *(response.status, response.headers, self.answer.error_document(), time.time()),
            also_retried=self.provider.service.retriable_statuses,
            client_sent=_search_in(outgoing) if outgoing else lambda text: " " not in text,
            has_own_quota=outgoing is not None and outgoing.request.has_own_quota,
        )
        if failure.status == 404 and operation is Operation.COMPACT and not failure.is_certain:
            failure = failure._replace(verdict=Verdict.REQUEST)  # A server that lacks this one route is not broken.
        return self._replace(failure=failure)


def most_helpful(failed: Sequence[Attempt], deployment: str, room_in: float | None) -> Attempt | ProxyError:
    """An attempt whose error is to be relayed, or the gateway's own.

    `room_in` is the time until an upstream that was never asked has room.
    """
    best = min(failed, key=_unhelpfulness, default=None)
    if room_in is not None and (best is None or _of_429(room_in + 1) < _unhelpfulness(best)):
        message = f"No upstream of {quoted(deployment)} has room for this request in time."
        return rate_limited("rate_limit_exceeded", message, math.ceil(room_in))
    assert best
    assert best.failure
    failure, is_throttled = best.failure, best.failure.verdict is Verdict.THROTTLED
    if best.answer and _is_relayable(best):
        if is_throttled and _wait_after(best) > LONG_WAIT_SECONDS + 1:
            best.answer.advice = [(name.encode(), value.encode()) for name, value in DO_NOT_RETRY.items()]
        return best
    message = f"Upstream {best.target.id!r} {failure.reason}."
    if is_throttled:
        return rate_limited("rate_limit_exceeded", message, math.ceil(_wait_after(best)))
    if failure.fault in (Fault.TIMEOUT, Fault.SILENT):
        return ProxyError(504, "upstream_timeout", message)
    return ProxyError(502, "upstream_error", message)


def _unhelpfulness(attempt: Attempt) -> tuple[float, ...]:
    """A client can act best on a 429 that ends soon, then on an error that may pass, and least on an account's."""
    assert attempt.failure
    if (verdict := attempt.failure.verdict) is Verdict.THROTTLED:
        return _of_429(_wait_after(attempt))
    # The request's own fault is not final here, or it would have been relayed: another provider might have taken it.
    return (
        {Verdict.SERVER: 1, Verdict.REQUEST: 3, Verdict.ACCOUNT: 4}[verdict],
        not _is_relayable(attempt),
        -attempt.began,
    )


def _of_429(seconds: float) -> tuple[float, ...]:
    return 0 if seconds <= LONG_WAIT_SECONDS else 2, seconds


def _wait_after(attempt: Attempt) -> float:
    if not attempt.failure or attempt.failure.retry_after is None:
        return LONG_WAIT_SECONDS / 2
    return max((attempt.opened or attempt.began) + attempt.failure.retry_after - time.time(), 0)


def _is_relayable(attempt: Attempt) -> bool:
    """An error about the gateway's own account may quote its key."""
    answer, failure = attempt.answer, attempt.failure
    return bool(
        answer and answer.is_complete and not (failure and failure.verdict is Verdict.ACCOUNT and failure.is_certain)
    )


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
