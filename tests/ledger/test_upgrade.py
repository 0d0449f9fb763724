"""Totals that 0.2.0 stored learn how many of their requests had no known cost."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from importlib import import_module

import pytest
from django.apps import apps

from gateway.db.journal import store
from gateway.ledger.models import HourlyTotal, Request
from gateway.ledger.storing import ROWS
from tests.ledger.test_storage import row

migration = import_module("gateway.ledger.migrations.0003_losses_and_refreshes")


@pytest.mark.django_db
def test_old_totals_count_their_unpriced_requests_from_rows_or_else_from_their_sums():
    unpriced, priced, free = ({"input_tokens": 5, "cost": cost} for cost in (None, Decimal(1), Decimal(0)))
    pruned = [row("2026-01-01T00:10Z", deployment="gone", **unpriced), row("2026-01-01T00:10Z", **priced)]
    kept = [row(**unpriced), row(estimated=True), row(**priced), row(), row(deployment="free", key_id=3, **free)]
    store({ROWS: [*pruned, *kept]})
    counts = HourlyTotal.objects.order_by("hour", "deployment").values_list("unpriced_requests", flat=True)
    HourlyTotal.objects.update(unpriced_requests=0)
    Request.objects.filter(time__lt=datetime(2026, 1, 1, tzinfo=UTC) + timedelta(1)).delete()
    migration.count_unpriced(apps, None)
    assert list(counts) == [1, 0, 0, 2]
