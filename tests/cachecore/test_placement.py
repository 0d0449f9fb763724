from collections import Counter
from random import Random

import pytest

from cachecore.routing.entries import Entry, Match, Warmth
from cachecore.routing.fleet import Fleet, Health
from cachecore.routing.placement import Pool, place
from models_config.snapshot import Target

A, B, SPARE = Target("A"), Target("B"), Target("spare", tier=1)
EJECTED, COOLING = Health(ejected_until=10), Health(cooling_until=10)


def match(*upstreams, size=100, matches=0, expires=10):
    return Match(0, size, Entry("", "", "", "", matches, tuple(Warmth(each, expires) for each in upstreams)))


def placed(matches=(), targets=(A, B, SPARE), loads=None, health=None, **options):
    states = Fleet().states("model")
    for upstream, load in (loads or {}).items():
        states[upstream].add_load(load, 0)
    for upstream, state in (health or {}).items():
        states[upstream].health = state
    target, kind = place(Pool(targets, states, 0), matches, 1000, Random(1), **options)
    return target.id, kind


def test_an_own_match_beats_tier_load_and_cooling():
    assert placed([match("spare", "A")], loads={"spare": 10**9}, health={"spare": COOLING}) == ("spare", "pinned")


@pytest.mark.parametrize("useless", [match("spare"), match("removed"), match("off"), match("A", expires=0)])
def test_a_pin_that_cannot_be_used_does_not_hide_a_shorter_one(useless):
    targets = (A, B, SPARE, Target("off", weight=0))
    assert placed([useless, match("B")], targets, {"B": 1}, {"spare": EJECTED}) == ("B", "pinned")


def test_a_prefix_is_shared_after_three_matches_answered_or_not():
    assert placed([match("spare", matches=2)], loads={"B": 1}) == ("spare", "pinned")
    assert placed([match("spare", matches=3)], loads={"B": 1}) == ("A", "new")
    assert placed([match("spare", matches=1)], loads={"B": 1}, rivals=2) == ("A", "new")


@pytest.mark.parametrize("weight", [1, 100])
@pytest.mark.parametrize(
    ("load", "least", "expected"),
    [
        (2000, 0, ("A", "pinned")),
        (2001, 0, ("B", "spread")),
        (125_000, 100_000, ("A", "pinned")),
        (125_100, 100_000, ("B", "spread")),
    ],
)
def test_a_shared_prefix_spreads_only_past_both_bounds(load, least, expected, weight):
    targets = (Target("A", weight), Target("B", weight))
    assert placed([match("A", matches=3)], targets, {"A": load, "B": least}) == expected


def test_a_session_is_preferred_up_to_the_requests_size_and_within_the_best_tier():
    shared = [match("B", matches=3)]
    assert placed(shared, loads={"A": 20_000}, session_upstream="A") == ("A", "pinned")
    assert placed(shared, loads={"A": 20_001}, session_upstream="A") == ("B", "spread")
    assert placed(shared, session_upstream="spare") == ("B", "pinned")


def test_the_spare_tier_serves_only_while_the_first_is_out():
    assert placed(health={"A": EJECTED}, loads={"B": 10**9}) == ("B", "new")
    assert placed(health={"A": EJECTED, "B": COOLING}) == ("spare", "new")
    assert placed(health=dict.fromkeys(["A", "B", "spare"], EJECTED), loads={"A": 1}) == ("B", "new")


def test_new_conversations_follow_the_weights():
    states, chosen = Fleet().states("model"), Counter()
    for _ in range(100):
        target, _ = place(Pool([Target("A", 3), Target("B", 1)], states, 0), [], 10, Random(1))
        states[target.id].add_load(10, 0)
        chosen[target.id] += 1
    assert chosen == {"A": 75, "B": 25}


def test_workers_add_their_loads_which_halve_in_two_minutes():
    one, other = Fleet(), Fleet()
    one.states("model")["A"].add_load(800, 5000)
    other.states("model")["A"].add_load(100, 5120)
    for _ in range(2):
        other.absorb(one.report(5120), 5120)
    assert other.states("model")["A"].load(5240) == pytest.approx(250)
    assert one.report(9000) == []


def test_an_upstream_that_seems_hung_gets_no_new_conversations_while_its_tier_has_another():
    states = Fleet().states("model")
    states["B"].add_load(10**9, 0)
    for _ in range(3):
        states["A"].note_unanswered(0)
    pools = (Pool((A, B), states, 1), Pool((A, SPARE), states, 1), Pool((A, B), states, 61))
    assert [place(pool, [], 10, Random(1)).target.id for pool in pools] == ["B", "A", "A"]


@pytest.mark.parametrize(
    ("matches", "load", "expected"), [(5, 2_400_000, "A"), (5, 2_600_000, "B"), (20, 1_300_000, "B")]
)
def test_a_large_prefix_that_is_rarely_used_is_copied_only_at_a_great_imbalance(matches, load, expected):
    assert placed([match("A", size=8000, matches=matches)], loads={"A": load, "B": 1_000_000})[0] == expected
