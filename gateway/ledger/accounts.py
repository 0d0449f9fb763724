"""A worker's bookkeeping: admits requests against limits, charges them, and closes their rows."""

import asyncio
import contextlib
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import msgspec
from django.conf import settings

from cachecore.routing.causes import CacheUse
from cachecore.store.link import Link
from cachecore.store.reservations import ReservationStore
from gateway import logs
from gateway.db.journal import Journal
from gateway.db.thread import DatabaseThread, DatabaseUnavailableError
from gateway.interfaces.references import digest_of
from gateway.ledger import metrics
from gateway.ledger.limits import Amount, Applicant, Excess, Gauge, Payer, Tally
from gateway.ledger.pricing import ZERO, token_cost
from gateway.ledger.reservations import Reservations
from gateway.ledger.rows import Estimate, Result, guessed_usage, row_of
from gateway.ledger.storing import BUCKETS, ESTIMATES, ROWS, claim_unsettled, load_buckets
from models_config.interfaces import Interface
from models_config.snapshot import Caller, Measure, Per, Service, Snapshot, Target

SHARE_SECONDS = 0.4
GATHER_SECONDS = 0.1
COMMIT_LAG_SECONDS = 3  # A bucket can become visible this long after it was stamped.
QUERY_SECONDS = 30
USUAL_MAX_OUTPUT = 4096  # It stands in for a request that sets no maximum, until longer answers have been seen.
MAX_ESTIMATED_OUTPUT = 128_000

_Amounts = Mapping[Measure, Amount]


class Forecast(NamedTuple):
    """What is known of a request's use before it is sent."""

    service: Service
    targets: Sequence[Target]  # Any of these may answer.
    prompt_tokens: float
    cache_use: CacheUse
    max_output_tokens: int  # It is zero if the request sets no maximum.
    choices: int


class Accounts:
    def __init__(self, journal: Journal, database: DatabaseThread, redis: Link) -> None:
        self.tally = Tally(uuid.uuid4().hex)
        self.reservations = Reservations(self.tally, ReservationStore(redis, self.tally.worker))
        self._journal = journal
        self._database = database
        self._revision: int | None = None
        self._limited: set[tuple[str, Per]] = set()
        self._read_since = 0.0
        self._gathered: dict[tuple[tuple[Payer, ...], str, int], dict[Measure, Amount]] = {}
        self._long_outputs: dict[tuple[str, str], int] = {}  # By project and deployment; the longest of late.

    def excess(self, caller: Caller, user: str, deployment: str) -> Excess | None:
        """Judges by what has been charged so far, and counts nothing."""
        allowances = caller.allowances_on(deployment)
        if not allowances:
            return None
        return self.tally.excess(Applicant(self.tally.payers(caller, user), deployment, allowances), time.time())

    async def admit(self, request_id: str, caller: Caller, user: str, forecast: Forecast) -> Excess | None:
        """An admitted request counts by an estimate until it is closed, or its task ends in any other way."""
        payers, deployment = self.tally.payers(caller, user), forecast.service.deployment
        if allowances := caller.allowances_on(deployment):
            self.enter_gathered()
            applicant, estimate = Applicant(payers, deployment, allowances), self._estimate(caller, forecast)
            if excess := await self.reservations.reserve(request_id, applicant, estimate):
                return excess
            if task := asyncio.current_task():
                task.add_done_callback(lambda _: self.reservations.release(request_id))
        self._count(caller, payers.values(), deployment, {"requests": 1}, time.time())
        return None

    def usual_output(self, project: str, deployment: str) -> int:
        return max(self._long_outputs.get((project, deployment), 0), USUAL_MAX_OUTPUT)

    async def claim_estimate(self, response_id: str) -> Estimate | None:
        """Gives a response's estimate to exactly one caller. Without the database, a later call will get it."""
        await self._journal.flush()
        with contextlib.suppress(DatabaseUnavailableError):
            return await self._database.run(partial(claim_unsettled, digest_of(response_id)), QUERY_SECONDS)
        return None

    def close(self, result: Result) -> None:
        self.reservations.release(result.request_id)
        row, caller, charge, now = row_of(result), result.caller, result.charge, time.time()
        if charge:
            payers = list(self.tally.payers(caller, row.user).values())
            if earlier := charge.settles:  # Whoever retrieves a response, the one who asked for it pays.
                payers = [Payer(row.project, holder) for holder in ("", *earlier.holders)]
                self._count(
                    caller, payers, row.deployment, {"tokens": -earlier.tokens, "cost": -earlier.cost}, earlier.time
                )
            tokens = row.estimated_tokens or (row.input_tokens or 0) + (row.output_tokens or 0)
            cost = row.estimated_cost or row.cost or ZERO
            self._count(caller, payers, row.deployment, {"tokens": tokens, "cost": cost}, now)
            for step in charge.usage.steps if charge.usage else ():
                if (other := charge.further.get(step.model)) and other.deployment != row.deployment:
                    self._count(caller, payers, other.deployment, {"tokens": step.total}, now)
            if charge.response_id:
                holders = [payer.holder for payer in payers if payer.holder]
                estimate = Estimate(digest_of(charge.response_id), row.request_id, now, tokens, cost, holders, row.user)
                self._journal.add(ESTIMATES, estimate)
            self._note_output(row.project, row.deployment, row.output_tokens or 0)
        self._journal.add(ROWS, row)
        metrics.observe(row)
        if settings.REQUEST_LOG:
            logs.stdout.write(msgspec.json.encode(row) + b"\n")

    def enter_gathered(self) -> None:
        """What keys without limits use is summed and entered a moment later, which spares each request the work."""
        if self._gathered:
            gathered, self._gathered = self._gathered, {}
            for (payers, deployment, second), amounts in gathered.items():
                self._enter(payers, deployment, amounts, second)

    async def read_other_workers(self, snapshot: Snapshot) -> None:
        if snapshot.revision != self._revision:
            limited = {(each.project, per) for each in snapshot.callers.values() for per in each.limited_per}
            if not limited <= self._limited:
                self._read_since = 0
            self._revision, self._limited = snapshot.revision, limited
        if self._limited:
            query = partial(load_buckets, self._limited, self._read_since, self.tally.worker)
            with contextlib.suppress(DatabaseUnavailableError):
                buckets, asked_at = await self._database.run(query, QUERY_SECONDS)
                self.tally.absorb(buckets)
                self._read_since = asked_at - COMMIT_LAG_SECONDS

    def _estimate(self, caller: Caller, forecast: Forecast) -> dict[Gauge, Amount]:
        service, output = forecast.service, forecast.max_output_tokens
        if not output and service.interface is not Interface.EMBEDDINGS:
            output = self.usual_output(caller.project, service.deployment)
        output = min(output, MAX_ESTIMATED_OUTPUT) * forecast.choices
        usage = guessed_usage(None, forecast.prompt_tokens, forecast.cache_use, output)
        # The dearest counts, since a burst is just what spills over from a free or cheap upstream.
        price_lists = {target.prices for target in forecast.targets if target.prices}
        cost = max((token_cost(usage, prices, service.interface) for prices in price_lists), default=ZERO)
        return {Gauge.of(service.deployment, "tokens"): usage.total, Gauge.of(service.deployment, "cost"): cost}

    def _note_output(self, project: str, deployment: str, tokens: int) -> None:
        """The longest answer counts for a little less with each later one."""
        self._long_outputs[project, deployment] = max(
            tokens, self._long_outputs.get((project, deployment), 0) * 49 // 50
        )

    def _count(self, caller: Caller, payers: Iterable[Payer], deployment: str, amounts: _Amounts, at: float) -> None:
        """Every project and key is counted, so that a new limit finds what the month has already used."""
        if caller.limited_per:
            self._enter(payers, deployment, amounts, at, limited_per_key="key" in caller.limited_per)
            return
        if not self._gathered:
            asyncio.get_running_loop().call_later(GATHER_SECONDS, self.enter_gathered)
        sums = self._gathered.setdefault((tuple(payers), deployment, int(at)), {})
        for measure, amount in amounts.items():
            sums[measure] = sums.get(measure, 0) + amount

    def _enter(
        self, payers: Iterable[Payer], deployment: str, amounts: _Amounts, at: float, *, limited_per_key: bool = False
    ) -> None:
        for payer in payers:
            rolls = limited_per_key or not payer.holder.startswith("key:")
            for measure, amount in amounts.items():
                if amount:
                    self._journal.add(BUCKETS, *self.tally.add(payer, deployment, measure, amount, at, rolls=rolls))
