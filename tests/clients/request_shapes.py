"""Successive requests of one conversation, in the shapes that real clients send. The words are our own."""

import itertools

from tests.harness.samples import MARKER, block

SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}


def claude_code(subject="kelp"):
    """It moves its marker, respells a message that lost it, and inserts the tools that it finds."""
    shell, search = ({"name": name, "input_schema": SCHEMA} for name in ("Bash", "ToolSearch"))
    found = {"name": "Fetch", "input_schema": SCHEMA, "defer_loading": True}
    system = [block(f"x-anthropic-billing-header: cc_version=2.1.0.{subject};"), block("You write code.", **MARKER)]
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "c2lnbmVk"}
    calls = [{"type": "tool_use", "id": f"toolu_{n}", "name": "Bash", "input": {"command": "ls"}} for n in range(12)]
    results = [{"type": "tool_result", "tool_use_id": call["id"], "content": "notes.txt"} for call in calls]
    searching = {"type": "tool_use", "id": "toolu_s", "name": "ToolSearch", "input": {"command": "fetch"}}
    reference = {"type": "tool_reference", "tool_name": "Fetch"}
    messages = [
        {"role": "user", "content": [block("Today is Monday."), block(f"Count the {subject}.")]},
        {"role": "system", "content": "There are no skills.", "output_config": {"effort": "high"}},
        {"role": "assistant", "content": [thinking, *calls]},
        {"role": "user", "content": results},
        {"role": "assistant", "content": [block("Twelve.")]},
        {"role": "system", "content": [], "output_config": {"effort": "low"}},
        {"role": "user", "content": "Find a tool."},
        {"role": "assistant", "content": [searching]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "toolu_s", "content": [reference]}]},
    ]
    for length, tools in (
        (2, [shell, search]),
        (4, [shell, search]),
        (7, [shell, search]),
        (9, [shell, found, search]),
    ):
        *earlier, newest = messages[:length]
        *blocks, last = [block(newest["content"])] if isinstance(newest["content"], str) else newest["content"]
        marked = newest | {"content": [*blocks, last | MARKER]}
        yield {"tools": tools, "system": system, "messages": [*earlier, marked], "max_tokens": 32}


def codex(subject="kelp"):
    """It has neither `tools` nor `instructions`, and it may give old items new ids and new turn metadata."""

    def message(role, text, kind="input_text"):
        return {"type": "message", "role": role, "content": [{"type": kind, "text": text}]}

    items = [
        {"type": "additional_tools", "role": "developer", "tools": [{"type": "custom", "name": "exec"}]},
        message("developer", "You write code."),
        message("user", f"Count the {subject}."),
        {"type": "reasoning", "summary": [], "content": None, "encrypted_content": "c2VhbGVk"},
        {"type": "custom_tool_call", "call_id": "call_1", "name": "exec", "input": "ls", "status": "completed"},
        {"type": "custom_tool_call_output", "call_id": "call_1", "output": [{"type": "input_text", "text": "12"}]},
        message("assistant", "Twelve.", "output_text"),
        message("user", "Again."),
        {"type": "compaction_trigger"},
    ]
    ids = (f"msg_{subject}_{number}" for number in itertools.count())
    for length in (3, 6, 8, 9):
        metadata = {"internal_chat_message_metadata_passthrough": {"turn_id": f"{subject}-{length}"}}
        yield {"input": [item | metadata | {"id": next(ids)} for item in items[:length]], "store": False}


def agents_sdk_on_responses(subject="kelp"):
    """Its items have no `type` where that is optional. Saved history comes back with nulls."""
    tools = [{"type": "function", "name": "count", "parameters": SCHEMA, "strict": True}]
    answer = {"type": "output_text", "text": "Twelve.", "annotations": []}
    items = [
        {"role": "user", "content": f"Count the {subject}."},
        {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "count", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "call_1", "output": "12"},
        {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [answer]},
        {"role": "user", "content": "Again."},
    ]
    for length, nulls in ((1, {}), (3, {}), (5, {"namespace": None, "phase": None})):
        yield {"tools": tools, "instructions": "You count.", "input": [item | nulls for item in items[:length]]}


def agents_sdk_on_chat(subject="kelp"):
    tools = [{"type": "function", "function": {"name": "count", "parameters": SCHEMA, "strict": True}}]
    call = {"id": "call_1", "type": "function", "function": {"name": "count", "arguments": "{}"}}
    messages = [
        {"role": "system", "content": "You count."},
        {"role": "user", "content": f"Count the {subject}."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": "12"},
        {"role": "assistant", "content": "Twelve."},
        {"role": "user", "content": "Again."},
    ]
    for length in (2, 4, 6):
        yield {"tools": tools, "messages": messages[:length]}
