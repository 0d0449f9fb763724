"""What holds for any conversation, any answer and any bad input. The cases are seeded."""

import copy
import json
import random
import re

import pytest

from gateway.interfaces.errors import ProxyError
from gateway.translation.bodies import Task, translate
from models_config.interfaces import Operation
from tests.harness.samples import CHAT, MARKER, MESSAGES, RESPONSES, block, conversation, sse, usage, whole
from tests.translation.steps import (
    DIRECTIONS,
    IMAGE,
    assistant,
    chat_call,
    chat_result,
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

WORDS = ("tide", "Køge", '"', "\\", "\n", "\u2028", "🌊", "data: ", " ")
JUNK = (None, True, -1, 1.5, 10**30, "", "x", "data:", [], [None], ["x"], [{}], {}, {"type": []}, {"type": "text"})
PICTURES = {
    CHAT: {"type": "image_url", "image_url": {"url": IMAGE}},
    MESSAGES: {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "aW1hZ2U="}},
    RESPONSES: {"type": "input_image", "image_url": IMAGE},
}


def words(rng):
    return "a" + "".join(rng.choices(WORDS, k=rng.randrange(6)))


def exchange(rng, client):
    """What one turn adds to a conversation: the model's answer, and what the client sends after it."""
    text, arguments = rng.choice(["", words(rng)]), {"pier": words(rng)}
    ids = rng.sample(["c1", "functions.tide:0", "x" * 70], rng.randrange(3))
    thought = {"type": "thinking", "thinking": words(rng), "signature": rng.choice(["c2ln", "warmgate:encrypted:x"])}
    thoughts = rng.choice([[], [thought]])
    part = {"type": "input_text" if client is RESPONSES else "text", "text": words(rng)}
    said = [user(rng.choice([words(rng), [part], [part, PICTURES[client]]]))] if not ids or rng.random() < 0.3 else []
    said += rng.choice([[], [{"role": "system", "content": words(rng)}]])
    if client is CHAT:
        calls = [chat_call(each, json.dumps(arguments)) for each in ids]
        return [assistant(text, tool_calls=calls, thinking_blocks=thoughts), *map(chat_result, ids), *said]
    if client is MESSAGES:
        results = [result(each, rng.choice(["", [block("Low."), PICTURES[client]]])) for each in ids]
        return [assistant([*thoughts, block(text), *(use(each, **arguments) for each in ids)]), user(results), *said]
    items = [{"type": "reasoning", "summary": [], "encrypted_content": "warmgate:signed:x"} for _ in thoughts]
    calls = [{"type": "function_call", "call_id": each, "name": "tide", "arguments": "{}"} for each in ids]
    results = [{"type": "function_call_output", "call_id": each, "output": words(rng)} for each in ids]
    return [*items, assistant(text), *calls, *results, *said]


def rendered(body):
    """The prompt in the order in which a provider reads it. Neighbours with one role are read as one."""
    pieces = [json.dumps(body.get(name)) for name in ("tools", "system")]
    for turn in body.get("messages") or body["input"]:
        content = turn.get("content")
        parts = content if isinstance(content, list) else (content or "").split("\n\n")
        rest = {name: value for name, value in turn.items() if name != "content"}
        pieces += (json.dumps([rest, part]) for part in parts)
    return pieces


@pytest.mark.parametrize(("client", "upstream"), DIRECTIONS)
def test_a_longer_conversation_is_valid_and_has_the_same_beginning(client, upstream):
    for seed in range(60):
        rng, body, before = random.Random(seed), conversation(client, tools=[tool(client)]), []
        model = rng.choice(["claude-sonnet-4-5", "claude-opus-5"] if upstream is MESSAGES else ["gpt-5.5", "gpt-5.6"])
        body |= {"reasoning_effort": "low"} if client is CHAT else {}
        for _ in range(6):
            body[client.node_order[-1]] += exchange(rng, client)
            now = rendered(sent(client, upstream, body, model, provider="openai"))
            assert (now[: len(before)], len(now) > len(before)) == (before, True), seed
            before = now


def cut(rng, text):
    ends = sorted(rng.choices(range(len(text) + 1), k=rng.randrange(1 + len(text) // 3)))
    return [text[start:end] for start, end in zip([0, *ends], [*ends, len(text)], strict=True)]


def answers(rng, upstream):
    """One answer, whole and as a stream."""
    thought, text = rng.choice(["", words(rng)]), words(rng)
    calls = {f"c{n}": rng.choice([{}, {"pier": words(rng)}]) for n in range(rng.randrange(3))}
    texts = {name: json.dumps(given, separators=",:", ensure_ascii=False) for name, given in calls.items()}
    final = whole(upstream, usage(upstream, 900, 600), text, model="m")
    if upstream is CHAT:
        listed = [chat_call(*each) for each in texts.items()]
        final["choices"][0]["message"] |= {"reasoning_content": thought, "tool_calls": listed}
        deltas = [
            {name: each}
            for name, all_ in (("reasoning_content", thought), ("content", text))
            for each in cut(rng, all_)
        ]
        for index, (name, arguments) in enumerate(texts.items()):
            deltas.append({"tool_calls": [chat_call(name, "") | {"index": index}]})
            deltas += (
                {"tool_calls": [{"index": index, "function": {"arguments": each}}]} for each in cut(rng, arguments)
            )
        return final, chat_stream(*deltas, counts=final["usage"])
    if upstream is MESSAGES:
        thinking = [{"type": "thinking", "thinking": thought, "signature": "c2ln"}]
        final["content"] = [*thinking, *final["content"], *(use(name, **given) for name, given in calls.items())]
        stream = [{"type": "message_start", "message": final | {"content": [], "stop_reason": None}}]
        for index, each in enumerate(final["content"]):
            fields = {name: each[name] for name in ("thinking", "text", "signature") if name in each}
            empty = each | (dict.fromkeys(fields, "") or {"input": {}})
            stream.append({"type": "content_block_start", "index": index, "content_block": empty})
            for name, value in (fields or {"partial_json": texts[each["id"]]}).items():
                for part in [value] if name == "signature" else cut(rng, value):
                    stream.append({"type": "content_block_delta", "index": index, "delta": {name: part}})
            stream.append({"type": "content_block_stop", "index": index})
        stream += [{"type": "message_delta", "delta": {"stop_reason": "end_turn"}}, {"type": "message_stop"}]
        return final, map(sse, stream)
    reasoning = {"type": "reasoning", "summary": [{"type": "summary_text", "text": thought}], "encrypted_content": "x"}
    items = [{"type": "function_call", "call_id": at, "name": "tide", "arguments": each} for at, each in texts.items()]
    final["output"] = [reasoning, *final["output"], *items]
    kinds = [("reasoning_summary_text", thought), ("output_text", text)]
    kinds += (("function_call_arguments", each) for each in texts.values())
    steps = [("created", {"response": final | {"output": []}})]
    for index, (item, (kind, value)) in enumerate(zip(final["output"], kinds, strict=True)):
        steps.append(("output_item.added", {"output_index": index, "item": item | {"arguments": ""}}))
        steps += ((f"{kind}.delta", {"output_index": index, "delta": each}) for each in cut(rng, value))
        steps.append(("output_item.done", {"output_index": index, "item": item}))
    return final, (
        sse({"type": f"response.{kind}", **rest}) for kind, rest in [*steps, ("completed", {"response": final})]
    )


def comparable(value):
    """Without what differs between any two answers, and what the SDKs' stream helpers add."""
    if isinstance(value, list):
        return list(map(comparable, value))
    if not isinstance(value, dict):
        return re.sub(r"[0-9a-f]{24,}", "", value) if isinstance(value, str) else value
    added = ("created", "created_at", "index", "logprobs")
    return {name: comparable(each) for name, each in value.items() if name not in added and each not in (None, "")}


@pytest.mark.parametrize(("client", "upstream"), DIRECTIONS)
def test_a_stream_cut_at_any_bytes_gives_the_unstreamed_answer(client, upstream):
    for seed in range(25):
        rng = random.Random(seed)
        final, events = answers(rng, upstream)
        events = [event.replace(b"\n", b"\r\n") if seed % 3 == 1 else event for event in events]
        chunks = cut(rng, b"".join(events)) if seed % 3 else events
        expected = comparable(relayed(client, upstream, final).json())
        assert comparable(read_by_sdk(client, relayed(client, upstream, chunks))) == expected, seed
        assert comparable(relayed(client, upstream, chunks, stream=False).json()) == expected, seed


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def spoiled(rng, document):
    document = copy.deepcopy(document)
    holder, key = rng.choice(list(places(document)))
    holder[key] = copy.deepcopy(rng.choice(JUNK))
    if rng.random() < 0.2:
        del holder[key]
    return document


SETTINGS = {
    CHAT: {
        "response_format": {"type": "json_schema", "json_schema": {"schema": {"properties": {"a": {"anyOf": [{}]}}}}},
        "tool_choice": {"type": "function", "function": {"name": "tide"}},
        "thinking": {"type": "enabled", "budget_tokens": 2000},
    },
    MESSAGES: {
        "output_config": {"effort": "low", "format": {"schema": {"required": ["a"], "properties": {"a": {}}}}},
        "tool_choice": {"type": "tool", "name": "tide"},
        "thinking": {"type": "enabled", "budget_tokens": 2000},
    },
    RESPONSES: {"text": {"format": {"type": "json_schema", "schema": {"items": {}}}}, "reasoning": {"effort": "low"}},
}


@pytest.mark.parametrize(("client", "upstream"), [*DIRECTIONS, *((each, each) for each in SETTINGS)])
def test_bad_input_is_translated_or_refused_with_its_place(client, upstream):
    rng, refused = random.Random(1), []
    for _ in range(600):
        body = conversation(client, tools=[tool(client, strict=True)], **SETTINGS[client], **MARKER)
        body[client.node_order[-1]] += exchange(rng, client)
        try:
            json.loads(translated(client, upstream, spoiled(rng, body), cache_ttl="1h").body.data)
        except ProxyError as error:
            refused.append(error)
    assert [
        each for each in refused if each.status != 400 or not re.search(r"['`][a-z_]+[\w.\[\]]*['`]", each.message)
    ] == []
    assert (len(refused) > 100) == (client is not upstream)


@pytest.mark.parametrize(("client", "upstream"), DIRECTIONS)
def test_a_spoiled_answer_is_translated_or_becomes_an_error(client, upstream):
    rng = random.Random(2)
    statuses = {relayed(client, upstream, spoiled(rng, answers(rng, upstream)[0])).status for _ in range(150)}
    assert statuses == {200, 502}


@pytest.mark.parametrize(
    ("client", "upstream", "fields", "place"),
    [
        (CHAT, MESSAGES, {"n": 2}, "'n'"),
        (CHAT, MESSAGES, {"logit_bias": {"1": 5}}, "'logit_bias'"),
        (CHAT, MESSAGES, {"response_format": {"type": "json_object"}}, "'response_format'"),
        (CHAT, MESSAGES, {"messages": [user([{"type": "input_audio"}])]}, "'messages[0].content[0].type'"),
        (CHAT, MESSAGES, {"messages": [user("Hi"), {"role": "tool"}]}, "'messages[1].tool_call_id'"),
        (CHAT, MESSAGES, {"messages": []}, "'messages'"),
        (CHAT, RESPONSES, {"stop": "x"}, "'stop'"),
        (CHAT, RESPONSES, {"web_search_options": {}}, "'web_search_options'"),
        (MESSAGES, RESPONSES, {"stop_sequences": ["x"]}, "'stop_sequences'"),
        (MESSAGES, CHAT, {"max_tokens": 0}, "'max_tokens'"),
        (MESSAGES, CHAT, {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "'tools[0]'"),
        (MESSAGES, CHAT, {"inference_geo": "us"}, "'inference_geo'"),
        (RESPONSES, CHAT, {"previous_response_id": "resp_1"}, "Stored state is not translated"),
        (RESPONSES, CHAT, {"input": [user("Hi"), {"id": "msg_1"}]}, "'input[1]'"),
        (RESPONSES, MESSAGES, {"tool_choice": {"type": "web_search"}}, "'tool_choice'"),
    ],
)
def test_what_would_change_the_answer_is_refused_by_name(client, upstream, fields, place):
    with pytest.raises(ProxyError, match=re.escape(place)) as refusal:
        translated(client, upstream, conversation(client) | fields)
    assert refusal.value.status == 400


def test_compaction_is_not_translated():
    with pytest.raises(ProxyError, match=r"/responses/compact.*Stored state is not translated"):
        translate(b'{"input": "Hi"}', Task(Operation.COMPACT, CHAT, "m"))
