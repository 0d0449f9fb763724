"""What lets the gateway's own router run without Redis. They keep objects, since encoding would double its time."""

from collections.abc import Callable, Sequence

from cachecore.routing.entries import Entry, History, Match, Session
from cachecore.routing.request import Request
from cachecore.simulation.provider import PromptCache
from cachecore.store.entries import EntryStore
from cachecore.store.locks import LOCK_SECONDS, Holder, Locks, Writer


class MemoryStore(EntryStore):
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock, self._stored = clock, PromptCache()

    async def look_up(self, request: Request, suffices: Callable[[Match], bool]) -> History:
        keys, now, stored = request.prompt.keys, self._clock(), self._stored
        positions = range(len(keys) - 1, -1, -1)
        hashes = keys.hashes_downwards(positions) if keys else []
        matches = [
            Match(at, keys.sizes[at], found[1], digest)
            for at, digest, found in zip(positions, hashes, map(stored.get, hashes), strict=True)
            if found and found[0] > now
        ]
        if inner := [each for each in request.prompt.inner if stored.longest([each.hash], now)]:
            matches += (Match(each.position, each.size, stored[each.hash][1], each.hash, each.offset) for each in inner)
            matches.sort(key=lambda match: -match.size)
        return History(matches)

    async def read(self, hashes: list[str]) -> list[Entry | None]:
        now = self._clock()
        return [found[1] if found and found[0] > now else None for found in map(self._stored.get, hashes)]

    async def write(self, values: Sequence[tuple[str, Entry | Session, float]]) -> None:
        self._stored.sweep(now := self._clock())
        self._stored.update({digest: (now + seconds, value) for digest, value, seconds in values})


class MemoryLocks(Locks):
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock, self._held = clock, PromptCache()

    async def acquire(self, names: Sequence[str], writer: Writer) -> Holder | None:
        if holders := await self.holders(names):
            return holders[-1]
        self._held.keep(names, self._clock(), LOCK_SECONDS, writer)
        return None

    async def holders(self, names: Sequence[str]) -> list[Holder]:
        return [Holder(name, self._held[name][1]) for name in names if self._held.longest([name], self._clock())]

    async def _delete(self, names: Sequence[str]) -> None:
        for name in names:
            del self._held[name]
