"""One worker process: what it keeps between requests, its chores, and its status pages."""

import asyncio
import contextlib
import hmac
import logging
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import partial
from random import Random
from typing import Self

from axes.models import AccessAttempt, AccessLog
from django.conf import settings
from django.contrib.sessions.models import Session
from django.http import HttpResponse
from django.utils import timezone
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from cachecore.router import Router
from cachecore.routing.fleet import Fleet
from cachecore.routing.health import Condition, Health
from cachecore.store.entries import EntryStore
from cachecore.store.fleet import SYNC_SECONDS, FleetSync
from cachecore.store.link import RedisLink
from cachecore.store.locks import Locks
from gateway import logs
from gateway.alerts.announcer import Announcer, outdated_alerts
from gateway.bindings.owners import OWNERS, Owners, outdated_bindings
from gateway.db.journal import SPOOL_CHECK_SECONDS, Journal, Spool
from gateway.db.sql import delete_some
from gateway.db.thread import DatabaseThread, DatabaseUnavailableError
from gateway.ledger import metrics
from gateway.ledger.accounts import SHARE_SECONDS, Accounts
from gateway.ledger.storing import BUCKETS, ESTIMATES, ROWS, outdated_rows
from gateway.providers.http import UpstreamClient
from gateway.proxy.admission import presented_keys
from gateway.proxy.client import Client
from gateway.proxy.dispatch import Resources
from gateway.proxy.handler import handle, send_response
from gateway.proxy.parser import stop_helpers
from gateway.proxy.protocol import STALL_CHECK_SECONDS, drop_stalled_readers
from gateway.proxy.views import json_response
from gateway.refresh.refresher import Refresher
from gateway.site.groups import suspend_absent_users
from models_config.loading import is_current, load_snapshot
from models_config.snapshot import Snapshot

logger = logging.getLogger(__name__)

SECTIONS = (ROWS, ESTIMATES, OWNERS, BUCKETS)
POLL_SECONDS = 0.5
LAST_ROWS_SECONDS = 3  # Requests that the end of the grace period cancelled get this long to write their rows.
PRUNE_SECONDS = 600


async def prune(database: DatabaseThread) -> None:
    now = timezone.now()
    long_ago = now - timedelta(days=settings.LEDGER_RETENTION_DAYS)
    logins = [model.objects.filter(attempt_time__lt=long_ago) for model in (AccessAttempt, AccessLog)]
    sessions = Session.objects.filter(expire_date__lt=now)
    await database.run(suspend_absent_users)
    for rows in (*outdated_rows(), outdated_bindings(), outdated_alerts(), sessions, *logins):
        while await database.run(partial(delete_some, rows)):
            pass


class Worker:
    snapshot: Snapshot  # While the database is down, the last one stays in force.

    def __init__(self) -> None:
        self._open_requests = 0
        self._reads, self._writes = DatabaseThread("reads"), DatabaseThread("writes")
        spool = Spool(settings.DATA_DIR / "spool", SECTIONS)
        self._journal = Journal(self._writes, spool, metrics.dropped.labels("ledger_records").inc)
        logs.stdout.count_dropped = metrics.dropped.labels("stdout_lines").inc
        logs.stderr.count_dropped = metrics.dropped.labels("stderr_lines").inc
        self.redis = RedisLink(settings.REDIS_URL)
        self.router = Router(EntryStore(self.redis), Locks(self.redis), Fleet(self._note_health), Random())
        self.accounts = Accounts(self._journal, self._reads, self.redis)
        self._closing = contextlib.AsyncExitStack()
        self._announcer = Announcer(settings.ALERT_WEBHOOK, self._writes, self.accounts.tally)
        owners = Owners(self.redis, self._reads, self._journal)
        self.resources = Resources(self, owners, self.accounts, self.router, UpstreamClient())

    async def __aenter__(self) -> Self:
        await self._load_configuration()
        fleet_sync = FleetSync(self.router.fleet, self.redis)
        self._chores = [_repeat(self.redis.run), _repeat(self._journal.run)]
        await self.redis.first_tried.wait()
        await fleet_sync.sync()
        await self._journal.empty_spool()
        await self.accounts.catch_up(self.snapshot)
        refresher = Refresher(self.resources, settings.BODY_BUDGET_MIB << 20)
        self.resources.on_answer.append(refresher.note_answer)
        if settings.TRACING:
            self._start_tracing()
        if settings.ALERT_WEBHOOK:
            self.accounts.observers.append(self._announcer.note_request)
            self._chores += [_repeat(self._announcer.collect), _repeat(self._announcer.send)]
        self._chores += [
            _repeat(refresher.run),
            _repeat(fleet_sync.sync, SYNC_SECONDS),
            _repeat(self._follow_configuration, POLL_SECONDS),
            _repeat(lambda: self.accounts.catch_up(self.snapshot), SHARE_SECONDS),
            _repeat(self.accounts.reservations.keep_publishing),
            _repeat(self._journal.empty_spool, SPOOL_CHECK_SECONDS),
            _repeat(drop_stalled_readers, STALL_CHECK_SECONDS),
            _repeat(partial(prune, self._writes), PRUNE_SECONDS),
        ]
        return self

    async def __aexit__(self, *_: object) -> None:
        until = time.monotonic() + LAST_ROWS_SECONDS
        while self._open_requests and time.monotonic() < until:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        for chore in self._chores:
            chore.cancel()
        await asyncio.wait(self._chores)
        self.accounts.record()
        await self._journal.close()
        await self.resources.upstreams.close()
        stop_helpers()
        await self._closing.aclose()

    async def serve(self, client: Client) -> None:
        self._open_requests += 1
        try:
            if client.scope["path"] == "/health":  # It ignores Redis and the database: the proxy serves without either.
                word, status = ("draining", 503) if self.router.is_stopping else ("ok", 200)
                await send_response(client, json_response({"status": word}, status))
            elif client.scope["path"] == "/metrics":
                await send_response(client, await self._metrics(client))
            else:
                await handle(client, self.resources)
        finally:
            self._open_requests -= 1

    async def _metrics(self, client: Client) -> HttpResponse:
        token = settings.METRICS_TOKEN.encode()
        if not token:
            return json_response({"error": {"message": "Metrics are off. Set WARMGATE_METRICS_TOKEN."}}, 404)
        if not any(hmac.compare_digest(token, key.encode()) for key in presented_keys(client.headers)):
            return json_response({"error": {"message": "Send WARMGATE_METRICS_TOKEN as 'Authorization: Bearer'."}}, 401)
        self.accounts.record()  # So that this worker's latest requests are counted.
        database_is_up = self._reads.is_up and self._writes.is_up
        gauges = metrics.state_gauges(self.snapshot, self.router.fleet, self.redis.state, database_is_up)
        return HttpResponse(await asyncio.to_thread(metrics.render, gauges), content_type=CONTENT_TYPE_PLAIN_0_0_4)

    def _start_tracing(self) -> None:
        try:
            from gateway.server.tracing import Tracing
        except ImportError:  # Platforms set these variables for every program, so this must not stop the start.
            logger.warning('The OTEL variables ask for traces, which need the extra otel: pip install ".[otel]"')
            return
        self.accounts.observers.append((tracing := Tracing()).record)
        self._closing.push_async_callback(tracing.close)

    def _note_health(self, deployment: str, upstream: str, health: Health, now: float) -> None:
        condition = health.condition(now)
        if condition in (Condition.BLOCKED, Condition.EJECTED):
            logger.warning("Upstream %r of %r is %s: it %s", upstream, deployment, condition, health.reason)
        elif condition is Condition.COOLING:
            logger.info("Upstream %r of %r cools down for %.0f s", upstream, deployment, health.cooling_until - now)
        else:
            logger.info("Upstream %r of %r answers again", upstream, deployment)
        if settings.ALERT_WEBHOOK:  # The change may be one interface's, while another is still blocked.
            overall = self.router.fleet.states(deployment)[upstream].health
            self._announcer.note_health(deployment, upstream, overall, now)

    async def _follow_configuration(self) -> None:
        if not await self._reads.run(partial(is_current, self.snapshot)):
            await self._load_configuration()

    async def _load_configuration(self) -> None:
        self.snapshot = await self._reads.run(load_snapshot)
        self.router.fleet.configure(self.snapshot, time.time())


def _repeat(chore: Callable[[], Awaitable[None]], pause_seconds: float = 1) -> asyncio.Task[None]:
    """An error costs one round, and is logged once until a round succeeds."""

    async def rounds() -> None:
        is_failing = False
        while True:
            try:
                await chore()
                is_failing = False
            except DatabaseUnavailableError:
                pass  # The database's thread has logged it.
            except Exception:
                if not is_failing:
                    logger.exception("A background task failed and will be tried again")
                is_failing = True
            await asyncio.sleep(pause_seconds)

    return asyncio.create_task(rounds())
