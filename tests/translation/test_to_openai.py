"""Requests as an upstream with one of OpenAI's interfaces gets them, and reasoning that must not reach an upstream."""

import json
import re

import pytest

from gateway.interfaces.errors import ProxyError
from gateway.interfaces.parsing import ParseTask, parse_request
from gateway.interfaces.references import digest_of
from gateway.translation.bodies import estimated_count, upstream_headers
from models_config.interfaces import Operation
from models_config.snapshot import BodyRules
from tests.harness.samples import CHAT, MARKER, MESSAGES, RESPONSES, block, conversation, prose, whole
from tests.translation.steps import (
    IMAGE,
    assistant,
    chat_call,
    chat_stream,
    read_by_sdk,
    relayed,
    result,
    sent,
    tool,
    translated,
    use,
    user,
)

PICTURE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "aW1hZ2U="}}


def of_messages(*messages, to=CHAT, model="m", task=None, **fields):
    return sent(
        MESSAGES, to, {"messages": list(messages) or [user("Hi")], "max_tokens": 99, **fields}, model, **task or {}
    )


def heard(*deltas, **task):
    return assistant(read_by_sdk(MESSAGES, relayed(MESSAGES, CHAT, chat_stream(*deltas), **task))["content"])


def thinking_response(secret):
    answer = whole(RESPONSES)
    answer["output"].insert(0, {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": secret})
    return answer


def parsed(interface, body):
    task = ParseTask(interface.main_operation, "d", {"d": BodyRules()}, b"", "project")
    return parse_request(json.dumps(body).encode(), task)


def test_plain_reasoning_goes_back_to_the_provider_that_made_it():
    said = heard({"reasoning_content": "Hm."}, {"tool_calls": [chat_call()]}, provider="deepseek")
    turns = user("Hi"), said, user([result()])
    assert of_messages(*turns, task={"provider": "deepseek"})["messages"][1]["reasoning_content"] == "Hm."
    assert "reasoning_content" not in of_messages(*turns, task={"provider": "groq"})["messages"][1]
    dropped = of_messages(user("Hi"), assistant([use()]), user([result()]), model="deepseek-v4")
    assert dropped["messages"][1]["reasoning_content"] == " "


def test_geminis_signature_travels_in_a_thinking_block_and_not_in_the_id():
    signed = {"extra_content": {"google": {"thought_signature": "c2ln" * 90}}}
    said = heard({"tool_calls": [chat_call("a:1") | signed]}, {"tool_calls": [chat_call("b")]})
    ids = [each["id"] for each in said["content"][1:]]
    body = of_messages(user("Hi"), said, user([result(each) for each in ids]), model="gemini-3-pro")
    assert body["messages"][1]["tool_calls"] == [chat_call("a:1") | signed, chat_call("b")]
    assert all(re.fullmatch(r"[\w-]{1,20}", each) for each in ids)
    unsigned = of_messages(user("Hi"), assistant([use()]), user([result()]), model="gemini-3-pro")
    assert "skip_thought_signature_validator" in json.dumps(unsigned)


def test_a_long_name_is_shortened_and_restored():
    body = conversation(MESSAGES, tools=[tool(MESSAGES, name) for name in ("t" * 65, "t" * 66)])
    short = sent(MESSAGES, CHAT, body)["tools"][1]["function"]["name"]
    answer = relayed(MESSAGES, CHAT, chat_stream({"tool_calls": [chat_call(name=short)]}), body)
    assert read_by_sdk(MESSAGES, answer)["content"][0]["name"] == "t" * 66


def test_a_results_image_follows_all_the_results():
    turns = user("Hi"), assistant([use(), use("c2")]), user([result(content=[PICTURE]), result("c2", is_error=True)])
    *_, failed, last = of_messages(*turns)["messages"]
    assert (failed["content"], last) == ("Error:\n\nLow.", user([{"type": "image_url", "image_url": {"url": IMAGE}}]))
    assert of_messages(*turns, to=RESPONSES)["input"][3]["output"][0]["image_url"] == IMAGE


@pytest.mark.parametrize(("model", "role"), [("gpt-5.5", "system"), ("Qwen3-Coder", "user")])
def test_a_reminder_keeps_its_place_and_the_billing_line_is_left_out(model, role):
    system = [block("x-anthropic-billing-header: cc_version=1.a2c;"), block("Rules", **MARKER)]
    body = of_messages(user("Hi"), {"role": "system", "content": "Hurry"}, system=system, model=model)
    assert [tuple(each.values()) for each in body["messages"]] == [("system", "Rules"), ("user", "Hi"), (role, "Hurry")]


def test_markers_arrive_where_the_upstream_has_any():
    turn = user([block("Hi", **MARKER)])
    body = of_messages(turn, to=RESPONSES, model="gpt-5.6", task={"provider": "openai"})
    assert body["input"][0]["content"][0]["prompt_cache_breakpoint"] == {"mode": "explicit"}
    relay = translated(MESSAGES, CHAT, {"messages": [turn]}, "anthropic/claude-sonnet-4.5")
    assert json.loads(relay.body.data)["messages"] == [turn]


def test_effort_is_sent_only_where_it_is_taken():
    fields = {"tools": [tool(MESSAGES)], "output_config": {"effort": "max"}, "temperature": 1}
    efforts = {"gpt-5.6": "none", "gpt-5.5": "xhigh", "o3": "high", "gpt-4.1": None}
    assert {model: of_messages(model=model, **fields).get("reasoning_effort") for model in efforts} == efforts
    body = of_messages(to=RESPONSES, model="gpt-5.6", **fields)
    assert (body["reasoning"], body["store"], "temperature" in body) == ({"effort": "max"}, False, False)


@pytest.mark.parametrize(("deferred", "offered"), [(2, ["t0", "t1", "tide"]), (128, ["tide", "t1"])])
def test_deferred_tools_wait_to_be_named_only_if_they_are_too_many(deferred, offered):
    tools = [*(tool(MESSAGES, f"t{n}", defer_loading=True) for n in range(deferred)), tool(MESSAGES)]
    found = user([result(content=[{"type": "tool_reference", "tool_name": "t1"}])])
    body = of_messages(user("Hi"), assistant([use()]), found, tools=tools)
    assert [each["function"]["name"] for each in body["tools"]] == offered


def test_a_top_level_marker_arrives_on_the_last_part():
    relay = translated(MESSAGES, CHAT, {"messages": [user("Hi")], **MARKER}, "anthropic/claude-sonnet-4.5")
    assert json.loads(relay.body.data)["messages"] == [user([block("Hi", **MARKER)])]


def test_a_documents_title_becomes_its_name():
    source = {"type": "base64", "media_type": "application/pdf", "data": "cGRm"}
    (part,) = of_messages(user([{"type": "document", "title": "a.pdf", "source": source}]))["messages"][0]["content"]
    assert part["file"] == {"filename": "a.pdf", "file_data": "data:application/pdf;base64,cGRm"}


def test_what_chat_cannot_carry_is_refused_at_its_place():
    linked = {"type": "document", "source": {"type": "url", "url": "https://example.com/a.pdf"}}
    with pytest.raises(ProxyError, match=r"messages\[0\]\.content\[1\]"):
        of_messages(user([block("Hi"), linked]))
    with pytest.raises(ProxyError, match="stop_sequences"):
        of_messages(stop_sequences=list("abcde"), model="gpt-4.1")


@pytest.mark.parametrize(("user_id", "is_kept"), [("team:7/ann", True), ("ann@example.com", False), ("a" * 65, False)])
def test_a_user_id_changes_only_if_it_would_be_refused(user_id, is_kept):
    body = of_messages(metadata={"user_id": user_id}, model="gpt-5.5")
    assert (body["safety_identifier"] == user_id, "@" in body["safety_identifier"]) == (is_kept, False)


@pytest.mark.parametrize(
    ("model", "provider", "left"),
    [("gpt-5.5", "custom", []), ("llama", "groq", []), ("deepseek-v4", "deepseek", ["reasoning_content"])],
)
def test_a_chat_upstream_gets_none_of_claudes_thinking_that_it_would_refuse(model, provider, left):
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
    said = relayed(CHAT, MESSAGES, whole(MESSAGES, content=[thought, block("So.")])).json()["choices"][0]["message"]
    cleaned = sent(CHAT, CHAT, {"messages": [user("Hi"), said, user("And?")]}, model, provider=provider)
    assert list(cleaned["messages"][1]) == ["role", "content", *left]


@pytest.mark.parametrize("client", [CHAT, MESSAGES])
def test_encrypted_reasoning_is_bound_goes_back_and_can_be_dropped(client):
    turns = [user("Hi")]
    for secret in ("first", "second"):
        answer = relayed(client, RESPONSES, thinking_response(secret)).json()
        turns += [answer["choices"][0]["message"] if client is CHAT else assistant(answer["content"]), user("And?")]
    request = parsed(client, {"messages": turns})
    assert [(each.digest, each.is_reasoning) for each in request.references] == [
        (digest_of("first"), True),
        (digest_of("second"), True),
    ]

    def secrets(**task):
        items = sent(client, RESPONSES, {"messages": turns}, **task)["input"]
        return [item["encrypted_content"] for item in items if item["type"] == "reasoning"]

    assert (secrets(), secrets(foreign_reasoning={digest_of("first")})) == (["first", "second"], ["second"])


def test_anthropic_gets_none_of_the_thinking_that_was_made_for_another():
    said, own = heard({"reasoning": "Hm."}, {"tool_calls": [chat_call()]}), {"type": "redacted_thinking", "data": "x"}
    body = {"max_tokens": 2000, "thinking": {"type": "enabled", "budget_tokens": 1024}}
    body["messages"] = [user("Hi"), assistant([own, block("So.")]), user("And?"), said, user([result()])]
    assert parsed(MESSAGES, body).has_foreign_reasoning
    cleaned = sent(MESSAGES, MESSAGES, body)
    assert [each["content"] for each in cleaned["messages"][1::2]] == [[own, block("So.")], [use()]]
    assert "thinking" not in cleaned
    assert not parsed(MESSAGES, cleaned).has_foreign_reasoning


def test_openai_gets_only_the_reasoning_of_its_own_account():
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
    made = relayed(RESPONSES, MESSAGES, whole(MESSAGES, content=[thought, block("So.")])).json()["output"]
    items = [user("Hi"), *made, *thinking_response("lost")["output"], *thinking_response("own")["output"]]
    cleaned = sent(RESPONSES, RESPONSES, {"input": items}, foreign_reasoning={digest_of("lost")})["input"]
    assert [item.get("encrypted_content") or item["role"] for item in cleaned] == [
        *("user", "assistant", "assistant", "own", "assistant")
    ]
    assert ["id" in item for item in cleaned] == [False, False, False, True, True]


def test_an_estimated_count_has_the_system_prompt_and_the_tools_but_not_an_images_bytes():
    picture = {"type": "image", "source": PICTURE["source"] | {"data": "A" * 300_000}}
    body = {"system": prose(1000), "tools": [tool(MESSAGES, description=prose(2000))], "messages": [user([picture])]}
    count = json.loads(estimated_count(json.dumps(body).encode(), Operation.COUNT_TOKENS))
    assert count == {"input_tokens": pytest.approx(4600, abs=100)}


def test_headers_of_the_clients_interface_stay_behind():
    headers = [(b"anthropic-version", b"2026-10-21"), (b"x-codex-turn-metadata", b"/home"), (b"user-agent", b"a")]
    assert upstream_headers(headers, CHAT) == headers[2:]
    assert upstream_headers(headers, MESSAGES) == [headers[2], (b"anthropic-version", b"2023-06-01")]
