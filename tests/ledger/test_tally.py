from datetime import datetime
from decimal import Decimal

import pytest

from gateway.ledger.limits import Tally
from models_config.snapshot import Caller, Limit

NOON = datetime.fromisoformat("2027-02-17T12:00Z").timestamp()  # A Wednesday.
DAY = 86_400


def wait(tally, limit, now, deployment="model", project="search"):
    cost, others = ((limit,), {}) if limit.measure == "cost" else ((), {deployment: (limit,)})
    excess = tally.excess(Caller(project, frozenset(), None, False, cost, others), deployment, now)
    return excess and excess.retry_after


def test_a_minute_rolls_and_the_wait_is_until_enough_has_left_it():
    tally, limit = Tally("one"), Limit("tokens", "minute", 100)
    tally.add("search", "model", "tokens", 30, NOON)
    tally.add("search", "model", "tokens", 69, NOON + 20)
    assert wait(tally, limit, NOON + 30) is None
    tally.add("search", "model", "tokens", 40, NOON + 30)
    assert [wait(tally, limit, NOON + later) for later in (30, 80, 81.1)] == [51, 1, None]


@pytest.mark.parametrize(
    ("period", "days_in", "days_left"), [("day", 0.5, 0.5), ("week", 2.5, 4.5), ("month", 16.5, 11.5)]
)
def test_longer_periods_follow_the_calendar(period, days_in, days_left):
    tally, limit = Tally("one"), Limit("tokens", period, 10)
    tally.add("search", "model", "tokens", 10, NOON - days_in * DAY - 1)
    assert wait(tally, limit, NOON) is None
    tally.add("search", "model", "tokens", 10, NOON - days_in * DAY)
    tally.forget_expired(NOON)
    assert wait(tally, limit, NOON) == days_left * DAY


def test_money_counts_over_deployments_and_workers_but_not_projects():
    one, other, limit = Tally("one"), Tally("other"), Limit("cost", "day", Decimal("0.3"))
    one.add("search", "model", "cost", Decimal("0.1"), NOON)
    heard = other.add("search", "another model", "cost", Decimal("0.1"), NOON)
    one.absorb(heard + heard)
    assert wait(one, limit, NOON) is None
    one.absorb(other.add("search", "another model", "cost", Decimal("0.1"), NOON))
    assert (wait(one, limit, NOON), wait(one, limit, NOON, project="billing")) == (DAY / 2, None)
