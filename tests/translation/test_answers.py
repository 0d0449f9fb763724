"""Answers and errors, as each vendor's SDK reads their translation."""

import itertools
import json
from types import SimpleNamespace

import pytest

from tests.harness.samples import CHAT, MESSAGES, RESPONSES, block, conversation, events, sse, usage, whole
from tests.translation.steps import DIRECTIONS, chat_call, chat_stream, read_by_sdk, relayed, use

GOOD_ENDS = (b"[DONE]", b"message_stop", b"response.completed", b'"finish_reason":"')


def piece(index, arguments):
    return {"tool_calls": [{"index": index, "function": {"arguments": arguments}}]}


def test_a_chat_clients_calls_are_numbered_from_zero_and_have_arguments():
    answer = relayed(CHAT, MESSAGES, whole(MESSAGES, content=[block("So."), use(), use("c2", hour=3)]), stream=True)
    calls = read_by_sdk(CHAT, answer)["choices"][0]["message"]["tool_calls"]
    assert [(call["index"], call["function"]["arguments"]) for call in calls] == [(0, "{}"), (1, '{"hour":3}')]


@pytest.mark.parametrize(
    "deltas",
    [
        [{"tool_calls": [chat_call("a", '{"n":1}') | {"index": 0}, chat_call("b", '{"n":2}') | {"index": 1}]}],
        [{"tool_calls": [chat_call("a", '{"n":1}')]}, {"content": "\n"}, {"tool_calls": [chat_call("b", '{"n":2}')]}],
        [{"tool_calls": [chat_call("", f'{{"n":{n}}}') | {"index": 0}]} for n in (1, 2)],
        [
            *({"tool_calls": [chat_call(name, "") | {"index": n}]} for n, name in enumerate("ab")),
            *(piece(0, '{"n"'), piece(1, '{"n"'), piece(1, ":2}"), piece(0, ":1}")),
        ],
    ],
    ids=["whole in one chunk", "no index", "no id and one index", "mixed"],
)
def test_calls_become_blocks_that_never_overlap(deltas):
    answer = relayed(MESSAGES, CHAT, chat_stream({"content": "So."}, *deltas, finish="stop"))
    message = read_by_sdk(MESSAGES, answer)
    assert [each.get("input") or each["text"] for each in message["content"]] == ["So.", {"n": 1}, {"n": 2}]
    assert (message["stop_reason"], len({each.get("id") for each in message["content"]})) == ("tool_use", 3)
    indexes = [event["index"] for event in answer.events if "index" in event]
    assert indexes == sorted(indexes)


def test_text_that_comes_in_the_middle_of_a_call_follows_it():
    deltas = {"tool_calls": [chat_call("a", '{"n"') | {"index": 0}]}, {"content": "So."}, piece(0, ":1}")
    content = read_by_sdk(MESSAGES, relayed(MESSAGES, CHAT, chat_stream(*deltas)))["content"]
    assert [each.get("input") or each["text"] for each in content] == [{"n": 1}, "So."]


def test_a_client_is_pinged_while_its_upstream_says_nothing_that_it_can_hear(monkeypatch):
    monkeypatch.setattr("gateway.proxy.translating.time", SimpleNamespace(monotonic=itertools.count(1, 6).__next__))
    answer = relayed(MESSAGES, CHAT, chat_stream({"content": "So."}, *[{}] * 3, {"content": " Yes."}))
    assert [event["type"] for event in answer.events[2:5]] == ["content_block_delta", "ping", "content_block_delta"]


@pytest.mark.parametrize("deltas", [[{"content": "x" * 200}] * 9, [piece(n, "") for n in range(30)]])
def test_an_endless_answer_is_not_kept_in_memory(monkeypatch, deltas):
    monkeypatch.setattr("gateway.translation.answer.MAX_ANSWER_CHARACTERS", 1500)
    assert "too large to translate" in relayed(MESSAGES, CHAT, chat_stream(*deltas)).events[-1]["error"]["message"]


def test_usage_that_follows_the_finish_counts_cached_tokens_once():
    counts = usage(CHAT, 1000) | {"prompt_tokens_details": {"cached_tokens": 700, "cache_write_tokens": 200}}
    counts["completion_tokens_details"] = {"reasoning_tokens": 3}
    assert read_by_sdk(MESSAGES, relayed(MESSAGES, CHAT, chat_stream({"content": "So."}, counts=counts)))["usage"] == {
        "input_tokens": 100,
        "cache_read_input_tokens": 700,
        "cache_creation_input_tokens": 200,
        "output_tokens": 7,
        "output_tokens_details": {"thinking_tokens": 3},
    }


@pytest.mark.parametrize("client", [CHAT, RESPONSES])
def test_cache_counts_that_bedrock_gives_only_at_the_end_reach_the_client(client):
    metrics = {"amazon-bedrock-invocationMetrics": {"cacheReadInputTokenCount": 900}}
    chunks = [*events(MESSAGES, usage(MESSAGES, 3))[:-1], sse({"type": "message_stop", **metrics})]
    counts = read_by_sdk(client, relayed(client, MESSAGES, chunks))["usage"]
    name = "prompt_tokens" if client is CHAT else "input_tokens"
    assert (counts[name], counts[f"{name}_details"]["cached_tokens"]) == (903, 900)


def test_a_chat_client_gets_no_usage_chunk_that_only_the_gateway_asked_for():
    assert all(event["choices"] for event in relayed(CHAT, MESSAGES, events(MESSAGES), hides_usage=True).events)


def test_a_response_has_the_whole_sequence_of_events():
    answer = relayed(RESPONSES, MESSAGES, events(MESSAGES, words=["So."]))
    assert [event["sequence_number"] for event in answer.events] == list(range(9))
    assert [event["type"].removeprefix("response.") for event in answer.events] == [
        *("created", "in_progress", "output_item.added", "content_part.added", "output_text.delta"),
        *("output_text.done", "content_part.done", "output_item.done", "completed"),
    ]


@pytest.mark.parametrize(
    ("reason", "chat", "responses"),
    [
        ("stop_sequence", "stop", None),
        ("max_tokens", "length", "max_output_tokens"),
        ("refusal", *["content_filter"] * 2),
    ],
)
def test_stop_reasons_cross_and_come_back(reason, chat, responses):
    completion, response = (
        relayed(each, MESSAGES, whole(MESSAGES, stop_reason=reason)).json() for each in (CHAT, RESPONSES)
    )
    assert completion["choices"][0]["finish_reason"] == chat
    assert response["incomplete_details"] == (responses and {"reason": responses})
    back = {relayed(MESSAGES, *each).json()["stop_reason"] for each in ((CHAT, completion), (RESPONSES, response))}
    assert back == {reason.replace("stop_sequence", "end_turn")}


def test_calls_that_must_not_run_end_in_an_error():
    failed = whole(MESSAGES, content=[use()], stop_reason="schema_enforcement_failed")
    assert relayed(CHAT, MESSAGES, failed).status == 502
    assert (
        relayed(MESSAGES, CHAT, chat_stream({"tool_calls": [chat_call(arguments="{")]})).events[-1]["type"] == "error"
    )


def test_a_call_that_was_cut_short_is_marked_incomplete():
    answer = relayed(RESPONSES, CHAT, chat_stream({"tool_calls": [chat_call(arguments='{"rm')]}, finish="length"))
    assert [event["item"]["status"] for event in answer.events if event["type"].endswith("item.done")] == ["incomplete"]


@pytest.mark.parametrize(("client", "upstream"), DIRECTIONS)
@pytest.mark.parametrize("ending", [b"", b'data: {"cut', b"data: [1]\n\n", b'data: {"error": {"message": "Oops"}}\n\n'])
def test_a_broken_stream_never_ends_well(client, upstream, ending):
    chunks = events(upstream)
    for length in range(len(chunks) - (2 if upstream is CHAT else 0)):
        rest = chunks[length:] if ending.endswith(b"\n") else []
        answer = relayed(client, upstream, [*chunks[:length], ending, *rest])
        assert answer.events[-1].get("response", answer.events[-1])["error"]["message"]
        assert not any(end in answer.body for end in GOOD_ENDS)
        assert relayed(client, upstream, [*chunks[:length], ending, *rest], stream=False).status == 502


@pytest.mark.parametrize(("client", "upstream"), DIRECTIONS)
@pytest.mark.parametrize("body", [b"", b"[]", b"{}", b'{"id": "x"}', b"\xff", b"[" * 5000])
def test_a_200_that_is_no_answer_is_an_error(client, upstream, body):
    assert relayed(client, upstream, body).status == 502


@pytest.mark.parametrize(("client", "upstream"), DIRECTIONS)
def test_an_error_keeps_its_wait_and_has_the_clients_shape(client, upstream):
    headers = [(b"retry-after", b"7"), (b"request-id", b"r1"), (b"content-type", b"text/html")]
    answer = relayed(
        client, upstream, b'[{"error": {"message": "Slow down."}}]', status=429, headers=headers, stream=True
    )
    assert (answer.status, answer.json()["error"]["message"]) == (429, "Slow down.")
    assert (answer.json().get("type") == "error") == (client is MESSAGES)
    assert (answer.headers["retry-after"], answer.headers["content-type"]) == ("7", "application/json")
    assert answer.headers["request-id" if client is MESSAGES else "x-request-id"] == "r1"
    overloaded = relayed(client, upstream, b"<html>", status=529 if upstream is MESSAGES else 503)
    assert overloaded.status == (529 if client is MESSAGES else 503)


@pytest.mark.parametrize(("code", "kind"), [(429, "rate_limit_error"), (503, "overloaded_error"), (7, "api_error")])
def test_an_error_inside_a_stream_may_give_its_status_as_its_code(code, kind):
    chunks = [*events(CHAT)[:2], sse({"error": {"code": code, "message": "No."}}, named=False)]
    assert relayed(MESSAGES, CHAT, chunks).events[-1]["error"] == {"type": kind, "message": "No."}


def test_an_overflow_is_said_in_the_words_that_make_each_client_compact():
    openais = {"error": {"message": "This model's maximum context length is 8192 tokens. You sent 9000 tokens."}}
    anthropics = {"type": "error", "error": {"message": "prompt is too long: 9000 tokens > 8192 maximum"}}
    assert relayed(MESSAGES, CHAT, openais, status=400).json()["error"]["message"] == anthropics["error"]["message"]
    assert relayed(CHAT, MESSAGES, anthropics, status=400).json()["error"]["code"] == "context_length_exceeded"
    failed = relayed(RESPONSES, MESSAGES, anthropics, status=400, stream=True).events[-1]
    assert (failed["type"], failed["response"]["error"]["code"]) == ("response.failed", "context_length_exceeded")


@pytest.mark.parametrize(("client", "kind"), [(MESSAGES, "ping"), (RESPONSES, "response.in_progress")])
def test_a_keep_alive_becomes_an_event_that_the_client_counts(client, kind):
    first, second, *rest = events(CHAT)
    answer = relayed(client, CHAT, [first, second, b": keep-alive\n\n", *rest])
    assert [event["type"] for event in answer.events[2:]].count(kind) == 1
    assert "Fine." in json.dumps(read_by_sdk(client, answer))


def test_half_a_character_breaks_neither_a_request_nor_an_answer():
    chunks = [b'data: {"choices": [{"delta": {"content": "a\\ud83d"}}]}\n\n', *chat_stream()]
    answer = relayed(MESSAGES, CHAT, chunks, conversation(MESSAGES, system="\ud83d"))
    assert read_by_sdk(MESSAGES, answer)["content"][0]["text"] == "a?"


def test_items_that_come_only_at_a_responses_end_are_not_lost():
    answer = relayed(CHAT, RESPONSES, [sse({"type": "response.completed", "response": whole(RESPONSES)})])
    assert read_by_sdk(CHAT, answer)["choices"][0]["message"]["content"] == "Fine."


def test_a_messages_client_hears_the_name_that_it_asked_for_and_others_the_upstreams():
    assert [relayed(client, RESPONSES, whole(RESPONSES)).json()["model"] for client in (MESSAGES, CHAT)] == [
        "asked",
        "scripted",
    ]


@pytest.mark.parametrize(("client", "upstream"), DIRECTIONS)
def test_large_answers_and_events_are_translated_away_from_the_event_loop(client, upstream):
    words = ["Before ", "x" * (2 << 20), " after."]
    streamed = relayed(client, upstream, events(upstream, words=words))
    assert json.dumps(read_by_sdk(client, streamed)).count("".join(words)) == 1
    unstreamed = relayed(client, upstream, json.dumps(whole(upstream)).replace("Fine.", words[1]).encode())
    assert words[1].encode() in unstreamed.body
    assert min(streamed.sizes_apart) > len(words[1]) < min(unstreamed.sizes_apart)
