import itertools

import pytest

from cachecore.shapes import SHAPES
from tests.clients.request_shapes import agents_sdk_on_chat, agents_sdk_on_responses, claude_code, codex
from tests.harness.samples import CHAT, MARKER, MESSAGES, RESPONSES, block

CLIENTS = [
    (claude_code, MESSAGES, "prefix.body.messages[0].content[1]"),
    (codex, RESPONSES, "prefix.body.input[2]"),
    (agents_sdk_on_responses, RESPONSES, "prefix.body.input[0]"),
    (agents_sdk_on_chat, CHAT, "prefix.body.messages[1]"),
]
each_client = pytest.mark.parametrize(("requests", "interface"), [client[:2] for client in CLIENTS])


def keys_of(interface, body):
    return list(SHAPES[interface](body, b"seed").build_cache_keys(interface.node_order))


@each_client
def test_each_turn_has_all_the_keys_of_the_one_before(requests, interface):
    turns = [[key.hash for key in keys_of(interface, body)] for body in requests()]
    for earlier, later in itertools.pairwise(turns):
        assert 0 < len(earlier) < len(later)
        assert later[: len(earlier)] == earlier


@pytest.mark.parametrize(("requests", "interface", "question"), CLIENTS)
def test_two_conversations_share_their_keys_up_to_the_question(requests, interface, question):
    one, other = (keys_of(interface, next(requests(subject))) for subject in ("kelp", "crabs"))
    assert next(mine.path for mine, theirs in zip(one, other, strict=True) if mine != theirs) == question


@each_client
def test_each_turn_is_pinned_by_the_end_of_the_one_before(deployment, requests, interface):
    bodies = list(requests())
    answers = [deployment.send(interface, body, force=None if n else "B") for n, body in enumerate(bodies)]
    matched = [deployment.gateway.row_of(answer)["matched_path"] for answer in answers[1:]]
    assert matched == [keys_of(interface, body)[-1].path for body in bodies[:-1]]
    assert deployment.trail == "B" * len(bodies)


@pytest.mark.deployment(upstreams={name: {} for name in "ABCD"})
@pytest.mark.parametrize("header", ["X-Claude-Code-Session-Id", "session-id"])
def test_a_session_id_holds_a_conversation_whose_whole_prompt_was_rewritten(deployment, header):
    summary = {"messages": [{"role": "user", "content": [block("So far: twelve.", **MARKER)]}]}
    deployment.send(MESSAGES, next(claude_code()), {header: "voyage"}, force="C")
    deployment.send(MESSAGES, summary, {header: "voyage"})
    assert deployment.trail == "CC"
