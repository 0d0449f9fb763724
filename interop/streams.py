"""Whole answers as event streams, with the tool calls and reasoning that the tests' samples leave out."""

import json

from tests.harness.samples import CHAT, MESSAGES, RESPONSES, sse


def as_events(interface, answer):
    return list({CHAT: _chat, MESSAGES: _messages, RESPONSES: _responses}[interface](answer))


def _chat(answer):
    (choice,) = answer["choices"]
    delta = dict(choice["message"])
    if "tool_calls" in delta:
        delta["tool_calls"] = [{"index": index, **call} for index, call in enumerate(delta["tool_calls"])]
    chunk = answer | {"object": "chat.completion.chunk", "usage": None}
    yield sse(chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}, False)
    yield sse(chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}, False)
    yield sse(chunk | {"choices": [], "usage": answer["usage"]}, False)
    yield b"data: [DONE]\n\n"


def _messages(answer):
    yield sse({"type": "message_start", "message": answer | {"content": [], "stop_reason": None}})
    for index, block in enumerate(answer["content"]):
        if block["type"] == "tool_use":
            empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        else:
            empty = {name: "" for name in block if name != "type"}
            deltas = [{"type": f"{name}_delta", name: block[name]} for name in empty]
        yield sse({"type": "content_block_start", "index": index, "content_block": block | empty})
        for delta in deltas:
            yield sse({"type": "content_block_delta", "index": index, "delta": delta})
        yield sse({"type": "content_block_stop", "index": index})
    yield sse({"type": "message_delta", "delta": {"stop_reason": answer["stop_reason"]}, "usage": answer["usage"]})
    yield sse({"type": "message_stop"})


def _responses(answer):
    steps = [("created", {"response": answer | {"status": "in_progress", "output": [], "usage": None}})]
    for index, item in enumerate(answer["output"]):
        steps += [(f"output_item.{stage}", {"output_index": index, "item": item}) for stage in ("added", "done")]
    steps.append(("completed", {"response": answer}))
    for number, (kind, fields) in enumerate(steps):
        yield sse({"type": f"response.{kind}", "sequence_number": number, **fields})
