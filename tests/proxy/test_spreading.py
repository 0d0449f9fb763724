"""Even load, through the real server."""

import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.processes import wait_for
from tests.harness.provider import Reply
from tests.harness.samples import CHAT, MESSAGES, RESPONSES

MANUAL = "Tide tables for every harbour. " * 200
three_equal = pytest.mark.deployment(upstreams={"A": {}, "B": {}, "C": {}})


@pytest.mark.deployment(upstreams={"A": {"weight": 3}, "B": {}}, cachePolicy="availability-priority")
@pytest.mark.parametrize("is_known", [False, True], ids=["new prompt", "prompt seen once"])
def test_a_burst_of_new_conversations_splits_by_weight(deployment, is_known):
    if is_known:
        deployment.turn(CHAT, system=MANUAL, force="B")
    release = threading.Event()
    for upstream in "AB":
        deployment.script(upstream, *[Reply(after=release)] * 200)
    with ThreadPoolExecutor(200) as pool:
        for number in range(200):
            pool.submit(deployment.turn, CHAT, system=MANUAL, subject=f"harbour {number:03}")
        try:
            wait_for(lambda: len(deployment.visits) == 200 + is_known, 60)
        finally:
            release.set()
    # The warm upstream may lead by a quarter of its share before the prefix is copied.
    assert Counter(deployment.trail[is_known:])["B"] in (range(50, 61) if is_known else range(49, 52))


@three_equal
def test_a_common_prompt_is_copied_and_each_conversation_stays(deployment):
    for turn in (1, 2):
        for number in range(120):
            deployment.turn(MESSAGES, turn, system=MANUAL, subject=f"harbour {number}")
    assert deployment.trail[120:] == deployment.trail[:120]
    assert max(Counter(deployment.trail[:120]).values()) <= 50


@three_equal
@pytest.mark.parametrize(
    "name",
    ["X-Claude-Code-Session-Id", "session-id", "x-session-id", "session_id", "x-session-affinity", "prompt_cache_key"],
)
def test_a_session_stays_together_without_a_common_prefix(deployment, name):
    for number in range(6):
        deployment.send(RESPONSES, {"input": f"Unrelated {number}", name: "s1"}, {name: "s1"})
    assert len(set(deployment.trail)) == 1


@pytest.mark.deployment(upstreams={"A": {}, "B": {}, "C": {}}, features={"autoCachingSupported": False})
def test_a_session_stays_together_without_a_candidate(deployment):
    for number in range(1, 7):
        deployment.turn(MESSAGES, number, {"x-session-id": "s1"})
    assert len(set(deployment.trail)) == 1


def test_an_edit_in_the_middle_finds_home_by_the_ladder(deployment):
    for number in range(5):
        deployment.turn(CHAT, subject=f"harbour {number}")
    deployment.turn(CHAT, 40, force="B")
    deployment.turn(CHAT, 13)
    assert deployment.trail == "AAAAABB"


@three_equal
@pytest.mark.parametrize(
    "user_id", [json.dumps({"device_id": "d1", "session_id": "s1"}), "user_0af3_account__session_5e1f-77"]
)
def test_claude_codes_metadata_names_a_session(deployment, user_id):
    for number in range(6):
        deployment.turn(MESSAGES, system=f"Unrelated {number}", metadata={"user_id": user_id})
    assert len(set(deployment.trail)) == 1


@pytest.mark.deployment(upstreams={"A": {}, "B": {"draining": True}})
@pytest.mark.parametrize("interface", [CHAT, MESSAGES, RESPONSES])
def test_a_draining_upstream_keeps_its_conversation_and_takes_no_other_with_that_system_prompt(deployment, interface):
    deployment.turn(interface, 1, force="B", system=MANUAL)
    deployment.turn(interface, 1, system=MANUAL, subject="another")
    deployment.turn(interface, 2, system=MANUAL)
    assert deployment.trail == "BAB"
