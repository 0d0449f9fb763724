"""Guarantees that break without a sign in ordinary traffic."""

import contextlib
import socket
import sqlite3
import time

import pytest

from models_config.interfaces import Interface
from tests.harness.gateway import OTHER_KEY, Deployment, Gateway, bearer, deployment_config
from tests.harness.provider import KEY_PREFIX, Reply, confirming
from tests.harness.samples import CHAT, MESSAGES, RESPONSES, events, sse


def test_a_client_sees_no_id_while_its_owner_is_being_stored(tmp_path, provider):
    """Without Redis, and with the database locked, storing takes until its time limit of half a second."""
    config = {"models": {"slow-store": deployment_config(provider, "slow-store")}}
    with contextlib.ExitStack() as running:
        closed = running.enter_context(socket.socket())
        closed.bind(("127.0.0.1", 0))
        gateway = Gateway(tmp_path, config, REDIS_URL=f"redis://127.0.0.1:{closed.getsockname()[1]}")
        deployment = Deployment("slow-store", running.enter_context(gateway), provider)
        deployment.turn(CHAT)
        database = sqlite3.connect(tmp_path / "data/warmgate.sqlite3", isolation_level=None)
        running.enter_context(contextlib.closing(database)).execute("BEGIN IMMEDIATE")
        for stream in (False, True):
            request = deployment.request(RESPONSES, {"input": "Hello.", "stream": stream})
            began = time.monotonic()
            with contextlib.closing(gateway.http.send(request, stream=True)) as answer:
                next(piece for piece in answer.iter_raw() if b'"resp_' in piece)
                assert time.monotonic() - began > 0.4


@pytest.mark.parametrize("interface", Interface.conversational())
@pytest.mark.parametrize("events_before", [1, 4], ids=["before output", "after output"])
def test_an_error_in_a_stream_never_shows_the_upstreams_key(deployment, interface, events_before):
    error = {"type": "invalid_request_error", "code": "invalid_prompt", "message": f"Refused for {KEY_PREFIX}A."}
    failure = {
        CHAT: sse({"error": error}, named=False),
        MESSAGES: sse({"type": "error", "error": error}),
        RESPONSES: sse({"type": "response.failed", "response": {"id": "resp_refused", "error": error}}),
    }[interface]
    deployment.script("A", Reply(stream=[*events(interface)[:events_before], 0.05, failure]))
    assert "Refused for [key]." in deployment.turn(interface, stream=True).text


def test_a_success_clears_the_count_of_failures(deployment):
    deployment.script("A", *[Reply(503), Reply(503), Reply()] * 2)
    for number in range(6):
        deployment.turn(CHAT, system=f"Prompt {number}")
    assert deployment.trail == "ABABA" * 2


@pytest.mark.deployment(adapter=True, upstreams={"A": {}, "B": {"tier": 1}, "C": {"tier": 2}})
@pytest.mark.parametrize("turns", [3, 400])
def test_a_lookup_goes_on_past_an_expired_entry(deployment, turns):
    deployment.turn(CHAT, 1, force="B")
    deployment.script("C", confirming(f"prefix.body.messages[{2 * turns - 1}]", seconds=2))
    deployment.turn(CHAT, turns, force="C")
    time.sleep(2)
    deployment.turn(CHAT, turns)
    assert deployment.trail == "BCB"


@pytest.mark.deployment(host="localhost")  # HTTP clients keep no cookies for an IP address.
def test_a_cookie_from_one_clients_answer_is_not_sent_for_another(deployment):
    deployment.script("A", Reply(headers={"Set-Cookie": "session=first; Path=/"}))
    deployment.turn(CHAT)
    deployment.turn(CHAT, headers=bearer(OTHER_KEY))
    assert [visit.headers.get("cookie") for visit in deployment.visits] == [None, None]
