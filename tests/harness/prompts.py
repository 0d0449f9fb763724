"""A request's prompt as a provider's cache sees it. This shares no code with the gateway, so it can judge it.

A token is four bytes.
"""

import hashlib
import json
from typing import NamedTuple

from tests.harness.samples import MESSAGES

BYTES_PER_TOKEN = 4
TOKEN_INTERVAL = 128
MESSAGES_LIFETIMES = {"5m": 300, "1h": 3600}
OPENAI_LIFETIME = 600
# These settings split OpenAI's cache from the first token on.
OPENAI_SETTINGS = ("prompt_cache_key", "parallel_tool_calls", "service_tier", "text", "reasoning", "response_format")
OPENAI_SETTINGS += ("reasoning_effort", "verbosity")


class Prefix(NamedTuple):
    """A place at which a cached prefix can end."""

    digest: bytes
    tokens: int
    lifetime: int | None  # The seconds for which the request asks to cache it. None means that it is not written.


def prefixes(interface, body):
    """The places in the prompt, shortest first. The last one is the whole prompt."""
    return _block_ends(body) if interface is MESSAGES else _token_intervals(body)


def _block_ends(body):
    """Anthropic matches only at the end of a block, and writes only at a marker."""
    effort = (body.get("output_config") or {}).get("effort")
    sections = [
        (body.get("model"), [("tool", tool) for tool in body.get("tools", [])]),
        (body.get("speed"), [("system", block) for block in _blocks(body.get("system", []))]),
        (
            [body.get("tool_choice"), body.get("thinking"), effort],
            [(message["role"], block) for message in body["messages"] for block in _blocks(message["content"])],
        ),
    ]
    digest, size, found = hashlib.sha256(), 0, []
    for settings, blocks in sections:
        digest.update(json.dumps(settings).encode())  # A changed setting splits the cache from its section on.
        for role, block in blocks:
            data = f"{role}:{_text(block)}\n".encode()
            digest.update(data)
            size += len(data)
            found.append(Prefix(digest.digest(), size // BYTES_PER_TOKEN, _lifetime(block)))
    if found[-1].lifetime is None:
        found[-1] = found[-1]._replace(lifetime=_lifetime(body))
    return found


def _token_intervals(body):
    """OpenAI's models before GPT-5.6, Azure and most engines match by token, wherever a message ends."""
    items = body.get("messages") or body.get("input") or []
    items = [{"role": "user", "content": items}] if isinstance(items, str) else items
    lines = [*map(_text, body.get("tools", [])), body.get("instructions") or ""]
    for item in items:
        rest = {name: value for name, value in item.items() if name not in ("role", "content", "type")}
        lines.append(f"{item.get('role')}:{''.join(map(_text, _blocks(item.get('content') or [])))}{rest or ''}")
    data, step = "\n".join(lines).encode(), TOKEN_INTERVAL * BYTES_PER_TOKEN
    digest = hashlib.sha256(json.dumps([body.get(name) for name in ("model", *OPENAI_SETTINGS)]).encode())
    found = []
    for start in range(0, len(data), step):
        piece = data[start : start + step]
        digest.update(piece)
        lifetime = OPENAI_LIFETIME if len(piece) == step else None
        found.append(Prefix(digest.digest(), (start + len(piece)) // BYTES_PER_TOKEN, lifetime))
    return found


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _text(block):
    if isinstance(block.get("text"), str):
        return block["text"]
    return json.dumps({name: value for name, value in block.items() if name != "cache_control"})


def _lifetime(holder):
    marker = holder.get("cache_control")
    return MESSAGES_LIFETIMES[marker.get("ttl", "5m")] if marker else None
