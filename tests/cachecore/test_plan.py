from random import Random
from types import SimpleNamespace

import pytest

from cachecore.routing.demand import Demand
from cachecore.routing.entries import Entry, History, Match, Warmth
from cachecore.routing.fleet import Fleet, Health
from cachecore.routing.placement import Placement, RouteKind
from cachecore.routing.plan import Plan
from cachecore.routing.verdicts import Failure, Fault, judge
from cachecore.routing.waiting import Wait
from models_config.interfaces import Interface
from models_config.snapshot import CachePolicy, Service, Target, Timeouts


def refusal(status, retry_after=None):
    return judge(status, {}, {"error": {"message": "No."}}, 0)._replace(retry_after=retry_after)


TARGETS = (Target("A"), Target("B", tier=1), Target("C", tier=2), Target("off", weight=0))
BUSY, DROP = refusal(503), Failure.of(Fault.DROPPED, "")


def route_from_a(
    kind=RouteKind.PINNED, policy=CachePolicy.AVAILABILITY, targets=TARGETS, attempts=5, matches=(), deadline=600
):
    service = Service("model", Interface.CHAT, targets, max_attempts=attempts, timeouts=Timeouts(headers=deadline))
    demand, clock = Demand(service, 1, policy=policy, fixed=Placement(targets[0], kind)), SimpleNamespace(now=0)
    return Plan(demand, History(list(matches)), Fleet(), lambda: clock.now, Random(1)), clock


def trail(route, failure):
    """Where a request goes if every attempt fails alike."""
    (plan, clock), visited = route, ""
    while step := plan.next():
        if isinstance(step, Wait):
            clock.now += step.seconds
        else:
            visited += step.target.id
            plan.failed(failure)
    return visited


def test_each_other_upstream_is_tried_once_up_to_the_cap():
    assert (trail(route_from_a(), BUSY), trail(route_from_a(attempts=2), BUSY)) == ("ABC", "AB")


def test_warm_upstreams_are_tried_first():
    warm_on_c = Match(0, 10, Entry("", "", "", "", 0, (Warmth("C", 99),)))
    assert trail(route_from_a(matches=[warm_on_c]), BUSY) == "ACB"


@pytest.mark.parametrize(
    ("failure", "expected"), [(DROP, "AB"), (refusal(504), "AB"), (Failure.of(Fault.TIMEOUT, ""), "A")]
)
def test_what_may_have_been_billed_is_sent_again_at_most_once(failure, expected):
    assert trail(route_from_a(), failure) == expected


def test_a_lone_upstream_is_tried_again_only_after_a_drop():
    assert [trail(route_from_a(targets=TARGETS[:1]), failure) for failure in (DROP, BUSY)] == ["AA", "A"]


@pytest.mark.parametrize(
    ("retry_after", "expected"), [(None, "AAAAA"), (0, "AAAAA"), (4, "AAA"), (10, "AA"), (11, "A")]
)
def test_cache_priority_waits_ten_seconds_in_all(retry_after, expected):
    assert trail(route_from_a(policy=CachePolicy.CACHE), refusal(429, retry_after)) == expected


def test_no_wait_outlasts_the_deadline():
    assert trail(route_from_a(policy=CachePolicy.CACHE, deadline=3), refusal(429, 4)) == "A"


@pytest.mark.parametrize(
    ("kind", "expected"), [(RouteKind.NEW, "ABC"), (RouteKind.FORCED, "A"), (RouteKind.BOUND, "AAAAA")]
)
def test_the_policy_matters_only_with_a_pin(kind, expected):
    assert [trail(route_from_a(kind, policy), BUSY) for policy in CachePolicy] == [expected] * 3


def test_three_failures_eject_and_each_relapse_doubles_the_time():
    health = Health().after_failure(0).after_failure(0)
    assert not health.is_ejected(0)
    health = health.after_failure(0).after_failure(5)
    assert health.ejected_until == 10
    assert health.after_failure(10).ejected_until == 30


def test_only_an_answer_begun_after_the_ejection_lifts_it():
    ejected = Health(failures=2).after_failure(100)
    assert ejected.after_success(began=99, now=101).is_ejected(101)
    assert not ejected.after_success(began=101, now=102).is_ejected(102)


def test_a_429_cools_and_is_no_failure():
    assert Health().after_rate_limit(None, 0) == Health(cooling_until=30)
    assert Health().after_rate_limit(7, 0).after_rate_limit(1, 0) == Health(cooling_until=7)


@pytest.mark.parametrize(("status", "expected"), [(500, "AB"), (403, "AB"), (502, "ABC"), (401, "ABC"), (400, "A")])
def test_a_failure_that_the_request_may_cause_is_taken_to_two_upstreams_only(status, expected):
    assert trail(route_from_a(), refusal(status)) == expected


def test_a_stale_connection_is_tried_again_in_place_before_the_one_replay():
    assert trail(route_from_a(), Failure.of(Fault.STALE, "")) == "AAB"


def test_a_block_is_probed_at_growing_intervals_up_to_a_quarter_of_an_hour():
    health, intervals = Health().after_account_fault("is out of credit", 0, at_once=True), [10]
    for _ in range(8):
        due = health.blocked_until
        health = health.after_probe(due).after_probe(due + 1)
        intervals.append(health.blocked_until - due)
    assert intervals == [10, 20, 40, 80, 160, 320, 640, 900, 900]
    assert health.after_success(began=9000, now=9001) == Health(changed_at=9001)


def test_an_ejection_and_the_return_from_it_are_each_announced_once():
    changes, service = [], Service("model", Interface.CHAT, TARGETS[:1])
    fleet = Fleet(lambda deployment, upstream, health, now: changes.append(health.condition(now)))
    for now in (1, 2, 3, 20, 21):
        plan = Plan(Demand(service, 1), History([]), fleet, lambda now=now: now, Random(1))
        plan.next()
        plan.failed(Failure.of(Fault.UNREACHABLE, "")) if now < 10 else plan.completed()
    assert changes == ["ejected", "available"]


@pytest.mark.parametrize(
    ("policy", "failure", "times", "expected"),
    [
        (CachePolicy.CACHE, BUSY, 2, 0),
        (CachePolicy.AVAILABILITY, BUSY, 1, 1),
        (CachePolicy.CACHE, Failure.of(Fault.UNREACHABLE, ""), 3, 1),
    ],
)
def test_a_failure_counts_once_for_a_request_and_only_with_a_contrast_or_no_connection(
    policy, failure, times, expected
):
    plan, clock = route_from_a(policy=policy)
    while step := plan.next():
        if isinstance(step, Wait):
            clock.now += step.seconds
        elif plan.attempts > times:
            break
        else:
            plan.failed(failure)
    plan.succeeded()
    assert plan.pool().states["A"].health.failures == expected
