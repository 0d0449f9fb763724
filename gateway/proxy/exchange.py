"""The life of a request, for all three interfaces."""

import zlib
from collections.abc import Mapping

from cachecore.router import Lookup
from cachecore.routing.causes import explain
from cachecore.routing.placement import Placement
from gateway.bindings.ownership import find_home, home_of_response
from gateway.bindings.references import digest_of, required
from gateway.interfaces.errors import ProxyError
from gateway.interfaces.parsing import Findings, Inspection
from gateway.ledger.rows import Outcome, Row
from gateway.providers.base import Address
from gateway.providers.headers import AGENT_HEADER, forwardable
from gateway.providers.http import UpstreamError
from gateway.proxy import admission
from gateway.proxy.call import Call, Outgoing
from gateway.proxy.client import Client
from gateway.proxy.relay import Answer, Memory
from gateway.server.worker import Worker
from models_config.interfaces import Operation
from models_config.snapshot import Caller, Service, Target


class Exchange:
    """One authenticated request. It fills in the ledger's row; the view writes it."""

    def __init__(self, worker: Worker, client: Client, caller: Caller, address: Address, row: Row) -> None:
        self._worker = worker
        self._snapshot = worker.config.snapshot  # An edit does not change a request that has begun.
        self._client = client
        self._caller = caller
        self._address = address
        self._operation = address.operation
        self._row = row
        self._kept_state: set[str] = set()

    async def run(self) -> None:
        """Raises ProxyError if the gateway must answer by itself."""
        router = self._worker.router
        findings, outgoing = await self._read()
        service, owner = await self._admit(findings)
        headers = {**service.default_headers, **self._client.headers}
        policy = admission.cache_policy(headers)
        fixed = admission.fixed_placement(service, headers, owner)
        self._count_against_limits(service)
        outgoing.headers = forwardable(self._client.raw_headers, service.default_headers, has_body=bool(outgoing.body))

        lookup = await self._look_up(service, findings, headers, fixed)
        call = Call(outgoing, lookup, router.begin(lookup, fixed, policy), self._row.attempt_log)
        try:
            answer = await call.run(self._worker.upstreams, router.chance)
            await self._relay(call, answer, lookup)
        finally:
            self._client.stop_watching()
            router.end(lookup)
            self._record(call, lookup, findings)
            await call.close()
            await self._settle(call.answer, service)

    async def _read(self) -> tuple[Findings, Outgoing]:
        body, address = await self._client.read_body(), self._address
        if address.response_id:
            findings, body = Findings("", references=[required(address.response_id)]), b""
        else:
            rules = self._snapshot.body_rules[self._operation.interface]
            task = Inspection(self._operation, address.deployment, rules, self._snapshot.pepper, self._caller.project)
            findings = await self._worker.inspector.inspect(body, task)
            body, findings.rewritten = findings.rewritten or body, None
        self._row.request_bytes = len(body)
        return findings, Outgoing(self._client.method, address, [], body, findings.hides_usage)

    async def _admit(self, findings: Findings) -> tuple[Service, Target | None]:
        """The service, and the upstream that owns the request's stored state."""
        snapshot, caller, owners = self._snapshot, self._caller, self._worker.owners
        deployment, home = findings.deployment, None
        if self._address.response_id:
            (owner,) = await owners.of(findings.references, caller.project)
            deployment, home = home_of_response(snapshot, caller, owner)
        if deployment in snapshot.allowed_roles:
            self._row.deployment = deployment
        service = admission.permitted_service(snapshot, caller, self._operation.interface, deployment)
        if findings.references and not home:
            home = find_home(snapshot, service, await owners.of(findings.references, caller.project))
        return service, home

    def _count_against_limits(self, service: Service) -> None:
        if self._operation.runs_model and (excess := self._worker.accounts.admit(self._caller, service.deployment)):
            raise admission.over_limit(excess, self._caller.project, service.deployment)

    async def _look_up(
        self, service: Service, findings: Findings, headers: Mapping[bytes, bytes], fixed: Placement | None
    ) -> Lookup:
        project = self._caller.project
        session = admission.session_key(self._snapshot.pepper, service.deployment, project, findings.cache_key, headers)
        size, session = (self._row.request_bytes, session) if self._operation.runs_model else (0, None)
        lookup = Lookup(service, project, findings.prompt, size, session, zlib.crc32(headers.get(AGENT_HEADER, b"")))
        await self._worker.router.look_up(lookup, fixed)
        return lookup

    async def _relay(self, call: Call, answer: Answer, lookup: Lookup) -> None:
        route, row = call.route, self._row

        async def pin() -> None:
            if answer.is_good and self._operation.runs_model:
                await self._worker.router.pin(lookup, route.target.id, answer.response.headers)

        async def keep_state() -> None:
            digests = set(map(digest_of, answer.dialect.new_state)) - self._kept_state
            answer.dialect.new_state.clear()
            if digests and self._operation is not Operation.DELETE_RESPONSE:
                self._kept_state |= digests
                await self._worker.owners.remember(digests, row.project, row.deployment, route.target)

        own_headers = [
            (b"x-warmgate-request-id", row.request_id.encode()),
            (b"x-warmgate-upstream", route.target.id.encode()),
            (b"x-warmgate-route", route.kind.encode()),
            (b"x-upstream-attempts", b"%d" % route.attempts),
        ]
        row.first_byte_ms = row.elapsed_ms()
        try:
            await answer.relay(self._client, own_headers, Memory(pin, keep_state))
        except UpstreamError as error:
            call.note_failure(error.failure, error.reason)
            raise ProxyError(502, "upstream_error", f"Upstream {route.target.id!r} {error.reason}.") from None

    def _record(self, call: Call, lookup: Lookup, findings: Findings) -> None:
        row, route, answer = self._row, call.route, call.answer
        row.upstream, row.route, row.attempts = row.attempt_log[-1].upstream, route.kind, len(row.attempt_log)
        if lookup.longest:
            row.matched_path = str(lookup.prompt.keys.path(lookup.longest.position))
        if lookup.prompt.last_candidate is not None:
            row.entry = lookup.prompt.keys.hash(lookup.tip if lookup.tip is not None else lookup.prompt.last_candidate)
        if answer and answer.is_complete and row.first_byte_ms is not None:
            call.note_end(answer)
            row.outcome = Outcome.ANSWERED if answer.is_good else Outcome.FAILED
        dialect = answer.dialect if answer else None
        if not (self._operation.runs_model and (call.may_be_billed or (dialect and dialect.usage_is_final))):
            return
        usage = dialect.usage if dialect else None
        accounts = self._worker.accounts
        if dialect and usage and dialect.usage_is_final:
            accounts.charge(row, lookup.service, usage)
        else:
            output = answer.rough_output_tokens if answer else 0
            accounts.charge_estimate(row, lookup.service, usage, output, dialect.response_id if dialect else None)
        read_share = usage.read_share if usage else None
        row.cause, row.changed_node = explain(
            lookup, route.kind, row.upstream or "", read_share, findings.continues_stored, row.time
        )

    async def _settle(self, answer: Answer | None, service: Service) -> None:
        """A response whose usage never came is charged by the first later request that shows it."""
        if self._address.response_id and answer and answer.dialect.usage and answer.dialect.usage_is_final:
            await self._worker.accounts.settle(self._row, service, answer.dialect.usage, self._address.response_id)
