"""The process that plays the upstreams and the clients. It ends, and removes the demo's data folder, when standard
input closes, which it does however the parent ends.

Usage: python -m gateway.server.demo.simulator FOLDER LISTENER_FD, with the gateway's URL and two keys as one line of
input.
"""

import asyncio
import contextlib
import shutil
import socket
import sys
from pathlib import Path
from random import Random

from aiohttp import ClientError, ClientSession, web

from gateway.server.demo.clients import send_traffic
from gateway.server.demo.provider import provider_application
from gateway.server.demo.welcome import welcome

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
