"""Several nodes on PostgreSQL and one Redis."""

import contextlib
import time

import pytest

from tests.harness.gateway import Deployment, Gateway, deployment_config
from tests.harness.processes import PostgresServer, wait_for
from tests.harness.provider import Reply
from tests.harness.samples import CHAT, RESPONSES

SHARED_WITHIN = 2


@pytest.fixture
def database(needs_postgres, tmp_path):
    with PostgresServer(tmp_path) as server:
        yield server


@pytest.fixture
def nodes(database, redis_server, provider, tmp_path):
    """Two nodes that start at the same moment, on an empty database."""
    name = tmp_path.name
    config = {"models": {name: deployment_config(provider, name, {"A": {}, "B": {}, "C": {"tier": 1}})}}
    shared = {"DATABASE_URL": database.url(), "REDIS_URL": redis_server.url, "WARMGATE_SECRET_KEY": "shared"}
    with contextlib.ExitStack() as running:
        gateways = []
        for folder in (tmp_path / "one", tmp_path / "other"):
            folder.mkdir()
            gateways.append(running.push(Gateway(folder, config, **shared)))
            gateways[-1].launch()
        yield [Deployment(name, gateway.await_ready(), provider) for gateway in gateways]


def test_nodes_share_pins_load_health_and_configuration(nodes):
    one, other = nodes

    def new_conversation_on_other():
        time.sleep(SHARED_WITHIN)
        return {other.turn(CHAT, system=f"{time.time()}").headers["X-Warmgate-Upstream"] for _ in range(6)}

    one.turn(CHAT, 1, force="C")
    assert other.turn(CHAT, 2).headers["X-Warmgate-Upstream"] == "C"
    one.turn(CHAT, system="heavy " * 10_000, force="A")
    assert new_conversation_on_other() == {"B"}
    one.script("B", Reply(429, {"Retry-After": "60"}))
    one.turn(CHAT, force="B")
    assert new_conversation_on_other() == {"A"}
    one.gateway.import_config({"models": {}}, "--prune")
    assert wait_for(lambda: other.turn(CHAT).status_code == 404)


def test_without_the_database_the_proxy_goes_on_and_loses_no_row_even_over_a_stop(nodes, database):
    one, other = nodes
    database.stop()
    answers = [one.turn(RESPONSES, force="C")]
    answers.append(other.send(RESPONSES, {"previous_response_id": answers[0].json()["id"]}))
    answers.append(other.send(RESPONSES, {"previous_response_id": "resp_from_last_week"}))
    assert ([answer.status_code for answer in answers], one.trail) == ([200, 200, 503], "CC")
    assert other.gateway.is_ready()
    assert one.gateway.stop() == 0

    database.start()
    one.gateway.start()
    expected = sorted(answer.headers["X-Warmgate-Request-Id"] for answer in answers)
    wait_for(lambda: sorted(row["request_id"] for row in one.gateway.ledger()) == expected)
    assert sum(day["input_tokens"] for day in one.gateway.ledger("--daily")) == 200
    assert "Traceback" not in one.gateway.log + other.gateway.log
