"""Entries, sessions and owners in Redis, as the request path reads and writes them."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Generic

import msgspec
from msgspec.structs import replace

from cachecore.keys import CacheKeys, Prefix
from cachecore.routing.entries import Entry, History, Match, Session, Warmth
from cachecore.store.layout import CACHE_ALIAS as CACHE_ALIAS
from cachecore.store.layout import (
    ENTRY_PREFIX,
    OWNER_PREFIX,
    SESSION_PREFIX,
    STORED_APART,
    T,
    decode_stored,
    metadata_key,
)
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
        self,
        keys: CacheKeys,
        last: int,
        session_key: str | None,
        suffices: Callable[[Match], bool],
        inner: Sequence[Prefix] = (),
    ) -> History:
        """The entries from position `last` down, as far as the batch in which one suffices, and those of `inner`."""
        matches: list[Match] = []
        session, is_known = None, True
        extra = [self._entries + prefix.hash for prefix in inner]
        extra += [self._sessions + session_key] if session_key else []
        positions, batch_size = range(last, -1, -1), FIRST_BATCH
        while positions:
            batch, positions, batch_size = positions[:batch_size], positions[batch_size:], LATER_BATCH
            hashes = keys.hashes_downwards(batch)
            stored = await self._link.read(("MGET", *[self._entries + digest for digest in hashes], *extra))
            if stored is None:
                is_known = False
                break
            if extra:
                session, extra = decode_stored(_session_decoder, stored.pop()) if session_key else None, []
                matches += [
                    Match(prefix.position, prefix.size, entry, prefix.hash, prefix.offset)
                    for prefix, value in zip(inner, stored[len(batch) :], strict=True)
                    if value and (entry := decode_stored(_entry_decoder, value))
                ]
            found = [
                Match(at, keys.sizes[at], entry, digest)
                for at, digest, value in zip(batch, hashes, stored, strict=False)
                if value and (entry := decode_stored(_entry_decoder, value))
            ]
            found = await self._with_metadata(found, keys)
            matches += found
            if positions and any(map(suffices, found)):
                break
        if inner:
            matches.sort(key=lambda match: -match.size)
        return History(matches, session, is_known)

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
            if isinstance(value, Entry) and any(warmth.metadata for warmth in value.warm):
                # An entry can outlive an adapter's confirmation, and the metadata must not.
                for each in value.warm:
                    if each.metadata:
                        lifetime = each.confirmed_until - time.time()
                        commands.append(_set(self._metadata_key(digest, each), each.metadata.encode(), lifetime))
                warm = tuple(replace(each, metadata=each.metadata and STORED_APART) for each in value.warm)
                value = replace(value, warm=warm)
            commands.append(_set(key, msgspec.json.encode(value), seconds))
        await self._link.write(commands)

    async def _with_metadata(self, matches: list[Match], keys: CacheKeys) -> list[Match]:
        """A confirmation whose metadata is gone counts as an ordinary pin."""
        names = {
            (match.position, warmth.upstream): self._metadata_key(keys.hash(match.position), warmth)
            for match in matches
            for warmth in match.entry.warm
            if warmth.metadata == STORED_APART
        }
        if not names:
            return matches
        stored = dict(zip(names, await self._link.read(("MGET", *names.values())) or (), strict=False))

        def completed(position: int, warmth: Warmth) -> Warmth:
            if warmth.metadata != STORED_APART:
                return warmth
            metadata = stored.get((position, warmth.upstream))
            return replace(warmth, metadata=metadata.decode()) if metadata else Warmth(warmth.upstream, warmth.expires)

        return [
            Match(at, size, replace(entry, warm=tuple(completed(at, warmth) for warmth in entry.warm)), digest)
            for at, size, entry, digest, _ in matches
        ]

    def _metadata_key(self, digest: str, warmth: Warmth) -> str:
        return self._link.key_prefix + metadata_key(digest, warmth.upstream)


def _set(key: str, value: bytes, seconds: float) -> Command:
    return ("SET", key, value, "PX", max(math.ceil(seconds * 1000), 1))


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
        return await self._link.write([_set(key, value, OWNER_SECONDS) for key, value in values])
