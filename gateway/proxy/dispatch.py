"""A request's way through one deployment: its admission, its waits, and its attempts until there is an answer."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol

from cachecore.router import Route, Router
from cachecore.routing.adapter_contract import offer_headers
from cachecore.routing.choice import silent_upstreams
from cachecore.routing.plan import Plan, Step
from cachecore.routing.queue import Wait
from cachecore.routing.request import Request
from cachecore.routing.verdicts import Failure, Fault, Scope, Verdict
from gateway.bindings.owners import Owners
from gateway.bindings.ownership import Owner, can_do_without, find_home, foreign_reasoning, home_of_response
from gateway.interfaces.errors import ProxyError, shutting_down
from gateway.interfaces.json_text import compact, edits_at
from gateway.interfaces.messages import marking
from gateway.interfaces.parsing import ParsedRequest, edited
from gateway.interfaces.references import Reference, digest_of
from gateway.ledger import further_models
from gateway.ledger.accounts import Account, Accounts
from gateway.ledger.rows import Waited
from gateway.providers.base import Address, Outgoing
from gateway.providers.headers import forwardable
from gateway.providers.http import UpstreamClient
from gateway.proxy import admission, metering
from gateway.proxy.attempts import Attempt, most_helpful
from gateway.proxy.client import Client
from gateway.proxy.parser import without_blocking
from gateway.translation.bodies import Task, Translated, translate, upstream_headers
from models_config.interfaces import Operation
from models_config.snapshot import Snapshot

_NOTHING = ParsedRequest("")


class Configuration(Protocol):
    snapshot: Snapshot


@dataclass(frozen=True, slots=True)
class Resources:
    """What the requests of one worker share."""

    config: Configuration
    owners: Owners
    accounts: Accounts
    router: Router
    upstreams: UpstreamClient
    # They are told of each whole, good answer of a deployment with `keepWarm`, and of what was sent for it.
    on_answer: list[Callable[["Dispatch", Outgoing], None]] = field(default_factory=list)


class Dispatch:
    def __init__(
        self, resources: Resources, client: Client, address: Address, account: Account, snapshot: Snapshot
    ) -> None:
        """`snapshot` is the one in which the account's key was checked."""
        self.account, self.snapshot = account, snapshot
        self.deployment = ""
        self.route: Route | None = None
        self.attempts: list[tuple[Step, Attempt]] = []
        self.kept: Outgoing | None = None  # What was sent, if it is kept for a refresh.
        self._resources, self._client, self._address = resources, client, address
        self._parsed = _NOTHING
        self._owners: dict[Reference, Owner] = {}
        self._has_left_owner = self._is_closed = False
        self._unfit: set[str] = set()  # The upstreams for which it cannot be translated.
        self._kept_state: set[str] = set()
        self._output_at: float | None = None

    async def open(self, parsed: ParsedRequest) -> None:
        """Raises ProxyError if the key may not ask this."""
        self._parsed, resources = parsed, self._resources
        if parsed.references:
            self._owners = await resources.owners.of(parsed.references, self.account.caller.project)
        request = self._admit()
        await self._client.hold_for(request.service)
        self.route = await resources.router.route(request)
        if self._owners:
            self._leave_failed_owner(self.route.plan)

    @property
    def is_fixed(self) -> bool:
        """Whether stored state or a header ties the request to its upstream."""
        return bool(self.route and self.route.plan.request.fixed)

    async def run(self) -> Attempt | ProxyError:
        """An attempt to relay, or what to say since the upstreams gave none. Raises ProxyError if it is refused."""
        assert self.route
        route, plan = self.route, self.route.plan
        self._is_closed = False
        await self._check_limits(plan)
        await route.lead_or_follow()
        while True:
            if self._resources.config.snapshot is not self.snapshot:
                await self._readmit(plan)
            if self._owners:
                self._leave_failed_owner(plan)
            if isinstance(step := plan.next(), Wait):
                await route.sleep(step.seconds)
            elif step is None:
                break
            elif (attempt := await self._attempt(plan, step)) and not attempt.failure:
                return attempt
        if plan.too_late and self._resources.router.is_stopping:
            raise shutting_down("The gateway is stopping, and cannot wait for an upstream to have room.")
        failed = [attempt for _, attempt in self.attempts]
        if failed and (failure := failed[-1].failure) and (answer := failed[-1].answer):
            # A pattern passes on any name, so one that no upstream knows is the client's own mistake.
            is_unknown = plan.request.service.matched_name and all(
                each.failure.scope is Scope.ROUTE for each in plan.failed
            )
            if failure.verdict is Verdict.REQUEST or (is_unknown and answer.is_complete):
                return failed[-1]._replace(failure=failure._replace(verdict=Verdict.REQUEST))
        late = plan.too_late
        is_unasked = late is not None and all(each.target.id != late.target.id for each in failed)
        return most_helpful(failed, self.deployment, late.wait if late and is_unasked else None)

    def forget_body(self) -> None:
        """It cannot be sent again, and the answer may stream for minutes."""
        self._parsed = self._parsed._replace(body=_NOTHING.body)

    async def note_output(self) -> None:
        step, attempt = self.attempts[-1]
        if self.route and step.receipt and attempt.answer:
            self._output_at = time.time()
            self.route.plan.note_output(step)
            await self.route.pin(step, attempt.answer.response.headers)

    async def keep_state(self) -> None:
        attempt = self.attempts[-1][1]
        digests = set(map(digest_of, attempt.reader.new_state)) - self._kept_state
        attempt.reader.new_state.clear()
        if digests and attempt.reader.operation is not Operation.DELETE_RESPONSE:
            self._kept_state |= digests
            project = self.account.caller.project
            await self._resources.owners.remember(digests, project, self.deployment, attempt.target)

    def note_break(self, failure: Failure | None = None) -> None:
        """The latest answer has failed after it had begun: it broke off, or else it holds an error."""
        step, attempt = self.attempts[-1]
        if self.route and not attempt.failure:
            attempt = attempt._replace(failure=failure) if failure else attempt.judged()
            self.attempts[-1] = step, attempt._replace(opened=time.time())
            assert attempt.failure
            self.route.plan.note_failure(step, attempt.failure)

    async def close(self) -> None:
        """Takes the end of its run, whatever became of it. A second call does nothing."""
        if not (route := self.route) or self._is_closed:
            return
        self._is_closed = True
        if self.attempts and self.attempts[-1][1].answer and self.attempts[-1][1].reader.error is not None:
            self.note_break()
        step, attempt = self.attempts[-1] if self.attempts else (None, None)
        answer, failure, plan = attempt and attempt.answer, attempt and attempt.failure, route.plan
        if answer:
            answer.response.close()
        if self._client.has_left and not self._output_at:
            plan.note_client_left(step if step and step.receipt and not failure else None)
        if step and step.receipt and failure and failure.verdict in (Verdict.SERVER, Verdict.ACCOUNT):
            was_in_vain = failure.fault is Fault.TIMEOUT or bool(answer and answer.is_relayed and answer.is_stream)
            # Where no other upstream was asked, only the client's next tries can give a contrast.
            was_alone = all(each.target.id == step.target.id for each, _ in self.attempts)
            if was_in_vain or (was_alone and not plan.request.is_forced):
                plan.note_unanswered(step, was_in_vain=was_in_vain)
        elif step and answer and answer.is_complete and self._output_at and not failure:
            usage = answer.reader.usage
            plan.note_whole_answer(step, self._output_at - step.began, usage.cache_read if usage else None)
            if self.kept:
                for observe in self._resources.on_answer:
                    observe(self, self.kept)
        await route.close()

    def enter_in_account(self, *, is_fallback: bool) -> None:
        """Enters its waits and attempts, and a charge for each attempt that may have been billed."""
        if not self.route:
            return
        account, parsed, plan = self.account, self._parsed, self.route.plan
        row, asked = account.row, (self.snapshot, account.caller, plan.request.service)
        for (reason, upstream), seconds in plan.waiting.waited.items():
            row.waits += (Waited(reason, upstream, round(seconds * 1000)),)
        for step, attempt in self.attempts:
            row.attempt_log.append(metering.logged(attempt, row.time, self.deployment if is_fallback else ""))
            is_last, usage = step is self.attempts[-1][0], attempt.reader.usage
            # A connection that the upstream had closed is known as such once the next one has worked.
            was_stale = attempt.failure and attempt.failure.fault is Fault.STALE and not is_last
            if not plan.request.runs_model or was_stale or not attempt.may_be_billed:
                continue
            usual = (
                self._resources.accounts.outputs[row.project, self.deployment].longest if parsed.is_background else 0
            )
            account.charges.append(charge := metering.charge_for(plan, step, attempt, usual))
            charge.is_lengthened = bool(parsed.retimed) and step.cache.writes_long
            if usage and usage.steps and (models := {each.model for each in usage.steps if each.model}):
                charge.further = further_models.services_by_model(*asked, step.target, models)
            if usage and is_last:
                metering.explain_reads(row, charge, plan, step, usage, parsed)

    def _admit(self) -> Request:
        """Checks the key's roles and the owners of stored state."""
        snapshot, caller, operation = self.snapshot, self.account.caller, self._address.operation
        name, home = self._parsed.deployment, None
        if self._address.response_id:
            name, home = home_of_response(snapshot, caller, *self._owners.values())
        self.deployment = admission.deployment_of(snapshot, name)
        service = admission.permitted_service(snapshot, caller, operation.interface, name)
        for model in self._parsed.further_models if operation.runs_model else ():  # The key could call each by itself.
            other = further_models.permitted_service(snapshot, caller, service, model)
            if other and (refusal := self.account.refusal(other.deployment)):
                raise refusal
        if self._unfit:
            service = replace(service, targets=tuple(each for each in service.targets if each.id not in self._unfit))
        if self._owners and not (home or self._has_left_owner):
            home = find_home(snapshot, service, self._owners)
        headers = self._client.headers
        return admission.request_of(service, operation, self._parsed, headers, home, caller, snapshot.pepper)

    async def _check_limits(self, plan: Plan) -> None:
        if self.account.caller.limited_per and plan.request.runs_model:
            await self.account.admit(metering.forecast_of(plan, self._parsed.choices))

    async def _readmit(self, plan: Plan) -> None:
        """While the request waited or failed, its key may have been revoked, or its upstream taken out of service."""
        snapshot = self._resources.config.snapshot
        self.account.caller, self.snapshot = admission.caller_of(snapshot, self._client.headers), snapshot
        plan.reconfigure(self._admit())
        await self._check_limits(plan)

    def _leave_failed_owner(self, plan: Plan) -> None:
        """A request that only encrypted reasoning binds goes on without that, once its owner is out."""
        if plan.request.fixed and not plan.request.is_forced and can_do_without(self._owners):
            pool, account = plan.pool(), plan.request.fixed.target.account
            refusing = (
                each for each in plan.failed if each.failure.verdict is Verdict.ACCOUNT and each.failure.is_certain
            )
            out = silent_upstreams(pool) | {each.target.id for each in refusing}
            owners = (each for each in plan.request.service.targets if each.account == account)
            if pool.enabled and all(each.id in out or not pool.is_in_service(each) for each in owners):
                self._has_left_owner = True
                plan.reconfigure(self._admit())

    async def _edited(self, plan: Plan, step: Step) -> tuple[Outgoing, Translated | None]:
        """What one upstream is sent: the client's bytes, unless markers or a translation are due. Raises ProxyError."""
        address, parsed, service, target = self._address, self._parsed, plan.request.service, step.target
        headers = forwardable(self._client.raw_headers, service.default_headers, has_body=bool(parsed.body.data))
        foreign = foreign_reasoning(self.snapshot, service, self._owners, target) if self._owners else frozenset()
        spoken, markers = target.translated_to, [*map(plan.request.prompt.keys.path, step.cache.added_markers)]
        keeps_lifetimes = plan.shared is None  # An upstream has refused the one that `cacheTtl` gives.
        cache_ttl = "" if keeps_lifetimes else service.body_rules.cache_ttl
        if keeps_lifetimes and parsed.retimed:
            parsed = parsed._replace(body=await without_blocking(edited, parsed.body.data, edits_at(parsed.retimed)))
        if markers and not spoken:
            marker = compact({"type": "ephemeral"} | ({"ttl": cache_ttl} if cache_ttl else {}))
            parsed = parsed._replace(body=await without_blocking(edited, parsed.body.data, marking(markers, marker)))
        if not (spoken or parsed.has_foreign_reasoning or foreign):
            return Outgoing(address, headers, parsed), None
        rules = self.snapshot.body_rules[spoken].get(service.deployment) if spoken else None
        task = Task(
            *(address.operation, spoken or service.interface, target.model, target.provider),
            defaults=rules.defaults if rules else {},
            cache_ttl=cache_ttl,
            markers=markers,
            hides_usage=parsed.hides_usage,
            foreign_reasoning=foreign,
        )
        done = await without_blocking(translate, parsed.body.data, task)
        if spoken:
            address, headers = Address(done.operation), upstream_headers(headers, spoken)
            parsed = parsed._replace(model=target.model, hides_usage=False)
        return Outgoing(address, headers, parsed._replace(body=done.body)), done

    async def _attempt(self, plan: Plan, step: Step) -> Attempt | None:
        """None if the request cannot be translated for this upstream, and another may take it."""
        target, service, prompt = step.target, plan.request.service, plan.request.prompt
        try:
            outgoing, done = await self._edited(plan, step)
        except ProxyError as error:
            plan.withdraw(step)
            self._unfit |= {each.id for each in service.targets if each.translated_to is target.translated_to}
            has_other = any(each.enabled and each.id not in self._unfit for each in service.targets)
            if error.status != 400 or plan.request.fixed or not has_other:
                raise
            plan.reconfigure(self._admit())
            return None
        offer = offer_headers(prompt, plan.history.matches, target.id, step.began) if service.adapter else []
        attempt = Attempt.of(service, target, outgoing)
        if done:
            attempt = attempt._replace(expected=done.answer, dropped=done.dropped)
        self.attempts.append((step, attempt))
        attempt = await attempt.made(
            *(self._resources.upstreams, outgoing, plan.waiting.deadline - attempt.began, offer),
            lambda response: plan.note_headers(step, response.status, response.headers),
            self._client.memory,
        )
        self.attempts[-1] = step, attempt
        if not attempt.failure:
            self.kept = outgoing if service.keep_warm and self._resources.on_answer else None
            return attempt
        has_edited_markers = bool(step.cache.added_markers or self._parsed.retimed)
        plan.note_failure(step, attempt.failure, has_edited_markers=has_edited_markers)
        if attempt.answer and (attempt.answer.is_complete or attempt.failure.verdict is not Verdict.REQUEST):
            attempt.answer.response.close()
        return attempt
