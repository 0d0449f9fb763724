import itertools

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.harness.gateway import bearer, deployment_config
from tests.harness.processes import wait_for
from tests.harness.provider import Reply
from tests.harness.samples import CHAT


def total(gateway, name, **labels):
    page = gateway.http.get("/metrics", headers=bearer("scrape-token")).text
    samples = (sample for family in text_string_to_metric_families(page) for sample in family.samples)
    return sum(
        each.value for each in samples if each.name == f"warmgate_{name}" and labels.items() <= each.labels.items()
    )


def test_metrics_are_closed_by_default(gateway):
    assert gateway.http.get("/metrics").status_code == 404


@pytest.mark.deployment(upstreams={"A": {}, "B": {}})
@pytest.mark.parametrize("workers", [1, 2])
def test_metrics_cover_all_workers(own_gateway, workers):
    deployment = own_gateway("--workers", workers, WARMGATE_METRICS_TOKEN="scrape-token")
    gateway = deployment.gateway
    for number in range(40):
        deployment.turn(CHAT, system=f"Prompt {number}")
    wait_for(lambda: len(gateway.logged_rows()) == 40)
    assert gateway.http.get("/metrics").status_code == 401
    assert total(gateway, "requests_total", cause="short", status="200") == 40
    assert total(gateway, "tokens_total", kind="input", project="search") == 4000
    assert total(gateway, "cost_usd_total") == pytest.approx(40 * 0.00027)
    assert (total(gateway, "first_byte_seconds_count"), total(gateway, "redis_state", state="up")) == (40, 1)

    deployment.script("B", *[Reply(500)] * 100)
    subjects = (f"Subject {number}" for number in itertools.count())
    wait_for(
        lambda: deployment.turn(CHAT, system=next(subjects)) and not total(gateway, "upstream_healthy", upstream="B")
    )
    wait_for(lambda: len(gateway.logged_rows()) == 40 + deployment.trail[40:].count("A"))
    assert total(gateway, "upstream_healthy", upstream="A") == 1
    assert total(gateway, "failed_attempts_total", upstream="B", verdict="server") == deployment.trail[40:].count("B")


def test_the_names_that_clients_send_to_a_pattern_add_no_series(own_gateway, provider):
    config = {"models": {"any-*": deployment_config(provider, "any", {"A": {}})}}
    alone = own_gateway(config=config, WARMGATE_METRICS_TOKEN="scrape-token")
    rows = [alone.gateway.row_of(alone.turn(CHAT, model=name)) for name in ("any-kelp", "any-moss", "no-kelp")]
    assert [row["model"] for row in rows] == ["any-kelp", "any-moss", ""]
    assert total(alone.gateway, "requests_total", deployment="any-*") == 2
    assert "kelp" not in alone.gateway.http.get("/metrics", headers=bearer("scrape-token")).text
