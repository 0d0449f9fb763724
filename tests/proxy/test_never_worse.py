"""Each attempt is charged by itself, and no wait, marker or stale setting makes things worse than a direct call."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cachecore.store.locks import LOCK_SECONDS, Locks, Writer
from tests.harness.gateway import KEY, bearer
from tests.harness.processes import wait_for
from tests.harness.provider import KEY_PREFIX, Reply
from tests.harness.samples import CHAT, MARKER, MESSAGES, block, events, prose, sse, usage
from tests.proxy.test_smallest_bill import DOCUMENT, at_once, throttled
from tests.refresh.memory_link import MemoryLink

DEAR = {"prompt": "0.001", "completion": "0.001"}
lone = pytest.mark.deployment(upstreams={"A": {}})


@pytest.fixture(scope="module")
def manage(gateway):
    token = bearer(gateway.run("create_token", "admin").split()[-1])
    return lambda method, path, body=None: gateway.http.request(
        method, f"/manage/{path}", json=body, headers=token
    ).raise_for_status()


def waits_of(deployment, answer):
    return [wait["reason"] for wait in deployment.gateway.row_of(answer)["waits"]]


@pytest.mark.deployment(upstreams={"A": {}, "B": {"tier": 1, "pricing": {"unit": "none"}}})
@pytest.mark.parametrize("ending", [[sse({"type": "error", "error": {"type": "overloaded_error"}})], []])
def test_what_a_failed_attempt_reported_is_charged_at_its_own_prices(deployment, ending):
    deployment.script("A", Reply(stream=[events(MESSAGES, usage(MESSAGES, 50_000))[0], *ending]))
    row = deployment.gateway.row_of(deployment.turn(MESSAGES, stream=True))
    assert (deployment.trail, row["input_tokens"], row["estimated"]) == ("AB", 50_100, True)
    assert float(row["cost"]) == pytest.approx(50_000 * 2e-6 + 1e-5)


@pytest.mark.deployment(upstreams={"A": {}, "B": {"tier": 1, "pricing": DEAR}}, maxWaitSeconds=0)
def test_a_dropped_call_is_not_charged_at_the_prices_of_an_upstream_that_was_never_called(deployment):
    spent = {"x-ratelimit-remaining-requests": "0", "x-ratelimit-limit-requests": "1"}
    deployment.script("B", Reply(headers=spent))
    deployment.turn(CHAT, force="B")
    deployment.script("A", Reply(stream=events(CHAT)[:1], drop=True), Reply(503))
    row = deployment.gateway.row_of(deployment.turn(CHAT, system=prose(5000), stream=True))
    assert ("B" in deployment.trail[1:], float(row["estimated_cost"])) == (False, pytest.approx(0.01, rel=0.1))


@pytest.mark.deployment(upstreams={"A": {}, "B": {}}, cacheRules={"seconds": 0.3})
def test_nobody_waits_for_a_cache_that_has_expired_though_its_pin_is_still_preferred(deployment):
    system = [block(DOCUMENT, **MARKER)]
    deployment.turn(MESSAGES, force="B", system=system)
    time.sleep(0.4)
    deployment.script("B", throttled(2))
    assert (waits_of(deployment, deployment.turn(MESSAGES, 2, system=system)), deployment.trail) == ([], "BBA")


@pytest.mark.deployment(cacheMarkers="auto", cacheRules={"seconds": 0.2})
def test_a_conversation_that_is_slower_than_the_cache_gets_no_marker(deployment):
    for number in (1, 2, 3):
        deployment.turn(MESSAGES, number, system=DOCUMENT)
        time.sleep(0.3)
    assert [b"cache_control" in visit.body for visit in deployment.visits] == [False] * 3


@pytest.mark.deployment(upstreams={"A": {}}, cacheMarkers="auto", cacheTtl="1h", maxRetryAttempts=1)
@pytest.mark.parametrize(("own", "markers"), [({}, 0), (MARKER, 1)], ids=["added", "lengthened"])
def test_a_request_whose_marker_the_upstream_refuses_is_sent_again_as_it_came(deployment, own, markers):
    deployment.script("A", Reply(), Reply(400, body={"error": {"message": "cache_control.ttl: not permitted"}}))
    answers = [deployment.turn(MESSAGES, number, system=[block(DOCUMENT, **own)]) for number in (1, 2)]
    refused, again = (visit.body for visit in deployment.visits[1:])
    assert (answers[1].status_code, b"1h" in refused, b"1h" in again) == (200, True, False)
    assert again.count(b"cache_control") == markers


@lone
def test_a_burst_stops_waiting_on_an_upstream_that_never_reads_its_cache(deployment):
    def burst(job):
        deployment.script("A", *[Reply(after=0.5)] * 6)
        answers = at_once(6, lambda number: deployment.turn(CHAT, system=prose(3000, job), subject=str(number)))
        return {reason for answer in answers for reason in waits_of(deployment, answer)}

    assert [burst(job) for job in ("first", "second")] == [{"burst"}, set()]


@lone
@pytest.mark.parametrize(("status", "together"), [(503, 9), (400, 8)])
def test_a_burst_that_is_refused_fails_together_and_not_one_after_another(deployment, status, together):
    release = threading.Event()
    deployment.script("A", *[Reply(status, after=1)] * (10 - together), *[Reply(status, after=release)] * together)
    with ThreadPoolExecutor(1) as thread:
        burst = thread.submit(at_once, 10, lambda number: deployment.turn(CHAT, system=DOCUMENT, subject=str(number)))
        try:
            wait_for(lambda: len(deployment.visits) == 10)
        finally:
            release.set()
    rows = [deployment.gateway.row_of(answer) for answer in burst.result()]
    assert ({row["status"] for row in rows}, max(row["waited_ms"] for row in rows) < 4000) == ({status}, True)


def test_a_corrected_key_is_tried_at_once(deployment, manage):
    deployment.script("A", Reply(401))
    assert [deployment.turn(CHAT, system=subject).status_code for subject in "ab"] == [200, 200]
    manage("PATCH", f"deployments/{deployment.name}/upstreams/A/", {"key": "corrected"})
    wait_for(lambda: deployment.turn(CHAT, system=f"{time.time()}") and deployment.trail[-1] == "A", 8)
    assert deployment.visits[-1].headers["authorization"] == "Bearer corrected"


@lone
def test_a_waiting_request_is_sent_with_the_upstreams_present_key(deployment, manage):
    deployment.script("A", throttled(25))
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(deployment.turn, CHAT)
        wait_for(lambda: deployment.visits)
        manage("PATCH", f"deployments/{deployment.name}/upstreams/A/", {"key": "rotated"})
    keys = [visit.headers["authorization"] for visit in deployment.visits]
    assert (waiting.result().status_code, keys) == (200, [f"Bearer {KEY_PREFIX}A", "Bearer rotated"])


@lone
@pytest.mark.role(limits={})
def test_a_key_that_is_deleted_while_its_request_waits_sends_nothing_more(deployment, manage):
    assert deployment.key != KEY
    deployment.script("A", throttled(25))
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(deployment.turn, CHAT)
        wait_for(lambda: deployment.visits)
        manage("DELETE", f"keys/{manage('POST', 'keys/find/', {'key': deployment.key}).json()['id']}/")
    assert (waiting.result().status_code, deployment.trail) == (401, "A")


def test_a_lock_that_has_passed_to_another_is_not_released_by_its_first_holder():
    async def holders_after_release():
        now = 0
        locks, first, second = Locks(MemoryLink(lambda: now)), Writer("A", 0), Writer("B", 61)
        await locks.acquire(["prefix"], first)
        now += LOCK_SECONDS + 1
        await locks.acquire(["prefix"], second)
        await locks.release({first: ["prefix"]})
        return [holder.writer.upstream for holder in await locks.holders(["prefix"])]

    assert asyncio.run(holders_after_release()) == ["B"]
