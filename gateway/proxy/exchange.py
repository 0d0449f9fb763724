"""The life of a request, for every interface."""

import time
from dataclasses import dataclass
from typing import Protocol

from msgspec.structs import replace

from cachecore.router import Router
from cachecore.routing.causes import explain
from cachecore.routing.plan import Demand
from gateway.bindings.owners import Owners
from gateway.bindings.ownership import find_home, home_of_response
from gateway.interfaces.errors import ProxyError
from gateway.interfaces.parsing import ParsedRequest, ParseTask
from gateway.interfaces.references import digest_of, required
from gateway.ledger.accounts import Accounts
from gateway.ledger.rows import Charge, Result
from gateway.providers.base import Address, Outgoing
from gateway.providers.headers import forwardable
from gateway.providers.http import UpstreamClient, UpstreamError
from gateway.proxy import admission
from gateway.proxy.attempts import Attempts
from gateway.proxy.client import Client
from gateway.proxy.parser import BodyParser
from gateway.proxy.relay import Answer
from models_config.interfaces import Operation
from models_config.snapshot import Caller, Snapshot


class Configuration(Protocol):
    snapshot: Snapshot


@dataclass(frozen=True, slots=True)
class Resources:
    """What the requests of one worker share."""

    config: Configuration
    parser: BodyParser
    owners: Owners
    accounts: Accounts
    router: Router
    upstreams: UpstreamClient


class Exchange:
    """One authenticated request on its way to an upstream and back."""

    _attempts: Attempts  # It exists once the request has been admitted.

    def __init__(self, resources: Resources, client: Client, caller: Caller, address: Address, request_id: str) -> None:
        self._resources, self._client, self._caller, self._address = resources, client, caller, address
        self._snapshot = resources.config.snapshot  # An edit does not change a request that has begun.
        self._request_id = request_id
        self._deployment = ""
        self._request_bytes = 0
        self._continues_stored = self._is_settled = False
        self._answered_at: float | None = None
        self._tip: int | None = None
        self._kept_state: set[str] = set()

    async def run(self) -> None:
        """Raises ProxyError if the gateway must answer by itself."""
        request = await self._read()
        demand = await self._admit(request)
        headers = forwardable(
            self._client.raw_headers, demand.service.default_headers, has_body=bool(request.body.data)
        )
        plan = await self._resources.router.plan(demand)
        self._client.limit_stalls(demand.service.timeouts.idle)
        self._attempts = Attempts(plan, self._resources.upstreams)
        try:
            answer = await self._attempts.run(Outgoing(self._address, headers, request))
            del request  # The body cannot be sent again, and the answer may stream for minutes.
            self._client.release_body()
            await self._relay(answer)
        finally:
            self._client.stop_watching()
            self._attempts.close()
            plan.release()
            await self._settle()

    @property
    def has_called(self) -> bool:
        return hasattr(self, "_attempts") and bool(self._attempts.log)

    @property
    def whole_answer(self) -> Answer | None:
        """The answer that was relayed, if it was read to its end."""
        answer = self._attempts.answer if self._answered_at else None
        return answer if answer and answer.is_complete else None

    def describe(self, ending: Result) -> Result:
        """Adds to the way in which the request ended all that happened before."""
        result = replace(ending, deployment=self._deployment, request_bytes=self._request_bytes)
        if not self.has_called:
            return result
        plan, charge = self._attempts.plan, self._charge()
        prompt = plan.demand.prompt
        read_share = charge.usage.read_share if charge and charge.usage and not self._is_settled else None
        cause, changed_node = explain(plan, read_share, self._continues_stored, ending.time)
        tip = prompt.last_candidate if self._tip is None else self._tip
        return replace(
            result,
            attempts=tuple(self._attempts.log),
            route=plan.kind,
            first_byte_ms=self._answered_at and max(round((self._answered_at - ending.time) * 1000), 0),
            charge=charge,
            cause=cause,
            changed_node=changed_node,
            matched_path=str(prompt.keys.path(plan.longest.position)) if plan.longest else "",
            entry="" if tip is None else prompt.keys.hash(tip),
            session_key=plan.demand.session_key or "",
        )

    async def pin(self, answer: Answer) -> None:
        if answer.is_good and self._address.operation.runs_model:
            self._tip = await self._resources.router.pin(self._attempts.plan, answer.response.headers)

    async def keep_state(self, answer: Answer) -> None:
        digests = set(map(digest_of, answer.reader.take_new_state())) - self._kept_state
        if digests and self._address.operation is not Operation.DELETE_RESPONSE:
            self._kept_state |= digests
            target = self._attempts.plan.target
            await self._resources.owners.remember(digests, self._caller.project, self._deployment, target)

    async def _read(self) -> ParsedRequest:
        body, address, snapshot = await self._client.read_body(), self._address, self._snapshot
        if address.response_id:
            return ParsedRequest("", references=[required(address.response_id)])
        rules = snapshot.body_rules[address.operation.interface]
        task = ParseTask(
            address.operation, address.deployment, rules, snapshot.pepper, self._caller.project, snapshot.aliases
        )
        request = await self._resources.parser.parse(body, task)
        self._request_bytes, self._continues_stored = len(request.body.data or body), request.continues_stored
        return request

    async def _admit(self, request: ParsedRequest) -> Demand:
        """Checks the key's roles, the owners of stored state and the limits."""
        snapshot, caller, owners = self._snapshot, self._caller, self._resources.owners
        deployment, home, operation = request.deployment, None, self._address.operation
        if self._address.response_id:
            (owner,) = await owners.of(request.references, caller.project)
            deployment, home = home_of_response(snapshot, caller, owner)
        if deployment in snapshot.allowed_roles:
            self._deployment = deployment
        service = admission.permitted_service(snapshot, caller, operation.interface, deployment)
        if request.references and not home:
            home = find_home(snapshot, service, await owners.of(request.references, caller.project))
        headers = self._client.headers
        demand = admission.demand_of(service, operation, request, headers, home, caller.project, snapshot.pepper)
        if operation.runs_model and (excess := self._resources.accounts.admit(caller, deployment)):
            raise admission.over_limit(excess, caller.project, deployment)
        return demand

    async def _relay(self, answer: Answer) -> None:
        attempts, plan = self._attempts, self._attempts.plan
        own_headers = [
            (b"x-warmgate-request-id", self._request_id.encode()),
            (b"x-warmgate-upstream", plan.target.id.encode()),
            (b"x-warmgate-route", plan.kind.encode()),
            (b"x-upstream-attempts", b"%d" % len(attempts.log)),
        ]
        self._answered_at = time.time()
        try:
            await answer.relay(self._client, own_headers, self)
        except UpstreamError as error:
            attempts.note_failure(error.failure, error.reason)
            raise ProxyError(502, "upstream_error", f"Upstream {plan.target.id!r} {error.reason}.") from None
        finally:
            if answer.is_complete:
                attempts.note_end(answer)

    async def _settle(self) -> None:
        """A response whose usage never came is charged to the first later request that shows it."""
        answer, response_id = self._attempts.answer, self._address.response_id
        if response_id and answer and answer.reader.usage_is_final:
            self._is_settled = await self._resources.accounts.settle(self._caller, self._deployment, response_id)

    def _charge(self) -> Charge | None:
        attempts, answer = self._attempts, self._attempts.answer
        prices, runs_model = attempts.plan.demand.service.prices, self._address.operation.runs_model
        if answer and answer.reader.usage_is_final:
            return Charge(prices, answer.reader.usage, is_final=True) if runs_model or self._is_settled else None
        if not (runs_model and attempts.may_be_billed):
            return None
        if answer is None:
            return Charge(prices, None, is_final=False)
        return Charge(prices, answer.reader.usage, False, answer.rough_output_tokens, answer.reader.response_id)
