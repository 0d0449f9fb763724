"""Room, the queue and the price of a wait, on a clock that the test moves."""

from dataclasses import replace
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from cachecore.routing import queue
from cachecore.routing.entries import History
from cachecore.routing.fleet import ACCOUNT
from cachecore.routing.health import Health
from cachecore.routing.plan import Step
from cachecore.routing.queue import Wait
from cachecore.routing.request import Placement, RouteKind
from models_config.prices import FREE
from models_config.snapshot import CachePolicy, CacheRules, Target
from tests.cachecore.world import PRICES, A, B, World, encoded, match, openai, refusal, throttled, told


@pytest.mark.parametrize(("tokens", "seconds", "waits"), [(10_000, 4, True), (10_000, 6, False), (50, 0, False)])
def test_a_warm_request_waits_a_second_for_each_2000_tokens(tokens, seconds, waits):
    plan = World().plan(tokens, "A")
    plan.note_failure(plan.next(), throttled(seconds))
    assert told(plan.next()) == ((seconds, "warm", "A") if waits else "B failover")


def test_all_waits_together_stay_under_the_limit():
    world = World(A, max_wait_seconds=10)
    plan = world.plan(100)
    while (step := plan.next()) is not None:
        if isinstance(step, Wait):
            world.now += step.seconds
        else:
            plan.note_failure(step, throttled(4))
    assert (len(plan.failed), plan.waiting.waited, plan.too_late.wait) == (3, {("room", "A"): 8}, 4)
    assert not world.fleet.queue


def test_nothing_is_sent_that_the_headers_say_would_be_refused():
    world = World()
    world.hear("A", openai(1000, "59s"))
    assert told(world.plan(20_000, "A").next()) == "B failover"
    assert world.plan(2000, "A").next() == (1, "warm", "A")


def test_where_reads_are_free_a_warm_request_needs_little_room():
    world, values = (
        World(replace(A, cache_rules=CacheRules(reads_use_quota=False))),
        {"limit": 60_000, "remaining": 1000, "reset": "1970-01-01T00:17:39Z"},
    )
    world.hear("A", {f"anthropic-ratelimit-input-tokens-{name}": value for name, value in values.items()})
    assert told(world.plan(20_000, "A").next()) == "A pinned"
    assert world.plan(20_000).next() == (19, "room", "A")


def test_a_late_answers_headers_are_reckoned_from_its_start():
    world = World(A)
    slow = world.plan(1000)
    step = slow.next()
    world.plan(30_000).next()
    world.now += 5
    slow.note_headers(step, 200, encoded(openai(40_000, "20s")))
    assert world.plan(25_000).next().seconds == 10


@pytest.mark.parametrize("with_headers", [True, False])
def test_a_project_is_served_beside_anothers_flood_and_not_after_it(with_headers):
    world = World(A)
    flood = [world.plan(500) for _ in range(40)]
    if with_headers:
        world.hear("A", openai(0, "1m"))
    else:
        for plan in flood:
            world.refuse(plan, throttled(2))
    assert all(isinstance(plan.next(), Wait) for plan in flood)
    other = world.plan(500, project="billing")
    if not with_headers:
        other.note_failure(step := other.next(), throttled(2))
        assert told(step) == "A new"
    order = world.send_all([*flood, other])
    if with_headers:
        assert order == [flood[0], other, *flood[1:]]
    else:  # Those that have not been refused themselves go ahead as probes.
        assert order.index(other) < 25


def test_the_queue_is_bounded_and_one_project_cannot_fill_it(monkeypatch):
    monkeypatch.setattr(queue, "MAX_WAITING_REQUESTS", 8)
    monkeypatch.setattr(queue, "MAX_WAITING_BYTES", 4000)
    world = World(A)
    world.hear("A", openai(0, "1m"))
    assert [bool(world.plan(10).next()) for _ in range(6)] == [True] * 4 + [False] * 2
    assert [bool(world.plan(tokens, project="billing").next()) for tokens in (1000, 10)] == [False, True]


def test_another_requests_429_does_not_move_a_conversation():
    world = World()
    refused = world.plan(100_000, "A")
    refused.note_failure(refused.next(), throttled(20))
    assert isinstance(refused.next(), Wait)
    assert told(world.plan(30_000, "A").next()) == "A pinned"


@pytest.mark.parametrize(
    ("lower_prices", "has_room", "expected"),
    [
        (FREE, True, "low returned"),
        (FREE, False, "high pinned"),
        (PRICES, True, "high pinned"),
        (None, True, "high pinned"),
    ],
)
def test_a_spilled_conversation_returns_to_a_lower_tier_that_has_room_and_is_no_dearer(
    lower_prices, has_room, expected
):
    world = World(Target("low", prices=lower_prices), Target("high", tier=1, prices=PRICES))
    world.hear("low", openai(60_000 * has_room, "0s" if has_room else "1m"))
    assert told(world.plan(20_000, "high").next()) == expected


odd_values = st.sampled_from(
    ["", "0", "-1", "7", "1e999", "nan", "6m0s", "1.2.3s", "9" * 400 + "h", "T", "2027-01-01T00:00:00Z"]
)


@given(odd_values, odd_values, odd_values)
def test_any_headers_leave_a_finite_wait(remaining, reset, limit):
    world = World(A)
    world.hear("A", openai(remaining, reset, limit))
    plan = world.plan(5)
    assert plan.next() or 0 < plan.too_late.wait < 1e12


@pytest.mark.parametrize(("seconds", "max_attempts", "calls"), [(4, 5, 8), (0, 5, 20), (4, 1, 1)])
def test_a_queued_request_is_bounded_by_its_time_and_never_calls_in_a_tight_loop(seconds, max_attempts, calls):
    world = World(A, max_attempts=max_attempts)
    plan = world.plan(100)
    while (step := plan.next()) is not None:
        if isinstance(step, Wait):
            world.now += step.seconds
        else:
            plan.note_failure(step, throttled(seconds))
    assert len(plan.failed) == calls


def test_a_huge_request_in_line_counts_as_one_bucket_and_no_more():
    world = World(A, max_wait_seconds=100)
    world.hear("A", openai(50_000, "10s"))
    assert [world.plan(tokens).next().seconds for tokens in (10**7, 20_000)] == [10, 30]


def test_what_was_sent_before_the_first_headers_cannot_close_an_upstream_for_long():
    world = World(A)
    first = world.plan(10)
    step = first.next()
    world.plan(10**7).next()
    first.note_headers(step, 200, encoded(openai(60_000, "0s")))
    assert world.plan(1000).next().seconds == 1


def test_a_slow_quota_is_asked_again_once_a_minute():
    world = World(A)
    world.hear("A", openai(0, "24h"))
    assert world.plan(5000).next() is None
    world.now += 61
    assert [told(world.plan(5000).next()) for _ in range(2)] == ["A new", None]


def test_a_reset_that_is_a_unix_time_is_not_taken_for_a_duration():
    world = World(A)
    world.hear("A", openai(0, 1_798_761_900))
    assert world.plan(5000).next().seconds == 5


def test_turns_go_by_the_quota_that_is_scarce_and_not_by_a_prompts_size():
    world = World(A)
    world.hear("A", {"x-ratelimit-limit-requests": 60, "x-ratelimit-remaining-requests": 0})
    assert all(world.plan(10).next() for _ in range(30))
    assert world.plan(10_000, project="billing").next().seconds == 2


@pytest.mark.parametrize(("left", "expected"), [(20_000, (10, "room", "A")), (49_990, "A new")])
def test_max_tokens_counts_against_room_only_where_the_headers_show_that_it_does(left, expected):
    world = World(A)
    world.hear("A", openai(50_000, "10s"))
    plan = world.plan(10, max_output_tokens=30_000)
    plan.note_headers(plan.next(), 200, encoded(openai(left, f"{60 - left / 1000}s")))
    world.hear("A", openai(20_000, "40s"))
    assert told(world.plan(10, max_output_tokens=30_000).next()) == expected


def test_a_turn_served_on_one_upstream_does_not_put_others_behind_a_flood_on_another():
    world = World()
    world.hear("A", openai(0, "1m"))
    world.hear("B", openai(0, "1m", limit=6_000_000))
    flood = [world.plan(1000, "A", fixed=Placement(A, RouteKind.BOUND)) for _ in range(25)]
    assert all(plan.next() for plan in flood)
    world.send_all([world.plan(1000, "B")])
    assert world.plan(1000, project="billing", fixed=Placement(A, RouteKind.BOUND)).next().seconds < 2


def test_a_request_that_finds_the_queue_full_moves_to_an_upstream_with_room(monkeypatch):
    monkeypatch.setattr(queue, "MAX_WAITING_REQUESTS", 0)
    world = World()
    world.hear("A", openai(19_000, "41s"))
    assert told(world.plan(20_000, "A").next()) == "B failover"


@pytest.mark.parametrize(("is_sent", "loads"), [(True, [0, 80_000]), (False, [0, 0])])
def test_load_stays_only_where_a_request_was_sent(is_sent, loads):
    world = World()
    world.hear("A", openai(0, "1m"))
    plan = world.plan(20_000, "A")
    if is_sent:
        plan.next()
    plan.release()
    assert [world.fleet.states("model")[each].load(world.now) for each in "AB"] == loads


def test_of_requests_that_were_placed_together_one_probes_a_blocked_upstream():
    world = World(A, Target("B", tier=1))
    world.states["A"].set_health(
        ACCOUNT, Health().after_account_fault("is out of credit", world.now - 11, at_once=True)
    )
    plans = [world.plan(5000) for _ in range(3)]
    assert [plan.next().target.id for plan in plans] == ["A", "B", "B"]


def test_a_steady_trickle_of_small_requests_does_not_keep_another_projects_large_one_out():
    world = World(A)
    world.hear("A", openai(0, "1m"))
    large, small = world.plan(10_000, project="billing"), world.plan(500)
    while isinstance(step := large.next(), Wait):
        world.now += 0.1
        if not isinstance(small.next(), Wait):
            small = world.plan(500)
    assert (told(step), world.now <= 1021) == ("A new", True)


def test_a_bound_request_waits_for_its_disabled_owner():
    retired = Target("retired", weight=0)
    plan = World(A, retired).plan(100, fixed=Placement(retired, RouteKind.BOUND))
    plan.note_failure(plan.next(), throttled(2))
    assert plan.next() == (2, "room", "retired")


def test_only_cost_priority_brings_a_conversation_back_from_a_spare_tier():
    world = World(Target("low", prices=FREE), Target("high", tier=1, prices=PRICES))
    plans = [world.plan(20_000, "high", policy=policy) for policy in (CachePolicy.AVAILABILITY, CachePolicy.CACHE)]
    assert [plan.next().target.id for plan in plans] == ["high", "high"]


def test_a_request_waits_and_is_not_moved_to_a_draining_upstream():
    world = World(A, Target("B", draining=True))
    world.hear("A", openai(0, "1m"))
    assert world.plan(1000).next() == (1, "room", "A")


def test_a_slow_answers_headers_do_not_replace_newer_ones():
    world = World(A)
    slow = world.plan(10)
    step = slow.next()
    world.now += 5
    world.hear("A", openai(0, "1m"))
    slow.note_headers(step, 200, encoded(openai(60_000, "0s")))
    assert world.plan(3000).next() == (3, "room", "A")


def test_a_worker_learns_room_from_another():
    one, other = World(A), World(A)
    one.plan(10).next()
    one.hear("A", openai(0, "1m"))
    other.fleet.absorb(one.fleet.report(one.now), other.now)
    assert other.plan(3000).next() == (3, "room", "A")


@pytest.mark.parametrize(("lasts", "expected"), [(0, "B failover"), (4, "B failover"), (6, (5, "warm", "A"))])
def test_nobody_waits_for_a_cache_that_will_be_gone_by_then(lasts, expected):
    world = World()
    plan = world.plan(50_000, history=History([match("A", size=200_000, cached_until=world.now + lasts)]))
    assert told(world.refuse(plan, throttled(5)).next()) == expected


@pytest.mark.parametrize(("tokens", "expected"), [(10_000, (1, "room", "free")), (100, "paid failover")])
def test_a_free_upstream_is_waited_for_as_long_as_that_is_cheaper(tokens, expected):
    world = World(Target("free", prices=FREE), Target("paid", tier=1, prices=PRICES))
    assert told(world.refuse(world.plan(tokens), throttled(1)).next()) == expected


def test_after_a_failure_the_cheaper_upstream_is_taken():
    dear = replace(PRICES, prompt=2 * PRICES.prompt, cache_write=2 * PRICES.cache_write)
    world = World(A, Target("dear", tier=1, prices=dear), Target("cheap", tier=1, prices=PRICES))
    world.states["cheap"].add_load(10**9, world.now)
    assert told(world.refuse(world.plan(5000), refusal(503)).next()) == "cheap failover"


@pytest.mark.parametrize(("size", "expected"), [(200_000, "A pinned"), (400, "B spread")])
def test_a_shared_prefix_leaves_a_cooling_upstream_only_if_it_is_cheap_to_write(size, expected):
    world = World()
    world.refuse(world.plan(10, "A"), throttled(1))
    assert told(world.plan(size // 4, history=History([match("A", size=size, matches=9)])).next()) == expected


@pytest.mark.parametrize("failure", [throttled(5), refusal(429, 5, code="resource_unavailable")])
@pytest.mark.parametrize("count", [1, 6])
def test_requests_that_are_always_refused_slow_nobody(failure, count):
    world = World(A)
    unlucky = [world.plan() for _ in range(count)]
    for _ in range(100):
        for plan in unlucky:
            if isinstance(step := plan.next(), Step):
                plan.note_failure(step, failure)
        assert told(world.plan().next()) == "A new"
        world.now += 0.2


@pytest.mark.parametrize(("share", "most_held"), [(0.1, 0.01), (0.2, 0.03)])
def test_a_share_of_random_429s_hardly_slows_those_that_get_none(share, most_held):
    world, rng, plans, delays = World(A), Random(2), [], []
    for _ in range(1000):
        world.now += 0.05
        for plan in [*plans, world.plan()]:
            plans = [each for each in plans if each is not plan]
            if isinstance(step := plan.next(), Step) and rng.random() >= share:
                delays += [] if plan.failed else [sum(plan.waiting.waited.values())]
                world.answer(plan, step)
            elif step:
                plans.append(plan)
                if isinstance(step, Step):
                    plan.note_failure(step, throttled(5))
    assert (sum(map(bool, delays)) < most_held * len(delays), max(delays) < 2) == (True, True)


def test_refusals_in_a_row_hold_the_line_back_until_a_probe_is_answered():
    world = World(A)
    assert all(world.refuse(world.plan(), throttled(20)).next() for _ in range(4))
    held = [world.refuse(world.plan(), throttled(0)) for _ in range(3)]
    world.refuse(world.plan(), throttled(20))
    world.now += 0.1
    assert [plan.next().seconds > 19 for plan in held] == [True] * 3
    world.now += 1.1
    world.answer(held[0])
    assert world.send_all(held[1:]) == held[1:]
    assert world.now < 1002


def test_without_headers_lasting_overload_shows_in_the_pace_of_the_line():
    world, plans, refused_after, room_at = World(A), {}, [], 0
    for tick in range(40 * 12):
        world.now = 1000 + tick / 12
        if tick % 4 == 0:
            plans[world.plan()] = world.now
        for plan, began in list(plans.items()):
            if isinstance(step := plan.next(), Step) and world.now < room_at:
                plan.note_failure(step, throttled(1))
            elif isinstance(step, Step):
                room_at = world.now + 1
                world.answer(plan, step)
                del plans[plan]
            elif step is None:
                refused_after += [world.now - began] * (1020 < began < 1035)
                del plans[plan]
    assert (len(refused_after) >= 25, max(refused_after) < 1.5) == (True, True)


def test_keys_share_their_projects_turns_equally():
    world = World(A, max_wait_seconds=100)
    world.hear("A", openai(0, "1m"))
    flood = [world.plan(1000, key_id=1) for _ in range(30)]
    assert all(plan.next() for plan in flood)
    assert world.plan(1000, key_id=2).next().seconds <= 3


def test_a_key_cannot_take_its_projects_whole_share_of_the_queue(monkeypatch):
    monkeypatch.setattr(queue, "MAX_WAITING_REQUESTS", 16)
    world = World(A)
    world.hear("A", openai(0, "1m"))
    assert [sum(bool(world.plan(10, key_id=key).next()) for _ in range(9)) for key in (1, 2)] == [8, 2]


def overload(patience, keys, seconds=120):
    """Three requests a second meet a quota of one, whose answers take two seconds. Returns each one's fate and time."""
    world, plans, fates = World(A), {}, []
    for tick in range(seconds * 12):
        world.now = 1000 + tick / 12
        if tick == 0:
            world.hear("A", {"x-ratelimit-limit-requests": 60, "x-ratelimit-remaining-requests": 0})
        if tick % 4 == 0:
            plans[world.plan(key_id=tick // 4 % keys)] = world.now, None
        for plan, (began, sent) in list(plans.items()):
            step, fate = sent or plan.next(), None
            if world.now - began >= patience:
                fate = "left"
                plan.note_client_left(sent)
            elif step is None or (sent and world.now - sent.began >= 2):
                fate = "answered" if step else "refused"
            elif isinstance(step, Step):
                plans[plan] = began, step
            if fate:
                fates.append((fate, world.now - began, began))
                plan.release()
                del plans[plan]
    return fates


@pytest.mark.parametrize("keys", [1, 500])
@pytest.mark.parametrize("patience", [10, 600])
def test_under_lasting_overload_the_whole_quota_is_answered_and_nobody_is_kept_long(patience, keys):
    fates = overload(patience, keys)
    assert sum(fate == "answered" for fate, _, _ in fates) >= 0.95 * 118
    assert max(seconds for _, seconds, began in fates if began > 1040) < 3.5


def test_a_rush_that_overflows_the_queue_is_still_waited_out_as_far_as_it_fits():
    world = World(A, max_wait_seconds=30.5)
    world.hear("A", openai(0, "1m"))
    queued = [plan for plan in (world.plan(1000) for _ in range(100)) if plan.next()]
    assert (len(queued), [plan for plan in world.send_all(queued) if plan.too_late]) == (30, [])


def test_one_keys_impatience_does_not_shorten_anothers_wait():
    world = World(A)
    world.hear("A", openai(0, "1m"))
    impatient = [world.plan(5000) for _ in range(4)]
    assert all(plan.next() for plan in impatient)
    world.now += 2
    for plan in impatient:
        plan.note_client_left(None)
    assert (world.plan(9000).next(), world.plan(9000, project="billing").next()) == (None, (7, "room", "A"))


def test_a_waiting_request_follows_a_change_of_the_upstreams():
    world = World(A)
    plan = world.refuse(world.plan(), throttled(20))
    assert plan.next() == (20, "room", "A")
    plan.reconfigure(structs.replace(plan.request, service=replace(world.service, targets=(Target("A", weight=0), B))))
    assert (plan.next().target, len(world.fleet.queue)) == (B, 0)


@pytest.mark.parametrize("seed", range(20))
def test_any_mix_of_requests_failures_and_leavers_ends_with_an_empty_queue(seed):
    rng = Random(seed)
    targets = [A, *(Target(name, weight=rng.randrange(2), tier=rng.randrange(2), account="one") for name in "BC")]
    world, plans, steps = World(*targets, max_wait_seconds=5), [], {}
    failures = [throttled(0), throttled(2), *(refusal(status) for status in (400, 402, 429, 500, 503))]
    for _ in range(200):
        world.now += rng.random() / 5
        home = rng.choice(targets)
        fixed = rng.choice([None, None, Placement(home, RouteKind.BOUND)])
        policy, project = rng.choice([*CachePolicy, CachePolicy.COST]), rng.choice(["search", "billing"])
        plans.append(world.plan(rng.choice([10, 50_000]), rng.choice([None, home.id]), project, policy, fixed=fixed))
        for plan in list(plans):
            if isinstance(sent := steps.get(plan), Step):
                plan.note_failure(sent, rng.choice(failures))
            step = steps[plan] = plan.next()
            assert sum(plan.waiting.waited.values()) < 5.2
            if step is None or rng.random() < 0.02:
                plan.release()
                plans.remove(plan)
    for plan in plans:
        plan.release()
    lines = [state.waiting or state.latency.pending for state in world.states.values()]
    assert (len(world.fleet.queue), world.fleet.unanswered, any(lines)) == (0, {}, False)


def test_a_warm_turn_passes_its_own_keys_cold_document_which_still_gets_its_turn():
    world = World(A, max_wait_seconds=100)
    world.hear("A", openai(0, "1m"))
    document, turn = world.plan(30_000), world.plan(500)
    assert (document.next().seconds, turn.next().seconds) == (30, 0.5)
    while isinstance(document.next(), Wait):
        world.now += 0.25
        if not isinstance(turn.next(), Wait):
            turn = world.plan(500)
    assert (document.too_late, world.now < 1062) == (None, True)
