"""Small requests and answers in each interface's form."""

import json
import uuid

from models_config.interfaces import Interface

CHAT, RESPONSES, MESSAGES = Interface.CHAT, Interface.RESPONSES, Interface.MESSAGES
EMBEDDINGS = Interface.EMBEDDINGS
MARKER = {"cache_control": {"type": "ephemeral"}}


def block(text, **more):
    return {"type": "text", "text": text, **more}


def prose(tokens, subject="kelp"):
    """Text of so many four-byte tokens, which differs from its first word on for another subject."""
    return "".join(f"{subject} note {number}. " for number in range(tokens // 2 + 1))[: 4 * tokens]


def conversation(interface, turns=1, subject="kelp", system="Answer in one line.", **more):
    """The body of a conversation's request number `turns`, without a model."""
    if interface is EMBEDDINGS:
        return {"input": f"Line {turns} about {subject}.", **more}
    said = [
        {"role": ("user", "assistant")[n % 2], "content": f"Line {n} about {subject}."} for n in range(2 * turns - 1)
    ]
    if interface is CHAT:
        return {"messages": [{"role": "system", "content": system}, *said], **more}
    if interface is MESSAGES:
        return {"system": system, "messages": said, "max_tokens": 32, **more}
    return {"instructions": system, "input": said, **more}


def usage(interface, total=100, cached=0, output=7):
    if interface is EMBEDDINGS:
        return {"prompt_tokens": total, "total_tokens": total}
    if interface is MESSAGES:
        return {"input_tokens": total - cached, "cache_read_input_tokens": cached, "output_tokens": output}
    ins, outs = ("prompt_tokens", "completion_tokens") if interface is CHAT else ("input_tokens", "output_tokens")
    return {ins: total, f"{ins}_details": {"cached_tokens": cached}, outs: output, "total_tokens": total + output}


def whole(interface, counts=None, text="Fine.", **more):
    tag = uuid.uuid4().hex
    common = {"model": "scripted", "usage": counts or usage(interface)}
    if interface is CHAT:
        choices = [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}]
        own = {"id": f"chatcmpl-{tag}", "object": "chat.completion", "created": 0, "choices": choices}
    elif interface is EMBEDDINGS:
        own = {"object": "list", "data": [{"object": "embedding", "index": 0, "embedding": [0.5]}]}
    elif interface is MESSAGES:
        own = {"id": f"msg_{tag}", "type": "message", "role": "assistant", "content": [block(text)]}
        own["stop_reason"] = "end_turn"
    else:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        item = {"type": "message", "id": f"msg_{tag}", "role": "assistant", "status": "completed", "content": content}
        own = {"id": f"resp_{tag}", "object": "response", "created_at": 0, "status": "completed", "output": [item]}
    return own | common | more


def sse(data, named=True):
    name = f"event: {data['type']}\n" if named else ""
    return f"{name}data: {json.dumps(data, ensure_ascii=False)}\n\n".encode()


def events(interface, counts=None, words=("Fi", "ne."), **more):
    """A stream, as a list of events."""
    final = whole(interface, counts, "".join(words), **more)
    return {CHAT: _chat_events, MESSAGES: _message_events, RESPONSES: _response_events}[interface](final, words)


def _chat_events(final, words):
    def chunk(**fields):
        return sse({"id": final["id"], "object": "chat.completion.chunk", "created": 0, "model": "m", **fields}, False)

    deltas = [{"role": "assistant", "content": ""}, *({"content": word} for word in words)]
    return [
        *(chunk(choices=[{"index": 0, "delta": delta, "finish_reason": None}]) for delta in deltas),
        chunk(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}]),
        chunk(choices=[], usage=final["usage"]),
        b"data: [DONE]\n\n",
    ]


def _message_events(final, words):
    start = final | {"content": [], "stop_reason": None, "usage": final["usage"] | {"output_tokens": 1}}
    ending = {"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": final["usage"]["output_tokens"]}}
    return [
        sse({"type": "message_start", "message": start}),
        sse({"type": "content_block_start", "index": 0, "content_block": block("")}),
        *(sse({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": w}}) for w in words),
        sse({"type": "content_block_stop", "index": 0}),
        sse({"type": "message_delta", **ending}),
        sse({"type": "message_stop"}),
    ]


def _response_events(final, words):
    last = final["output"][-1]
    place = {"item_id": last["id"], "output_index": 0, "content_index": 0}
    steps = [
        ("created", {"response": final | {"status": "in_progress", "output": [], "usage": None}}),
        ("output_item.added", {"output_index": 0, "item": {**last, "content": [], "encrypted_content": None}}),
        ("content_part.added", place | {"part": {"type": "output_text", "text": "", "annotations": []}}),
        *(("output_text.delta", place | {"delta": word, "logprobs": []}) for word in words),
        *(("output_item.done", {"output_index": n, "item": item}) for n, item in enumerate(final["output"])),
        ("completed", {"response": final}),
    ]
    return [sse({"type": f"response.{kind}", "sequence_number": n, **rest}) for n, (kind, rest) in enumerate(steps)]
