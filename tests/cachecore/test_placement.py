from collections import Counter
from math import inf

import pytest

from cachecore.routing.entries import History, Session
from cachecore.routing.fleet import ACCOUNT, Fleet
from cachecore.routing.health import Health
from cachecore.routing.placement import place
from models_config.interfaces import Interface
from models_config.snapshot import CachePolicy, Target
from tests.cachecore.world import A, B, C, World, match, refusal

SPARE = Target("spare", tier=1)
EJECTED, COOLING = Health(ejected_until=1010), Health(cooling_until=1010)


def placed(matches=(), targets=(A, B, SPARE), loads=None, health=None, session_upstream=None, rivals=0):
    world = World(*targets)
    history = History(list(matches), Session(session_upstream, []) if session_upstream else None)
    plan = world.plan(250, policy=CachePolicy.AVAILABILITY, history=history)
    plan.release()
    for upstream, load in (loads or {}).items():
        world.states[upstream].add_load(load, world.now)
    for upstream, state in (health or {}).items():
        world.states[upstream].set_health(f"{Interface.CHAT} ", state)
    target, kind, _ = place(plan.pool(), plan.pool().longest, world.rng, rivals)
    return target.id, kind


def newcomers(world, count, seconds=lambda upstream: 0.2, pace=0.1):
    """Where new conversations go, if each upstream takes so long."""
    chosen = Counter()
    for _ in range(count):
        plan, world.now = world.plan(), world.now + pace
        step = plan.next()
        chosen[step.target.id] += 1
        if seconds(step.target.id) is None:  # It stays silent, and the client keeps waiting.
            continue
        if seconds(step.target.id) == inf:
            plan.note_output(step)
            plan.note_unanswered(step, was_in_vain=True)
        else:
            world.answer(plan, step, seconds(step.target.id))
    return chosen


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
    assert newcomers(World(Target("A", 3), B), 100, pace=0) == {"A": 75, "B": 25}


def test_an_upstream_that_speaks_the_interface_comes_first_in_its_tier():
    translated = Target("T", translated_to=Interface.MESSAGES)
    assert placed(targets=(translated, B, SPARE), loads={"B": 10**9}) == ("B", "new")
    assert placed(targets=(translated, SPARE)) == ("T", "new")


def test_workers_add_their_loads_which_halve_in_two_minutes():
    one, other = Fleet(), Fleet()
    one.states("model")["A"].add_load(800, 5000)
    other.states("model")["A"].add_load(100, 5120)
    for _ in range(2):
        other.absorb(one.report(5120), 5120)
    assert other.states("model")["A"].load(5240) == pytest.approx(250)
    assert one.report(9000) == []


@pytest.mark.parametrize("seconds", [None, inf, 8], ids=["silent", "breaks its streams", "slow"])
def test_a_troubled_upstream_gets_few_new_conversations_and_its_share_again_gradually(seconds):
    world = World(A, B, C)
    newcomers(world, 100, lambda upstream: seconds if upstream == "A" else 0.2)
    troubled = newcomers(world, 1200, lambda upstream: seconds if upstream == "A" else 0.2)
    early, later = newcomers(world, 100), (newcomers(world, 300), newcomers(world, 600))[1]
    assert (10 < troubled["A"] < 100, early["A"] < 25, 200 <= later["A"] <= 290) == (True, True, True)


def test_an_upstream_back_from_an_ejection_is_not_flooded():
    world = World(A, B, C)
    world.states["A"].set_health(ACCOUNT, Health(blocks=1, failures=1, blocked_until=world.now + 120))
    assert newcomers(world, 1199)["A"] == 0
    assert 5 < newcomers(world, 150)["A"] < 45


def test_upstreams_that_are_slow_alike_or_alone_in_their_tier_keep_their_share():
    assert set(newcomers(World(A, B), 100, lambda upstream: 20, pace=0).values()) == {50}
    world = World(A, SPARE)
    world.answer(world.plan(warm_on="spare"), seconds=0.1)
    assert newcomers(world, 100, lambda upstream: 20) == {"A": 100}


def test_a_client_that_keeps_leaving_does_not_turn_others_from_an_upstream_that_answers_them():
    world = World(A, SPARE)
    for _ in range(10):
        plan = world.plan()
        step = plan.next()
        assert newcomers(world, 1, pace=1) == {"A": 1}
        plan.note_client_left(step)


def test_a_cool_down_ends_with_the_next_answer():
    world = World(A, SPARE)
    world.refuse(world.plan(), refusal(429, 600))
    assert newcomers(world, 1) == {"spare": 1}
    world.answer(world.plan(warm_on="A"))
    assert newcomers(world, 1) == {"A": 1}


@pytest.mark.parametrize(
    ("matches", "load", "expected"), [(5, 2_400_000, "A"), (5, 2_600_000, "B"), (20, 1_300_000, "B")]
)
def test_a_large_prefix_that_is_rarely_used_is_copied_only_at_a_great_imbalance(matches, load, expected):
    assert placed([match("A", size=8000, matches=matches)], loads={"A": load, "B": 1_000_000})[0] == expected
