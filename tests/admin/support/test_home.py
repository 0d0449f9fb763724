"""The home page in a browser, and the layout of support's pages. One gateway has all the traffic that they need."""

import csv
import re

import pytest
from playwright.sync_api import expect

from tests.admin.conftest import hire_cast
from tests.admin.support.steps import choose, find_request, off_screen, paste, press
from tests.admin.support_desk import ENTRIES, REQUESTS
from tests.harness.gateway import Deployment, Gateway, deployment_config
from tests.harness.processes import wait_for
from tests.harness.provider import Reply
from tests.harness.samples import CHAT, conversation, usage, whole

USAGE = "/admin/ledger/hourlytotal/"
LONG = "a_name_without_a_place_to_break_" * 3
_ADD_PAST = """
import time, uuid
from gateway.ledger.rows import Row
from gateway.ledger.storing import store_rows
def add(count, hours_ago, deployment, upstream, cause, **fields):
    rows = [Row(uuid.uuid4().hex, time.time(), "search", "openaiChatCompletions") for _ in range(count)]
    for row in rows:
        row.time -= hours_ago * 3600
        row.operation, row.outcome, row.input_tokens, row.cache_read_tokens = "chat", "answered", 100, 0
        row.deployment, row.upstream, row.cause = deployment, upstream, cause
        for name, value in fields.items():
            setattr(row, name, value)
    store_rows(rows)
add(27, 2, "busy", "A", "short")
add(23, 23.9, "shrunk", "A", "hit")
add(77, 3, "shrunk", "gone", "hit")
add(5, 24.01, "shrunk", "A", "hit")
add(300, 1, "nearly", "A", "hit")
add(1, 1, "nearly", "A", "new")
big = {"input_tokens": 10**10, "output_tokens": 10**9, "cost": 4321, "saved": 9876, "project": "closed"}
add(6, 2, "retired", "A", "expired", lost=200, keep_warm_would_save=130, user="bob ", key_id=77, key_label="old", **big)
add(5, 2, "retired", "A", "unknown", operation="count_tokens", input_tokens=None, project="closed")
add(2, 2, "retired", "A", "refresh", operation="refresh", cost=1, project="closed")
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory, provider, new_database):
    models = {name: deployment_config(provider, name) for name in ("busy", "shrunk", "nearly", "failing", "unpaid")}
    models["throttled"] = deployment_config(provider, "throttled", {"A": {}}, maxWaitSeconds=0)
    models[LONG] = deployment_config(provider, "long", {"A": {"id": LONG[:60]}})
    with Gateway(tmp_path_factory.mktemp("home"), {"models": models}, **new_database()) as server:
        hire_cast(server)
        server.run("shell", "--command", _ADD_PAST)
        busy, failing = Deployment("busy", server, provider), Deployment("failing", server, provider)
        for number, cached in enumerate([0] * 7 + [90]):
            busy.script("A", Reply(body=whole(CHAT, usage(CHAT, cached=cached))))
            busy.turn(CHAT, system=f"System {number}.")
        for _ in range(4):
            failing.script("A", Reply(400))
            failing.turn(CHAT)
        server.last_answer = Deployment(LONG, server, provider).turn(CHAT)
        wait_for(lambda: server.ledger("--deployment", LONG))
        yield server
    assert "Traceback" not in server.log


@pytest.fixture
def page(server, log_in):
    return log_in(server, "operator", at_home=False)


def test_a_cause_links_to_the_requests_that_it_counted(page):
    for period, count in (("5m", 7), ("24h", 34)):
        page.goto(f"/admin/?deployment=busy&period={period}")
        expect(page.locator("#misses td.number")).to_have_text(str(count))
        with page.expect_navigation():
            page.locator("#misses").get_by_role("link", name="short").click()
        expect(page.locator("#result_list tbody tr")).to_have_count(count)


def test_a_loss_leads_to_its_requests_and_every_page_counts_them_alike(page):
    page.goto("/admin/")
    page.get_by_label("Deployment", exact=True).select_option("retired")
    press(page, "7 days")
    expect(page.locator(".loss")).to_have_text(
        "retired lost $1,200.00 to expiry, in 6 requests. keepWarm: auto would have saved about $780.00."
    )
    for link, count, totals in (("#span a", 6, "6 requests,"), ("#refreshes a", 2, "2 refreshes,"), (".loss a", 6, "")):
        page.click(link)
        expect(page.locator("#result_list tbody tr")).to_have_count(count)
        expect(page.locator("#totals")).to_contain_text(totals or "Misses lost $1,200.00")
        page.go_back()
    page.goto(REQUESTS)
    choose(page, project="closed", deployment="retired")
    expect(page.locator("#totals")).to_contain_text("6 requests and 2 refreshes")
    expect(page.locator("#totals")).to_contain_text("token counts, are listed but not counted")
    choose(page, key="77")
    page.locator("#result_list tbody a").first.click()
    press(page, "bob")
    expect(page.locator("#result_list tbody tr")).to_have_count(6)


def test_the_csv_follows_filters_that_are_chosen_and_not_yet_shown(page):
    page.goto(USAGE)
    page.select_option("#id_project", "closed")
    page.get_by_role("checkbox", name="Upstream").check()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download as CSV").click()
    lines = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
    assert [(each["project"], each["deployment"], each["requests"]) for each in lines] == [("closed", "retired", "6")]


def test_a_day_is_24_hours_and_a_removed_upstream_keeps_its_share_of_it(page):
    page.goto("/admin/?deployment=shrunk&period=24h")
    expect(page.locator("#span")).to_contain_text("100 requests since")
    expect(page.locator(".upstream .name")).to_have_text(["A", "B spare", "gone removed"])
    expect(page.locator(".upstream [data-label^=Input]")).to_have_text(["23%", "0%", "77%"])


def test_one_miss_in_301_is_not_rounded_away(page):
    page.goto("/admin/?deployment=nearly&period=24h")
    expect(page.locator("#hit-rate strong")).to_have_text("99.7%")


@pytest.mark.parametrize("period", ["5m", "24h"])
def test_an_upstream_that_fails_every_request_is_red_and_shows_its_failures(page, period):
    page.goto(f"/admin/?deployment=failing&period={period}")
    expect(page.locator(".upstream .state.bad")).to_contain_text("Failed 4 of 4 recent calls: it answered 400.")
    expect(page.locator(".upstream [data-label='Failed calls']")).to_have_text(["4", "0"])
    press(page, "The latest failure")
    expect(page.locator("#failure")).to_contain_text("Upstream “A” answered 400")


def test_an_upstream_that_answers_only_429_says_so_and_leads_to_such_an_answer(server, page, provider):
    full = Deployment("throttled", server, provider)
    full.script("A", *[Reply(429, {"Retry-After": "2"})] * 9)
    find_request(page, full.turn(CHAT))
    page.goto("/admin/?deployment=throttled")
    expect(page.locator(".upstream .state")).to_contain_text(re.compile("rate.limited", re.IGNORECASE))
    press(page, "The latest failure")
    expect(page.locator(".verdict")).to_contain_text("over their rate limits")


def test_a_blocked_upstream_shows_its_reason_and_another_its_room(server, page, provider):
    unpaid = Deployment("unpaid", server, provider)
    unpaid.script("A", Reply(429, body={"error": {"code": "insufficient_quota", "message": "Pay up."}}))
    quota = {"limit": "1000", "remaining": "10", "reset": "9h"}
    unpaid.script("B", Reply(headers={f"x-ratelimit-{name}-requests": value for name, value in quota.items()}))
    unpaid.turn(CHAT).raise_for_status()
    wait_for(lambda: page.goto("/admin/?deployment=unpaid") and page.locator(".room").count())
    expect(page.locator(".upstream .state.bad")).to_contain_text("Blocked: it is out of credit.")
    expect(page.locator(".room")).to_have_text(re.compile(r"Room for 1[0-9] of 1,000 requests"))


def test_the_dropdown_waits_for_show_and_names_the_figures_after_back(page):
    page.goto("/admin/?deployment=busy&period=24h")
    dropdown = page.get_by_label("Deployment", exact=True)
    dropdown.press("ArrowDown")
    dropdown.press("ArrowDown")
    expect(dropdown).to_have_value("nearly")
    assert "deployment=busy" in page.url
    press(page, "Show")
    expect(page.locator("#span")).to_contain_text("301 requests")
    page.go_back()
    expect(page.locator("#span")).to_contain_text("35 requests")
    expect(dropdown).to_have_value("busy")


def test_a_bars_value_is_read_by_keyboard_or_by_touch(page):
    page.goto("/admin/?deployment=busy&period=24h")
    chart, readout = page.locator("#hit-rate .chart"), page.locator("#hit-rate output")
    chart.press("Home")
    expect(readout).to_contain_text("0%, 0 of 27")
    last = chart.locator("rect").last.bounding_box()
    chart.dispatch_event("pointerdown", {"pointerType": "touch", "clientX": last["x"]})
    expect(readout).not_to_contain_text("of 27")
    assert chart.locator("rect").last.text_content() == readout.inner_text()


def test_nothing_is_off_screen_beside_a_long_name(server, page):
    def each_width():
        for width in (390, 768, 1024, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            yield width

    for url in (
        f"{REQUESTS}{server.last_answer.headers['x-warmgate-request-id']}/change/",
        REQUESTS,
        f"{USAGE}?by=month&by=project&by=key&by=upstream",
        ENTRIES,
        f"{ENTRIES}flush/?deployment={LONG}",
        f"/admin/?deployment={LONG}",
        "/admin/",
    ):
        assert page.goto(url).ok
        for width in each_width():
            assert off_screen(page) == [], (url, width)
    assert min(page.locator("#misses .meaning").first.bounding_box()["width"] for _ in each_width()) > 250
    paste(page, conversation(CHAT, model=LONG), conversation(CHAT, model=LONG, subject=LONG), project="search")
    assert [off_screen(page) for _ in each_width()] == [[]] * 4
