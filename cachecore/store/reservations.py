"""For each payer that is close to a limit, a Redis hash in which every worker says what it has under way."""

import asyncio
import hashlib
from collections.abc import Iterable

from cachecore.store.layout import KEY_PREFIX, RESERVED_PREFIX, Link

KEEP_SECONDS = 60


class ReservationStore:
    def __init__(self, link: Link, worker: str) -> None:
        self._link, self._worker = link, worker.encode()

    async def publish(self, payer: Iterable[str], report: bytes) -> None:
        key = self._key(payer)
        await self._link.write([("HSET", key, self._worker, report), ("EXPIRE", key, KEEP_SECONDS)])

    async def trade(self, payer: Iterable[str], report: bytes) -> dict[bytes, bytes]:
        """Publishes first and reads then, so that of two workers that race, at least one sees the other's report."""
        _, fields = await asyncio.gather(self.publish(payer, report), self._link.read(("HGETALL", self._key(payer))))
        reports = dict(zip(fields[::2], fields[1::2], strict=True)) if fields else {}
        reports.pop(self._worker, None)
        return reports

    async def drop(self, payer: Iterable[str], workers: Iterable[bytes]) -> None:
        await self._link.write([("HDEL", self._key(payer), *workers)])

    def _key(self, payer: Iterable[str]) -> str:
        return KEY_PREFIX + RESERVED_PREFIX + hashlib.sha256("\0".join(payer).encode()).hexdigest()[:32]
