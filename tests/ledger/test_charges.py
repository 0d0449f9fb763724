"""From attempts to a row: costs, estimates, losses and savings. Tokens cost 10, reads 1, and writes 12 or 20."""

from dataclasses import replace
from decimal import Decimal

import msgspec
import pytest

from cachecore.keep_warm import Estimator
from cachecore.routing.counterfactual import Draw
from gateway.interfaces.usage import Usage
from gateway.ledger.pricing import enter_charges
from gateway.ledger.rows import REFRESH, Charge, Row
from gateway.ledger.savings import enter_savings
from models_config.prices import FREE, Prices, RateTree
from models_config.snapshot import CacheRules, Service, Target
from tests.harness.samples import CHAT, MESSAGES

PRICES = Prices(*map(Decimal, (10, 50, 1, 12, 20)))
EAST = Target("east", prices=PRICES, price_source="catalog", model="m-1", cache_rules=CacheRules(needs_markers=True))
SERVICE = Service("m", MESSAGES, (EAST,))


def charge(tokens=10_000, read=0, written=0, target=EAST, is_final=True, **facts):
    return Charge(SERVICE, target, Usage(tokens, read, written, output=0), is_final, **facts)


def row(*charges, estimator=None, operation="create_message", upstream="east", **fields):
    made = Row("id", 0, "search", MESSAGES, operation, "m", upstream, **fields)
    enter_charges(made, charges)
    enter_savings(made, charges[-1], estimator or Estimator())
    return made


def test_a_request_costs_the_sum_of_its_attempts_each_at_its_own_prices():
    failed = charge(50, is_final=False, rough_output_tokens=2)
    made = row(failed, charge(100, target=Target("west", prices=FREE)), upstream="west")
    assert (made.input_tokens, made.cost, made.unconfirmed_cost, made.estimated_cost) == (150, 500, 100, 600)
    assert (made.estimated, made.estimated_tokens, made.price_source) == (True, 152, "catalog")
    assert [(each.upstream, each.input_tokens, each.cost) for each in made.billed_elsewhere] == [("east", 50, 500)]


def test_a_cost_that_lacks_one_attempt_is_an_estimate():
    made = row(charge(50), charge(100, target=Target("west")), upstream="west")
    assert (made.cost, made.estimate_reason) == (500, "There is no price for the upstream west.")


def test_a_translated_attempt_is_priced_in_the_interface_that_was_spoken():
    by_ttl = replace(PRICES, cache_write=RateTree("ttl", "==", "30m", Decimal(7), Decimal(12)))
    targets = (replace(EAST, prices=by_ttl, translated_to=spoken) for spoken in (None, CHAT))
    assert [row(charge(1, written=1, target=target)).cost for target in targets] == [12, 7]


def test_a_hosted_model_without_prices_has_an_estimate_and_no_cost():
    made = row(charge(100, target=Target("east", assumed_prices=PRICES)), cause="new")
    assert (made.cost, made.lost, made.price_source) == (None, None, "")
    assert (made.estimated, made.estimated_cost, made.unconfirmed_cost) == (True, 1000, 1000)


@pytest.mark.parametrize(
    ("cause", "used", "lost"),
    [
        ("expired", Usage(10_000, 0, 10_000), 8000 * 11),
        ("expired", Usage(10_000, 0, 10_000, 10_000), 8000 * 19),
        ("failover", Usage(10_000, 1000, 9000), 7000 * 11),
        ("provider", Usage(10_000, 0), 8000 * 9),
        ("unmarked", Usage(10_000, 0, 0), 8000 * 9),
        ("changed", Usage(10_000, 0, 10_000), 8000 * 11 + 2000 * 2),
        ("hit", Usage(10_000, 7000, 3000), 0),
        ("new", Usage(10_000, 0, 10_000), 0),
    ],
)
def test_a_miss_loses_what_reading_the_known_prefix_would_have_saved(cause, used, lost):
    assert row(Charge(SERVICE, EAST, used, True, known_share=0.8), cause=cause).lost == lost


def test_only_the_last_write_of_a_conversation_stays_unread():
    turns = [
        row(charge(8000, 0, 8000), cause="new"),
        row(charge(10_000, 8000, 2000, known_share=0.8), cause="hit"),
        row(charge(12_500, 10_000, 2500, known_share=0.8, reread_share=0.64), cause="hit"),
    ]
    assert [each.unread_writes for each in turns] == [8000 * 2, -6000 * 2, 500 * 2]
    assert row(charge(10_000, 8000, 2000), cause="hit").unread_writes == 0  # Redis did not answer.
    assert row(charge(10_000, 0, 10_000, known_share=0.8), cause="expired").unread_writes == -6000 * 2  # It is `lost`.


@pytest.mark.parametrize("markers", [(), ("path",)])
def test_refreshes_routing_and_markers_never_claim_the_same_tokens(markers):
    draws = (Draw(1, None, 1000),)
    made = row(charge(10_000, 9000, 1000, refreshed_share=0.6, draws=draws), cause="hit", markers=markers)
    assert (made.refresh_saved, made.routing_saved) == (6000 * 11, 2000 * 11)
    assert made.markers_saved == (made.saved - 8000 * 11 if markers else 0)


@pytest.mark.parametrize(
    ("recent", "draws", "saving"),
    [
        (0.9, (), -1000 * 8),
        (0.2, (), 7000 * 11 - 1000 * 8),
        (0, (Draw(0.5, None, 0), Draw(0.5, None, 9000)), 4500 * 11 - 5500 * 8),
    ],
)
def test_a_lengthened_lifetime_saves_what_would_have_expired_less_its_dearer_writes(recent, draws, saving):
    used = Usage(10_000, 9000, 1000, 1000, 0)
    as_sent = Charge(SERVICE, EAST, used, True, draws=draws, known_share=0.9, recent_share=recent)
    assert row(as_sent, cause="hit").markers_saved == 0
    assert row(msgspec.structs.replace(as_sent, is_lengthened=True), cause="hit").markers_saved == saving


def test_a_refresh_is_charged_and_neither_hits_nor_saves():
    made = row(charge(100, 100), operation=REFRESH, cause="hit")
    assert (made.cost, made.saved, made.routing_saved, made.lost) == (100, -100, None, None)


@pytest.mark.parametrize(("idle", "saving"), [(None, -80_000), (900, 8000 * 11 - 2000 * 8), (4000, -80_000)])
def test_an_hours_lifetime_makes_writes_dearer_and_bridges_pauses(idle, saving):
    made = row(charge(written=10_000, known_share=0.8, idle_seconds=idle), cause="expired")
    assert made.long_ttl_would_save == saving


@pytest.mark.parametrize(
    ("reread", "idle", "saving"), [(0, 9, -20_000), (0.7, 9, 72_000 - 4000), (0.8, 9, 72_000), (0.7, 900, 0)]
)
def test_markers_would_write_at_a_prefixs_second_use_and_read_from_its_third(reread, idle, saving):
    made = row(charge(known_share=0.8, reread_share=reread, idle_seconds=idle), cause="unmarked")
    assert made.markers_would_save == saving


def test_refreshes_would_save_a_periodic_jobs_losses_less_one_read_for_each_pause():
    estimator = Estimator()
    rows = [row(charge(written=10_000), cause="new", estimator=estimator)]
    for number in range(10):
        late = charge(written=10_000, known_share=1, reread_share=min(number, 1), idle_seconds=400)
        rows.append(row(late, cause="expired", estimator=estimator))
    assert sum(each.keep_warm_would_save for each in rows) == 10 * 110_000 - 11 * 10_000
