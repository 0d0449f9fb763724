"""One refresh: whether it may go, its call, and its row in the ledger."""

import asyncio
import time
import uuid
from typing import NamedTuple

from cachecore.keep_warm import Stakes
from cachecore.routing.causes import CacheUse
from cachecore.routing.choice import EQUAL_PRICES
from cachecore.routing.health import Condition
from cachecore.routing.queue import Waiter
from cachecore.shapes import as_list
from gateway.interfaces import json_text
from gateway.interfaces.json_text import Body
from gateway.interfaces.parsing import edited
from gateway.interfaces.usage import Usage, dig
from gateway.ledger.accounts import Account
from gateway.ledger.pricing import token_cost
from gateway.ledger.rows import REFRESH, Charge, Outcome, Row
from gateway.providers.base import Outgoing
from gateway.proxy.attempts import Attempt
from gateway.proxy.dispatch import Resources
from gateway.proxy.metering import logged
from models_config.interfaces import Interface
from models_config.snapshot import Caller, Service, Target

TIMEOUT_SECONDS = 30
SPARE_SHARE = 0.2  # Of each of an upstream's quotas, that a refresh leaves to clients.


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

    def permitted(self, resources: Resources, caller: Caller | None, now: float) -> "Replay | None":
        """It takes its room in the upstream's quota. None if the key could not send it there now."""
        snapshot, was = resources.config.snapshot, self.target
        service = snapshot.service(self.service.interface, self.service.matched_name or self.service.deployment)
        target = service.target(was.id) if service and service.keep_warm else None
        if not (service and target and target.enabled and caller and snapshot.may_call(caller, service.deployment)):
            return None
        replay = self._replace(service=service, target=target, caller=caller)
        state = resources.router.fleet.states(service.deployment)[target.id]
        quota = state.quota(service.matched_name)
        need = quota.need(self.usage.input or 0, _cached(self.usage), 0, target.cache_rules.reads_use_quota)
        if (
            (target.identity, target.model, caller.project) != (was.identity, was.model, self.caller.project)
            or caller.revoked
            or (caller.expires_at is not None and caller.expires_at <= now)
            or replay._account(resources).refusal(service.deployment)
            or state.health_for(service, target).condition(now) is not Condition.AVAILABLE
            or state.waiting
            or any(each.level_at(now) - each.share_of(need) < SPARE_SHARE * each.capacity for each in quota.buckets)
        ):
            return None
        quota.take(Waiter(False, 0, now, 0, (caller.project, caller.key_id), need), now)
        return replay

    async def send(self, resources: Resources, conversation: str) -> Usage | None:
        """None if it failed. Routing is not told, so a failure counts against nobody."""
        parsed = self.outgoing.request
        body = await asyncio.to_thread(without_output, parsed.body.data, self.target.provider)
        outgoing = self.outgoing._replace(request=parsed._replace(body=body))
        attempt, account = Attempt.of(self.service, self.target, outgoing), self._account(resources)
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                attempt = await attempt.made(resources.upstreams, outgoing, TIMEOUT_SECONDS)
        except TimeoutError:
            return None
        finally:
            if attempt.answer:
                attempt.answer.response.close()
            self._close(account, attempt, conversation)
        return None if attempt.failure else attempt.reader.usage

    def _account(self, resources: Resources) -> Account:
        row = Row(uuid.uuid4().hex, time.time(), self.caller.project, self.service.interface, REFRESH, user=self.user)
        row.deployment, row.upstream, row.request_bytes = self.service.deployment, self.target.id, self.size
        return Account(resources.accounts, row, self.caller)

    def _close(self, account: Account, attempt: Attempt, conversation: str) -> None:
        row, reader, tokens = account.row, attempt.reader, self.usage.input or 0
        row.status, row.outcome, row.conversation = attempt.status or 502, Outcome.ANSWERED, conversation
        row.duration_ms, row.attempt_log = round((time.time() - row.time) * 1000), [logged(attempt, row.time)]
        if attempt.failure or not attempt.answer:
            problem = attempt.failure.reason if attempt.failure else "was not waited for"
            row.outcome, row.error = Outcome.FAILED, f"Upstream {self.target.id!r} {problem}."
        if attempt.may_be_billed:
            charge = Charge(self.service, self.target, reader.usage, reader.usage_is_final, prompt_tokens=tokens)
            charge.cache_use = CacheUse(read=_cached(self.usage) / tokens)
            account.charges.append(charge)
        account.close()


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
    tokens, cached, prices = usage.input or 0, _cached(usage), target.prices or target.assumed_prices or EQUAL_PRICES
    read, written = (
        float(token_cost(Usage(tokens, *counts, 1, usage.service_tier, usage.reported), prices, Interface.MESSAGES))
        for counts in ((cached, 0, 0), (0, cached, cached * is_long))
    )
    return Stakes(read, written - read)


def _cached(usage: Usage) -> int:
    return (usage.cache_read or 0) + (usage.cache_write or 0)
