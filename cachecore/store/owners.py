"""A copy in Redis of who owns stored state, so that other workers need not ask the database."""

from collections.abc import Mapping
from typing import Generic

import msgspec

from cachecore.store.layout import OWNER_PREFIX, T, decode_stored
from cachecore.store.link import Link

LIFETIME_SECONDS = 86_400  # The database keeps owners for thirty days, but that many would crowd out the pins.


class OwnerCache(Generic[T]):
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
        return await self._link.write([("SET", key, value, "EX", LIFETIME_SECONDS) for key, value in values])
