"""Shares load and health between workers through one Redis hash, off the request path."""

import time
import uuid
from collections.abc import Iterable

import msgspec

from cachecore.routing.fleet import FORGOTTEN_AFTER_SECONDS, Fleet, Observation
from cachecore.store.layout import FLEET_KEY, KEY_PREFIX, Link, decode_stored

SYNC_SECONDS = 0.4

_KEY = KEY_PREFIX + FLEET_KEY
_report_decoder = msgspec.json.Decoder(list[Observation])


def observations_in(reports: Iterable[bytes]) -> list[Observation]:
    return [seen for report in reports for seen in decode_stored(_report_decoder, report) or ()]


class FleetSync:
    def __init__(self, fleet: Fleet, link: Link) -> None:
        self._fleet, self._link, self._worker = fleet, link, uuid.uuid4().hex.encode()

    async def sync(self) -> None:
        fields = await self._link.read(("HGETALL", _KEY))
        if fields is None:
            return
        now = time.time()
        reports = dict(zip(fields[::2], fields[1::2], strict=True))
        published = reports.pop(self._worker, b"[]")
        by_worker = {worker: observations_in([report]) for worker, report in reports.items()}
        self._fleet.absorb((seen for report in by_worker.values() for seen in report), now)

        own = msgspec.json.encode(self._fleet.report(now))
        if own != published:
            await self._link.write([("HSET", _KEY, self._worker, own), ("EXPIRE", _KEY, FORGOTTEN_AFTER_SECONDS)])
        if gone := [worker for worker, report in by_worker.items() if all(seen.is_stale(now) for seen in report)]:
            await self._link.read(("HDEL", _KEY, *gone))
