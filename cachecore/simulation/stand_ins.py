"""What lets the gateway's own router run without Redis. They keep objects, since encoding would double its time."""

from collections.abc import Callable, Sequence

from cachecore.routing.entries import Entry, History, Match, Session
from cachecore.routing.request import Request
from cachecore.simulation.provider import PromptCache
from cachecore.store.entries import EntryStore
from cachecore.store.locks import LOCK_SECONDS, Holder, Locks, Writer


class MemoryStore(EntryStore):
    """Shorter matches than the longest live one count only for a request that may wait, or be refused."""

    def __init__(self, clock: Callable[[], float], *, finds_all: bool) -> None:
        self._clock, self._finds_all, self._stored = clock, finds_all, PromptCache()

    async def look_up(self, request: Request, suffices: Callable[[Match], bool]) -> History:
        prompt, now, matches = request.prompt, self._clock(), []
        prefixes = map(prompt.keys.prefix, reversed(range(len(prompt.keys))))
        for size, at, digest, offset in sorted([*prefixes, *prompt.inner], reverse=True) if prompt.inner else prefixes:
            if (found := self._stored.get(digest)) and found[0] > now:
                matches.append(Match(at, size, found[1], digest, offset))
                if not self._finds_all and found[1].warm[0].expires > now:
                    break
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
