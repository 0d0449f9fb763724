"""Workers' estimates of their requests under way, as other workers see them."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from cachecore.store.link import RedisLink
from cachecore.store.reservations import ReservationStore
from gateway.ledger import reservations
from gateway.ledger.limits import COST, Applicant, Payer, Tally
from models_config.snapshot import Limit

APPLICANT = Applicant({"project": Payer("search")}, "model", [(Limit("cost", "day", 1),)])
WHOLE_BUDGET = {COST: 1}


def test_the_estimates_of_a_worker_that_has_died_lapse(redis_server, monkeypatch):
    later = SimpleNamespace(time=lambda: time.time() + reservations.REPORT_SECONDS + 1)

    async def admissions():
        link = RedisLink(redis_server.url)
        running = asyncio.create_task(link.run())
        await link.first_tried.wait()
        dead, alive = (reservations.Reservations(Tally(name), ReservationStore(link, name)) for name in "AB")
        excesses = [await worker.reserve("request", APPLICANT, WHOLE_BUDGET.copy) for worker in (dead, alive)]
        monkeypatch.setattr(reservations, "time", later)
        excesses.append(await alive.reserve("request", APPLICANT, WHOLE_BUDGET.copy))
        running.cancel()
        await asyncio.wait([running])
        return [excess is None for excess in excesses]

    with ThreadPoolExecutor(1) as thread:  # Playwright may have a loop running in this one.
        assert thread.submit(asyncio.run, admissions()).result() == [True, False, True]
