"""A worker's bookkeeping: admits requests against limits, charges them, and closes their rows."""

import contextlib
import os
import sys
import time
import uuid
from dataclasses import replace
from decimal import Decimal
from functools import partial

import msgspec
from django.conf import settings

from gateway.bindings.references import digest_of
from gateway.db.journal import Journal
from gateway.db.thread import DatabaseThread, DatabaseUnavailableError
from gateway.interfaces.usage import Usage
from gateway.ledger import metrics
from gateway.ledger.limits import Excess, Tally
from gateway.ledger.pricing import bill
from gateway.ledger.rows import Estimate, Row
from gateway.ledger.storing import claim_unsettled, load_buckets
from models_config.snapshot import Caller, Measure, Service, Snapshot

SHARE_SECONDS = 0.4
COMMIT_LAG_SECONDS = 3  # A bucket can become visible this long after it was stamped.
QUERY_SECONDS = 30
BYTES_PER_TOKEN = 4
MOST_ESTIMATED_INPUT = 250_000  # A larger body is mostly images or files, which take few tokens for their bytes.


class Accounts:
    def __init__(self, journal: Journal, database: DatabaseThread) -> None:
        self.tally = Tally(uuid.uuid4().hex)
        self._journal = journal
        self._database = database
        self._revision: int | None = None
        self._limited_projects: set[str] = set()
        self._read_since = 0.0

    def admit(self, caller: Caller, deployment: str) -> Excess | None:
        now = time.time()
        excess = self.tally.excess(caller, deployment, now)
        if excess is None:
            self._count(caller.project, deployment, "requests", 1, now)
        return excess

    def charge(self, row: Row, service: Service, usage: Usage) -> None:
        self._note_usage(row, service, usage)
        self._count_use(row, usage.total, row.cost, time.time())

    def charge_estimate(
        self, row: Row, service: Service, so_far: Usage | None, output_tokens: int, response_id: str | None
    ) -> None:
        """The row keeps only what was reported. Limits count the estimate, or cutting streams would evade them."""
        if so_far:
            self._note_usage(row, service, so_far)
        usage, now = so_far or Usage(), time.time()
        if usage.input is None:
            usage = replace(usage, input=min(row.request_bytes // BYTES_PER_TOKEN, MOST_ESTIMATED_INPUT))
        usage = replace(usage, output=max(usage.output or 0, output_tokens))
        row.estimated, row.estimated_tokens = True, usage.total
        row.estimated_cost = bill(usage, service.prices, service.interface).cost if service.prices else None
        self._count_use(row, usage.total, row.estimated_cost, now)
        if response_id:
            cost = row.estimated_cost or Decimal(0)
            estimate = Estimate(digest_of(response_id), row.request_id, now, usage.total, cost)
            self._journal.next_batch.estimates.append(estimate)

    async def settle(self, row: Row, service: Service, usage: Usage, response_id: str) -> None:
        """Charges a retrieved response if it has only been estimated so far. Without the database, a later one will."""
        await self._journal.flush()
        with contextlib.suppress(DatabaseUnavailableError):
            if estimate := await self._database.run(partial(claim_unsettled, digest_of(response_id)), QUERY_SECONDS):
                self._count_use(row, -estimate.tokens, -estimate.cost, estimate.time)
                self.charge(row, service, usage)

    def close(self, row: Row) -> None:
        row.duration_ms = row.elapsed_ms()
        self._journal.next_batch.rows.append(row)
        metrics.observe(row)
        if settings.REQUEST_LOG and sys.stdout:
            with contextlib.suppress(OSError):  # A closed pipe or a full disk must not fail the request.
                os.write(sys.stdout.fileno(), msgspec.json.encode(row) + b"\n")

    async def read_other_workers(self, snapshot: Snapshot) -> None:
        if snapshot.revision != self._revision:
            limited = {each.project for each in snapshot.callers.values() if each.cost_limits or each.deployment_limits}
            if not limited <= self._limited_projects:
                self._read_since = 0
            self._revision, self._limited_projects = snapshot.revision, limited
        if self._limited_projects:
            query = partial(load_buckets, self._limited_projects, self._read_since, self.tally.worker)
            with contextlib.suppress(DatabaseUnavailableError):
                buckets, asked_at = await self._database.run(query, QUERY_SECONDS)
                self.tally.absorb(buckets)
                self._read_since = asked_at - COMMIT_LAG_SECONDS

    def _note_usage(self, row: Row, service: Service, usage: Usage) -> None:
        row.input_tokens, row.output_tokens = usage.input, usage.output
        row.cache_read_tokens, row.cache_write_tokens = usage.cache_read, usage.cache_write
        if service.prices:
            row.cost, row.saved = bill(usage, service.prices, service.interface)

    def _count_use(self, row: Row, tokens: int, cost: Decimal | None, at: float) -> None:
        self._count(row.project, row.deployment, "tokens", tokens, at)
        self._count(row.project, row.deployment, "cost", cost or 0, at)

    def _count(self, project: str, deployment: str, measure: Measure, amount: int | Decimal, at: float) -> None:
        if amount:
            self._journal.next_batch.buckets += self.tally.add(project, deployment, measure, amount, at)
