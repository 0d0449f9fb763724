"""Many requests at once, whose upstreams and clients each end in another way. Nothing may be mixed up or left over."""

import json
import os
import random
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.gateway import KEY
from tests.harness.processes import wait_for
from tests.harness.provider import Reply
from tests.harness.samples import CHAT, MESSAGES, RESPONSES, conversation, events, whole

NEVER = threading.Event()
REQUESTS = 150


def reply_to(visit, rng):
    """Its text is the request's own tag."""
    tag = visit.headers["x-tag"]
    sent = [step for event in events(visit.interface, words=[tag] * 20) for step in (event, 0.001)]
    cut = sent[: rng.randrange(len(sent))]
    good = Reply(stream=sent) if visit.json().get("stream") else Reply(body=whole(visit.interface, text=tag))
    bad = [Reply(503), Reply(drop=True), Reply(stream=cut, drop=True), Reply(stream=[*cut, NEVER])]
    return rng.choice([good] * 8 + bad)


def sockets_of(gateway):
    folder = f"/proc/{gateway.child.pid}/fd"
    return sum(os.path.realpath(f"{folder}/{name}").count("socket:") for name in os.listdir(folder))


@pytest.mark.deployment(upstreams={"A": {"speaks": [MESSAGES]}, "B": {}}, timeouts={"idle": 1})
def test_each_request_ends_in_one_row_with_its_own_answer_and_no_socket(own_gateway, provider, monkeypatch):
    deployment, rng = own_gateway(), random.Random(1)
    gateway = deployment.gateway
    monkeypatch.setattr(provider, "choose_reply", lambda _, visit: reply_to(visit, rng))

    def ask(number):
        interface, tag = (CHAT, MESSAGES, RESPONSES)[number % 3], f"<{number}>"
        body = conversation(interface, subject=tag, stream=number % 4 > 0)
        if number % 5:
            answer = deployment.send(interface, body, {"X-Tag": tag})
            return answer.text.count("<") == answer.text.count(tag)
        data = json.dumps({"model": deployment.name, **body})
        head = f"POST {interface.route} HTTP/1.1\r\nHost: a\r\napi-key: {KEY}\r\nX-Tag: {tag}\r\n"
        with socket.create_connection(("127.0.0.1", gateway.port)) as connection:
            connection.sendall(f"{head}Content-Length: {len(data)}\r\n\r\n{data}".encode())
            connection.recv(1)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        return True

    gateway.row_of(deployment.turn(CHAT, headers={"X-Tag": "first"}))
    before = sockets_of(gateway)
    with ThreadPoolExecutor(30) as threads:
        assert all(threads.map(ask, range(REQUESTS)))
    wait_for(lambda: len(gateway.logged_rows()) == REQUESTS + 1)
    wait_for(lambda: not any(visit.is_open for visit in deployment.visits))
    wait_for(lambda: sockets_of(gateway) <= before)
    rows = gateway.logged_rows()
    assert {row["outcome"] for row in rows} >= {"answered", "broken", "abandoned"}
    assert [row for row in rows if row["outcome"] == "answered" and row["attempts"] == 1 and row["estimated"]] == []
    assert "Traceback" not in gateway.log
