"""The life of a request, for every interface."""

import contextlib
import time
from collections.abc import Awaitable
from operator import attrgetter

from cachecore.routing.causes import Cause
from cachecore.routing.verdicts import Verdict
from gateway.interfaces.errors import ProxyError
from gateway.interfaces.parsing import ParsedRequest, ParseTask
from gateway.interfaces.references import required
from gateway.ledger.accounts import Account
from gateway.ledger.rows import Charge, user_name
from gateway.providers.base import Address
from gateway.providers.http import UpstreamError
from gateway.proxy.admission import without_key
from gateway.proxy.attempts import Attempt
from gateway.proxy.client import Client
from gateway.proxy.dispatch import Dispatch, Resources
from gateway.proxy.parser import parse, without_blocking
from gateway.proxy.translating import TranslatingClient
from gateway.translation.bodies import estimated_count


class Exchange:
    """One authenticated request on its way to an upstream and back."""

    def __init__(self, resources: Resources, client: Client, address: Address, account: Account) -> None:
        self._resources, self._client, self._address, self._account = resources, client, address, account
        self._own = self._current = Dispatch(resources, client, address, account, resources.config.snapshot)
        self._dispatches = [self._own]  # The others are the fallbacks'.
        self.relayed: Attempt | None = None

    async def run(self) -> None:
        """Fills in the account's row and charges. Raises ProxyError if the gateway must answer by itself."""
        try:
            if attempt := await self._find_answer(await self._client.read_body(self._account.caller)):
                for dispatch in self._dispatches:
                    dispatch.forget_body()
                if not self._current.kept:
                    self._client.release_body()
                await self._relay(attempt)
        finally:
            self._client.stop_watching()
            try:
                await self._current.close()
                if self._address.response_id and self.relayed and self.relayed.reader.usage_is_final:
                    await self._settle(self.relayed)
            finally:
                self._describe()

    async def _settle(self, retrieval: Attempt) -> None:
        """A response whose usage never came is charged to the first later request that shows it."""
        if estimate := await self._resources.accounts.claim_estimate(self._address.response_id):
            service, usage = retrieval.provider.service, retrieval.reader.usage
            self._account.charges.append(Charge(service, retrieval.target, usage, True, settles=estimate))

    def _describe(self) -> None:
        row, current, own = self._account.row, self._current, self._own
        if len(self._dispatches) > 1:  # The row's cause is that of the dispatch whose outcome the client got.
            for other in self._dispatches:
                if other is not current:
                    other.enter_in_account(is_fallback=other is not own)
            row.cause, row.changed_node, row.fallback_from = Cause.UNKNOWN, "", "" if current is own else own.deployment
        current.enter_in_account(is_fallback=current is not own)
        row.attempt_log.sort(key=attrgetter("began_ms"))
        row.deployment = current.deployment
        if not (route := current.route):
            return
        plan, keys = route.plan, route.plan.request.prompt.keys
        tip = plan.request.prompt.last_candidate if route.tip is None else route.tip
        row.entry = "" if tip is None else keys.hash(tip)
        row.matched_path = keys.path_text(plan.longest.position) if plan.longest else ""
        row.session_key, row.conversation = plan.request.session_key or "", route.conversation
        if current.attempts:
            step, shown = current.attempts[-1][0], self.relayed or current.attempts[-1][1]
            row.upstream, row.model, row.dropped = shown.target.id, shown.provider.model, shown.dropped
            row.route, row.markers = step.kind, tuple(map(keys.path_text, step.cache.added_markers))

    async def _find_answer(self, body: bytes) -> Attempt | None:
        """The attempt to relay, good or bad. None if the gateway has answered by itself."""
        address, own, snapshot, row = self._address, self._own, self._own.snapshot, self._account.row
        if address.response_id:
            parsed = ParsedRequest("", references=[required(address.response_id)])
        else:
            parsed = await self._parse(body, address.deployment)
            row.request_bytes = len(parsed.body.data or body)
            row.user = row.user or (parsed.user and without_key(snapshot, user_name(parsed.user)))
        service = snapshot.service(address.operation.interface, parsed.deployment)
        fallbacks = [name for name in service.fallbacks if name != parsed.deployment] if service else []
        body = body if fallbacks else b""  # The edited one is all that the model's own upstreams need.
        outcome: Attempt | ProxyError | None = None
        may_fall_back = bool(fallbacks) and address.operation.runs_model
        try:
            await own.open(parsed)
            assert own.route
            if not may_fall_back or own.is_fixed or own.route.plan.pool().healthy:
                outcome = await own.run()
        except ProxyError as error:
            if error.code not in ("no_upstream", "counting_unsupported"):
                raise
            outcome = error
        if isinstance(outcome, Attempt) and (not outcome.failure or outcome.failure.verdict is Verdict.REQUEST):
            return outcome
        if address.operation.counts_tokens and service and any(each.translated_to for each in service.targets):
            await self._estimate_count(parsed)
            return None
        if may_fall_back and not own.is_fixed and (attempt := await self._fall_back(body, fallbacks)):
            return attempt
        outcome = outcome or await own.run()  # A model that was known to be out comes last.
        if isinstance(outcome, ProxyError):
            raise outcome
        return outcome

    async def _fall_back(self, body: bytes, names: list[str]) -> Attempt | None:
        """Only a good answer counts. Any error of a fallback's would mislead a client that asked for another model."""
        for name in names:
            await self._current.close()
            snapshot = self._current.snapshot
            self._current = Dispatch(self._resources, self._client, self._address, self._account, snapshot)
            self._dispatches.append(self._current)
            with contextlib.suppress(ProxyError):
                await self._current.open(await self._parse(body, name))
                if isinstance(outcome := await self._current.run(), Attempt) and not outcome.failure:
                    for failed in self._dispatches[:-1]:
                        if failed.route:
                            failed.route.plan.blame.note_answer_elsewhere(time.time())
                    return outcome
        await self._current.close()
        self._current = self._own
        return None

    def _parse(self, body: bytes, name: str | None) -> Awaitable[ParsedRequest]:
        snapshot, operation = self._current.snapshot, self._address.operation
        rules, project = snapshot.body_rules[operation.interface], self._account.caller.project
        return parse(body, ParseTask(operation, name, rules, snapshot.pepper, project, snapshot.aliases))

    async def _estimate_count(self, parsed: ParsedRequest) -> None:
        count = await without_blocking(estimated_count, parsed.body.data, self._address.operation)
        await self._client.respond(200, [(b"content-type", b"application/json"), *self._own_headers()], count)

    def _own_headers(self) -> list[tuple[bytes, bytes]]:
        return [
            (b"x-warmgate-request-id", self._account.row.request_id.encode()),
            (b"x-warmgate-deployment", self._current.deployment.encode()),
            *self._account.budget_headers(self._current.deployment),
        ]

    async def _relay(self, attempt: Attempt) -> None:
        dispatch, upstream, row = self._current, attempt.target.id, self._account.row
        self.relayed, row.first_byte_ms = attempt, max(round((time.time() - row.time) * 1000), 0)
        own_headers = [
            *self._own_headers(),
            (b"x-warmgate-upstream", upstream.encode()),
            (b"x-warmgate-route", dispatch.attempts[-1][0].kind.encode()),
            (b"x-upstream-attempts", b"%d" % sum([len(each.attempts) for each in self._dispatches])),
        ]
        recipient = (
            TranslatingClient(self._client, attempt.expected, attempt.reader) if attempt.expected else self._client
        )
        assert attempt.answer
        try:
            await attempt.answer.relay(recipient, own_headers, dispatch)
        except UpstreamError as error:
            dispatch.note_break(error.failure)
            raise ProxyError(502, "upstream_error", f"Upstream {upstream!r} {error.reason}.") from None
