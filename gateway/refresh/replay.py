"""One refresh: whether it may go, its call, and its row in the ledger."""

import asyncio
import time
import uuid
from typing import NamedTuple

from cachecore.keep_warm import Stakes
from cachecore.routing.causes import CacheUse
from cachecore.routing.health import Condition
from cachecore.routing.queue import Waiter
from cachecore.shapes import as_list
from gateway.interfaces import json_text
from gateway.interfaces.json_text import Body
from gateway.interfaces.parsing import edited
from gateway.interfaces.usage import Usage, dig
from gateway.ledger.pricing import token_cost
from gateway.ledger.rows import REFRESH, Charge, Outcome, Result
from gateway.providers.base import Outgoing
from gateway.proxy.attempts import Attempt
from gateway.proxy.dispatch import Resources
from gateway.proxy.metering import logged
from models_config.interfaces import Interface
from models_config.snapshot import Caller, Service, Snapshot, Target

TIMEOUT_SECONDS = 30
SPARE_SHARE = 0.2  # Of each of an upstream's quotas, that a refresh leaves to clients.
USUAL_READ, USUAL_WRITE, USUAL_LONG_WRITE = 0.1, 1.25, 2  # Times the input price, where no prices are known.


class Replay(NamedTuple):
    """A request as it was sent, and who sent it where."""

    outgoing: Outgoing
    service: Service
    target: Target
    caller: Caller
    user: str
    usage: Usage

    @property
    def size(self) -> int:
        return len(self.outgoing.request.body.data)

    def as_configured(self, snapshot: Snapshot, caller: Caller | None, now: float) -> "Replay | None":
        """None if the key could not send it there any longer."""
        service = snapshot.service(self.service.interface, self.service.matched_name or self.service.deployment)
        target = service.target(self.target.id) if service and service.keep_warm else None
        if not (service and target and target.enabled and caller and snapshot.may_call(caller, service.deployment)):
            return None
        is_valid = not caller.revoked and (caller.expires_at is None or now < caller.expires_at)
        is_same = (target.identity, target.model, caller.project) == (
            self.target.identity,
            self.target.model,
            self.caller.project,
        )
        return self._replace(service=service, target=target, caller=caller) if is_valid and is_same else None

    def take_room(self, resources: Resources, now: float) -> bool:
        """False if the key's limits have none, or the upstream's quota none beyond what clients may need."""
        service, target, tokens = self.service, self.target, self.usage.input or 0
        state = resources.router.fleet.states(service.deployment)[target.id]
        quota = state.quota(service.matched_name)
        need = quota.need(tokens, _cached(self.usage), 0, target.cache_rules.reads_use_quota)
        has_room = (
            state.health_for(service, target).condition(now) is Condition.AVAILABLE
            and not state.waiting
            and all(each.level_at(now) - each.share_of(need) >= SPARE_SHARE * each.capacity for each in quota.buckets)
            and not resources.accounts.excess(self.caller, self.user, service.deployment)
        )
        if has_room:
            quota.take(Waiter(False, 0, now, 0, (self.caller.project, self.caller.key_id), need), now)
        return has_room

    async def send(self, resources: Resources, conversation: str) -> Usage | None:
        """None if it failed. Routing is not told, so a failure counts against nobody."""
        parsed = self.outgoing.request
        body = await asyncio.to_thread(without_output, parsed.body.data, self.target.provider)
        outgoing = self.outgoing._replace(request=parsed._replace(body=body))
        attempt = Attempt.of(self.service, self.target, outgoing)
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                attempt = await attempt.made(resources.upstreams, outgoing, TIMEOUT_SECONDS)
        except TimeoutError:
            return None
        finally:
            if attempt.answer:
                attempt.answer.response.close()
            resources.accounts.close(self._result(attempt, conversation))
        return None if attempt.failure else attempt.reader.usage

    def _result(self, attempt: Attempt, conversation: str) -> Result:
        service, target, reader, tokens = self.service, self.target, attempt.reader, self.usage.input or 0
        expected = CacheUse(read=_cached(self.usage) / tokens)
        charge = Charge(service, target, reader.usage, reader.usage_is_final, prompt_tokens=tokens, cache_use=expected)
        problem = attempt.failure.reason if attempt.failure else "" if attempt.answer else "was not waited for"
        return Result(
            request_id=uuid.uuid4().hex,
            time=attempt.began,
            caller=self.caller,
            interface=service.interface,
            operation=REFRESH,
            status=attempt.status or 502,
            outcome=Outcome.FAILED if problem else Outcome.ANSWERED,
            error=problem and f"Upstream {target.id!r} {problem}.",
            duration_ms=round((time.time() - attempt.began) * 1000),
            deployment=service.deployment,
            upstream=target.id,
            request_bytes=self.size,
            attempts=(logged(attempt, attempt.began),),
            charges=(charge,) if attempt.may_be_billed else (),
            conversation=conversation,
            user=self.user,
        )


def can_refresh(body: Body, usage: Usage) -> bool:
    """Budget thinking needs a `max_tokens` above its budget, and a compaction would be run and billed again."""
    thinking = json_text.json_or_none(body.value("thinking") or b"null")
    steps = as_list(usage.reported.get("iterations"))
    return dig(thinking, "type") != "enabled" and all(dig(step, "type") != "compaction" for step in steps)


def without_output(data: bytes, provider: str) -> Body:
    """Only Anthropic documents a `max_tokens` of zero, and refuses it with a forced tool or a format."""
    body = Body(data)
    choice, output = (json_text.json_or_none(body.value(name) or b"null") for name in ("tool_choice", "output_config"))
    is_forced = dig(choice, "type") in ("any", "tool") or dig(output, "format")
    return edited(data, {"stream": None, "max_tokens": b"0" if provider == "anthropic" and not is_forced else b"1"})


def stakes_of(usage: Usage, target: Target, *, is_long: bool) -> Stakes:
    tokens, cached = usage.input or 0, _cached(usage)
    if not (prices := target.prices or target.assumed_prices):
        write = USUAL_LONG_WRITE if is_long else USUAL_WRITE
        return Stakes(tokens - cached + cached * USUAL_READ, cached * (write - USUAL_READ))
    read, written = (
        float(token_cost(Usage(tokens, *counts, 1, usage.service_tier, usage.reported), prices, Interface.MESSAGES))
        for counts in ((cached, 0, 0), (0, cached, cached * is_long))
    )
    return Stakes(read, written - read)


def _cached(usage: Usage) -> int:
    return (usage.cache_read or 0) + (usage.cache_write or 0)
