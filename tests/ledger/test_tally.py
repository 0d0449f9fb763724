from datetime import datetime
from decimal import Decimal

import pytest

from gateway.ledger import limits
from gateway.ledger.limits import COST, Applicant, Payer, Tally, gauge_of
from models_config.snapshot import Caller, Limit

NOON = datetime.fromisoformat("2027-02-17T12:00Z").timestamp()  # A Wednesday.
DAY = 86_400
SEARCH = Payer("search")


def applicant(*allowances, project="search"):
    return Applicant({"project": Payer(project)}, "model", allowances)


def add(tally, payer, deployment, measure, amount, at):
    tally.add(payer, {gauge_of(deployment, measure): amount}, at)
    return tally.take_changed()


def wait(tally, limit, now, project="search"):
    excess = tally.excess(applicant((limit,), project=project), now)
    return excess and excess.retry_after


def test_a_minute_rolls_and_the_wait_is_until_enough_has_left_it():
    tally, limit = Tally("one"), Limit("tokens", "minute", 100)
    add(tally, SEARCH, "model", "tokens", 30, NOON)
    add(tally, SEARCH, "model", "tokens", 69, NOON + 20)
    assert wait(tally, limit, NOON + 30) is None
    add(tally, SEARCH, "model", "tokens", 40, NOON + 30)
    assert [wait(tally, limit, NOON + later) for later in (30, 80, 81.1)] == [51, 1, None]


@pytest.mark.parametrize(
    ("period", "days_in", "days_left"), [("day", 0.5, 0.5), ("week", 2.5, 4.5), ("month", 16.5, 11.5)]
)
def test_longer_periods_follow_the_calendar(period, days_in, days_left):
    tally, limit = Tally("one"), Limit("tokens", period, 10)
    add(tally, SEARCH, "model", "tokens", 10, NOON - days_in * DAY - 1)
    assert wait(tally, limit, NOON) is None
    add(tally, SEARCH, "model", "tokens", 10, NOON - days_in * DAY)
    tally.forget_expired(NOON)
    assert wait(tally, limit, NOON) == days_left * DAY


def test_money_counts_over_deployments_and_workers_but_not_projects():
    one, other, limit = Tally("one"), Tally("other"), Limit("cost", "day", Decimal("0.3"))
    add(one, SEARCH, "model", "cost", Decimal("0.1"), NOON)
    heard = add(other, SEARCH, "another model", "cost", Decimal("0.1"), NOON)
    one.absorb(heard + heard)
    assert wait(one, limit, NOON) is None
    one.absorb(add(other, SEARCH, "another model", "cost", Decimal("0.1"), NOON))
    assert (wait(one, limit, NOON), wait(one, limit, NOON, project="billing")) == (DAY / 2, None)


def test_a_count_that_comes_late_does_not_undo_a_newer_one():
    one, other, limit = Tally("one"), Tally("other"), Limit("tokens", "day", 10)
    earlier, later = (add(other, SEARCH, "model", "tokens", 5, NOON) for _ in range(2))
    one.absorb(later + earlier)
    assert one.used(limit, SEARCH, "model", NOON) == 10


def test_the_wait_is_for_the_first_role_whose_limits_all_lift():
    tally = Tally("one")
    add(tally, SEARCH, "model", "tokens", 10, NOON)
    minute, day, week = (Limit("tokens", period, 10) for period in ("minute", "day", "week"))
    assert tally.excess(applicant((minute, week), (minute, day), (day._replace(amount=0),)), NOON) == (
        day,
        DAY / 2,
        False,
    )
    assert tally.excess(applicant((minute, week), (day._replace(amount=11),)), NOON) is None


def test_a_limit_that_only_estimates_reach_is_worth_trying_again_soon():
    tally, limit = Tally("one"), Limit("cost", "month", 3)
    add(tally, SEARCH, "model", "cost", 1, NOON)
    under_way = {SEARCH: {COST: 1}}
    assert tally.excess(applicant((limit,)), NOON, under_way) is None
    assert tally.excess(applicant((limit,)), NOON, under_way, under_way) == (limit, 5, True)


def test_too_many_users_share_one_count_until_the_old_ones_are_forgotten(monkeypatch):
    monkeypatch.setattr(limits, "MAX_HOLDERS", 2)
    tally, caller = Tally("one"), Caller("search", frozenset(), None, False, limited_per=frozenset({"user"}))
    for user in ("ann", "bob"):
        add(tally, tally.payers(caller, user)["user"], "model", "tokens", 1, NOON)
    assert [tally.payers(caller, user)["user"].holder for user in ("ann", "cy")] == ["user:ann", "user:"]
    tally.forget_expired(NOON + 33 * DAY)
    assert tally.payers(caller, "cy")["user"].holder == "user:cy"
