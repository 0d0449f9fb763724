"""Plants each cause of a miss against accounts that follow the providers' rules, and reads it in the ledger."""

import time

import pytest

from tests.harness.gateway import PRICES
from tests.harness.provider import Reply
from tests.harness.samples import CHAT, MARKER, MESSAGES, RESPONSES, block, conversation, events, prose, usage, whole

LONG = prose(6000)
SESSION = {"x-session-id": "s"}
EVEN = {"A": {}, "B": {}}
ALL = pytest.mark.parametrize("interface", [CHAT, RESPONSES, MESSAGES])


@pytest.fixture(autouse=True)
def accounts(request):
    return request.getfixturevalue("deployment").follow_rules() if "deployment" in request.fixturenames else None


def cause(deployment, answer):
    row = deployment.gateway.row_of(answer)
    return f"{row['cause']} {row['changed_node']}".strip()


def turn(deployment, interface, number, headers=None, force=None, **fields):
    """The cause of one turn of a long conversation, which is marked as its provider needs."""
    fields = {"system": LONG} | (MARKER if interface is MESSAGES else {}) | fields
    return cause(deployment, deployment.turn(interface, number, headers, force, **fields))


@ALL
def test_a_first_turn_is_new_the_next_a_hit_and_an_eviction_the_providers(deployment, accounts, interface):
    causes = [turn(deployment, interface, number) for number in (1, 2)]
    accounts["A"].cache.clear()
    assert [*causes, turn(deployment, interface, 3)] == ["new", "hit", "provider"]


def test_a_long_new_question_after_a_known_prompt_is_new(deployment):
    turn(deployment, CHAT, 1)
    assert turn(deployment, CHAT, 1, subject=prose(9000, "coral")) == "new"


@ALL
def test_a_prompt_under_the_minimum_is_short(deployment, interface):
    assert [turn(deployment, interface, number, system=prose(500)) for number in (1, 2)] == ["short", "short"]


def test_a_models_higher_minimum_shows_in_that_nothing_was_written(deployment):
    deployment.follow_rules(min_cached_tokens=4096)
    assert [turn(deployment, MESSAGES, number, system=prose(3000)) for number in (1, 2)] == ["short", "short"]


def test_the_turn_after_one_that_was_too_short_is_short(deployment):
    body = conversation(CHAT, 2, system=prose(900))
    body["messages"][-1]["content"] = prose(300)
    turn(deployment, CHAT, 1, system=prose(900))
    assert cause(deployment, deployment.send(CHAT, body)) == "short"


def test_a_prefix_expires_with_the_providers_lifetime_while_its_pin_lasts(deployment):
    def brief(number, cached):  # No account offers so short a lifetime, so the answers are scripted.
        deployment.script("A", Reply(body=whole(MESSAGES, usage(MESSAGES, 6000, cached))))
        return deployment.turn(MESSAGES, number, system=LONG, cache_control={"type": "ephemeral", "ttl": "1s"})

    brief(1, 0)
    time.sleep(1.1)
    row = deployment.gateway.row_of(brief(2, 0))
    assert (row["route"], row["cause"]) == ("pinned", "expired")


@pytest.mark.deployment(pinSeconds=1)
def test_a_pin_that_lapses_before_the_providers_cache_is_unrouted(deployment):
    turn(deployment, CHAT, 1, force="B")
    time.sleep(1.1)
    assert turn(deployment, CHAT, 2) == "unrouted"


@pytest.mark.parametrize("headers", [None, SESSION])
@pytest.mark.parametrize(
    ("interface", "setting", "name"),
    [
        (MESSAGES, {"tool_choice": {"type": "any"}}, "tool_choice"),
        (CHAT, {"reasoning_effort": "high"}, "reasoning_effort"),
        (RESPONSES, {"text": {"verbosity": "low"}}, "text.verbosity"),
    ],
)
def test_a_setting_that_splits_the_cache_is_named(deployment, interface, setting, name, headers):
    turn(deployment, interface, 1, headers)
    assert turn(deployment, interface, 2, headers, **setting) == f"changed {name}"


@pytest.mark.parametrize(
    ("change", "node"),
    [
        ({"tools": [{"name": "dive"}]}, "tools"),
        ({"system": "Other."}, "system"),
        ({"subject": f"A {LONG}"}, "messages"),
    ],
)
def test_a_session_that_changes_its_prefix_is_told_the_node(deployment, change, node):
    fields = {"system": "Be brief.", "subject": LONG}
    turn(deployment, MESSAGES, 2, SESSION, **fields)
    assert turn(deployment, MESSAGES, 3, SESSION, **fields | change) == f"changed {node}"


def test_a_subagent_is_no_change_of_its_parents_prefix(deployment):
    parent = {"X-Claude-Code-Session-Id": "s"}
    turn(deployment, CHAT, 1, parent)
    assert turn(deployment, CHAT, 1, parent | {"x-claude-code-agent-id": "a"}, system=prose(2000, "search")) == "new"


@pytest.mark.parametrize("system", ["Be brief.", [block(prose(1500), **MARKER)]], ids=["none", "too early"])
def test_a_conversation_without_a_marker_at_its_end_is_unmarked(deployment, system):
    answers = [deployment.turn(MESSAGES, number, system=system, subject=LONG) for number in (2, 3)]
    assert [cause(deployment, answer) for answer in answers] == ["new", "unmarked"]


def test_a_document_that_is_marked_only_after_the_question_is_unmarked(deployment):
    def ask(question):
        content = [block(LONG), block(question, **MARKER)]
        return deployment.send(MESSAGES, {"max_tokens": 9, "messages": [{"role": "user", "content": content}]})

    assert [cause(deployment, ask(question)) for question in ("Who?", "When?")] == ["new", "unmarked"]


def test_a_marker_beyond_the_providers_look_back_is_unmarked(deployment):
    assert [turn(deployment, MESSAGES, number) for number in (1, 15)] == ["new", "unmarked"]


@ALL
def test_a_header_that_takes_a_warm_conversation_elsewhere_is_forced(deployment, interface):
    assert [turn(deployment, interface, number, force=to) for number, to in ((1, "A"), (2, "B"))] == ["new", "forced"]


@pytest.mark.deployment(upstreams={"A": {}, "B": {"tier": 1}, "C": {"tier": 2}})
def test_only_a_warm_conversation_misses_by_a_failover(deployment):
    deployment.script("A", Reply(503))
    first = turn(deployment, CHAT, 1)
    deployment.script("B", Reply(503))
    assert (first, turn(deployment, CHAT, 2), deployment.trail[:3]) == ("new", "failover", "ABB")


@pytest.mark.deployment(upstreams=EVEN)
def test_a_miss_that_copies_a_hot_prefix_is_spread(deployment):
    answers = [deployment.turn(CHAT, system=LONG, subject=f"{number}") for number in range(25)]
    moved = next(each for each in answers if each.headers["X-Warmgate-Upstream"] != deployment.trail[0])
    assert cause(deployment, moved) == "spread"


@pytest.mark.deployment(features={"cacheSupported": False, "autoCachingSupported": False})
def test_a_miss_with_pinning_off_is_unrouted(deployment):
    assert turn(deployment, CHAT, 1) == "unrouted"


def test_a_miss_without_redis_is_unrouted(own_gateway, redis_server):
    alone = own_gateway(REDIS_URL=redis_server.url)
    alone.follow_rules()
    turn(alone, CHAT, 1, force="B")
    redis_server.stop()
    assert turn(alone, CHAT, 2) == "unrouted"


def test_the_providers_own_diagnostics_decide(deployment):
    anthropic = {"diagnostics": {"cache_miss_reason": {"type": "tools_changed", "cache_missed_input_tokens": 6000}}}
    openai = {"prompt_cache_diagnostics": {"type": "cache_miss", "reason": "service_tier_changed"}}
    deployment.script("A", Reply(stream=events(MESSAGES, **anthropic)), Reply(body=whole(RESPONSES, **openai)))
    assert turn(deployment, MESSAGES, 1, stream=True) == "changed tools"
    assert turn(deployment, RESPONSES, 1) == "changed service_tier"


def routing_saved(deployment, interface, turns):
    fields = {"system": LONG} | (MARKER if interface is MESSAGES else {})
    rows = [deployment.gateway.row_of(deployment.turn(interface, number + 1, **fields)) for number in range(turns)]
    return [float(row["routing_saved"]) for row in rows], rows[-1]


@pytest.mark.deployment(upstreams={"A": {"weight": 3}, "B": {}})
@pytest.mark.parametrize(("interface", "missed_price"), [(CHAT, "prompt"), (MESSAGES, "cacheWrite")])
def test_routing_saves_what_a_random_draw_would_have_missed(deployment, interface, missed_price):
    saved, last = routing_saved(deployment, interface, 4)
    at_stake = last["cache_read_tokens"] * (float(PRICES[missed_price]) - float(PRICES["cacheRead"]))
    chances_to_miss = [0.75 * 0.25**earlier + 0.25 * 0.75**earlier for earlier in (1, 2, 3)]
    assert saved == pytest.approx([0, *(at_stake * chance for chance in chances_to_miss)], rel=0.03)


def test_routing_saves_nothing_where_it_has_no_choice(deployment):
    saved, last = routing_saved(deployment, CHAT, 3)
    assert (saved, float(last["saved"]) > 0) == ([0, 0, 0], True)


@pytest.mark.deployment(upstreams=EVEN)
def test_a_move_away_from_the_cache_counts_against_routing(deployment):
    turn(deployment, CHAT, 1)
    deployment.script(deployment.trail, Reply(503))
    row = deployment.gateway.row_of(deployment.turn(CHAT, 2, system=LONG))
    assert float(row["routing_saved"]) == pytest.approx(-0.5 * 6000 * 1.8e-6, rel=0.03)
