from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from gateway.ledger.models import HourlyTotal, Request
from tests.management_api.conftest import Script

NOON = datetime(2030, 1, 31, 12, tzinfo=UTC)


@pytest.fixture
def support(db):
    for number in range(7):  # Three rows share each moment.
        time, project = NOON + timedelta(seconds=number // 3), "ab"[number % 2]
        row = {"operation": "chat", "status": 200, "user": "ann", "cost": Decimal("0.10")}
        Request.objects.create(request_id=f"r{number}", time=time, project=project, **row)
    for hours, project in enumerate("aab"):
        HourlyTotal.objects.create(hour=NOON + timedelta(hours), project=project, requests=2, cost=Decimal("1e-9"))
    return Script("support", "Support")


def test_pages_of_requests_miss_and_repeat_none(support):
    page, ids = {"next": "/manage/requests/?limit=2"}, []
    while page["next"]:
        page = support.ok("GET", page["next"].partition("/manage/")[2])
        ids += [row["request_id"] for row in page["results"]]
    assert ids == [f"r{number}" for number in (6, 3, 4, 5, 0, 1, 2)]


def test_requests_are_filtered_and_read_by_id(support):
    rows = support.ok("GET", "requests/?project=b&since=2030-01-31T13:00:01%2B01:00&until=2030-02-01")["results"]
    assert [row["request_id"] for row in rows] == ["r3", "r5"]
    assert support.ok("GET", "requests/r3/") == rows[0]
    assert (rows[0]["cost"], rows[0]["saved"]) == ("0.1", None)
    assert support("GET", "requests/r9/").status_code == 404


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("by=project", [{"project": "a", "cost": "0.000000002"}, {"project": "b", "requests": 2}]),
        ("by=month,key&since=2030-02-01", [{"month": "2030-02", "key_id": None, "requests": 4}]),
        ("by=", [{"requests": 6}]),
        ("limit=1&offset=1", [{"day": "2030-02-01", "project": "a", "deployment": ""}]),
        ("by=user&since=2030-01-31T12:00:01", [{"user": "ann", "requests": 4, "cost": "0.4"}]),
    ],
)
def test_totals_are_grouped_and_exact(support, query, expected):
    lines = support.ok("GET", f"usage/?{query}")["results"]
    assert [{name: line[name] for name in wanted} for line, wanted in zip(lines, expected, strict=True)] == expected


@pytest.mark.parametrize(
    "path",
    [
        *("usage/?by=colour", "usage/?since=2030-01-31T12:30", "requests/?since=yesterday", "requests/?projekt=a"),
        *("requests/?until=9999-12-31T23:59-10:00", f"requests/?key_id={10**30}", "requests/?offset=2"),
    ],
)
def test_a_filter_that_cannot_be_honoured_is_refused(support, path):
    assert support("GET", path).status_code == 400


@pytest.mark.parametrize(
    "body", [{"deploymnt": "m"}, {"deployment": ""}, {"deployment": None}, {"request": "r1"}, {"upstream": "A"}]
)
def test_a_doubtful_flush_is_refused_and_never_widened(support, body):
    assert support("POST", "flush/", body).status_code == 400


def test_a_flush_says_that_redis_is_down(support):
    answer = support("POST", "flush/", {"project": "a"})
    assert (answer.status_code, "Redis is down" in answer.text) == (503, True)


def test_a_user_without_the_permissions_gets_nothing(support):
    outsider = Script("outsider")
    calls = [("GET", "requests/"), ("GET", "requests/r1/"), ("GET", "usage/"), ("POST", "flush/")]
    assert {outsider(*each).status_code for each in calls} == {403}


@pytest.mark.parametrize("query", ["requests/?outcome=fail", "usage/?cause=miss"])
def test_a_misspelt_cause_or_outcome_does_not_pass_for_no_requests(support, query):
    answer = support("GET", query)
    assert (answer.status_code, list(answer.json())) == (400, [query.partition("?")[2].partition("=")[0]])
