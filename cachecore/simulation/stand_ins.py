"""What lets the gateway's own router run on a trace: a Redis in memory."""

import math
from collections.abc import Callable
from itertools import islice
from typing import Any

from cachecore.store.link import Command

MAX_STORED_KEYS = 250_000


class MemoryLink:
    """The commands that the router sends to Redis. When it is full, it forgets the keys that were written first."""

    key_prefix = ""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._values: dict[Any, tuple[Any, float]] = {}  # Each value has its expiry.
        self._sweep_at_size = 0

    async def read(self, command: Command) -> Any:
        now, get, absent = self._clock(), self._values.get, (None, -math.inf)
        match command:
            case "GET", key:
                value, expires = get(key, absent)
                return value if expires > now else None
            case "MGET", *keys:
                return [value if expires > now else None for value, expires in (get(key, absent) for key in keys)]
        raise NotImplementedError(command[0])

    async def write(self, commands: list[Command]) -> bool:
        now, all_took_effect = self._clock(), True
        for command in commands:
            match command:
                case "SET", key, _, "NX", *_ if await self.read(("GET", key)) is not None:
                    all_took_effect = False
                case "DEL", key:
                    self._values.pop(key, None)
                case "SET", key, value, *_, "PX", int(milliseconds):
                    self._values.pop(key, None)
                    self._values[key] = value, now + milliseconds / 1000
                case _:
                    raise NotImplementedError(command[0])
        if len(self._values) > self._sweep_at_size:
            latest = islice(self._values.items(), max(len(self._values) - MAX_STORED_KEYS, 0), None)
            self._values = {key: stored for key, stored in latest if stored[1] > now}
            self._sweep_at_size = len(self._values) * 5 // 4 + 1000
        return all_took_effect
