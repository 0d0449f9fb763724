"""Counts requests under way against limits, by an estimate, on this worker and on all others.

The database tells a worker of the others' spending after about a second, which is too late for a burst. So close to a
limit, workers trade their estimates and latest counts through Redis before they admit a request. Without Redis, each
worker counts only its own requests under way.
"""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable, Collection
from decimal import Decimal
from itertools import chain
from weakref import WeakValueDictionary

import msgspec

from cachecore.store.layout import decode_stored
from cachecore.store.reservations import ReservationStore
from gateway.ledger.limits import Amount, Amounts, Applicant, Bucket, Excess, Gauge, Payer, Tally, UnderWay, gauge_of
from models_config.snapshot import Limit

# Redis is not asked while this worker has less than one part in this many of what a limit has left under way.
AMPLE_ROOM = 100
RENEW_SECONDS = 3
REPORT_SECONDS = 10  # A report that was not renewed for this long is from a worker that has died.
DATABASE_LAG_SECONDS = 3  # A bucket can become visible there this long after it was stamped.
RECHECK_SECONDS = 0.1

REMEMBERED_ANSWERS = 50
LONG_ANSWER = 4096  # It stands in for the longest, until longer answers have been seen.
USUAL_ANSWER = 1000  # It stands in for the mean, until any answer has been seen.
LARGEST_MAXIMUM = 128_000
MAX_OVERSHOOT = 2
TOKENS_PER_SECOND = 50

_Sums = dict[Payer, dict[Gauge, Amount]]


class _Report(msgspec.Struct):
    expires: float
    under_way: list[tuple[Gauge, Decimal]]
    buckets: list[Bucket]


_report_decoder = msgspec.json.Decoder(_Report)


class RecentOutputs(deque[int]):
    """A project's last answers on one deployment, in tokens. A `maximum` is a request's own, or zero for none."""

    def __init__(self) -> None:
        super().__init__(maxlen=REMEMBERED_ANSWERS)

    @property
    def longest(self) -> int:
        return max(LONG_ANSWER, max(self, default=0))

    def to_reserve(self, maximum: int) -> int:
        """Once answers show that a client asks for more than it uses, a part is enough. That part bounds any burst."""
        part = min(maximum, LARGEST_MAXIMUM) // (MAX_OVERSHOOT if self else 1)
        return min(max(self.longest, part), maximum or LARGEST_MAXIMUM)

    def unseen(self, seconds: float, maximum: int, *, ran_on: bool) -> int:
        """What a call made in this time, or as a whole if it `ran_on` after it was cut."""
        usual = sum(self) // len(self) if self else USUAL_ANSWER
        return min(max(int(seconds * TOKENS_PER_SECOND), usual if ran_on else 0), maximum or self.longest)


class Reservations:
    def __init__(self, tally: Tally, store: ReservationStore) -> None:
        self._tally, self._store = tally, store
        self._held: dict[str, tuple[Collection[Payer], Amounts]] = {}  # By the request's id.
        self._admitted: _Sums = {}
        self._applying: _Sums = {}  # These requests wait for Redis's answer. Other workers must count them already.
        self._published: set[Payer] = set()  # Redis has a report of these that will go out of date.
        self._outdated: set[Payer] = set()
        self._has_outdated = asyncio.Event()
        self._queues: WeakValueDictionary[tuple[object, ...], asyncio.Lock] = WeakValueDictionary()

    async def reserve(
        self, request_id: str, applicant: Applicant, estimate: Callable[[], Amounts], wait_seconds: float = 0
    ) -> Excess | None:
        """If the limits have room, holds the estimate until `release`. The caller counts the request itself at once.

        While only estimates are in the way, it waits for their requests to end. Only the first in line keeps asking.
        """
        excess = await self._try(request_id, applicant, estimate())
        if excess and excess.is_provisional:
            queue = self._queues.setdefault((*applicant.payers.values(), applicant.deployment), asyncio.Lock())
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(wait_seconds), queue:
                    while excess and excess.is_provisional:
                        if excess := await self._try(request_id, applicant, estimate()):
                            await asyncio.sleep(RECHECK_SECONDS if excess.is_provisional else 0)
        return excess

    async def _try(self, request_id: str, applicant: Applicant, estimate: Amounts) -> Excess | None:
        if not self._has_ample_room(applicant, estimate):
            excess = self._tally.excess(applicant, time.time(), self._admitted) or await self._ask(applicant, estimate)
            if excess:
                return excess
        self._held[request_id] = applicant.payers.values(), estimate
        self._change(self._admitted, *self._held[request_id], sign=1)
        return None

    def release(self, request_id: str) -> None:
        """A second call does nothing."""
        if held := self._held.pop(request_id, None):
            self._change(self._admitted, *held, sign=-1)

    async def keep_publishing(self) -> None:
        renew_at = 0.0
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(RENEW_SECONDS):
                    await self._has_outdated.wait()
            self._has_outdated.clear()
            payers, self._outdated = self._outdated, set()
            if time.monotonic() > renew_at:
                payers, renew_at = payers | self._published, time.monotonic() + RENEW_SECONDS
            self._published -= payers - self._admitted.keys() - self._applying.keys()
            await asyncio.gather(*(self._store.publish(payer, self._report(payer)) for payer in payers))

    def _has_ample_room(self, applicant: Applicant, estimate: Amounts) -> bool:
        def is_ample(limit: Limit) -> bool:
            payer, gauge = applicant.payers[limit.per], gauge_of(applicant.deployment, limit.measure)
            wanted = self._admitted.get(payer, {}).get(gauge, 0) + estimate.get(gauge, 1)
            return wanted * AMPLE_ROOM < limit.amount - self._tally.used(limit, payer, gauge[0], time.time())

        return any(all(map(is_ample, allowance)) for allowance in applicant.allowances)

    async def _ask(self, applicant: Applicant, estimate: Amounts) -> Excess | None:
        payers = {applicant.payers[limit.per] for allowance in applicant.allowances for limit in allowance}
        wanted = {**estimate, gauge_of(applicant.deployment, "requests"): 1}
        self._change(self._applying, payers, wanted, sign=1)
        self._published |= payers
        try:
            elsewhere = await asyncio.gather(*(self._trade(payer, self._report(payer)) for payer in payers))
        finally:
            self._change(self._applying, payers, wanted, sign=-1)
        return self._tally.excess(applicant, time.time(), self._admitted, *chain(*elsewhere))

    async def _trade(self, payer: Payer, own_report: bytes) -> list[UnderWay]:
        """Returns what each other worker has under way, and takes in their latest counts."""
        under_way: list[UnderWay] = []
        dead = []
        for worker, stored in (await self._store.trade(payer, own_report)).items():
            report = decode_stored(_report_decoder, stored)
            if report and report.expires > time.time():
                self._tally.absorb(report.buckets)
                under_way.append({payer: dict(report.under_way)})
            else:
                dead.append(worker)
        if dead:
            await self._store.drop(payer, dead)
        return under_way

    def _report(self, payer: Payer) -> bytes:
        now, admitted, applying = time.time(), self._admitted.get(payer, {}), self._applying.get(payer, {})
        under_way = [(gauge, Decimal(admitted.get(gauge, 0) + applying.get(gauge, 0))) for gauge in admitted | applying]
        buckets = self._tally.own_buckets(payer, now - DATABASE_LAG_SECONDS, now)
        return msgspec.json.encode(_Report(now + REPORT_SECONDS, under_way, buckets))

    def _change(self, sums: _Sums, payers: Collection[Payer], amounts: Amounts, sign: int) -> None:
        for payer in payers:
            own = sums.setdefault(payer, {})
            for gauge, amount in amounts.items():
                if total := own.pop(gauge, 0) + sign * amount:
                    own[gauge] = total
            if not own:
                del sums[payer]
            if payer in self._published:
                self._outdated.add(payer)
                self._has_outdated.set()
