"""What the demo prints once it serves."""

import json
import shlex
from pathlib import Path

from gateway.server.demo.configuration import LARGE
from models_config.interfaces import Interface

_FIRST_TURN = [
    {
        "role": "system",
        "content": "You are the guide to Warmgate, a gateway that keeps each conversation on its warm cache.",
    },
    {"role": "user", "content": "Is my prompt cached?"},
]
_SECOND_TURN = [*_FIRST_TURN, {"role": "assistant", "content": "Not yet."}, {"role": "user", "content": "And now?"}]


def welcome(url: str, key: str, data_dir: Path) -> str:
    return f"""
This is a demo. Its upstreams, clients and prices are simulated, and its data is removed when it stops.
Data folder: {data_dir}
Client key: {key}

A conversation's first turn misses the cache:

{_curl(url, key, _FIRST_TURN)}

Its second turn goes to the same upstream, and hits:

{_curl(url, key, _SECOND_TURN)}
"""


def _curl(url: str, key: str, messages: list[dict[str, str]]) -> str:
    headers = ["-H", f"Authorization: Bearer {key}", "-H", "Content-Type: application/json"]
    body = json.dumps({"model": LARGE.name, "messages": messages})
    return shlex.join(["curl", "-i", url + Interface.CHAT.prefixed_route, *headers, "-d", body, "-w", r"\n"])
