"""Simulated clients. They hold real conversations through the gateway, and some have the habits that cause misses."""

import asyncio
import contextlib
import itertools
import time
from enum import Enum, auto
from random import Random
from typing import Any

from aiohttp import ClientError, ClientSession

from gateway.server.demo.launch import LARGE, SMALL
from gateway.server.demo.provider import MISHAP_HEADER, Mishap
from models_config.interfaces import Interface

OPENING_CONVERSATIONS = 26
OPENING_PAUSE_SECONDS = 0.15
PAUSE_SECONDS = 2
TRAFFIC_SECONDS = 3600
MAX_CONVERSATIONS = 30
MISHAP_TURN = 2


class Habit(Enum):
    STEADY = auto()
    SLOW = auto()
    CHANGES_INSTRUCTIONS = auto()
    SENDS_NO_MARKER = auto()
    IS_RATE_LIMITED = auto()
    IS_EVICTED = auto()
    SHARES_A_MANUAL = auto()


HABITS = [*Habit, *[Habit.STEADY] * 6]
_MISHAPS = {Habit.IS_RATE_LIMITED: Mishap.RATE_LIMIT, Habit.IS_EVICTED: Mishap.EVICTION}
_MANUAL = "A simulated manual that many conversations begin with. " * 150


class Conversation:
    def __init__(self, habit: Habit, rng: Random) -> None:
        self._habit = habit
        self._rng = rng
        self._id = rng.randbytes(8).hex()
        self._model = SMALL if habit is Habit.SLOW or rng.random() < 0.25 else LARGE
        self._interface = Interface.MESSAGES if habit is Habit.SENDS_NO_MARKER else rng.choice(list(Interface))
        self._instructions = self._new_text(150, 600)
        self._messages: list[dict[str, str]] = []

    async def hold(self, gateway: ClientSession, pause_seconds: float) -> None:
        if self._habit is Habit.SHARES_A_MANUAL:
            return await self._ask_about_manual(gateway)
        is_brief = self._habit in (Habit.SLOW, Habit.SENDS_NO_MARKER)
        for turn in range(2 if is_brief else self._rng.randint(4, 14)):
            headers = {"X-Session-Id": self._id}
            if turn == MISHAP_TURN and self._habit in _MISHAPS:
                headers[MISHAP_HEADER] = _MISHAPS[self._habit]
            if turn == MISHAP_TURN and self._habit is Habit.CHANGES_INSTRUCTIONS:
                self._instructions = self._new_text(150, 600)
            self._messages.append({"role": "user", "content": self._new_text(10, 100)})
            await self._send(gateway, headers)
            self._messages.append({"role": "assistant", "content": self._new_text(5, 30)})
            await asyncio.sleep(SMALL.cache_seconds + 0.5 if self._habit is Habit.SLOW else pause_seconds)
        return None

    async def _ask_about_manual(self, gateway: ClientSession) -> None:
        """A run of questions on one document, which is too much for a single upstream."""
        self._model, self._instructions = LARGE, f"{self._id} {_MANUAL}"
        for _ in range(50):
            self._messages = [{"role": "user", "content": self._new_text(1, 5)}]
            await self._send(gateway, {})

    async def _send(self, gateway: ClientSession, headers: dict[str, str]) -> None:
        body = {"model": self._model.name, "stream": self._rng.random() < 0.5} | self._prompt()
        async with gateway.post(self._interface.prefixed_route, json=body, headers=headers) as answer:
            await answer.read()

    def _prompt(self) -> dict[str, Any]:
        if self._interface is Interface.CHAT:
            return {"messages": [{"role": "system", "content": self._instructions}, *self._messages]}
        if self._interface is Interface.RESPONSES:
            return {"instructions": self._instructions, "input": self._messages}
        marker = {} if self._habit is Habit.SENDS_NO_MARKER else {"cache_control": {"type": "ephemeral"}}
        return {"max_tokens": 256, "system": self._instructions, "messages": self._messages} | marker

    def _new_text(self, min_sentences: int, max_sentences: int) -> str:
        sentence = f"This is simulated sentence number {self._rng.getrandbits(48)}. "
        return sentence * self._rng.randint(min_sentences, max_sentences)


async def send_traffic(gateway: ClientSession, rng: Random) -> None:
    """Starts with a rush that fills the charts, and goes on with a trickle."""
    until = time.monotonic() + TRAFFIC_SECONDS
    seats = asyncio.Semaphore(MAX_CONVERSATIONS)

    async def converse(habit: Habit, pause_seconds: float) -> None:
        with contextlib.suppress(ClientError, TimeoutError):
            await Conversation(habit, rng).hold(gateway, pause_seconds)
        seats.release()

    async with asyncio.TaskGroup() as conversations:
        for number, habit in enumerate(itertools.cycle(HABITS)):
            if time.monotonic() > until:
                break
            is_opening = number < OPENING_CONVERSATIONS
            await seats.acquire()
            conversations.create_task(converse(habit, OPENING_PAUSE_SECONDS if is_opening else 1))
            await asyncio.sleep(OPENING_PAUSE_SECONDS if is_opening else PAUSE_SECONDS)
