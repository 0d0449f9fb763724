"""What budgets count, and what a key's holder sees. Per million tokens, input costs $2 and output $10."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal

import httpx
import pytest

from gateway.ledger.reservations import RecentOutputs
from tests.harness.gateway import bearer
from tests.harness.processes import wait_for
from tests.harness.provider import Reply
from tests.harness.samples import CHAT, usage, whole

REMAINING = "X-Warmgate-Budget-Remaining"


def own(deployment, query=""):
    return deployment.gateway.http.get(f"/v1/key{query}", headers=bearer(deployment.key)).raise_for_status().json()


def burst(deployment, size, output):
    deployment.script("A", *(Reply(after=1, body=whole(CHAT, usage(CHAT, output=output))) for _ in range(size)))
    with ThreadPoolExecutor(size) as threads:
        return list(threads.map(lambda _: deployment.turn(CHAT, force="A", max_tokens=60_000), range(size)))


@pytest.mark.role(costLimit={"day": 1})
def test_a_burst_of_short_answers_waits_its_turn_and_one_of_long_answers_spends_two_budgets_at_most(deployment):
    rows = [deployment.gateway.row_of(answer) for answer in burst(deployment, 12, output=7)]
    assert [row["status"] for row in rows] == [200] * 12
    assert "limit" in {wait["reason"] for row in rows for wait in row["waits"]}
    codes = [answer.json().get("error", {}).get("code") for answer in burst(deployment, 12, output=60_000)]
    assert set(codes) == {None, "insufficient_quota"}
    assert 1 < own(deployment)["spend"]["day"] < 2.41  # Four answers of $0.60 hold $0.30 each.


@pytest.mark.role(costLimit={"day": 1})
def test_a_first_burst_of_long_answers_overshoots_by_one_of_them(deployment):
    assert sum(answer.is_success for answer in burst(deployment, 12, output=60_000)) == 2


@pytest.mark.role(costLimit={"month": 10, "day": 20}, limits={"requestDay": 9}, per="user")
def test_a_key_sees_its_spend_its_limits_and_the_tightest_budgets_rest(deployment):
    deployment.script("A", Reply(body=whole(CHAT, usage(CHAT, 1_500_000, output=0))))
    deployment.gateway.row_of(deployment.turn(CHAT, user="ann"))
    seen = own(deployment, "?user=ann")
    assert (seen["project"], seen["spend"]) == (deployment.name, {"day": 3, "month": 3})
    assert [(each["deployment"], each["period"], each["limit"], each["used"]) for each in seen["limits"]] == [
        (None, "day", 20, 3),
        (None, "month", 10, 3),
        (deployment.name, "day", 9, 1),
    ]
    resets = datetime.fromisoformat(seen["limits"][1]["resets_at"])
    assert (resets.day, resets.hour, 0 <= (resets - datetime.now(UTC)).days <= 31) == (1, 0, True)
    assert [each["used"] for each in own(deployment)["limits"]] == [0, 0, 0]
    assert deployment.turn(CHAT, user="ann", force="nobody").headers[REMAINING] == "7"
    assert REMAINING not in deployment.gateway.http.get("/v1/key").headers


@pytest.mark.role(costLimit={"day": 1})
def test_an_abandoned_call_is_charged_a_usual_answer(deployment):
    deployment.script("A", Reply(body=whole(CHAT, usage(CHAT, output=30_000))), Reply(after=threading.Event()))
    deployment.turn(CHAT)
    request = deployment.request(CHAT, {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 64_000})
    request.extensions["timeout"]["read"] = 2
    with pytest.raises(httpx.ReadTimeout):
        deployment.gateway.http.send(request)
    wanted = {"project": deployment.name, "outcome": "abandoned"}.items()
    (row,) = wait_for(lambda: [row for row in deployment.gateway.logged_rows() if row.items() >= wanted])
    assert Decimal(row["estimated_cost"]) == pytest.approx(Decimal("0.3"), abs=Decimal("0.001"))


@pytest.mark.parametrize(
    ("recent", "maximum", "reserved", "cut_after_10_s", "abandoned"),
    [
        ([], 0, 4096, 500, 1000),
        ([], 100, 100, 100, 100),
        ([], 60_000, 60_000, 500, 1000),
        ([10, 30], 60_000, 30_000, 500, 500),
        ([10_000, 50_000], 60_000, 50_000, 500, 30_000),
        ([50_000, *[10] * 50], 0, 4096, 500, 500),
    ],
)
def test_output_is_estimated_from_recent_answers(recent, maximum, reserved, cut_after_10_s, abandoned):
    (outputs := RecentOutputs()).extend(recent)
    unseen = [outputs.unseen(10, maximum, ran_on=ran_on) for ran_on in (False, True)]
    assert [outputs.to_reserve(maximum), *unseen] == [reserved, cut_after_10_s, abandoned]


def test_the_log_the_rows_the_totals_and_the_spend_agree_after_a_stop_straight_after_a_rush(own_gateway):
    deployment = own_gateway("--workers", 2)
    with ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(lambda _: deployment.turn(CHAT), range(200)))
    (gateway := deployment.gateway).stop()
    rows, (total,) = gateway.ledger(), gateway.ledger("--by", "project")
    ids = sorted(answer.headers["X-Warmgate-Request-Id"] for answer in answers)
    assert (
        sorted(row["request_id"] for row in rows) == sorted(row["request_id"] for row in gateway.logged_rows()) == ids
    )
    assert (total["requests"], Decimal(total["cost"])) == (200, sum(Decimal(row["cost"]) for row in rows))
    assert own(own_gateway())["spend"]["month"] == float(total["cost"]) > 0
