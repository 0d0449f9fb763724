"""What an `Account` counts and records for each way in which a request can go."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from unittest.mock import AsyncMock, Mock

import pytest

from cachecore.routing.causes import CacheUse
from gateway import logs
from gateway.interfaces.errors import ProxyError
from gateway.interfaces.usage import Usage
from gateway.ledger import metrics
from gateway.ledger.accounts import Account, Accounts, Forecast
from gateway.ledger.limits import Payer
from gateway.ledger.rows import REFRESH, Attempt, Charge, Estimate, Row
from gateway.ledger.storing import ROWS
from models_config.interfaces import Interface
from models_config.prices import FREE, Prices
from models_config.snapshot import Caller, Limit, Service, Target

PRICES = Prices(Decimal("0.001"), Decimal(0), None, None, None)
BUDGET, REQUESTS, TOKENS = Limit("cost", "month", 1), Limit("requests", "hour", 9), Limit("tokens", "month", 10**6)
CALLER = Caller("search", frozenset(), None, False, {"": ((BUDGET, REQUESTS, TOKENS),)}, frozenset({"project"}), 1)
UNLIMITED = Caller("search", frozenset(), None, False, key_id=2)


class Worker(Accounts):
    def __init__(self):
        self.journal = Mock(flush=AsyncMock())
        super().__init__(self.journal, AsyncMock(), AsyncMock(key_prefix="", read=AsyncMock(return_value=[])))

    def open(self, request_id="id", caller=CALLER):
        return Account(self, Row(request_id, time.time(), "search", Interface.CHAT, "chat", "first", "A"), caller)

    def used(self, limit, *deployments, holder=""):
        return [self.tally.used(limit, Payer("search", holder), each, time.time()) for each in deployments]

    def rows(self):
        self.record()
        return [row for call in self.journal.add.call_args_list if call.args[0] is ROWS for row in call.args[1:]]


async def is_admitted(account, deployment, tokens=1, **prices):
    service = service_of(deployment, **prices)
    try:
        await account.admit(Forecast(service, service.targets, tokens, CacheUse(), 1, 1))
    except ProxyError:
        return False
    return True


def close(account, *charges, **fields):
    for name, value in fields.items():
        setattr(account.row, name, value)
    account.charges += charges
    account.close()


def service_of(deployment, **prices):
    target = Target("A", model="m-1", **prices or {"prices": PRICES})
    return Service(deployment, Interface.CHAT, (target,), max_wait_seconds=0)


def charge_of(deployment, tokens, is_final=True, **facts):
    service = service_of(deployment)
    return Charge(service, service.targets[0], Usage(input=tokens, output=0), is_final, **facts)


@pytest.fixture
def run(settings):
    settings.REQUEST_LOG = False
    with ThreadPoolExecutor(1) as thread:  # Playwright may have a loop running in this one.
        yield lambda steps: thread.submit(asyncio.run, steps(Worker())).result()


def test_a_request_that_was_never_sent_uses_up_no_limit(run):
    async def steps(worker):
        await is_admitted(account := worker.open(), "first")
        admitted = worker.used(REQUESTS, "first")
        close(account)
        return admitted + worker.used(REQUESTS, "first")

    assert run(steps) == [1, 0]


def test_a_fallback_replaces_the_estimate_and_each_deployment_counts_its_own_part(run):
    async def steps(worker):
        account = worker.open()
        assert [await is_admitted(account, name, 1000) for name in ("first", "skipped", "last")] == [True] * 3
        attempts = [Attempt("A", 500), Attempt("A", 500), Attempt("A", 200, deployment="last")]
        charges = charge_of("first", 30), charge_of("last", 50)
        close(account, *charges, deployment="last", fallback_from="first", attempt_log=attempts)
        return [worker.used(limit, "first", "skipped", "last") for limit in (REQUESTS, TOKENS)], worker.used(BUDGET, "")

    assert run(steps) == ([[1, 0, 1], [30, 0, 50]], [Decimal("0.08")])


def test_a_refresh_is_charged_and_is_no_request_and_a_spent_budget_leaves_a_free_model_open(run):
    async def steps(worker):
        close(worker.open(), charge_of("first", 1000), operation=REFRESH, cause="hit", attempt_log=[Attempt("A", 200)])
        assert [worker.used(limit, "first") for limit in (REQUESTS, TOKENS, BUDGET)] == [[0], [1000], [1]]
        assert ("$1 per month" in worker.open().refusal("first").message, worker.rows()[0].cause) == (True, REFRESH)
        unknown, zero = None, Prices(Decimal(0), Decimal(0), None, None, None)
        return [await is_admitted(worker.open(), "other", prices=prices) for prices in (FREE, zero, unknown, PRICES)]

    assert run(steps) == [True, True, False, False]


def test_a_hosted_model_without_a_price_is_reserved_at_the_assumed_ones(run):
    async def steps(worker):
        return [await is_admitted(worker.open(name), "first", 1000, assumed_prices=PRICES) for name in ("one", "two")]

    assert run(steps) == [True, False]


def test_what_a_key_without_limits_has_just_spent_counts_against_its_projects_budget(run):
    async def steps(worker):
        close(worker.open("one", UNLIMITED), charge_of("first", 400))
        rest = worker.open().budget_headers("first")[0][1]
        close(worker.open("two", UNLIMITED), charge_of("first", 600))
        return rest, await is_admitted(worker.open(), "first")

    assert run(steps) == (b"0.6", False)


def test_a_retrieval_flushes_the_journal_only_for_an_estimate_that_may_be_in_it(run):
    async def steps(worker):
        close(worker.open(caller=UNLIMITED), charge_of("first", 1, is_final=False, response_id="new"))
        return [(await worker.claim_estimate(name), worker.journal.flush.await_count)[1] for name in ("old", "new")]

    assert run(steps) == [0, 1]


def test_a_settlement_refunds_and_charges_the_key_that_asked(run):
    async def steps(worker):
        close(asked := worker.open(), charge_of("first", 700, is_final=False, response_id="new"), user="ann")
        assert isinstance(asked.unsettled, Estimate)
        close(worker.open("retrieval", UNLIMITED), charge_of("first", 100, settles=asked.unsettled))
        row = worker.rows()[1]
        assert (row.key_id, row.user, row.cost, row.unconfirmed_cost) == (1, "ann", Decimal("0.1"), Decimal("-0.7"))
        return [
            worker.used(limit, "first", holder=holder)
            for holder in ("", "key:1", "key:2")
            for limit in (TOKENS, BUDGET)
        ]

    assert run(steps) == [[100], [Decimal("0.1")], [100], [Decimal("0.1")], [0], [0]]


def test_names_that_a_client_chose_are_kept_short_and_printable(run):
    async def steps(worker):
        close(worker.open(), charge_of("first", 1), model="\0" * 9999, dropped=("\ud800",))
        close(worker.open(), charge_of("first", 1))
        return worker.rows()

    chosen, configured = run(steps)
    assert (chosen.model[:2], len(chosen.model), chosen.dropped) == ("\ufffd" * 2, 200, ("\ufffd",))
    assert configured.model == "m-1"


def test_a_fault_in_one_account_costs_no_row_of_its_batch(run, caplog):
    async def steps(worker):
        for name, tokens in (("before", 1), ("faulty", "no number"), ("after", 2)):
            close(worker.open(name, UNLIMITED), charge_of("first", tokens))
        return [row.request_id for row in worker.rows()], worker.used(TOKENS, "first")

    assert run(steps) == (["before", "faulty", "after"], [3])
    assert "Request faulty could not be charged" in caplog.text


def test_an_estimate_is_released_although_its_key_has_lost_its_limits_meanwhile(run):
    async def steps(worker):
        account = worker.open("waited")
        assert await is_admitted(account, "first", 1000)
        account.caller = UNLIMITED  # A waiting request is checked again, against the configuration of that moment.
        close(account)
        return await is_admitted(worker.open("later"), "first")

    assert run(steps)


def test_the_output_that_a_retrieval_shows_counts_as_a_recent_answer(run):
    async def steps(worker):
        settlement = charge_of("first", 1, settles=Estimate("digest", "asked", time.time(), 1, Decimal(0)))
        settlement.usage = Usage(input=1, output=30_000)
        close(worker.open(), settlement)
        return worker.outputs["search", "first"].longest

    assert run(steps) == 30_000


@pytest.mark.parametrize("faulty", ["observer", "metrics"])
def test_a_fault_in_an_observer_or_the_metrics_costs_no_row_and_no_line_of_the_log(run, settings, monkeypatch, faulty):
    settings.REQUEST_LOG, fail = True, Mock(side_effect=OSError)
    monkeypatch.setattr(logs, "stdout", stdout := Mock())
    monkeypatch.setattr(metrics, "observe", fail if faulty == "metrics" else Mock())

    async def steps(worker):
        worker.observers += [fail] if faulty == "observer" else []
        for name in ("one", "two"):
            close(worker.open(name), charge_of("first", 1))
        return [row.request_id for row in worker.rows()]

    assert run(steps) == [json.loads(line)["request_id"] for line in stdout.write.call_args.args] == ["one", "two"]
    assert fail.called
