import itertools
import signal

import pytest
import trustme
from django_redis.cache import RedisCache

from tests.harness.processes import RedisServer, unused_port, wait_for
from tests.harness.provider import confirming
from tests.harness.samples import CHAT, RESPONSES

numbers = itertools.count()


def pins_hold(deployment):
    system = f"Prompt {next(numbers)}"
    answers = [deployment.turn(CHAT, 1, force="B", system=system), deployment.turn(CHAT, 2, system=system)]
    assert [answer.status_code for answer in answers] == [200, 200]
    return answers[1].headers["X-Warmgate-Upstream"] == "B"


FAULTS = {
    "down": (RedisServer.kill, RedisServer.start),
    "frozen": (lambda redis: redis.send_signal(signal.SIGSTOP), lambda redis: redis.send_signal(signal.SIGCONT)),
    "full": (
        lambda redis: redis.client.config_set("maxmemory", 1),
        lambda redis: redis.client.config_set("maxmemory", 0),
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_costs_pins_only_and_logs_one_line_each_way(own_gateway, redis_server, fault):
    deployment, (harm, heal) = own_gateway(REDIS_URL=redis_server.url), FAULTS[fault]
    assert pins_hold(deployment)
    harm(redis_server)
    assert [pins_hold(deployment) for _ in range(10)] == [False] * 10
    heal(redis_server)
    wait_for(lambda: pins_hold(deployment) and "Redis is back" in deployment.gateway.log)
    assert deployment.gateway.log.count(" Redis ") == 2


def test_without_redis_a_gateway_starts_and_stored_state_still_goes_home_from_any_node(own_gateway, redis_server):
    redis_server.kill()
    one, other = (own_gateway(REDIS_URL=redis_server.url) for _ in range(2))
    made = one.turn(RESPONSES, force="B").json()["id"]
    assert other.send(RESPONSES, {"previous_response_id": made}).headers["X-Warmgate-Upstream"] == "B"


def test_entries_are_django_redis_values_and_unreadable_ones_count_as_absent(own_gateway, redis_server, settings):
    deployment = own_gateway(REDIS_URL=redis_server.url)
    tip = deployment.gateway.row_of(deployment.turn(CHAT, force="B"))["entry"]
    cache = RedisCache(redis_server.url, settings.CACHES["entries"])
    assert cache.get(f"prefix:{tip}")["path"] == "prefix.body.messages[1]"
    cache.set_many(dict.fromkeys(cache.keys("prefix:*"), "from another version"))
    assert (deployment.turn(CHAT, 2).status_code, deployment.trail) == (200, "BA")


def test_redis_may_need_tls_and_a_password(own_gateway, needs_redis, tmp_path):
    authority, port = trustme.CA(), unused_port()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "redis.pem")
    options = ["--tls-port", port, "--tls-cert-file", pem, "--tls-key-file", pem, "--tls-auth-clients", "no"]
    with RedisServer(tmp_path, *options, "--requirepass", "p@ss"):
        assert pins_hold(own_gateway(REDIS_URL=f"rediss://:p%40ss@127.0.0.1:{port}/3?ssl_ca_certs={tmp_path}/ca.pem"))
        refused = own_gateway(REDIS_URL=f"rediss://:hidden@127.0.0.1:{port}/3?ssl_ca_certs={tmp_path}/ca.pem")
        assert not pins_hold(refused)
        wait_for(lambda: "Redis is down" in refused.gateway.log)
    assert "hidden" not in refused.gateway.log


@pytest.mark.deployment(adapter=True)
def test_an_adapters_metadata_leaves_redis_at_its_own_expiry_though_its_entry_stays(own_gateway, redis_server):
    deployment, path = own_gateway(REDIS_URL=redis_server.url), "prefix.body.messages[1]"

    def stored():
        return b" ".join(filter(None, redis_server.client.mget(redis_server.client.keys())))

    deployment.script("A", confirming(path, 600, "lasting-handle"))
    deployment.script("B", confirming(path, 4, "brief-handle"))
    for upstream in "AB":
        deployment.turn(CHAT, force=upstream)
    assert (b"brief-handle" in stored(), b"lasting-handle" in stored()) == (True, True)
    wait_for(lambda: b"brief-handle" not in stored())
    for upstream in "BA":
        deployment.turn(CHAT, 2, force=upstream)
    assert [visit.headers.get("x-dial-cache-extra-metadata") for visit in deployment.visits[2:]] == [
        None,
        "lasting-handle",
    ]
