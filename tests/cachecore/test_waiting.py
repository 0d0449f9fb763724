"""Room, the queue and the price of a wait, on a clock that the test moves."""

from decimal import Decimal
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cachecore.routing import room
from cachecore.routing.demand import Demand
from cachecore.routing.entries import Entry, History, Match, Warmth
from cachecore.routing.fleet import Fleet
from cachecore.routing.placement import Placement, RouteKind
from cachecore.routing.plan import Plan
from cachecore.routing.verdicts import judge
from cachecore.routing.waiting import Wait
from models_config.interfaces import Interface
from models_config.prices import FREE, Prices
from models_config.snapshot import CachePolicy, Service, Target

A, B = Target("A"), Target("B")
PRICES = Prices(*map(Decimal, ["3", "15", "0.3", "3.75", "6"]))


class World:
    def __init__(self, *targets, **fields):
        self.now, self.fleet = 1000.0, Fleet()
        self.service = Service("model", Interface.CHAT, targets or (A, B), **fields)

    def plan(self, tokens, warm_on=None, project="search", policy=CachePolicy.COST, **more):
        entry = Entry("", "", "", "", 0, (Warmth(warm_on, 9999),))
        history = History([Match(0, 4 * tokens, entry)] if warm_on else [])
        demand = Demand(self.service, 4 * tokens, policy=policy, project=project, **more)
        return Plan(demand, history, self.fleet, lambda: self.now, Random(1))

    def hear(self, upstream, headers):
        state = self.fleet.states("model")[upstream].room
        encoded = {name.encode(): str(value).encode() for name, value in headers.items()}
        state.learn(encoded, state.take(room.Need(), self.now), self.now)

    def send_all(self, plans):
        """The plans in the order in which they are sent."""
        order = []
        while len(order) < len(plans):
            order += [plan for plan in plans if plan not in order and not isinstance(plan.next(), Wait)]
            self.now += 0.01
        return order


def openai(remaining, reset, limit=60_000):
    return {f"x-ratelimit-{name}-tokens": value for name, value in locals().items()}


def throttled(seconds):
    return judge(429, {b"retry-after": b"%d" % seconds}, None, 0)


@pytest.mark.parametrize(("tokens", "seconds", "waits"), [(10_000, 4, True), (10_000, 6, False), (50, 0, False)])
def test_a_warm_request_waits_a_second_for_each_2000_tokens(tokens, seconds, waits):
    plan = World().plan(tokens, "A")
    plan.next()
    plan.failed(throttled(seconds))
    assert plan.next() == ((seconds, "warm", "A") if waits else (B, "failover"))


def test_all_waits_together_stay_under_the_limit():
    world = World(A, max_wait_seconds=10)
    plan = world.plan(100)
    while (step := plan.next()) is not None:
        if isinstance(step, Wait):
            world.now += step.seconds
        else:
            plan.failed(throttled(4))
    assert (plan.attempts, plan.waiting.waited, plan.retry_after) == (3, {("room", "A"): 8}, 4)
    assert not world.fleet.queue


def test_nothing_is_sent_that_the_headers_say_would_be_refused():
    world = World()
    world.hear("A", openai(1000, "59s"))
    assert world.plan(20_000, "A").next() == (B, "failover")
    assert world.plan(2000, "A").next() == (1, "warm", "A")


def test_where_reads_are_free_a_warm_request_needs_little_room():
    world, values = World(A), {"limit": 60_000, "remaining": 1000, "reset": "1970-01-01T00:17:39Z"}
    world.hear("A", {f"anthropic-ratelimit-input-tokens-{name}": value for name, value in values.items()})
    assert world.plan(20_000, "A").next() == (A, "pinned")
    assert world.plan(20_000).next() == (19, "room", "A")


def test_a_late_answers_headers_are_reckoned_from_its_start():
    world = World(A)
    slow = world.plan(1000)
    slow.next()
    world.plan(30_000).next()
    world.now += 5
    slow.heard({name.encode(): str(value).encode() for name, value in openai(40_000, "20s").items()})
    assert world.plan(25_000).next().seconds == 10


@pytest.mark.parametrize("with_headers", [True, False])
def test_a_project_is_served_beside_anothers_flood_and_not_after_it(with_headers):
    world = World(A)
    flood = [world.plan(500) for _ in range(40)]
    if with_headers:
        world.hear("A", openai(0, "1m"))
    else:
        flood[0].next()
        flood[0].failed(throttled(2))
    assert all(isinstance(plan.next(), Wait) for plan in flood)
    other = world.plan(500, project="billing")
    if not with_headers:
        assert other.next() == (A, "new")
        other.failed(throttled(2))
    order = world.send_all([*flood, other])
    assert (order.index(other), [plan for plan in order if plan is not other]) == (1, flood)


def test_the_queue_is_bounded_and_one_project_cannot_fill_it(monkeypatch):
    monkeypatch.setattr(room, "MAX_WAITING_REQUESTS", 8)
    monkeypatch.setattr(room, "MAX_WAITING_BYTES", 4000)
    world = World(A)
    world.hear("A", openai(0, "1m"))
    assert [bool(world.plan(10).next()) for _ in range(6)] == [True] * 4 + [False] * 2
    assert [bool(world.plan(tokens, project="billing").next()) for tokens in (1000, 10)] == [False, True]


def test_another_requests_429_does_not_move_a_conversation():
    world = World()
    refused = world.plan(100_000, "A")
    refused.next()
    refused.failed(throttled(20))
    assert isinstance(refused.next(), Wait)
    assert world.plan(30_000, "A").next() == (A, "pinned")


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
    target, kind = world.plan(20_000, "high").next()
    assert f"{target.id} {kind}" == expected


odd_values = st.sampled_from(
    ["", "0", "-1", "7", "1e999", "nan", "6m0s", "1.2.3s", "9" * 400 + "h", "T", "2027-01-01T00:00:00Z"]
)


@given(odd_values, odd_values, odd_values)
def test_any_headers_leave_a_finite_wait(remaining, reset, limit):
    world = World(A)
    world.hear("A", openai(remaining, reset, limit))
    plan = world.plan(5)
    assert plan.next() or 0 < plan.retry_after < 1e12


@pytest.mark.parametrize(("seconds", "max_attempts", "calls"), [(4, 5, 8), (0, 5, 10), (4, 1, 1)])
def test_a_queued_request_is_bounded_by_its_time_and_never_calls_in_a_tight_loop(seconds, max_attempts, calls):
    world = World(A, max_attempts=max_attempts)
    plan = world.plan(100)
    while (step := plan.next()) is not None:
        if isinstance(step, Wait):
            world.now += step.seconds
        else:
            plan.failed(throttled(seconds))
    assert plan.attempts == calls


def test_a_huge_request_in_line_counts_as_one_bucket_and_no_more():
    world = World(A, max_wait_seconds=100)
    world.hear("A", openai(50_000, "10s"))
    assert [world.plan(tokens).next().seconds for tokens in (10**7, 1000)] == [10, 11]


def test_what_was_sent_before_the_first_headers_cannot_close_an_upstream_for_long():
    world = World(A)
    first = world.plan(10)
    first.next()
    world.plan(10**7).next()
    first.heard({name.encode(): str(value).encode() for name, value in openai(60_000, "0s").items()})
    assert world.plan(1000).next().seconds == 1


def test_a_slow_quota_is_asked_again_once_a_minute():
    world = World(A)
    world.hear("A", openai(0, "24h"))
    assert world.plan(5000).next() is None
    world.now += 61
    assert [world.plan(5000).next() for _ in range(2)] == [(A, "new"), None]


def test_a_reset_that_is_a_unix_time_is_not_taken_for_a_duration():
    world = World(A)
    world.hear("A", openai(0, 1_798_761_900))
    assert world.plan(5000).next().seconds == 5


@pytest.mark.parametrize(("measure", "limit", "max_output_tokens"), [("requests", 60, 0), ("tokens", 600_000, 10_000)])
def test_turns_go_by_the_quota_that_is_scarce_and_not_by_a_prompts_size(measure, limit, max_output_tokens):
    world = World(A)
    world.hear("A", {f"x-ratelimit-limit-{measure}": limit, f"x-ratelimit-remaining-{measure}": 0})
    assert all(world.plan(10, max_output_tokens=max_output_tokens).next() for _ in range(30))
    assert world.plan(10_000, project="billing").next().seconds == 2


def test_a_turn_served_on_one_upstream_does_not_put_others_behind_a_flood_on_another():
    world = World()
    world.hear("A", openai(0, "1m"))
    world.hear("B", openai(0, "1m", limit=6_000_000))
    flood = [world.plan(1000, "A", fixed=Placement(A, RouteKind.BOUND)) for _ in range(25)]
    assert all(plan.next() for plan in flood)
    world.send_all([world.plan(1000, "B")])
    assert world.plan(1000, project="billing", fixed=Placement(A, RouteKind.BOUND)).next().seconds < 2


def test_a_request_that_finds_the_queue_full_moves_to_an_upstream_with_room(monkeypatch):
    monkeypatch.setattr(room, "MAX_WAITING_REQUESTS", 0)
    world = World()
    world.hear("A", openai(19_000, "41s"))
    assert world.plan(20_000, "A").next() == (B, "failover")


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
    state = world.fleet.states("model")["A"]
    state.health = state.health.after_account_fault("is out of credit", world.now - 11, at_once=True)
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
    assert (step, world.now <= 1021) == ((A, "new"), True)


def test_a_bound_request_waits_for_its_disabled_owner():
    retired = Target("retired", weight=0)
    plan = World(A, retired).plan(100, fixed=Placement(retired, RouteKind.BOUND))
    plan.next()
    plan.failed(throttled(2))
    assert plan.next() == (2, "room", "retired")


def test_only_cost_priority_brings_a_conversation_back_from_a_spare_tier():
    world = World(Target("low", prices=FREE), Target("high", tier=1, prices=PRICES))
    plans = [world.plan(20_000, "high", policy=policy) for policy in (CachePolicy.AVAILABILITY, CachePolicy.CACHE)]
    assert [plan.target.id for plan in plans] == ["high", "high"]


def test_a_request_waits_and_is_not_moved_to_a_draining_upstream():
    world = World(A, Target("B", draining=True))
    world.hear("A", openai(0, "1m"))
    assert world.plan(1000).next() == (1, "room", "A")


def test_a_slow_answers_headers_do_not_replace_newer_ones():
    world = World(A)
    slow = world.plan(10)
    slow.next()
    world.now += 5
    world.hear("A", openai(0, "1m"))
    slow.heard({name.encode(): str(value).encode() for name, value in openai(60_000, "0s").items()})
    assert world.plan(3000).next() == (3, "room", "A")


def test_a_worker_learns_room_from_another():
    one, other = World(A), World(A)
    one.plan(10).next()
    one.hear("A", openai(0, "1m"))
    other.fleet.absorb(one.fleet.report(one.now), other.now)
    assert other.plan(3000).next() == (3, "room", "A")


@pytest.mark.parametrize(("leaders_age", "expected"), [(4, (6, "burst", "A")), (10, None)])
def test_a_follower_waits_until_ten_seconds_after_its_leader_began(leaders_age, expected):
    world = World()
    assert world.plan(5000).wait_for_leader("A", world.now - leaders_age) == expected


@pytest.mark.parametrize("seed", range(20))
def test_any_mix_of_requests_failures_and_leavers_ends_with_an_empty_queue(seed):
    rng = Random(seed)
    targets = [A, *(Target(name, weight=rng.randrange(2), tier=rng.randrange(2), account="one") for name in "BC")]
    world, plans, is_sent = World(*targets, max_wait_seconds=5), [], {}
    failures = [throttled(0), throttled(2), *(judge(status, {}, None, 0) for status in (400, 402, 429, 500, 503))]
    for _ in range(200):
        world.now += rng.random() / 5
        home = rng.choice(targets)
        fixed = rng.choice([None, None, Placement(home, RouteKind.BOUND)])
        policy, project = rng.choice([*CachePolicy, CachePolicy.COST]), rng.choice(["search", "billing"])
        plans.append(world.plan(rng.choice([10, 50_000]), rng.choice([None, home.id]), project, policy, fixed=fixed))
        for plan in list(plans):
            if is_sent.pop(plan, False):
                plan.failed(rng.choice(failures))
            step = plan.next()
            is_sent[plan] = isinstance(step, Placement)
            assert sum(plan.waiting.waited.values()) < 5.2
            if step is None or rng.random() < 0.02:
                plan.release()
                plans.remove(plan)
    for plan in plans:
        plan.release()
    lines = [state.room.line for state in world.fleet.states("model").values()]
    assert (len(world.fleet.queue), world.fleet.unanswered, any(lines)) == (0, {}, False)
