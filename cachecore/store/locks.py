"""The cache lock: who is writing a prefix to a provider's cache, so that the others of a burst can wait and read it."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from cachecore.store.layout import KEY_PREFIX, LOCK_PREFIX, Link, decode_stored

LOCK_SECONDS = 60  # It outlasts the wait, so that a slow writer is followed and not replaced.


class Writer(msgspec.Struct, frozen=True):
    upstream: str
    since: float
    token: str = msgspec.field(default_factory=lambda: os.urandom(8).hex())


class Holder(NamedTuple):
    name: str
    writer: Writer


_LOCKS = KEY_PREFIX + LOCK_PREFIX
_writer_decoder = msgspec.json.Decoder(Writer)


class Locks:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def acquire(self, names: Sequence[str], writer: Writer) -> Holder | None:
        """Takes all the locks, or none and returns the last one that another holds. Without Redis nobody holds any."""
        value = msgspec.json.encode(writer)
        if await self._link.write([("SET", _LOCKS + name, value, "NX", "PX", LOCK_SECONDS * 1000) for name in names]):
            return None
        holders = await self.holders(names)
        others = [holder for holder in holders if holder.writer != writer]
        if others:
            await self._delete([holder.name for holder in holders if holder.writer == writer])
        return others[-1] if others else None

    async def holders(self, names: Sequence[str]) -> list[Holder]:
        values = await self._link.read(("MGET", *(_LOCKS + name for name in names))) or ()
        writers = (decode_stored(_writer_decoder, value) for value in values)
        return [Holder(name, writer) for name, writer in zip(names, writers, strict=False) if writer]

    async def release(self, held: Mapping[Writer, Sequence[str]]) -> None:
        """A lock that has expired may be another's by now. The private Redis has no scripts to do this in one step."""
        holders = await self.holders([name for names in held.values() for name in names])
        await self._delete([holder.name for holder in holders if holder.writer in held])

    async def _delete(self, names: Sequence[str]) -> None:
        if names:
            await self._link.write([("DEL", _LOCKS + name) for name in names])
