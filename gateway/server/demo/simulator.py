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
from enum import Enum, auto
from random import Random
from typing import Any

from aiohttp import ClientError, ClientSession, web

from gateway.server.demo.launch import KEPT_WARM, LARGE, SMALL, Model
from gateway.server.demo.provider import MISHAP_HEADER, Mishap, provider_application
from models_config.interfaces import Interface

OPENING_CONVERSATIONS = 28
OPENING_PAUSE_SECONDS = 0.15
PAUSE_SECONDS = 2
TRAFFIC_SECONDS = 3600
MAX_CONVERSATIONS = 30
POLL_SECONDS = 0.1
MISHAP_TURN = 2


class Habit(Enum):
    STEADY = auto()
    SLOW = auto()
    SLOW_AND_KEPT_WARM = auto()
    CHANGES_INSTRUCTIONS = auto()
    SENDS_NO_MARKER = auto()
    SHARES_A_MANUAL = auto()


HABITS: list[Habit | Mishap] = [*Habit, *Mishap, *[Habit.STEADY] * 6]
_SLOW: dict[object, Model] = {Habit.SLOW: SMALL, Habit.SLOW_AND_KEPT_WARM: KEPT_WARM}


async def converse(gateway: ClientSession, habit: Habit | Mishap, rng: Random, pause_seconds: float) -> None:
    """Plays a client. Some have the habits that cause misses."""

    def text(min_sentences: int, max_sentences: int) -> str:
        return f"This is simulated sentence number {rng.getrandbits(48)}. " * rng.randint(min_sentences, max_sentences)

    async def send(messages: list[dict[str, str]], headers: dict[str, str]) -> None:
        marker = {} if habit is Habit.SENDS_NO_MARKER else {"cache_control": {"type": "ephemeral"}}
        prompts: dict[Interface, dict[str, Any]] = {
            Interface.CHAT: {"messages": [{"role": "system", "content": instructions}, *messages]},
            Interface.RESPONSES: {"instructions": instructions, "input": messages, "store": False},
            Interface.MESSAGES: {"max_tokens": 256, "system": instructions, "messages": messages, **marker},
        }
        body = {"model": model.name, "stream": rng.random() < 0.5} | prompts[interface]
        async with gateway.post(interface.prefixed_route, json=body, headers=headers) as answer:
            await answer.read()

    needs_messages = habit in _SLOW or habit is Habit.SENDS_NO_MARKER
    interface = Interface.MESSAGES if needs_messages else rng.choice(Interface.conversational())
    if habit is Habit.SHARES_A_MANUAL:  # A run of questions on one document is too much for a single upstream.
        model, instructions = LARGE, text(180, 180)
        for _ in range(50):
            await send([{"role": "user", "content": text(1, 5)}], {})
        return
    model = _SLOW.get(habit) or (SMALL if rng.random() < 0.25 else LARGE)
    instructions, session, said = text(2000, 4000) if habit in _SLOW else text(150, 600), rng.randbytes(8).hex(), []
    for turn in range(rng.randint(4, 14)):
        if turn == MISHAP_TURN and habit is Habit.CHANGES_INSTRUCTIONS:
            instructions = text(150, 600)
        mishap = {MISHAP_HEADER: habit} if turn == MISHAP_TURN and isinstance(habit, Mishap) else {}
        said.append({"role": "user", "content": text(10, 100)})
        await send(said, {"X-Session-Id": session, **mishap})
        said.append({"role": "assistant", "content": text(5, 30)})
        await asyncio.sleep(SMALL.cache_seconds * 1.3 if habit in _SLOW else pause_seconds)


async def send_traffic(gateway: ClientSession, rng: Random) -> None:
    """Starts with a rush that fills the charts, and goes on with a trickle."""
    seats = asyncio.Semaphore(MAX_CONVERSATIONS)

    async def take_seat(habit: Habit | Mishap, pause_seconds: float) -> None:
        async with seats:
            with contextlib.suppress(ClientError, TimeoutError):
                await converse(gateway, habit, rng, pause_seconds)

    async with asyncio.TaskGroup() as conversations:
        for number in range(TRAFFIC_SECONDS // PAUSE_SECONDS):
            is_opening, habit = number < OPENING_CONVERSATIONS, HABITS[number % len(HABITS)]
            conversations.create_task(take_seat(habit, OPENING_PAUSE_SECONDS if is_opening else 1))
            await asyncio.sleep(OPENING_PAUSE_SECONDS if is_opening else PAUSE_SECONDS)


def welcome(url: str, key: str, data_dir: str) -> str:
    def curl(*texts: str) -> str:
        roles = ("system", "user", "assistant", "user")
        messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
        headers = ["-H", f"Authorization: Bearer {key}", "-H", "Content-Type: application/json"]
        body = json.dumps({"model": LARGE.name, "messages": messages})
        return shlex.join(["curl", "-i", url + Interface.CHAT.prefixed_route, *headers, "-d", body, "-w", r"\n"])

    system = "You are the guide to Warmgate, a gateway that keeps each conversation on its warm cache."
    return f"""
This is a demo. Its upstreams, clients and prices are simulated, and its data is removed when it stops.
Data folder: {data_dir}
Client key: {key}

A conversation's first turn misses the cache:

{curl(system, "Is my prompt cached?")}

Its second turn goes to the same upstream, and hits:

{curl(system, "Is my prompt cached?", "Not yet.", "And now?")}
"""


async def simulate(folder: str, listener: socket.socket) -> None:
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


async def _play_clients(folder: str, url: str, user_key: str, traffic_key: str) -> None:
    async with ClientSession(url, headers={"Authorization": f"Bearer {traffic_key}"}) as gateway:
        while True:
            with contextlib.suppress(ClientError):
                async with gateway.get("/health", raise_for_status=True):
                    break
            await asyncio.sleep(POLL_SECONDS)
        print(welcome(url, user_key, folder), flush=True)
        await send_traffic(gateway, Random())
    print("The simulated clients have stopped. The upstreams still answer.", flush=True)


if __name__ == "__main__":
    try:
        asyncio.run(simulate(sys.argv[1], socket.socket(fileno=int(sys.argv[2]))))
    finally:
        shutil.rmtree(sys.argv[1], ignore_errors=True)
