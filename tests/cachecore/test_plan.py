"""Which upstreams a failing request tries, and what that does to their health."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from msgspec import structs

from cachecore.routing.entries import History
from cachecore.routing.fleet import MAX_NAMES
from cachecore.routing.health import Health
from cachecore.routing.queue import Wait
from cachecore.routing.request import Placement, RouteKind
from cachecore.routing.verdicts import Failure, Fault
from models_config.interfaces import Interface
from models_config.snapshot import CachePolicy, Target, Timeouts
from tests.cachecore.world import A, World, match, refusal, told

TARGETS = (A, Target("B", tier=1), Target("C", tier=2), Target("off", weight=0))
BUSY, DROP = refusal(503), Failure.of(Fault.DROPPED, "")


def route_from_a(
    kind=RouteKind.PINNED, policy=CachePolicy.AVAILABILITY, targets=TARGETS, attempts=5, matches=(), deadline=600
):
    world = World(*targets, max_attempts=attempts, timeouts=Timeouts(headers=deadline))
    return world, world.plan(policy=policy, fixed=Placement(targets[0], kind), history=History(list(matches)))


def trail(route, failure):
    return route[0].trail(route[1], failure)


def configure(world, *targets):
    world.service = replace(world.service, targets=targets)
    world.fleet.configure(SimpleNamespace(services={Interface.CHAT: {"model": world.service}}), world.now)


def test_each_other_upstream_is_tried_once_up_to_the_cap():
    assert (trail(route_from_a(), BUSY), trail(route_from_a(attempts=2), BUSY)) == ("ABC", "AB")


def test_warm_upstreams_are_tried_first():
    assert trail(route_from_a(matches=[match("C", size=10)]), BUSY) == "ACB"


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
    world = World(A)
    for _ in range(3):
        world.refuse(world.plan(), Failure.of(Fault.UNREACHABLE, ""))
    world.now += 20
    for _ in range(2):
        world.answer(world.plan())
    assert world.changes == ["ejected", "available"]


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
    world, plan = route_from_a(policy=policy)
    while isinstance(step := plan.next(), Wait) or len(plan.failed) < times:
        if isinstance(step, Wait):
            world.now += step.seconds
        else:
            plan.note_failure(step, failure)
    plan.note_output(step)
    assert world.states["A"].health.failures == expected


@pytest.mark.parametrize(
    ("failure", "chat_goes_to"), [(refusal(404, message=""), "A"), (refusal(500), "A"), (refusal(401), "B")]
)
def test_only_a_fault_of_the_account_closes_the_upstreams_other_interfaces(failure, chat_goes_to):
    world = World(*TARGETS)
    responses = replace(world.service, interface=Interface.RESPONSES)
    while (plan := world.plan(service=responses)).first.target is A:
        world.answer(world.refuse(plan, failure))
    assert world.answer(world.plan()) == chat_goes_to


def test_a_name_that_one_upstream_lacks_leaves_a_patterns_other_names_there_and_takes_bounded_memory():
    world = World(*TARGETS)
    for number in range(3 * MAX_NAMES):
        named, world.now = replace(world.service, matched_name=f"model-{number}"), world.now + 0.01
        assert world.answer(world.refuse(world.plan(service=named), refusal(404, code="model_not_found"))) == "B"
    assert world.answer(world.plan(service=named)) == "B"
    assert world.answer(world.plan(service=replace(named, matched_name="other"))) == "A"
    assert (len(world.states["A"].healths), len(world.states["A"].quotas)) == (MAX_NAMES, MAX_NAMES)


def test_a_new_credential_starts_afresh_whatever_others_say_of_the_old_one():
    world, peer, reader = World(), World(), World()
    for each in (world, peer):
        configure(each, Target("A", identity="old"), TARGETS[1])
        each.answer(each.refuse(each.plan(), refusal(401)))
    world.now, slow = world.now + 11, world.plan()
    under_way = slow.next()
    configure(world, Target("A", identity="new"), TARGETS[1])
    slow.note_failure(structs.replace(under_way, target=peer.service.targets[0]), Failure.of(Fault.CREDENTIAL, ""))
    world.fleet.absorb(peer.fleet.report(world.now), world.now)
    reader.fleet.absorb([*world.fleet.report(world.now), *peer.fleet.report(world.now)], world.now)
    assert (told(world.plan().next()), reader.states["A"].health.blocks) == ("A new", 0)
    assert world.changes == ["blocked", "available"]


def test_what_one_provider_lacks_is_taken_to_another_provider_and_blames_nobody():
    world = World(Target("A", provider="bedrock"), Target("B", tier=1, provider="bedrock"), Target("C", tier=2))
    plan = world.refuse(world.plan(), refusal(400, message="speed: Extra inputs are not permitted"))
    assert (world.answer(plan), world.states["A"].health) == ("C", Health())


@pytest.mark.parametrize(("has_edited_markers", "expected"), [(True, "AA"), (False, "A")])
def test_a_refused_marker_of_the_gateways_is_taken_back_once(has_edited_markers, expected):
    plan, visited = World(*TARGETS, max_attempts=1).plan(), ""
    while step := plan.next():
        visited += step.target.id
        plan.note_failure(step, refusal(400, message="cache_control: no"), has_edited_markers=has_edited_markers)
    assert visited == expected
