"""Entries, sessions and owners in Redis, as the request path reads and writes them."""

import math
from collections.abc import Callable, Mapping
from typing import Generic

import msgspec

from cachecore.keys import CacheKeys
from cachecore.routing.entries import Entry, Match, Session
from cachecore.store.layout import CACHE_ALIAS as CACHE_ALIAS
from cachecore.store.layout import ENTRY_PREFIX, OWNER_PREFIX, SESSION_PREFIX, T, decode_stored
from cachecore.store.link import Command, Link

OWNER_SECONDS = 86_400  # The database keeps owners for thirty days, but that many would crowd out the pins.
FIRST_BATCH = 128  # A turn adds fewer positions than this, so a warm conversation costs one round trip.
LATER_BATCH = 2048

_entry_decoder = msgspec.json.Decoder(Entry)
_session_decoder = msgspec.json.Decoder(Session)


class EntryStore:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._entries = link.key_prefix + ENTRY_PREFIX
        self._sessions = link.key_prefix + SESSION_PREFIX

    async def look_up(
        self, keys: CacheKeys, last: int, session_key: str | None, suffices: Callable[[Match], bool]
    ) -> tuple[list[Match], Session | None]:
        """The entries from position `last` down, longest first, as far as the batch in which one suffices."""
        matches: list[Match] = []
        session = None
        extra = [self._sessions + session_key] if session_key else []
        positions, batch_size = range(last, -1, -1), FIRST_BATCH
        while positions:
            batch, positions, batch_size = positions[:batch_size], positions[batch_size:], LATER_BATCH
            names = [self._entries + digest for digest in keys.hashes_downwards(batch)]
            stored = await self._link.read(("MGET", *names, *extra))
            if stored is None:
                break
            if extra:
                session, extra = decode_stored(_session_decoder, stored.pop()), []
            found = [
                Match(at, keys.sizes[at], entry)
                for at, value in zip(batch, stored, strict=True)
                if value and (entry := decode_stored(_entry_decoder, value))
            ]
            matches += found
            if any(map(suffices, found)):
                break
        return matches, session

    async def session(self, key: str) -> Session | None:
        return decode_stored(_session_decoder, await self._link.read(("GET", self._sessions + key)))

    async def read(self, hashes: list[str]) -> list[Entry | None] | None:
        stored = await self._link.read(("MGET", *[self._entries + each for each in hashes]))
        return None if stored is None else [decode_stored(_entry_decoder, value) for value in stored]

    async def write(self, values: list[tuple[str, Entry | Session, float]]) -> None:
        """Takes (hash, value, seconds to keep it)."""
        commands: list[Command] = []
        for digest, value, seconds in values:
            key = (self._entries if isinstance(value, Entry) else self._sessions) + digest
            commands.append(("SET", key, msgspec.json.encode(value), "PX", max(math.ceil(seconds * 1000), 1)))
        await self._link.write(commands)


class OwnerCache(Generic[T]):
    """A copy of who owns stored state, so that other workers need not ask the database."""

    def __init__(self, link: Link, owner_type: type[T]) -> None:
        self._link = link
        self._prefix = link.key_prefix + OWNER_PREFIX
        self._decoder = msgspec.json.Decoder(owner_type)

    async def read(self, digests: list[str]) -> dict[str, T]:
        values = await self._link.read(("MGET", *(self._prefix + digest for digest in digests))) or ()
        decoded = (decode_stored(self._decoder, value) for value in values)
        return {digest: owner for digest, owner in zip(digests, decoded, strict=False) if owner}

    async def write(self, owners: Mapping[str, T]) -> bool:
        values = ((self._prefix + digest, msgspec.json.encode(owner)) for digest, owner in owners.items())
        return await self._link.write([("SET", key, value, "EX", OWNER_SECONDS) for key, value in values])
