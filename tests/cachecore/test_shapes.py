"""Positions, breakpoints and digests of the three request shapes."""

import copy

import pytest

from cachecore.keys import MAX_POSITIONS, TooManyPositionsError
from cachecore.shapes import SHAPES, read_prompt
from models_config.interfaces import Interface, Node
from models_config.models import Deployment
from models_config.snapshot import BodyRules
from tests.harness.samples import CHAT, MARKER, MESSAGES, RESPONSES, block, conversation

TOOL = {"name": "dive", "input_schema": {"type": "object"}}
DIAL_MARKER = {"custom_fields": {"cache_breakpoint": {}}}


def keys(interface, body, order=None):
    return list(SHAPES[interface](body, b"seed").build_cache_keys(order or interface.node_order))


def hashes(interface, body):
    return [key.hash for key in keys(interface, body)]


def paths(interface, body, order=None):
    return [key.path.removeprefix("prefix.body.") for key in keys(interface, body, order)]


def marks(interface, body):
    return [key.has_breakpoint for key in keys(interface, body)]


def prompt(interface, body, auto=True, deployment="model", project="project", secret=b"secret"):
    rules = BodyRules(None, {}, False, interface.node_order, cache_supported=True, auto_caching_supported=auto)
    return read_prompt(body, interface, rules, secret, deployment, project)


def user(content, **more):
    return {"role": "user", "content": content, **more}


@pytest.mark.parametrize(
    ("interface", "body", "expected"),
    [
        (
            CHAT,
            {"messages": [user("a"), user([block("b"), block("c")])], "tools": [TOOL]},
            ["tools[0]", "messages[0]", "messages[1]"],
        ),
        (MESSAGES, {"system": "s", "messages": [user("a")]}, ["system[0]", "messages[0].content[0]"]),
        (
            MESSAGES,
            {
                "messages": [user([]), user([block("a"), block("b")])],
                "system": [block("s"), block("t")],
                "tools": [TOOL],
            },
            ["tools[0]", "system[0]", "system[1]", "messages[1].content[0]", "messages[1].content[1]"],
        ),
        (RESPONSES, {"input": "a", "instructions": "s"}, ["instructions[0]", "input[0]"]),
        (RESPONSES, {"input": [user("a"), user("b")], "tools": [TOOL]}, ["tools[0]", "input[0]", "input[1]"]),
        (CHAT, {"messages": None, "tools": []}, []),
    ],
)
def test_positions_follow_the_node_order_and_a_scalar_is_one_element(interface, body, expected):
    assert paths(interface, body) == expected


def test_the_configured_order_is_for_chat_alone():
    deployment = Deployment(fields_hashing_order=["prefix.body.messages", "prefix.body.tools"])
    assert {
        interface: deployment.resolve_fields_hashing_order(interface) for interface in Interface.conversational()
    } == {
        CHAT: ("messages", "tools"),
        MESSAGES: ("tools", "system", "messages"),
        RESPONSES: ("tools", "instructions", "input"),
    }
    order = deployment.resolve_fields_hashing_order(CHAT)
    assert paths(CHAT, {"tools": [TOOL], "messages": [user("a")]}, order) == ["messages[0]", "tools[0]"]


def test_a_node_of_another_interface_is_skipped():
    assert paths(MESSAGES, {"input": "a", "system": "s"}, [Node.INPUT, Node.SYSTEM]) == ["system[0]"]


@pytest.mark.parametrize("interface", Interface.conversational())
@pytest.mark.parametrize("change", [{"system": "Other."}, {"tools": [TOOL]}])
def test_an_earlier_node_changes_every_later_key(interface, change):
    assert set(hashes(interface, conversation(interface, 3))).isdisjoint(
        hashes(interface, conversation(interface, 3, **change))
    )


@pytest.mark.parametrize("interface", Interface.conversational())
def test_a_further_turn_leaves_earlier_keys_alone(interface):
    assert hashes(interface, conversation(interface, 3))[:4] == hashes(interface, conversation(interface, 2))


@pytest.mark.parametrize("scope", [{"deployment": "other"}, {"project": "other"}, {"secret": b"other"}])
def test_keys_belong_to_one_deployment_project_and_gateway(scope):
    body = conversation(CHAT)
    assert prompt(CHAT, body).keys[0].hash != prompt(CHAT, body, **scope).keys[0].hash


def test_keys_belong_to_one_interface():
    assert len({prompt(interface, {"tools": [TOOL]}).keys[0].hash for interface in Interface.conversational()}) == 3


def test_a_moving_marker_changes_flags_and_no_digest():
    first = {"system": [block("s"), block("t", **MARKER)], "messages": [user([block("a", **MARKER)])]}
    second = {"system": [block("s"), block("t")], "messages": [user("a"), user([block("b", **MARKER)])]}
    assert (marks(MESSAGES, first), marks(MESSAGES, second)) == ([False, True, True], [False, False, False, True])
    assert hashes(MESSAGES, second)[:3] == hashes(MESSAGES, first)


@pytest.mark.parametrize(
    ("interface", "body", "expected"),
    [
        (CHAT, {"tools": [TOOL, TOOL | DIAL_MARKER], "messages": [user("a", **DIAL_MARKER)]}, [False, True, True]),
        (CHAT, {"messages": [user([block("a", prompt_cache_breakpoint={})]), user("b", **MARKER)]}, [True, True]),
        (CHAT, {"messages": [user("a", custom_fields={"other": 1}), user("b", cache_control=None)]}, [False, False]),
        (
            MESSAGES,
            {"messages": [user([{"type": "tool_result", "content": [block("r", **MARKER)]}, block("a")])]},
            [True, False],
        ),
        (MESSAGES, {"messages": [user([block("a"), block("b")])], **MARKER}, [False, True]),
        (MESSAGES, {"messages": [user([{"type": "tool_use", "input": MARKER}], **MARKER)]}, [False]),
        (RESPONSES, {"input": [user([block("a", prompt_cache_breakpoint={}, **MARKER)])], **MARKER}, [False]),
    ],
)
def test_each_interface_has_its_own_breakpoints(interface, body, expected):
    assert marks(interface, body) == expected


def test_candidates_are_all_positions_or_end_at_the_last_marked_one():
    body = {"messages": [user("a", **DIAL_MARKER), user("b", **DIAL_MARKER), user("c")]}
    assert (prompt(CHAT, body).last_candidate, prompt(CHAT, body, auto=False).last_candidate) == (2, 1)
    assert prompt(RESPONSES, {"input": "a"}, auto=False).last_candidate is None


@pytest.mark.parametrize(
    ("interface", "one", "other"),
    [
        (CHAT, [user("a")], [user([block("a")], name=None, custom_content={"state": 1, "attachments": []})]),
        (
            MESSAGES,
            [user([{"type": "tool_result", "content": "r"}])],
            [user([{"content": [block("r", **MARKER)], "type": "tool_result"}])],
        ),
        (MESSAGES, [user("a")], [user([block("a", citations=None)])]),
        (
            RESPONSES,
            "a",
            [{"type": "message", "id": "m1", "status": "completed", **user([{"type": "input_text", "text": "a"}])}],
        ),
        (RESPONSES, [{"id": "rs_1", "encrypted_content": "x"}], [{"id": "rs_2", "encrypted_content": "x"}]),
        (RESPONSES, [user("a")], [user("a", internal_chat_message_metadata_passthrough={"turn": 2})]),
    ],
)
def test_what_the_provider_ignores_is_ignored(interface, one, other):
    node = interface.node_order[-1]
    assert hashes(interface, {node: one}) == hashes(interface, {node: other})


@pytest.mark.parametrize(
    ("interface", "one", "other"),
    [
        (MESSAGES, [user("a")], [{"role": "assistant", "content": "a"}]),
        (MESSAGES, [user([block("a"), block("b")])], [user("a"), user("b")]),
        (MESSAGES, [user([]), user("a")], [user("a")]),
        (MESSAGES, [user("a")], [user([block("a", citations=[1])])]),
        (MESSAGES, [user([{"type": "tool_use", "input": {}}])], [user([{"type": "tool_use", "input": MARKER}])]),
        (MESSAGES, [user([{"type": "tool_use", "input": {}}])], [user([{"type": "tool_use", "input": {"a": None}}])]),
        (CHAT, [user("a", name="b")], [user("a", refusal="b")]),
        (CHAT, [user("a")], [user("a", custom_content={"attachments": [{"url": "u"}]})]),
        (CHAT, [user("\ud83d")], [user("\ud83e")]),
        (CHAT, [user("a", n=2**64 + 1)], [user("a", n=2**64 + 2)]),
        (RESPONSES, [{"type": "item_reference", "id": "a"}], [{"type": "item_reference", "id": "b"}]),
        (
            RESPONSES,
            [{"type": "reasoning", "id": "a", "summary": []}],
            [{"type": "reasoning", "id": "b", "summary": []}],
        ),
    ],
)
def test_what_the_provider_reads_is_not(interface, one, other):
    node = interface.node_order[-1]
    assert hashes(interface, {node: one})[-1] != hashes(interface, {node: other})[-1]


def test_elements_outside_the_prompt_have_no_position_and_shift_no_index():
    plain = {"tools": [TOOL], "system": "s"}
    noisy = {
        "tools": [TOOL | {"defer_loading": True}, TOOL],
        "system": [block("x-anthropic-billing-header: 1"), block("s")],
    }
    assert hashes(MESSAGES, noisy) == hashes(MESSAGES, plain)
    assert paths(MESSAGES, noisy) == ["tools[1]", "system[1]"]


@pytest.mark.parametrize(
    ("interface", "body", "seconds"),
    [
        (
            MESSAGES,
            {"system": [block("s", cache_control={"ttl": "1h"}), block("t", cache_control={"ttl": "5m"})]},
            3600,
        ),
        (RESPONSES, {"input": [user([block("a", prompt_cache_breakpoint={"ttl": "12h"})])]}, 43_200),
        (RESPONSES, {"prompt_cache_options": {"ttl": "12h"}}, 43_200),
        (CHAT, {"prompt_cache_retention": "24h"}, 86_400),
        (CHAT, {"cache_control": {"ttl": "9999h"}}, 86_400),
        (CHAT, {"prompt_cache_retention": "in_memory", "cache_control": {"ttl": 7}}, 0),
    ],
)
def test_the_longest_requested_lifetime_is_noted(interface, body, seconds):
    assert prompt(interface, body).requested_seconds == seconds


def test_hashing_leaves_the_body_alone():
    body = {
        "messages": [user([block("a", citations=None, **MARKER)], **DIAL_MARKER)],
        "input": [{"id": "a", "status": "b", "c": 1}],
    }
    before = copy.deepcopy(body)
    for interface in Interface.conversational():
        keys(interface, body)
    assert body == before


def test_positions_are_limited():
    assert len(prompt(RESPONSES, {"input": [0] * MAX_POSITIONS}).keys) == MAX_POSITIONS
    with pytest.raises(TooManyPositionsError):
        prompt(RESPONSES, {"input": [0] * (MAX_POSITIONS + 1)})
