"""The process that plays the upstreams and the clients. It ends, and removes the demo's data folder, when standard
input closes, which it does however the parent ends.

Usage: python -m gateway.server.demo.simulator FOLDER LISTENER_FD, with the gateway's URL and two keys as one line of
input.
"""

import asyncio
import contextlib
import json
import shlex
import shutil
import socket
import sys
from pathlib import Path
from random import Random

from aiohttp import ClientError, ClientSession, web

from gateway.server.demo.clients import send_traffic
from gateway.server.demo.launch import LARGE
from gateway.server.demo.provider import provider_application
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


POLL_SECONDS = 0.1


async def simulate(folder: Path, listener: socket.socket) -> None:
    if not (line := await asyncio.to_thread(sys.stdin.readline)):
        return
    runner = web.AppRunner(provider_application(), access_log=None, shutdown_timeout=POLL_SECONDS)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    async with asyncio.TaskGroup() as tasks:
        clients = tasks.create_task(_play_clients(folder, *line.split()))
        await asyncio.to_thread(sys.stdin.read)
        clients.cancel()
    await runner.cleanup()


async def _play_clients(folder: Path, url: str, user_key: str, traffic_key: str) -> None:
    async with ClientSession(url, headers={"Authorization": f"Bearer {traffic_key}"}) as gateway:
        while not await _is_serving(gateway):  # noqa: ASYNC110
            await asyncio.sleep(POLL_SECONDS)
        print(welcome(url, user_key, folder), flush=True)
        await send_traffic(gateway, Random())
    print("The simulated clients have stopped. The upstreams still answer.", flush=True)


async def _is_serving(gateway: ClientSession) -> bool:
    with contextlib.suppress(ClientError):
        async with gateway.get("/health") as answer:
            return answer.ok
    return False


if __name__ == "__main__":
    try:
        asyncio.run(simulate(Path(sys.argv[1]), socket.socket(fileno=int(sys.argv[2]))))
    finally:
        shutil.rmtree(sys.argv[1], ignore_errors=True)
