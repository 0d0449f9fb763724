import signal
import threading

import pytest

from tests.harness.gateway import KEY
from tests.harness.processes import wait_for
from tests.harness.provider import KEY_PREFIX, Reply
from tests.harness.samples import CHAT, MESSAGES, RESPONSES, events


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_finishes_open_streams_and_writes_their_rows(own_gateway, workers, stop):
    deployment, sent, go_on = own_gateway("--workers", workers), events(MESSAGES), threading.Event()
    gateway = deployment.gateway
    deployment.script("A", Reply(stream=[*sent[:3], go_on, *sent[3:]]))
    with deployment.open_stream(MESSAGES) as answer:
        gateway.send_signal(stop)
        wait_for(lambda: not gateway.is_ready())
        go_on.set()
        assert answer.read() == b"".join(sent)
    assert gateway.child.wait(30) == 0
    assert [(row["outcome"], row["output_tokens"]) for row in gateway.ledger()] == [("answered", 7)]
    assert "Traceback" not in gateway.log


def test_readiness_fails_while_requests_are_still_served(own_gateway):
    deployment = own_gateway(WARMGATE_DRAIN_SECONDS=30)
    deployment.gateway.send_signal(signal.SIGTERM)
    wait_for(lambda: deployment.gateway.http.get("/health").status_code == 503)
    assert deployment.turn(CHAT).status_code == 200


def test_a_stream_that_outlasts_the_grace_period_is_told_so_and_recorded(own_gateway):
    deployment = own_gateway(WARMGATE_GRACE_SECONDS=1)
    deployment.script("A", Reply(stream=[*events(MESSAGES)[:3], threading.Event()]))
    with deployment.open_stream(MESSAGES) as answer:
        deployment.gateway.stop()
        assert b"The gateway stopped" in answer.read().rpartition(b"event: error")[2]
    assert [(row["outcome"], row["estimated"]) for row in deployment.gateway.ledger()] == [("broken", True)]


def test_old_rows_are_pruned_and_their_totals_stay(own_gateway):
    deployment = own_gateway()
    gateway = deployment.gateway
    old, recent = (deployment.turn(CHAT).headers["X-Warmgate-Request-Id"] for _ in range(2))
    gateway.stop()
    gateway.run("shell", "-c", f"Request.objects.filter(pk='{old}').update(time='2020-01-01T00:00Z')")
    gateway.start()
    wait_for(lambda: [row["request_id"] for row in gateway.ledger()] == [recent])
    assert sum(day["requests"] for day in gateway.ledger("--daily")) == 2


def test_no_key_or_prompt_is_left_in_the_log_the_database_or_redis(own_gateway, redis_server, tmp_path):
    deployment = own_gateway(REDIS_URL=redis_server.url)
    for interface in (CHAT, MESSAGES, RESPONSES):
        deployment.turn(interface, system="confidential", prompt_cache_key="confidential", stream=True)
    deployment.gateway.stop()
    redis_server.client.config_set("rdbcompression", "no")
    redis_server.client.save()
    kept = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file() and path.suffix != ".json")
    assert b"warmgate:1:prefix:" in kept
    assert [word for word in (KEY, KEY_PREFIX, "confidential") if word.encode() in kept] == []
