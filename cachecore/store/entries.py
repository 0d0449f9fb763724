"""What is known of prefixes, sessions and owners in Redis, as a worker reads and writes it."""

import itertools
import time
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, Generic

import msgspec
from msgspec.structs import replace

from cachecore.keep_warm import Returns
from cachecore.keys import CacheKeys
from cachecore.routing.entries import Entry, History, Match, Pin, Session
from cachecore.routing.request import Request
from cachecore.store import layout
from cachecore.store.layout import KEY_PREFIX, STORED_APART, Command, Link, T, decode_stored

OWNER_SECONDS = 86_400  # The database keeps owners for thirty days, but that many would crowd out the pins.
UNANSWERED_SECONDS = 1500  # The SDKs give up after ten minutes, and then try twice more.
RETURNS_SECONDS = 30 * 86_400
FIRST_BATCH = 128  # A turn adds fewer positions than this, so a warm conversation costs one round trip.
LATER_BATCH = 2048

_ENTRIES, _SESSIONS = KEY_PREFIX + layout.ENTRY_PREFIX, KEY_PREFIX + layout.SESSION_PREFIX
_FLUSHED, _UNANSWERED = KEY_PREFIX + layout.FLUSHED_PREFIX, KEY_PREFIX + layout.UNANSWERED_PREFIX
_OWNERS = KEY_PREFIX + layout.OWNER_PREFIX
_entry_decoder, _returns_decoder = msgspec.json.Decoder(Entry), msgspec.json.Decoder(Returns)
_other_decoders: list[Any] = [msgspec.json.Decoder(kind) for kind in (float, Session, tuple[str, ...])]


class EntryStore:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def look_up(self, request: Request, suffices: Callable[[Match], bool]) -> History:
        """Reads entries from the last candidate down, as far as the batch in which one suffices."""
        keys, inner, last = request.prompt.keys, request.prompt.inner, request.prompt.last_candidate
        positions = range(-1 if last is None else last, -1, -1)
        batch, positions = positions[:FIRST_BATCH], positions[FIRST_BATCH:]
        hashes = keys.hashes_downwards(batch) if batch else []
        others = _FLUSHED, _SESSIONS + (request.session_key or ""), _UNANSWERED + request.fingerprint
        names = map(_ENTRIES.__add__, hashes + [prefix.hash for prefix in inner])
        stored = await self._link.read(("MGET", *names, *others))
        if stored is None:
            return History([], is_known=False)
        flushed_at, session, unanswered = map(decode_stored, _other_decoders, stored[-3:])
        found, matches = _matches_in(keys, batch, hashes, stored), []
        for prefix, value in zip(inner, stored[len(batch) :], strict=False):
            if value and (entry := decode_stored(_entry_decoder, value)):
                matches.append(Match(prefix.position, prefix.size, entry, prefix.hash, prefix.offset))
        while True:
            found = await self._with_metadata(found) if request.service.adapter else found
            matches += found
            if not positions or stored is None or any(map(suffices, found)):
                break
            batch, positions = positions[:LATER_BATCH], positions[LATER_BATCH:]
            hashes = keys.hashes_downwards(batch)
            stored = await self._link.read(("MGET", *map(_ENTRIES.__add__, hashes)))
            found = _matches_in(keys, batch, hashes, stored or [])
        if inner:
            matches.sort(key=lambda match: (-match.size, match.offset > 0))
        history = History(matches, session, stored is not None, unanswered or ())
        # Only what was last used before the latest flush can be part of one, so few requests ask twice.
        owners = history.owners(before=flushed_at) if flushed_at else None
        return history.after_flush(await self.flushed(owners)) if owners else history

    async def flushed(self, conversations: Collection[str]) -> set[str]:
        stored = await self._link.read(("MGET", *[_FLUSHED + each for each in conversations]))
        return set(itertools.compress(conversations, stored or ()))

    async def write_unanswered(self, fingerprint: str, upstreams: Sequence[str]) -> None:
        key, value = _UNANSWERED + fingerprint, msgspec.json.encode(upstreams)
        await self._link.write([_set(key, value, UNANSWERED_SECONDS) if upstreams else ("DEL", key)])

    async def read(self, hashes: list[str]) -> list[Entry | None] | None:
        stored = await self._link.read(("MGET", *map(_ENTRIES.__add__, hashes)))
        return None if stored is None else [decode_stored(_entry_decoder, value) for value in stored]

    async def write(self, values: Sequence[tuple[str, Entry | Session, float]]) -> None:
        """Takes (hash, value, seconds to keep it)."""
        commands: list[Command] = []
        for digest, value, seconds in values:
            if isinstance(value, Session):
                commands.append(_set(_SESSIONS + digest, msgspec.json.encode(value), seconds))
                continue
            for pin in value.warm:
                if pin.metadata:  # An entry can outlive an adapter's confirmation, and the metadata must not.
                    lifetime = pin.confirmed_until - time.time()
                    commands.append(_set(_metadata_key(digest, pin), pin.metadata.encode(), lifetime))
                    warm = (replace(each, metadata=STORED_APART) if each is pin else each for each in value.warm)
                    value = replace(value, warm=tuple(warm))
            commands.append(_set(_ENTRIES + digest, msgspec.json.encode(value), seconds))
        await self._link.write(commands)

    @asynccontextmanager
    async def updating_returns(self, scope: str) -> AsyncIterator[Returns]:
        """What all workers have learned of silent prefixes. It takes no lock, since a race loses only a few counts."""
        key = KEY_PREFIX + layout.RETURNS_PREFIX + scope
        stored = await self._link.read(("MGET", key))
        yield (returns := decode_stored(_returns_decoder, stored and stored[0]) or Returns())
        if stored:  # Without an answer, fresh counts would replace all that was learned.
            await self._link.write([_set(key, msgspec.json.encode(returns), RETURNS_SECONDS)])

    async def _with_metadata(self, matches: list[Match]) -> list[Match]:
        """A confirmation whose metadata is gone counts as an ordinary pin."""
        pins = ((match.hash, pin) for match in matches for pin in match.entry.warm)
        if not (names := [_metadata_key(digest, pin) for digest, pin in pins if pin.metadata == STORED_APART]):
            return matches
        stored = dict(zip(names, await self._link.read(("MGET", *names)) or (), strict=False))

        def completed(digest: str, pin: Pin) -> Pin:
            if pin.metadata != STORED_APART:
                return pin
            metadata = stored.get(_metadata_key(digest, pin))
            return replace(pin, metadata=metadata.decode()) if metadata else Pin(pin.upstream, pin.expires)

        warm = [tuple(completed(match.hash, pin) for pin in match.entry.warm) for match in matches]
        return [replace(each, entry=replace(each.entry, warm=pins)) for each, pins in zip(matches, warm, strict=True)]


def _metadata_key(digest: str, pin: Pin) -> str:
    return KEY_PREFIX + layout.metadata_key(digest, pin.upstream)


def _matches_in(keys: CacheKeys, batch: range, hashes: list[str], stored: list[Any]) -> list[Match]:
    return [
        Match(batch[at], keys.sizes[batch[at]], entry, hashes[at])
        for at in itertools.compress(range(len(batch)), stored)
        if (entry := decode_stored(_entry_decoder, stored[at]))
    ]


def _set(key: str, value: bytes, seconds: float) -> Command:
    return ("SET", key, value, "PX", int(seconds * 1000) + 1 if seconds > 0 else 1)


class OwnerCache(Generic[T]):
    """A copy of who owns stored state, so that other workers need not ask the database."""

    def __init__(self, link: Link, owner_type: type[T]) -> None:
        self._link, self._decoder = link, msgspec.json.Decoder(owner_type)

    async def read(self, digests: list[str]) -> dict[str, T]:
        values = await self._link.read(("MGET", *(_OWNERS + digest for digest in digests))) or ()
        decoded = (decode_stored(self._decoder, value) for value in values)
        return {digest: owner for digest, owner in zip(digests, decoded, strict=False) if owner}

    async def write(self, owners: Mapping[str, T]) -> bool:
        values = ((_OWNERS + digest, msgspec.json.encode(owner)) for digest, owner in owners.items())
        return await self._link.write([_set(key, value, OWNER_SECONDS) for key, value in values])
