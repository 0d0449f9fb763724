"""A worker's bookkeeping: admits requests against limits, charges them, and records their rows."""

import asyncio
import contextlib
import logging
import time
import uuid
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields
from decimal import Decimal
from functools import partial
from typing import Any

import msgspec
from django.conf import settings

from cachecore.keep_warm import Estimator
from cachecore.routing.causes import CacheUse
from cachecore.store.layout import Link
from cachecore.store.reservations import ReservationStore
from gateway import logs
from gateway.db.journal import Journal
from gateway.db.thread import QUERY_SECONDS, DatabaseThread, DatabaseUnavailableError
from gateway.interfaces.errors import ProxyError
from gateway.interfaces.references import digest_of
from gateway.ledger import metrics, standing
from gateway.ledger.limits import COST, Amount, Amounts, Applicant, Gauge, Payer, Tally
from gateway.ledger.money import plain
from gateway.ledger.pricing import ZERO, enter_charges, token_cost
from gateway.ledger.reservations import DATABASE_LAG_SECONDS, RECHECK_SECONDS, RecentOutputs, Reservations
from gateway.ledger.rows import MODEL_RUNS, REFRESH, Charge, Estimate, Outcome, Row, Waited, guessed_usage, user_name
from gateway.ledger.savings import enter_savings
from gateway.ledger.storing import BUCKETS, ESTIMATES, ROWS, claim_unsettled, load_buckets
from models_config.interfaces import Interface
from models_config.prices import Prices
from models_config.snapshot import Allowance, Caller, Per, Service, Snapshot, Target

logger = logging.getLogger(__name__)

SHARE_SECONDS = 0.4
RECORD_SECONDS = 0.05
REMAINING_HEADER = b"x-warmgate-budget-remaining"


class Forecast(msgspec.Struct):
    """What is known of a request's use before it is sent."""

    service: Service
    targets: Sequence[Target]  # Any of these may answer.
    prompt_tokens: float
    cache_use: CacheUse
    max_output_tokens: int  # It is zero if the request sets no maximum.
    choices: int


class Accounts:
    """Closed accounts are recorded a moment later and together, so that many share one update of each count."""

    def __init__(self, journal: Journal, database: DatabaseThread, redis: Link) -> None:
        self.tally = Tally(uuid.uuid4().hex)
        self.reservations = Reservations(self.tally, ReservationStore(redis, self.tally.worker))
        self.observers: list[Callable[[Account], None]] = []  # They get each recorded account, and must not block.
        self.outputs: defaultdict[tuple[str, str], RecentOutputs] = defaultdict(RecentOutputs)
        self.uncharged: deque[Account] = deque()
        self._unrecorded: list[Account] = []
        self._timer: asyncio.TimerHandle | None = None
        self._journal, self._database = journal, database
        self._revision: int | None = None
        self._limited: set[tuple[str, Per]] = set()
        self._read_since = 0.0
        self._fresh_estimates: set[str] = set()  # Their digests, while they may still be in the journal.
        self._keep_warm = Estimator()
        self._inquiry = asyncio.Lock()

    def current_tally(self) -> Tally:
        """With all that closed accounts have used."""
        while self.uncharged:
            self._unrecorded.append(account := self.uncharged.popleft())
            try:
                account.charge()
            except Exception:  # It must not cost the others of its batch their rows.
                logger.exception("Request %s could not be charged", account.row.request_id)
        return self.tally

    def record_soon(self) -> None:
        self._timer = self._timer or asyncio.get_running_loop().call_later(RECORD_SECONDS, self.record)

    def record(self) -> None:
        """Hands all that is closed and counted to the journal, the metrics, the observers and the log."""
        self._timer = None
        self._journal.add(BUCKETS, *self.current_tally().take_changed())
        accounts, self._unrecorded = self._unrecorded, []
        rows, lines, is_logged = [account.row for account in accounts], [], settings.REQUEST_LOG
        self._journal.add(ROWS, *rows)
        for account in accounts:
            try:
                self._complete(account)
                lines += [msgspec.json.encode(account.row) + b"\n"] if is_logged else []
                for observe in self.observers:
                    observe(account)
            except Exception:
                logger.exception("Request %s could not be recorded in full", account.row.request_id)
        logs.stdout.write(*lines)
        try:
            metrics.observe(rows)
        except OSError:  # With several workers the counters are files. A worker that stops must still store its rows.
            logger.exception("Requests could not be counted in the metrics")

    async def claim_estimate(self, response_id: str) -> Estimate | None:
        """Gives a response's estimate to exactly one caller. Without the database, a later call will get it."""
        self.record()
        if (digest := digest_of(response_id)) in self._fresh_estimates:
            await self._journal.flush()
        with contextlib.suppress(DatabaseUnavailableError):
            return await self._database.run(partial(claim_unsettled, digest))
        return None

    async def describe_key(self, caller: Caller, user: str) -> dict[str, Any]:
        """The database knows what was used without a limit too, and this worker what it has not stored yet."""
        payers = self.tally.payers(caller, user)
        query = partial(standing.stored_tally, payers.values(), caller.allowances)
        try:
            async with self._inquiry:  # Or many clients who ask could hold up a revocation, which this thread reads.
                tally = await self._database.run(query)
        except DatabaseUnavailableError:
            raise ProxyError(503, "database_unavailable", "The database, which knows the spend, is down.") from None
        for payer in payers.values():
            tally.absorb(self.current_tally().own_buckets(payer, time.time() - DATABASE_LAG_SECONDS, time.time()))
        return standing.describe_key(caller, payers, tally)

    async def catch_up(self, snapshot: Snapshot) -> None:
        """Forgets the counts that have expired, and reads those of the other workers that limits need."""
        self.tally.forget_expired(time.time())
        if snapshot.revision != self._revision:
            limited = {(each.project, per) for each in snapshot.callers.values() for per in each.limited_per}
            if not limited <= self._limited:
                self._read_since = 0
            self._revision, self._limited = snapshot.revision, limited
        if self._limited:
            query = partial(load_buckets, self._limited, self._read_since, self.tally.worker)
            with contextlib.suppress(DatabaseUnavailableError):
                buckets, asked_at = await self._database.run(query)
                self.tally.absorb(buckets)
                self._read_since = asked_at - DATABASE_LAG_SECONDS

    def _complete(self, account: "Account") -> None:
        row = account.row
        if estimate := account.unsettled:
            self._journal.add(ESTIMATES, estimate)
            self._fresh_estimates.add(estimate.digest)
            asyncio.get_running_loop().call_later(QUERY_SECONDS, self._fresh_estimates.discard, estimate.digest)
        row.attempts, row.waited_ms = len(row.attempt_log), sum(wait.ms for wait in row.waits) if row.waits else 0
        # A client chooses the names of its fields, and of its model where a pattern serves it.
        row.model = user_name(row.model or (account.charges[-1].target.model if account.charges else ""))
        row.dropped = row.dropped and tuple(map(user_name, row.dropped))
        if row.operation == REFRESH:
            row.cause = REFRESH
        if account.charges:
            enter_savings(row, account.charges[-1], self._keep_warm)


class Account:
    """One request's dealings with the ledger. Its maker fills in the row and the charges, and then closes it."""

    def __init__(self, accounts: Accounts, row: Row, caller: Caller) -> None:
        self.row, self.caller = row, caller
        self.charges: list[Charge] = []  # In the order of the attempts.
        self.client_headers: Mapping[bytes, bytes] = {}
        self.unsettled: Estimate | None = None  # What it was charged, if a retrieval may yet show its real usage.
        self._accounts = accounts
        self._counted_at: dict[str, float] = {}  # By deployment, when it was counted as a request.
        self._waited = 0.0
        row.key_id, row.key_label = caller.key_id, caller.key_label

    def refusal(self, deployment: str) -> ProxyError | None:
        """Judges by what has been charged so far, and counts nothing."""
        excess = self._accounts.current_tally().excess(self._applicant(deployment), time.time())
        return excess.error(self.caller.project, deployment) if excess else None

    def budget_headers(self, deployment: str) -> list[tuple[bytes, bytes]]:
        """What the tightest budget has left, if the key has one. Requests under way are left out."""
        if not self.caller.limited_per:
            return []
        rest = self._accounts.current_tally().budget_left(self._applicant(deployment), time.time())
        return [] if rest is None else [(REMAINING_HEADER, plain(round(Decimal(rest), 6)).encode())]

    async def admit(self, forecast: Forecast) -> None:
        """Raises ProxyError if the limits have no room. An admitted request counts by an estimate until it is closed.

        It may wait for the requests under way. A second call, as for a fallback, replaces the estimate.
        """
        accounts, service, request_id = self._accounts, forecast.service, self.row.request_id
        accounts.reservations.release(request_id)
        accounts.current_tally()
        applicant = self._applicant(service.deployment)
        if all(_is_free(target.prices) for target in forecast.targets):
            applicant.allowances = _without_budgets(applicant.allowances)
        if not applicant.allowances:
            return
        estimate, began = partial(self._estimate, forecast), time.time()  # The answers that it waits for improve it.
        try:
            excess = await accounts.reservations.reserve(request_id, applicant, estimate, service.max_wait_seconds)
        finally:
            self._waited += (now := time.time()) - began
        if excess:
            raise excess.error(self.caller.project, service.deployment)
        if service.deployment not in self._counted_at:
            self._counted_at[service.deployment] = now
            self._count(applicant.payers.values(), {(service.deployment, "requests"): 1}, now)
            accounts.record_soon()

    def close(self, client_headers: Mapping[bytes, bytes] = {}) -> None:
        """Call it once, however the request ends, and change nothing afterwards."""
        accounts, self.client_headers = self._accounts, client_headers
        accounts.uncharged.append(self)
        accounts.record_soon()
        # Its estimate gives way to its charge at once, for the other workers too. Its key may have lost its limits.
        if self._counted_at or self.caller.limited_per:
            accounts.reservations.release(self.row.request_id)
            accounts.current_tally()

    def charge(self) -> None:
        """Prices the row, and counts it towards limits. `Accounts` calls this after the account is closed."""
        row, now = self.row, time.time()
        if self._waited >= RECHECK_SECONDS:
            row.waits = (Waited("limit", "", round(self._waited * 1000)), *row.waits)
        payers = self._accounts.tally.payers(self.caller, row.user).values()
        # It is a request of each deployment that it was sent to, and of no other.
        used: dict[Gauge, Amount] = defaultdict(int)
        for attempt in row.attempt_log if row.operation in MODEL_RUNS else ():
            used[attempt.deployment_in(row.deployment, row.fallback_from), "requests"] = 1
        for deployment, admitted_at in self._counted_at.items():
            if not used.pop((deployment, "requests"), 0):
                self._count(payers, {(deployment, "requests"): -1}, admitted_at)
        if not self.charges:
            self._count(payers, used, now)
            return
        self._price(used)
        if (last := self.charges[-1]).settles:
            self._settle(last.settles, used, now)
        else:
            self._count(payers, used, now)
        if last.response_id:
            holders = [payer.holder for payer in payers if payer.holder]
            digest, tokens, cost = digest_of(last.response_id), int(used[row.deployment, "tokens"]), Decimal(used[COST])
            asker = row.user, row.key_id, row.key_label
            self.unsettled = Estimate(digest, row.request_id, now, tokens, cost, holders, *asker)
        elif last.is_final and last.usage and row.operation != REFRESH:
            self._accounts.outputs[row.project, row.deployment].append(last.usage.output or 0)

    def _price(self, used: dict[Gauge, Amount]) -> None:
        """Adds what limits count. Each deployment has its own tokens, and a further model's count there as well."""
        for charge in self.charges:
            deployment = charge.service.deployment
            if not charge.is_final and charge.interface is not Interface.EMBEDDINGS:
                self._add_unseen_output(charge)
            used[deployment, "tokens"] += charge.counted_usage().total
            for step in charge.usage.steps if charge.usage else ():
                if (other := charge.further.get(step.model)) and other.deployment != deployment:
                    used[other.deployment, "tokens"] += step.total
        enter_charges(self.row, self.charges)
        used[COST] = self.row.estimated_cost or self.row.cost or ZERO

    def _add_unseen_output(self, charge: Charge) -> None:
        """A provider bills the output that it made, whether or not any of it came through."""
        # Nothing shows that the provider stops when a client leaves before any output.
        ran_on = self.row.outcome == Outcome.ABANDONED and charge is self.charges[-1] and not charge.rough_output_tokens
        recent = self._accounts.outputs[self.row.project, charge.service.deployment]
        unseen = recent.unseen(charge.seconds, charge.max_output_tokens, ran_on=ran_on)
        charge.rough_output_tokens = max(charge.rough_output_tokens, unseen)

    def _settle(self, earlier: Estimate, used: Amounts, now: float) -> None:
        """Whoever retrieves a response, the one who asked for it pays, and gets the estimate back."""
        row, tally = self.row, self._accounts.tally
        row.user = earlier.user or row.user
        if earlier.key_id:
            row.key_id, row.key_label = earlier.key_id, earlier.key_label
        if earlier.cost or row.cost is not None:
            row.unconfirmed_cost = (row.unconfirmed_cost or ZERO) - earlier.cost
        for payer in (Payer(row.project, holder) for holder in ("", *earlier.holders)):
            tally.add(payer, {(row.deployment, "tokens"): -earlier.tokens, COST: -earlier.cost}, earlier.time)
            tally.add(payer, used, now)

    def _count(self, payers: Iterable[Payer], amounts: Amounts, at: float) -> None:
        """Every project and key is counted, so that a new limit finds what the month has already used."""
        for payer in payers:
            rolls = "key" in self.caller.limited_per or not payer.holder.startswith("key:")
            self._accounts.tally.add(payer, amounts, at, rolls=rolls)

    def _applicant(self, deployment: str) -> Applicant:
        payers = self._accounts.tally.payers(self.caller, self.row.user)
        return Applicant(payers, deployment, self.caller.allowances_on(deployment))

    def _estimate(self, forecast: Forecast) -> Amounts:
        service, output = forecast.service, 0
        if service.interface is not Interface.EMBEDDINGS:
            output = self._accounts.outputs[self.row.project, service.deployment].to_reserve(forecast.max_output_tokens)
        usage = guessed_usage(None, forecast.prompt_tokens, forecast.cache_use, output * forecast.choices)
        # The dearest counts, since a burst is just what spills over from a free or cheap upstream.
        kinds = {(each.prices or each.assumed_prices, each.translated_to) for each in forecast.targets}
        costs = [token_cost(usage, prices, spoken or service.interface) for prices, spoken in kinds if prices]
        return {(service.deployment, "tokens"): usage.total, COST: max(costs, default=ZERO)}


def _without_budgets(allowances: Sequence[Allowance]) -> Sequence[Allowance]:
    """A spent budget does not close a free model. A limit of zero still denies access."""
    rest = [tuple(limit for limit in each if limit.measure != "cost" or not limit.amount) for each in allowances]
    return rest if all(rest) else ()


def _is_free(prices: Prices | None) -> bool:
    return prices is not None and prices.prompt == 0 and not any(getattr(prices, each.name) for each in fields(prices))
