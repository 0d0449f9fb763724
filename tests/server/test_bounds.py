"""What a worker does when its log, its disk or a client does not take what it writes."""

import errno
import json
import re
import resource
import socket
import subprocess
import time

import pytest
from fakeredis import FakeRedis, FakeServer

from gateway.server.private_redis import FAKE_KEY_BYTES, sweep
from tests.harness.gateway import KEY, bearer
from tests.harness.processes import wait_for
from tests.harness.provider import Reply
from tests.harness.samples import CHAT, conversation, events, whole


def dropped(gateway, kind):
    page = gateway.http.get("/metrics", headers=bearer("token")).text
    return float(re.search(rf'warmgate_dropped_total{{kind="{kind}"}} (\S+)', page)[1])


def test_a_log_that_nobody_reads_holds_up_neither_requests_nor_the_stop(own_gateway):
    deployment = own_gateway(WARMGATE_METRICS_TOKEN="token")
    gateway = deployment.gateway
    gateway.stop()
    with subprocess.Popen(
        gateway.command, env=gateway.env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, process_group=0
    ) as gateway.child:
        try:
            gateway.await_ready()
            assert {deployment.turn(CHAT).status_code for _ in range(200)} == {200}
            with socket.create_connection(("127.0.0.1", gateway.port), timeout=20) as connection:
                connection.sendall(b"not HTTP\r\n\r\n")  # uvicorn warns of this on standard error.
                assert b" 400 " in connection.recv(100)
            assert gateway.stop() == 0
        finally:
            gateway.kill()
    assert len(gateway.ledger()) == 200


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="it needs Linux")
def test_rows_outlast_a_full_disk_and_dropped_log_lines_are_counted(own_gateway, tmp_path):
    deployment = own_gateway(WARMGATE_METRICS_TOKEN="token", DATABASE_URL=None)
    gateway, unlimited = deployment.gateway, resource.RLIM_INFINITY
    resource.prlimit(gateway.child.pid, resource.RLIMIT_FSIZE, (10, unlimited))
    answers = []
    for _ in range(8):
        answers.append(deployment.turn(CHAT))
        time.sleep(0.3)
    wait_for(lambda: dropped(gateway, "stdout_lines") == 8)
    assert (gateway.ledger(), list((tmp_path / "data" / "spool").glob("*.json"))) == ([], [])

    resource.prlimit(gateway.child.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    expected = sorted(answer.headers["X-Warmgate-Request-Id"] for answer in answers)
    wait_for(lambda: sorted(row["request_id"] for row in gateway.ledger()) == expected)
    wait_for(lambda: not list((tmp_path / "data" / "spool").iterdir()))
    assert (gateway.ledger("--daily")[0]["requests"], dropped(gateway, "ledger_records")) == (8, 0)


def large_answer(is_streamed):
    if not is_streamed:
        return Reply(body=whole(CHAT, text="x" * (12 << 20)))
    sent = events(CHAT)
    return Reply(stream=[*sent[:2], *[sent[1] * 2000] * 60, *sent[2:]])


def ask_for_a_large_answer(deployment, is_streamed):
    deployment.script("A", large_answer(is_streamed))
    body = json.dumps({"model": deployment.name, **conversation(CHAT, stream=is_streamed)})
    head = (
        f"POST {CHAT.route} HTTP/1.1\r\nHost: a\r\napi-key: {KEY}\r\nConnection: close\r\nContent-Length: {len(body)}"
    )
    connection = socket.create_connection(("127.0.0.1", deployment.gateway.port), timeout=30)
    connection.sendall(f"{head}\r\n\r\n{body}".encode())
    return connection


@pytest.mark.deployment(timeouts={"idle": 1})
@pytest.mark.parametrize("is_streamed", [True, False])
def test_a_client_that_stops_reading_loses_its_socket(deployment, is_streamed):
    with ask_for_a_large_answer(deployment, is_streamed) as connection:
        error = wait_for(lambda: connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))
    assert error == errno.ECONNRESET
    wait_for(lambda: not deployment.visits[0].is_open)


@pytest.mark.deployment(timeouts={"idle": 2})
def test_a_client_that_reads_slowly_gets_everything(deployment):
    with ask_for_a_large_answer(deployment, is_streamed=False) as connection, connection.makefile("rb") as answer:
        received = b""
        while part := answer.read(1 << 20):
            received += part
            time.sleep(0.3)
    assert json.loads(received.partition(b"\r\n\r\n")[2])["choices"] == large_answer(False).body["choices"]


def test_the_pure_python_redis_frees_expired_keys_and_then_the_oldest():
    server = FakeServer()
    client, stored = FakeRedis(server=server), server.dbs[0]._dict
    for number in range(100):
        client.set(f"{number}", "x" * 1000, px=1 if number % 2 else 60_000)
    time.sleep(0.01)
    sweep(server, 1 << 20)
    assert len(stored) == 50
    sweep(server, 3 * (FAKE_KEY_BYTES + 1100))
    assert list(stored) == [b"94", b"96", b"98"]
