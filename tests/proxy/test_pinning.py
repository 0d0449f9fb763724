"""A conversation returns to its upstream. B is a spare tier, so only a pin can lead there."""

import threading
import time

import pytest

from models_config.interfaces import Interface
from tests.harness.gateway import OTHER_KEY, bearer
from tests.harness.provider import Reply, confirming
from tests.harness.samples import CHAT, MARKER, MESSAGES, RESPONSES, block, conversation, events

each_interface = pytest.mark.parametrize("interface", Interface.conversational())
through_adapter = pytest.mark.deployment(adapter=True)
direct_and_adapter = pytest.mark.parametrize("way", ["direct", pytest.param("adapter", marks=through_adapter)])
PATH, METADATA = "x-dial-cache-breakpoint-path", "x-dial-cache-extra-metadata"
CACHE_PRIORITY = {"X-DIAL-CACHE-POLICY": "cache-priority"}


@each_interface
def test_a_stream_that_is_left_at_its_first_output_is_pinned(deployment, interface):
    deployment.script("B", Reply(stream=[*events(interface, words=list("abcdef"))[:4], threading.Event()]))
    with deployment.open_stream(interface, force="B") as answer:
        next(answer.iter_raw())
    assert deployment.gateway.row_of(answer)["outcome"] == "abandoned"
    deployment.turn(interface, 2)
    assert deployment.trail == "BB"


@each_interface
@direct_and_adapter
@pytest.mark.parametrize("stream", [False, True])
def test_later_turns_follow_the_first(deployment, interface, stream, way):
    deployment.turn(interface, 1, force="B", stream=stream)
    second = deployment.turn(interface, 2, stream=stream)
    stranger = deployment.turn(interface, 2, system="Another prompt.", stream=stream)
    assert deployment.trail == "BBA"
    assert (second.headers["X-Warmgate-Route"], stranger.headers["X-Warmgate-Route"]) == ("pinned", "new")


@each_interface
@direct_and_adapter
def test_cache_priority_tries_the_pinned_upstream_again(deployment, interface, way):
    deployment.turn(interface, 1, force="B")
    deployment.script("B", Reply(429, {"Retry-After": "0"}))
    answer = deployment.turn(interface, 2, CACHE_PRIORITY)
    assert (answer.status_code, answer.headers["X-UPSTREAM-ATTEMPTS"], deployment.trail) == (200, "2", "BBB")


@each_interface
@direct_and_adapter
def test_availability_priority_moves_on_and_stays_there(deployment, interface, way):
    deployment.turn(interface, 1, force="B")
    deployment.script("B", Reply(429, {"Retry-After": "0"}))
    answer = deployment.turn(interface, 2, {"X-DIAL-CACHE-POLICY": "availability-priority"})
    deployment.turn(interface, 3)
    assert (answer.headers["X-Warmgate-Route"], deployment.trail) == ("failover", "BBAA")


def test_cache_priority_relays_a_long_wait_at_once(deployment):
    deployment.turn(CHAT, 1, force="B")
    deployment.script("B", Reply(429, {"Retry-After": "11"}))
    answer = deployment.turn(CHAT, 2, CACHE_PRIORITY)
    assert (answer.status_code, answer.headers["Retry-After"], deployment.trail) == (429, "11", "BB")


@pytest.mark.deployment(defaultHeaders=CACHE_PRIORITY)
def test_a_deployment_can_set_the_policy_and_the_client_overrule_it(deployment):
    deployment.turn(CHAT, 1, force="B")
    deployment.script("B", Reply(503, {"Retry-After": "0"}), Reply(), Reply(503))
    deployment.turn(CHAT, 2)
    deployment.turn(CHAT, 3, {"X-DIAL-CACHE-POLICY": "availability-priority"})
    assert deployment.trail == "BBBBA"


@through_adapter
def test_a_nested_path_from_the_adapter_writes_that_entry(deployment):
    def body(last):
        return {"messages": [{"role": "user", "content": [block("a"), block("b"), block(last)]}]}

    deployment.script("B", confirming("prefix.body.messages[0].content[1]", metadata="handle-1"))
    first = deployment.send(MESSAGES, body("c"), force="B")
    deployment.send(MESSAGES, body("other"))
    offered = deployment.visits[1].headers
    assert (deployment.trail, offered[PATH], offered[METADATA]) == (
        "BB",
        "prefix.body.messages[0].content[1]",
        "handle-1",
    )
    assert METADATA not in first.headers


@through_adapter
def test_metadata_goes_to_no_other_upstream(deployment):
    deployment.script("B", confirming("prefix.body.input[0]", metadata="handle-1"), Reply(503))
    deployment.turn(RESPONSES, 1, force="B")
    deployment.turn(RESPONSES, 2)
    assert [visit.headers.get(METADATA) for visit in deployment.visits] == [None, "handle-1", None]
    assert deployment.visits[2].headers[PATH] == "prefix.body.input[2]"


@through_adapter
def test_metadata_ends_at_its_own_expiry_though_the_pin_is_renewed(deployment):
    deployment.script("B", confirming("prefix.body.messages[1]", 3, "handle-1"), confirming("prefix.body.messages[3]"))
    deployment.turn(CHAT, 1, force="B")
    deployment.turn(CHAT, 2)
    time.sleep(3)
    deployment.turn(CHAT, 1)
    assert (deployment.trail, deployment.visits[2].headers.get(METADATA)) == ("BBB", None)


@through_adapter
def test_a_confirmed_prefix_is_found_far_below_the_tip(deployment):
    deployment.script("B", confirming("prefix.body.messages[1]", metadata="handle-1"))
    deployment.turn(CHAT, 1, force="B")
    deployment.turn(CHAT, 400)
    assert (deployment.trail, deployment.visits[1].headers[METADATA]) == ("BB", "handle-1")


@through_adapter
@pytest.mark.parametrize(
    "reply",
    [
        Reply(),
        confirming("prefix.body.messages[7]"),
        confirming("prefix.body.messages[01]"),
        confirming("prefix.body.messages[1]", -5),
    ],
    ids=["silent", "unknown path", "respelt path", "already expired"],
)
def test_an_adapter_pins_only_what_it_confirms(deployment, reply):
    deployment.script("B", reply)
    deployment.turn(CHAT, 1, force="B")
    deployment.turn(CHAT, 2)
    assert deployment.trail == "BA"


@through_adapter
def test_token_counting_has_no_cache_context_while_messages_and_responses_do(deployment):
    deployment.send(MESSAGES, conversation(MESSAGES), tail="/count_tokens")
    deployment.send(RESPONSES, conversation(RESPONSES), tail="/input_tokens")
    deployment.turn(MESSAGES)
    deployment.turn(RESPONSES)
    offered = [visit.headers.get(PATH) for visit in deployment.visits]
    assert offered == [None, None, "prefix.body.messages[0].content[0]", "prefix.body.input[0]"]


def test_token_counting_neither_follows_nor_leaves_a_pin(deployment):
    deployment.turn(MESSAGES, 1, force="B")
    deployment.send(MESSAGES, conversation(MESSAGES, 2), tail="/count_tokens")
    deployment.send(MESSAGES, conversation(MESSAGES, system="New."), force="B", tail="/count_tokens")
    deployment.turn(MESSAGES, 1, system="New.")
    assert deployment.trail == "BABA"


@pytest.mark.deployment(features={"autoCachingSupported": False})
def test_a_moving_marker_finds_the_previous_turn_and_an_unmarked_request_does_not(deployment):
    first = [{"role": "user", "content": [block("a", **MARKER)]}]
    history = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    deployment.send(MESSAGES, {"messages": first}, force="B")
    deployment.send(MESSAGES, {"messages": [*history, {"role": "user", "content": [block("c", **MARKER)]}]})
    deployment.send(MESSAGES, {"messages": history})
    assert deployment.trail == "BBA"


@pytest.mark.deployment(features={"cacheSupported": False, "autoCachingSupported": False})
def test_with_caching_off_nothing_is_pinned(deployment):
    deployment.turn(CHAT, 1, {"session-id": "s"}, force="B")
    deployment.turn(CHAT, 2, {"session-id": "s"})
    assert deployment.trail == "BA"


def test_another_project_does_not_follow_the_pin(deployment):
    deployment.turn(CHAT, 1, force="B")
    deployment.turn(CHAT, 2, bearer(OTHER_KEY))
    assert deployment.trail == "BA"


def test_a_failed_answer_pins_nothing(deployment):
    deployment.script("B", Reply(400))
    deployment.turn(CHAT, 1, force="B")
    deployment.turn(CHAT, 1)
    assert deployment.trail == "BA"


@pytest.mark.deployment(pinSeconds=1)
def test_a_request_can_ask_for_a_longer_life_and_a_later_one_does_not_shorten_it(deployment):
    deployment.turn(MESSAGES, 1, force="B", system="Brief.")
    deployment.turn(MESSAGES, 1, force="B", system="Long.", cache_control={"type": "ephemeral", "ttl": "1h"})
    deployment.turn(MESSAGES, 1, system="Long.")
    time.sleep(1.1)
    deployment.turn(MESSAGES, 2, system="Brief.")
    deployment.turn(MESSAGES, 2, system="Long.")
    assert deployment.trail == "BBBAB"


@pytest.mark.deployment(upstreams={"A": {}, "B": {"draining": True}})
def test_a_draining_upstream_keeps_its_conversations_and_gets_no_new_ones(deployment):
    deployment.turn(CHAT, 1, force="B")
    for number in range(5):
        deployment.turn(CHAT, 1, system=f"Prompt {number}")
    deployment.turn(CHAT, 2)
    assert deployment.trail == "BAAAAAB"


@pytest.mark.deployment(upstreams={"A": {}, "B": {"weight": 0}})
@pytest.mark.parametrize("header", [("X-UPSTREAM-ID", "B"), ("X-UPSTREAM-ID", "Z"), ("X-DIAL-CACHE-POLICY", "Cache")])
def test_a_bad_routing_header_is_quoted_in_a_400(deployment, header):
    answer = deployment.turn(CHAT, 1, dict([header]))
    assert (answer.status_code, deployment.trail) == (400, "")
    assert repr(header[1]) in answer.json()["error"]["message"]


def test_a_prefix_that_several_branches_leave_becomes_shared_wherever_it_ends(deployment):
    stem = conversation(CHAT, 5)["messages"]
    deployment.send(CHAT, {"messages": stem}, force="B")
    for subject in ("oars", "nets", "sails", "ropes"):
        deployment.send(CHAT, {"messages": stem + conversation(CHAT, 7, subject)["messages"][2:]})
    assert deployment.trail == "BBBBA"
