"""Clears out what has had its time, in steps short enough to let the journal write between them."""

import contextlib
from datetime import timedelta
from functools import partial
from typing import Any

from django.conf import settings
from django.db.models import QuerySet
from django.utils import timezone

from gateway.bindings.models import Binding
from gateway.db.thread import DatabaseThread, DatabaseUnavailableError
from gateway.ledger.models import Request, Spend, UnsettledResponse

PRUNE_SECONDS = 600
ROWS_PER_STEP = 2000
STEP_SECONDS = 30


async def prune(database: DatabaseThread) -> None:
    now = timezone.now()
    outdated: list[QuerySet[Any]] = [
        Request.objects.filter(time__lt=now - timedelta(days=settings.LEDGER_RETENTION_DAYS)),
        *(model.objects.filter(expires_at__lt=now) for model in (Binding, Spend, UnsettledResponse)),
    ]
    with contextlib.suppress(DatabaseUnavailableError):
        for rows in outdated:
            while await database.run(partial(_delete_some, rows), STEP_SECONDS):
                pass


def _delete_some(rows: QuerySet[Any]) -> bool:
    deleted, _ = rows.model.objects.filter(pk__in=rows.order_by().values("pk")[:ROWS_PER_STEP]).delete()
    return bool(deleted == ROWS_PER_STEP)
