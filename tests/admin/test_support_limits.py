"""What a browser shows badly: the bounds on a page's work, guards and edge cases."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from urllib.parse import unquote

import pytest

from cachecore.routing.causes import Cause
from cachecore.routing.request import RouteKind
from gateway.ledger import search
from gateway.ledger.models import Request
from gateway.ledger.reports import Selection
from gateway.ledger.rows import Attempt, Row
from gateway.ledger.storing import store_rows
from gateway.site.templatetags.figures import exact_dollars
from tests.admin.support_desk import ENTRIES, PREVIEW, REQUESTS

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


def add_requests(count, per_second=1, **fields):
    fields = {"project": "", "interface": "", "operation": "chat", "status": 200} | fields
    store_rows([Row(f"{n:032x}", NOON.timestamp() - n // per_second, **fields) for n in range(count)])


def test_requests_cannot_be_edited_and_open_no_way_to_entries(staff_with):
    add_requests(1, entry="a" * 64)
    client, url = staff_with("view_request"), f"{REQUESTS}{0:032x}/"
    page = client.get(f"{url}change/")
    assert (page.status_code, ENTRIES in page.text, PREVIEW in page.text) == (200, False, False)
    assert [client.post(each).status_code for each in (f"{url}delete/", f"{REQUESTS}add/", PREVIEW)] == [404, 404, 403]


def test_the_paste_page_says_when_there_is_no_project(staff_with):
    assert "There is no project yet." in staff_with("view_cacheentry").get(PREVIEW).text


@pytest.mark.django_db
@pytest.mark.parametrize(
    "text",
    ["“ID”", "`ID`", '{"x-warmgate-request-id": "ID"}', f"x-request-id: {'f' * 32}X-Warmgate-Request-Id: IDdate: Thu"],
)
@pytest.mark.parametrize("spell", [str.lower, str.upper])
def test_an_id_is_found_in_whatever_surrounds_it(text, spell):
    add_requests(12)
    assert search.requests_named_in(text.replace("ID", spell(f"{11:032x}"))) == [Request(f"{11:032x}")]


def test_pages_of_requests_lose_none_of_one_instant_and_count_nothing(staff_with, django_assert_max_num_queries):
    add_requests(130, per_second=7)
    client, seen, query = staff_with("view_request"), [], {}
    with django_assert_max_num_queries(60) as captured:
        while query.get("cursor", True):
            page = client.get(REQUESTS, query)
            seen += [row.pk for row in page.context["rows"]]
            older = re.search(r'href="\?cursor=([^"]*)">Older', page.text)
            query = {"cursor": older and unquote(older[1])}
    assert sorted(seen) == [f"{n:032x}" for n in range(130)]
    assert not [each for each in captured if "ledger_request" in each["sql"] and "COUNT(" in each["sql"]]


@pytest.mark.django_db
def test_a_rare_filter_searches_one_stretch_at_a_time(monkeypatch):
    monkeypatch.setattr(search, "MAX_ROWS_SEARCHED", 20)
    add_requests(30)
    Request.objects.filter(pk=f"{25:032x}").update(user="ann")
    by_ann, horizon = Selection(user="ann"), NOON - timedelta(seconds=19)
    assert search.page(by_ann, None) == ([], horizon, None)
    assert search.page(by_ann, horizon)[:2] == ([Request(f"{25:032x}")], None)
    assert (search.totals(by_ann)["requests"], search.totals(by_ann)["back_to"]) == (0, horizon)


@pytest.mark.django_db
@pytest.mark.parametrize("seconds_apart", [1, 5000])
def test_a_cause_is_found_behind_any_number_of_newer_requests(monkeypatch, seconds_apart):
    monkeypatch.setattr(search, "MAX_ROWS_SEARCHED", 20)
    add_requests(30, deployment="busy")
    times = [NOON.timestamp() - 60 - number * seconds_apart for number in range(120)]
    store_rows([Row(str(time), time, "", "", "chat", "quiet", cause="expired") for time in times])
    expired = Selection(NOON - timedelta(days=30, seconds=7), NOON, deployment="quiet", cause="expired")
    pages = [search.page(expired, None)]
    while pages[-1].older:
        pages.append(search.page(expired, pages[-1].older))
    assert [row.time.timestamp() for page in pages for row in page.rows] == times
    assert [page.newer for page in pages] == [None, None, pages[0].older]
    assert (search.totals(expired)["requests"], search.totals(expired)["back_to"]) == (120, None)


@pytest.fixture
def story(staff_with):
    """Gives a request's page, and the headline and paragraphs of each of its findings."""
    client = staff_with("view_request")

    def tell(**fields):
        fields = {"interface": "", "operation": "chat", "outcome": "answered"} | fields
        store_rows([row := Row(f"{Request.objects.count():032x}", NOON.timestamp(), "", **fields)])
        page = client.get(f"{REQUESTS}{row.request_id}/change/").text
        findings = re.findall(r'<div class="verdict">(.*?)</div>', page, re.DOTALL)
        return page, [re.findall(r"<(?:h2|p)>(.*?)</(?:h2|p)>", each, re.DOTALL) for each in findings]

    return tell


def test_every_cause_and_route_has_its_own_words(story):
    told = {cause: story(cause=cause, changed_node="<tools>")[1][0] for cause in Cause}
    for part in (0, 1, -1):
        assert len({texts[part] for texts in told.values()} - {"", "<strong>What to do:</strong> "}) == len(Cause)
    assert [cause for cause, texts in told.items() if "What to do" not in texts[-1]] == [Cause.HIT]
    assert told[Cause.CHANGED][0] == "Not cached: “&lt;tools&gt;” changed"
    for kind in RouteKind:
        assert re.search(r"It went to “\{east\}”\. \w", story(route=kind, attempt_log=[Attempt("{east}")])[0])


@pytest.mark.parametrize(
    ("outcome", "operation", "cause", "headlines"),
    [
        ("answered", "count_tokens", "unknown", ["Nothing to cache"]),
        ("failed", "chat", "unknown", ["Failed"]),
        ("failed", "refresh", "refresh", ["A refresh"]),
        ("abandoned", "create_message", "hit", ["Abandoned", "Cached"]),
    ],
)
def test_a_request_without_a_full_answer_says_so_first(story, outcome, operation, cause, headlines):
    told = story(outcome=outcome, operation=operation, cause=cause, status=502)[1]
    assert [texts[0] for texts in told] == headlines


@pytest.mark.parametrize(("amount", "text"), [("0E-7", "$0.00"), ("1E+1", "$10.00"), ("-2.5E-7", "-$0.00000025")])
def test_money_is_shown_exactly(amount, text):
    assert exact_dollars(Decimal(amount)) == text


def test_when_all_fail_the_page_explains_the_answer_that_the_client_got(story):
    log = [Attempt("A", 429, verdict="throttled"), Attempt("B", 402, verdict="account")]
    page, told = story(outcome="failed", status=429, route="failover", upstream="A", attempt_log=log)
    assert "over their rate limits" in told[0][-1]
    assert "It went to “A” first, which failed, and ended on “B”." in page


def test_an_embedding_has_no_miss_to_explain(story):
    told = story(interface="openaiEmbeddings", operation="embeddings")[1]
    assert told == [["Nothing to cache", "Providers keep no prompt cache for embeddings."]]


def test_an_estimate_says_why_and_stands_beside_the_totals(staff_with):
    money = {"cost": Decimal("0.5"), "estimated_cost": Decimal("0.75"), "unconfirmed_cost": Decimal("0.25")}
    add_requests(2, project="p", estimated=True, estimated_tokens=9, estimate_reason="No price.", **money)
    client = staff_with("view_request")
    page = client.get(f"{REQUESTS}{0:032x}/change/").text
    assert "No price. Limits were charged an estimate of 9 tokens and $0.75." in page
    assert "$1.00 and an estimated $0.50 more." in client.get(REQUESTS, {"project": "p"}).text
