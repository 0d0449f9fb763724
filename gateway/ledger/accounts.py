"""A worker's bookkeeping: admits requests against limits, charges them, and closes their rows."""

import contextlib
import os
import sys
import time
import uuid
from decimal import Decimal
from functools import partial

import msgspec
from django.conf import settings

from gateway.db.journal import Journal
from gateway.db.thread import DatabaseThread, DatabaseUnavailableError
from gateway.interfaces.references import digest_of
from gateway.ledger import metrics
from gateway.ledger.limits import Excess, Tally
from gateway.ledger.rows import Estimate, Result, row_of
from gateway.ledger.storing import BUCKETS, ESTIMATES, ROWS, claim_unsettled, load_buckets
from models_config.snapshot import Caller, Measure, Snapshot

SHARE_SECONDS = 0.4
COMMIT_LAG_SECONDS = 3  # A bucket can become visible this long after it was stamped.
QUERY_SECONDS = 30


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

    async def settle(self, caller: Caller, deployment: str, response_id: str) -> bool:
        """Takes back a response's estimate, and says whether there was one. Without the database, a later call will."""
        await self._journal.flush()
        with contextlib.suppress(DatabaseUnavailableError):
            if estimate := await self._database.run(partial(claim_unsettled, digest_of(response_id)), QUERY_SECONDS):
                self._count_use(caller.project, deployment, -estimate.tokens, -estimate.cost, estimate.time)
                return True
        return False

    def close(self, result: Result) -> None:
        row, charge, now = row_of(result), result.charge, time.time()
        if row.estimated:
            tokens, cost = row.estimated_tokens or 0, row.estimated_cost or Decimal(0)
        else:
            tokens, cost = (row.input_tokens or 0) + (row.output_tokens or 0), row.cost or Decimal(0)
        self._count_use(row.project, row.deployment, tokens, cost, now)
        if charge and charge.response_id:
            self._journal.add(ESTIMATES, Estimate(digest_of(charge.response_id), row.request_id, now, tokens, cost))
        self._journal.add(ROWS, row)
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

    def _count_use(self, project: str, deployment: str, tokens: int, cost: Decimal, at: float) -> None:
        self._count(project, deployment, "tokens", tokens, at)
        self._count(project, deployment, "cost", cost, at)

    def _count(self, project: str, deployment: str, measure: Measure, amount: int | Decimal, at: float) -> None:
        if amount:
            self._journal.add(BUCKETS, *self.tally.add(project, deployment, measure, amount, at))
