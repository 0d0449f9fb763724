from random import Random

import pytest

from cachecore.routing.demand import Demand
from cachecore.routing.entries import Entry, History, Match, Warmth
from cachecore.routing.fleet import Fleet, Health
from cachecore.routing.placement import Placement, RouteKind
from cachecore.routing.plan import Plan
from cachecore.routing.verdicts import Failure, Fault
from cachecore.routing.waiting import Wait
from models_config.interfaces import Interface
from models_config.snapshot import CachePolicy, Service, Target, Timeouts

TARGETS = (Target("A"), Target("B", tier=1), Target("C", tier=2), Target("off", weight=0))
BUSY, DROP = Failure(Fault.STATUS, 503), Failure(Fault.DROPPED)


def route_from_a(
    kind=RouteKind.PINNED, policy=CachePolicy.AVAILABILITY, targets=TARGETS, attempts=5, matches=(), deadline=600
):
    service = Service("model", Interface.CHAT, targets, max_attempts=attempts, timeouts=Timeouts(headers=deadline))
    demand = Demand(service, 1, policy=policy, fixed=Placement(targets[0], kind))
    return Plan(demand, History(list(matches)), Fleet(), lambda: 0, Random(1))


def trail(plan, failure):
    """Where a request goes if every attempt fails alike."""
    visited = ""
    while step := plan.next():
        if not isinstance(step, Wait):
            visited += step.target.id
            plan.failed(failure)
    return visited


def test_each_other_upstream_is_tried_once_up_to_the_cap():
    assert (trail(route_from_a(), BUSY), trail(route_from_a(attempts=2), BUSY)) == ("ABC", "AB")


def test_warm_upstreams_are_tried_first():
    warm_on_c = Match(0, 10, Entry("", "", "", "", 0, (Warmth("C", 99),)))
    assert trail(route_from_a(matches=[warm_on_c]), BUSY) == "ACB"


@pytest.mark.parametrize(
    ("failure", "expected"), [(DROP, "AB"), (Failure(Fault.STATUS, 504), "AB"), (Failure(Fault.TIMEOUT), "A")]
)
def test_what_may_have_been_billed_is_sent_again_at_most_once(failure, expected):
    assert trail(route_from_a(), failure) == expected


def test_a_lone_upstream_is_tried_again_only_after_a_drop():
    assert [trail(route_from_a(targets=TARGETS[:1]), failure) for failure in (DROP, BUSY)] == ["AA", "A"]


@pytest.mark.parametrize(
    ("retry_after", "expected"), [(None, "AAAAA"), (0, "AAAAA"), (4, "AAA"), (10, "AA"), (11, "A")]
)
def test_cache_priority_waits_ten_seconds_in_all(retry_after, expected):
    assert trail(route_from_a(policy=CachePolicy.CACHE), Failure(Fault.STATUS, 429, retry_after)) == expected


def test_no_wait_outlasts_the_deadline():
    assert trail(route_from_a(policy=CachePolicy.CACHE, deadline=3), Failure(Fault.STATUS, 429, 4)) == "A"


@pytest.mark.parametrize(
    ("kind", "expected"), [(RouteKind.NEW, "ABC"), (RouteKind.FORCED, "A"), (RouteKind.BOUND, "AAAAA")]
)
def test_the_policy_matters_only_with_a_pin(kind, expected):
    assert [trail(route_from_a(kind, policy), BUSY) for policy in CachePolicy] == [expected] * 2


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
