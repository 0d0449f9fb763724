"""A data folder that Warmgate 0.1.0 wrote opens whole. The fixture's README says what it holds."""

import contextlib
import json
import shutil
import sqlite3
import time
from decimal import Decimal
from pathlib import Path

import pytest

from tests.harness.gateway import ADMIN_PASSWORD, OTHER_KEY, Deployment, Gateway, bearer
from tests.harness.processes import wait_for
from tests.harness.provider import KEY_PREFIX, Reply
from tests.harness.samples import CHAT, MESSAGES, RESPONSES, whole

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format-1"
STORED_ROWS = json.loads((FIXTURE / "usage.json").read_text())
DAY = 86_400


def bring_up_to_date(data):
    """Owners expire and days end, so their times move to the present. Nothing else in the copy changes."""
    now = int(time.time())
    today = (now + 600) // DAY * DAY  # A bucket of tomorrow counts today too, so midnight cannot fail the test.
    with contextlib.closing(sqlite3.connect(data / "warmgate.sqlite3")) as database, database:
        for table in ("bindings_binding", "ledger_unsettledresponse", "ledger_spend"):
            database.execute(f"UPDATE {table} SET expires_at = datetime('now', '+30 days')")
        database.execute("UPDATE ledger_spend SET start = ?, written_at = ? WHERE span = ?", (today, now, DAY))
    (path,) = (data / "spool").iterdir()
    batch = json.loads(path.read_text())
    for owner in batch["owners"].values():
        owner["expires_at"] = now + DAY
    for estimate in batch["estimates"]:
        estimate["time"] = now
    for bucket in batch["buckets"]:
        if bucket[0][3] == DAY:
            bucket[1] = today
    path.write_text(json.dumps(batch))


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory, provider):
    """The gateway, and its ledger and totals before any new request."""
    folder = tmp_path_factory.mktemp("format-1")
    bring_up_to_date(shutil.copytree(FIXTURE / "data", folder / "data"))
    settings = {"WARMGATE_UPSTREAM_PROXY": provider.url, "WARMGATE_LEDGER_RETENTION_DAYS": 10_000}
    with Gateway(folder, WARMGATE_ADMIN_PASSWORD=None, **settings) as server:
        wait_for(lambda: not list(folder.glob("data/spool/*.json")))
        server.first_rows, server.first_totals = server.ledger(), server.ledger("--daily")
        yield server
    assert "Traceback" not in server.log


@pytest.fixture
def direct(upgraded, provider):
    return Deployment("direct", upgraded, provider)


@pytest.fixture
def adapted(upgraded, provider):
    return Deployment("adapted", upgraded, provider)


def covers(new, old):
    """Whether `new` has every field of `old`, with the same value. It may have more fields."""
    if isinstance(old, dict):
        return all(name in new and covers(new[name], value) for name, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(covers, new, old))
    return new == old


def test_the_ledger_has_the_stored_rows_and_the_spooled_ones(upgraded):
    *stored, queued, answered = upgraded.first_rows
    assert covers(stored, STORED_ROWS)
    assert covers(queued, {"operation": "create_response", "route": "forced", "estimated_cost": "0.000628"})
    assert covers(answered, {"project": "billing", "outcome": "answered", "cause": "new", "cost": "0.00027"})


def test_the_totals_add_the_spooled_rows_to_the_stored_ones(upgraded):
    totals = {(day["project"], day["deployment"]): day for day in upgraded.first_totals}
    assert {group: (day["requests"], day["input_tokens"], Decimal(day["cost"])) for group, day in totals.items()} == {
        ("billing", "adapted"): (1, 100, Decimal("0.00027")),
        ("billing", "direct"): (2, 100, Decimal("0.00027")),
        ("search", "adapted"): (2, 200, Decimal("0.00054")),
        ("search", "direct"): (7, 2400, Decimal("0.00245")),
    }


def test_a_direct_deployment_keeps_its_key_defaults_and_prices(direct):
    response = direct.turn(CHAT)
    visit = direct.visits[-1]
    assert (visit.headers["authorization"], visit.headers["x-auth-token"]) == (
        f"Bearer {KEY_PREFIX}A",
        "hidden-in-exports",
    )
    assert covers(visit.json(), {"model": "real-model", "temperature": 0.5})
    assert Decimal(direct.gateway.row_of(response)["cost"]) == Decimal("0.00027")


@pytest.mark.parametrize(("interface", "key", "secret"), [(CHAT, "A", "extra"), (MESSAGES, "M", "messages")])
def test_an_adapter_gets_the_stored_secrets(adapted, interface, key, secret):
    assert adapted.turn(interface).status_code == 200
    headers = adapted.visits[-1].headers
    assert headers["x-upstream-key"] == KEY_PREFIX + key
    assert json.loads(headers["x-upstream-extra-data"]) == {"region": "east", "password": f"{secret}-secret"}


@pytest.mark.parametrize(("name", "upstream"), [("stored", "B"), ("named", "C"), ("spooled", "B")])
def test_stored_state_leads_its_project_to_its_account(direct, name, upstream):
    for body in (
        {"previous_response_id": f"resp_{name}"},
        {"input": [{"type": "item_reference", "id": f"rs_{name}"}]},
        {"input": [{"type": "reasoning", "encrypted_content": f"sealed-{name}"}]},
    ):
        assert direct.send(RESPONSES, body).headers["X-Warmgate-Route"] == "bound"
        assert direct.visits[-1].upstream == upstream


@pytest.mark.parametrize("name", ["queued", "spooled"])
def test_an_estimate_is_settled_once_when_its_response_is_read(direct, name):
    direct.script("B", *[Reply(body=whole(RESPONSES, id=f"resp_{name}"))] * 2)
    rows = [direct.gateway.row_of(direct.gateway.http.get(f"/v1/responses/resp_{name}")) for _ in range(2)]
    assert [row["input_tokens"] for row in rows] == [100, None]


def test_spends_still_count_towards_limits(direct, adapted):
    assert "1 request" in direct.turn(CHAT, headers=bearer(OTHER_KEY)).json()["error"]["message"]
    time.sleep(2)  # A worker reads the spends that the spool brought within two seconds.
    assert "100 tokens per day" in adapted.turn(CHAT, headers=bearer(OTHER_KEY)).json()["error"]["message"]


def test_an_expired_key_stays_expired(direct):
    assert direct.turn(CHAT, headers=bearer("client-key-that-has-expired")).status_code == 401


def test_the_admin_logs_in_with_the_old_password(upgraded):
    upgraded.http.get("/admin/login/")
    form = {
        "username": "admin",
        "password": ADMIN_PASSWORD,
        "csrfmiddlewaretoken": upgraded.http.cookies["warmgate_csrf"],
    }
    assert upgraded.http.post("/admin/login/", data=form).status_code == 302


def test_the_old_export_describes_the_configuration_and_importing_it_changes_nothing(upgraded):
    before = json.loads(upgraded.run("export_config"))
    assert covers(before, json.loads((FIXTURE / "export.json").read_text()))
    upgraded.run("import_config", FIXTURE / "export.json", "--prune")
    assert json.loads(upgraded.run("export_config")) == before
