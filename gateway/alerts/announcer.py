"""Tells WARMGATE_ALERT_WEBHOOK of budgets that run out and of blocked upstreams. A request only leaves a note."""

import asyncio
import hashlib
import html
import logging
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

import httpx
from django.db.models import QuerySet
from django.utils import timezone

from cachecore.routing.health import Condition, Health
from gateway.alerts.models import Alert
from gateway.db.thread import DatabaseThread, DatabaseUnavailableError
from gateway.interfaces.errors import quoted
from gateway.ledger.accounts import Account
from gateway.ledger.limits import ALL_DEPLOYMENTS, Payer, Tally
from gateway.ledger.money import plain
from models_config.snapshot import Limit

logger = logging.getLogger(__name__)

PERCENTS = (80, 100)
WATCH_SECONDS = 5  # A budget is watched until what other workers spent at the same moment has been read.
REPEAT_BLOCKED_SECONDS = 3600  # A restart forgets a block without announcing its end.
CALL_SECONDS = 10
RETRY_AFTER = timedelta(seconds=30)  # It is longer than a call to the receiver may take.
GIVE_UP_AFTER = timedelta(days=1)
KEPT_FOR = timedelta(days=30)


class News(NamedTuple):
    subject: tuple[object, ...]
    state: str
    body: dict[str, Any]
    repeats_at: float
    follows: str = ""  # If it is set, this is news only after that state.


class Announcer:
    def __init__(self, url: str, database: DatabaseThread, tally: Tally) -> None:
        self._url, self._database, self._tally = url, database, tally
        self._watched: dict[tuple[Payer, Limit], tuple[str, float]] = {}  # Each with its key's name, and until when.
        self._pending: dict[tuple[object, ...], News] = {}  # By subject, so that an outage cannot make it grow.
        self._announced: dict[tuple[object, ...], float] = {}  # The end of the period, for each budget's threshold.

    def note_request(self, account: Account) -> None:
        caller, row = account.caller, account.row
        if not caller.limited_per:
            return
        payers, until = self._tally.payers(caller, row.user), time.time() + WATCH_SECONDS
        for allowance in caller.allowances_on(row.deployment):
            for limit in allowance:
                if limit.measure == "cost" and limit.period != "minute" and limit.amount:
                    self._watched[payers[limit.per], limit] = caller.key_label or f"number {caller.key_id}", until

    def note_health(self, deployment: str, upstream: str, health: Health, now: float) -> None:
        condition, names = health.condition(now), {"deployment": deployment, "upstream": upstream}
        subject, named = (deployment, upstream), f"Upstream {quoted(upstream)} of {quoted(deployment)}"
        if condition is Condition.BLOCKED:
            body = _body(f"{named} is blocked: it {health.reason}.", state="blocked", **names)
            self._pending[subject] = News(subject, "blocked", body, now + REPEAT_BLOCKED_SECONDS)
        elif condition is not Condition.EJECTED:
            body = _body(f"{named} is back.", state="back", **names)
            self._pending[subject] = News(subject, "back", body, now, follows="blocked")

    async def collect(self) -> None:
        now, watched = time.time(), self._watched
        self._watched = {budget: watch for budget, watch in watched.items() if watch[1] > now}
        self._announced = {subject: until for subject, until in self._announced.items() if until > now}
        for (payer, limit), (key, _) in watched.items():
            for news in self._thresholds_passed(payer, limit, key, now):
                self._pending[news.subject], self._announced[news.subject] = news, news.repeats_at
        if self._pending:
            pending, self._pending = self._pending, {}
            try:
                await self._database.run(partial(add_news, list(pending.values())))
            except DatabaseUnavailableError:
                self._pending = pending | self._pending

    async def send(self) -> None:
        while alert := await self._database.run(claim_alert):
            if await self._post(alert.body):
                await self._database.run(partial(mark_sent, alert))

    def _thresholds_passed(self, payer: Payer, limit: Limit, key: str, now: float) -> Iterator[News]:
        used, amount = self._tally.used(limit, payer, ALL_DEPLOYMENTS, now), plain(Decimal(limit.amount))
        for percent in PERCENTS:
            subject = (*payer, limit.period, amount, percent)
            if used * 100 >= limit.amount * percent and subject not in self._announced:
                ends = self._tally.lifts_at(limit, payer, ALL_DEPLOYMENTS, now)
                name = key if limit.per == "key" else payer.name
                who = "Project" if limit.per == "project" else f"The {limit.per} {quoted(name)} of project"
                text = (
                    f"{who} {quoted(payer.project)} has used {percent}% of its ${amount} per {limit.period}, "
                    f"from the role {quoted(limit.role)}. It resets on {datetime.fromtimestamp(ends, UTC):%Y-%m-%d}."
                )
                budget = {"per": limit.per, "period": limit.period, "limit": float(amount), "used": float(used)}
                body = _body(text, project=payer.project, percent=percent, role=limit.role, **budget)
                yield News(subject, str(int(ends)), body, ends)

    async def _post(self, body: dict[str, Any]) -> bool:
        """Says whether the alert is done with. The log names no URL, since a webhook's is its secret."""
        try:
            async with (
                await asyncio.to_thread(httpx.AsyncClient, timeout=CALL_SECONDS / 2) as client,
                asyncio.timeout(CALL_SECONDS),
                client.stream("POST", self._url, json=body) as answer,
            ):
                if not answer.is_success:
                    logger.warning("The alert webhook answered %d", answer.status_code)
                return answer.status_code < 500 and answer.status_code != 429
        except (httpx.HTTPError, TimeoutError) as error:
            logger.warning("The alert webhook failed with %s", type(error).__name__)
            return isinstance(error, httpx.ReadTimeout)  # A slow receiver has it, and must not get it again.


def _body(text: str, **fields: object) -> dict[str, Any]:
    """Slack reads &, < and > in any text, and with `mrkdwn` off nothing else. Clients choose their users' names."""
    return {"text": html.escape(text, quote=False), "mrkdwn": False, "unfurl_links": False, **fields}


def add_news(news: Iterable[News]) -> None:
    for each in news:
        subject, now = hashlib.sha256(ascii(each.subject).encode()).hexdigest(), timezone.now()
        fields = {"state": each.state, "body": each.body, "raised_at": now, "due_at": now}
        fields["repeats_at"] = datetime.fromtimestamp(each.repeats_at, UTC)
        earlier = Alert.objects.filter(subject=subject)
        if each.follows:
            earlier.filter(state=each.follows).update(**fields)
        elif not earlier.exclude(state=each.state, repeats_at__gt=now).update(**fields):
            Alert.objects.bulk_create([Alert(subject=subject, **fields)], ignore_conflicts=True)


def claim_alert() -> Alert | None:
    """The oldest that is due. No other worker sends it for a while, and none ever if `mark_sent` follows."""
    now = timezone.now()
    due = Alert.objects.filter(due_at__lte=now, raised_at__gt=now - GIVE_UP_AFTER)
    alert = due.order_by("raised_at").first()
    return alert if alert and due.filter(pk=alert.pk).update(due_at=now + RETRY_AFTER) else None


def mark_sent(alert: Alert) -> None:
    Alert.objects.filter(pk=alert.pk, raised_at=alert.raised_at).update(due_at=None)


def outdated_alerts() -> QuerySet[Alert]:
    return Alert.objects.filter(repeats_at__lt=timezone.now() - KEPT_FOR)
