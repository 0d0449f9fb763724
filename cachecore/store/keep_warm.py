"""What all workers have learned of silent prefixes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec

from cachecore.keep_warm import Returns
from cachecore.store.layout import KEY_PREFIX, RETURNS_PREFIX, Link, decode_stored

KEPT_MILLISECONDS = 30 * 86_400_000

_decoder = msgspec.json.Decoder(Returns)


class ReturnsStore:
    def __init__(self, link: Link) -> None:
        self._link = link

    @asynccontextmanager
    async def updating(self, scope: str) -> AsyncIterator[Returns]:
        """It takes no lock, since a race loses only a few counts."""
        key = KEY_PREFIX + RETURNS_PREFIX + scope
        yield (returns := decode_stored(_decoder, await self._link.read(("GET", key))) or Returns())
        await self._link.write([("SET", key, msgspec.json.encode(returns), "PX", KEPT_MILLISECONDS)])
