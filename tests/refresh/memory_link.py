class MemoryLink:
    """The commands that the stores send to Redis, on a clock that a test moves."""

    def __init__(self, clock):
        self._clock, self._values = clock, {}

    async def read(self, command):
        stored = (self._values.get(key, (None, 0)) for key in command[1:])
        values = [value if expires > self._clock() else None for value, expires in stored]
        return values if command[0] == "MGET" else values[0]

    async def write(self, commands):
        all_took_effect = True
        for command in commands:
            match command:
                case "SET", key, _, "NX", *_ if await self.read(("GET", key)) is not None:
                    all_took_effect = False
                case "SET", key, value, *_, "PX", milliseconds:
                    self._values[key] = value, self._clock() + milliseconds / 1000
                case "DEL", key:
                    self._values.pop(key, None)
                case _:
                    raise NotImplementedError(command[0])
        return all_took_effect
