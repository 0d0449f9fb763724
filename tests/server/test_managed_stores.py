"""Sentinel, Cluster, a demoted primary and PgBouncer, each with real servers."""

import contextlib
import re
import signal
import time

import psycopg
import pytest

from cachecore.store.layout import ENTRY_PREFIX, KEY_PREFIX
from gateway.server.preparation import LOCK_ID
from tests.harness.gateway import ADMIN_PASSWORD, Deployment, Gateway, deployment_config
from tests.harness.processes import unused_port, wait_for
from tests.harness.samples import CHAT, RESPONSES
from tests.server import stores
from tests.server.test_redis_faults import pins_hold

pytestmark = pytest.mark.usefixtures("needs_redis")
ENTRIES = "/admin/cachecore/cacheentry/"
PINS_RETURN_WITHIN = 5


def post_form(gateway, path, **fields):
    fields["csrfmiddlewaretoken"] = gateway.http.cookies["warmgate_csrf"]
    return gateway.http.post(path, data=fields, follow_redirects=True)


def log_in(gateway):
    gateway.http.get("/admin/login/")
    post_form(gateway, "/admin/login/?next=/admin/", username="admin", password=ADMIN_PASSWORD)


def flush(gateway, query=""):
    return post_form(gateway, f"{ENTRIES}flush/?{query}", post="yes").text


def stored_hashes(*servers):
    keys = (key for server in servers for key in server.client.keys(f"{KEY_PREFIX}{ENTRY_PREFIX}*"))
    return {key.decode().rpartition(":")[2] for key in keys}


def pins_reach(deployment, server):
    before = stored_hashes(server)
    return pins_hold(deployment) and stored_hashes(server) > before


@pytest.mark.parametrize("failover", ["crash", "planned"])
def test_pins_and_the_admin_follow_a_sentinel_failover(own_gateway, tmp_path, failover):
    with (
        stores.replicated(tmp_path, "hidden") as (primary, replica),
        stores.Sentinel(tmp_path, primary, "hidden") as sentinel,
    ):
        hosts = f"127.0.0.1:{unused_port()},127.0.0.1:{sentinel.port}"  # The first Sentinel is down.
        deployment = own_gateway(REDIS_URL=f"redis+sentinel://:hidden@{hosts}/Pins?sentinel_password=sentinel-hidden")
        log_in(deployment.gateway)
        assert pins_reach(deployment, primary)
        wait_for(lambda: [each["master-link-status"] for each in sentinel.client.sentinel_slaves("Pins")] == ["ok"])
        if failover == "crash":
            primary.kill()
        else:
            sentinel.client.sentinel_failover("Pins")
        wait_for(lambda: (pins_hold(deployment), sentinel.primary_port == replica.port)[1], 60)
        wait_for(lambda: pins_reach(deployment, replica), PINS_RETURN_WITHIN)
        assert "Flushed" in flush(deployment.gateway)
        assert stored_hashes(replica) == set()

        sentinel.kill()
        time.sleep(1.5)
        assert pins_hold(deployment)
        assert "Redis is down" in deployment.gateway.http.get(ENTRIES).text
        replica.kill()
        assert not pins_hold(deployment)
    gateway = deployment.gateway
    gateway.stop()
    gateway.start()
    wait_for(lambda: "No master found" in gateway.log)
    assert "hidden" not in gateway.log
    assert "Traceback" not in gateway.log


def test_pins_and_the_admin_leave_a_demoted_primary(own_gateway, tmp_path):
    with stores.replicated(tmp_path) as (old, new), contextlib.closing(stores.Endpoint(old)) as endpoint:
        deployment = own_gateway(REDIS_URL=endpoint.url)
        log_in(deployment.gateway)
        assert pins_hold(deployment)
        new.client.replicaof("NO", "ONE")
        old.client.replicaof("127.0.0.1", new.port)
        for _ in range(3):  # The address still leads to the old primary.
            assert not pins_hold(deployment)
            time.sleep(0.5)
        endpoint.target = new
        wait_for(lambda: pins_reach(deployment, new), PINS_RETURN_WITHIN)
        assert "Flushed" in flush(deployment.gateway)
        assert stored_hashes(new) == set()
        assert wait_for(lambda: deployment.gateway.log.count("Redis refuses")) == 1


def test_a_cluster_holds_pins_and_owners_and_the_admin_lists_and_flushes_all_its_nodes(own_gateway, tmp_path):
    with stores.cluster(tmp_path) as nodes:
        deployment = own_gateway(REDIS_URL=nodes[0].url)
        gateway = deployment.gateway
        assert all(pins_hold(deployment) for _ in range(30))
        deployment.turn(CHAT, 5, force="B")
        assert deployment.turn(CHAT, 200).headers["X-Warmgate-Upstream"] == "B"
        deployment.turn(RESPONSES, force="A")
        assert any(node.client.keys(f"{KEY_PREFIX}owner:*") for node in nodes)
        wait_for(lambda: any(node.client.keys(f"{KEY_PREFIX}fleet") for node in nodes))
        assert all(map(stored_hashes, nodes))

        log_in(gateway)
        assert "Redis is down" not in gateway.http.get("/admin/").text
        listed, cursors = set(), ["0"]
        while cursors:
            page = gateway.http.get(ENTRIES, params={"cursor": cursors[0]}).text
            listed.update(re.findall(rf"{ENTRIES}([0-9a-f]{{64}})/", page))
            cursors = re.findall(r"cursor=([1-9]\d*)", page)
        assert listed == stored_hashes(*nodes)
        assert gateway.http.get(f"{ENTRIES}{min(listed)}/").status_code == 200
        flush(gateway, "upstream=B")
        assert 0 < len(stored_hashes(*nodes)) < 5
        flush(gateway)
        assert stored_hashes(*nodes) == set()
        assert " Redis " not in gateway.log

        for node in nodes[:2]:  # The first is the node in the URL.
            node.kill()
            assert not all(pins_hold(deployment) for _ in range(10))
            assert "Redis is down" in gateway.http.get(ENTRIES).text
            node.start()
            wait_for(lambda: all(pins_hold(deployment) for _ in range(10)))
        nodes[0].send_signal(signal.SIGSTOP)
        assert not all(pins_hold(deployment) for _ in range(10))
        nodes[0].send_signal(signal.SIGCONT)
        wait_for(lambda: all(pins_hold(deployment) for _ in range(10)))
        assert "Traceback" not in gateway.log


def test_nodes_start_together_behind_pgbouncer_and_the_ledger_can_be_read(postgres, redis_server, provider, tmp_path):
    name, direct_url = tmp_path.name, postgres.new_database()
    config = {"models": {name: deployment_config(provider, name)}}
    with contextlib.ExitStack() as running:
        bouncer = running.enter_context(stores.PgBouncer(tmp_path, postgres))
        url = direct_url.replace(f":{postgres.port}/", f":{bouncer.port}/")
        shared = {"DATABASE_URL": url, "REDIS_URL": redis_server.url, "WARMGATE_SECRET_KEY": "shared"}
        gateways = []
        with psycopg.connect(direct_url) as gate:  # It lets both nodes go at the same moment.
            gate.execute("SELECT pg_advisory_xact_lock(%s)", [LOCK_ID])
            for folder in (tmp_path / "one", tmp_path / "other"):
                folder.mkdir()
                gateways.append(running.push(Gateway(folder, config, **shared)))
                gateways[-1].launch()
            wait_for(lambda: all("Waiting for another node" in gateway.log for gateway in gateways), 90)
        for gateway in gateways:
            assert Deployment(name, gateway.await_ready(), provider).turn(CHAT).status_code == 200
        one = gateways[0]
        wait_for(lambda: len(one.ledger()) == 2)
        assert [day["requests"] for day in one.ledger("--daily")] == [2]
        log_in(one)
        assert one.http.get("/admin/models_config/upstream/add/").status_code < 500
        with psycopg.connect(direct_url) as connection:
            assert connection.execute("SELECT pg_try_advisory_xact_lock(%s)", [LOCK_ID]).fetchone() == (True,)
        assert "Traceback" not in "".join(gateway.log for gateway in gateways)
