"""Support's jobs in a browser, against a real gateway."""

import json
import signal

import pytest
from playwright.sync_api import expect

from tests.admin.support_desk import EAST, ENTRIES, MODEL, PREFIX, PREVIEW, PROJECT, REQUESTS, WEST, open_desk, warmth
from tests.harness.processes import wait_for
from tests.harness.provider import KEY_PREFIX, Reply, confirming
from tests.harness.samples import CHAT, MESSAGES, RESPONSES, conversation, usage, whole


@pytest.fixture(scope="module")
def running_desk(needs_redis, tmp_path_factory, provider, new_database):
    with open_desk(tmp_path_factory.mktemp("desk"), provider, new_database()) as desk:
        yield desk


@pytest.fixture
def desk(running_desk):
    running_desk.redis.flushdb()
    return running_desk


@pytest.fixture
def page(desk, log_in):
    return log_in(desk.gateway, "support")


def find_request(page, answer):
    def is_found():
        page.goto(REQUESTS)
        page.fill("#searchbar", f" X-Warmgate-Request-Id: {answer.headers['x-warmgate-request-id']} ")
        with page.expect_navigation():
            page.click("[value=Find]")
        return page.url.endswith("/change/")

    wait_for(is_found)


def paste(page, *bodies, interface=CHAT, project=PROJECT, session=""):
    page.goto(PREVIEW)
    page.select_option("#id_interface", interface)
    page.select_option("#id_project", project)
    page.fill("#id_session", session)
    for field, body in zip(("#id_body", "#id_second_body"), bodies, strict=False):
        page.fill(field, body if isinstance(body, str) else json.dumps({"model": MODEL} | body, indent=1))
    with page.expect_navigation():
        page.click("[value=Check]")


@pytest.mark.parametrize("user", ["support", "operator"])
def test_a_miss_is_followed_from_its_id_to_its_entry_and_flushed(desk, log_in, user):
    desk.turn()
    desk.direct.script("east", Reply(503))
    answer = desk.turn(number=2)
    page = log_in(desk.gateway, user)

    find_request(page, answer)
    expect(page.locator(".verdict")).to_contain_text("Not cached: it had to go to another upstream")
    expect(page.locator(".verdict")).to_contain_text("cache-priority")
    expect(page.locator("#route")).to_contain_text(f"It went to “{EAST}” first, which failed, and ended on “west”.")
    expect(page.locator("#attempts tbody tr")).to_contain_text(["answered 503", "answered 200"])

    page.click("text=Its cache entry")
    expect(page.locator(".facts dd")).to_contain_text(["prefix.body.messages[3]", MODEL, PROJECT])
    expect(page.locator("#upstreams tbody tr")).to_contain_text([WEST])
    before, tip = set(desk.stored()), page.url.split("/")[-2]
    page.click("text=Flush this entry")
    expect(page.locator("#count h2")).to_have_text("1 entry")
    assert set(desk.stored()) == before
    page.click("text=Yes, flush")
    expect(page.locator("#flushes tbody tr").first).to_contain_text(f"{user}Flushed entry {tip[:12]}: 1 entry.")
    assert before - set(desk.stored()) == {tip}
    assert page.goto(f"{ENTRIES}{tip}/").status == 404
    expect(page.locator(".verdict")).to_contain_text("This entry is not in Redis")


def test_a_hit_shows_its_tokens_its_exact_cost_and_its_saving(desk, page):
    desk.direct.script("east", Reply(body=whole(CHAT, usage(CHAT, total=24_000, cached=22_000, output=311))))
    find_request(page, desk.turn())
    expect(page.locator(".verdict h2")).to_have_text("Cached")
    figures = ["24,000", "22,000 (91% of the input)", "not reported", "311", "$0.01151", "$0.0396"]
    expect(page.locator("#usage dd")).to_have_text(figures)


def test_a_refusal_quotes_the_client_as_text_and_is_found_by_filter(desk, page):
    find_request(page, desk.turn(model="<i>nope</i>"))
    expect(page.locator(".verdict")).to_contain_text("There is no deployment named '<i>nope</i>'.")
    page.goto(REQUESTS)
    page.select_option("#id_outcome", "refused")
    page.click("[value=Filter]")
    expect(page.locator("#result_list tbody tr")).to_contain_text(["404 refused"])
    page.goto(f"{REQUESTS}?q=<b>%00")
    expect(page.locator(".verdict h2")).to_have_text("No request has this id")


def test_entries_are_filtered_and_an_expired_one_is_called_so(desk, page):
    desk.store(warmth(WEST, -300), project="billing")
    desk.store(warmth(EAST), interface=MESSAGES)
    desk.store(warmth("A"), deployment="adapted")
    page.goto(ENTRIES)
    rows = page.locator("#result_list tbody tr")
    expect(rows).to_have_count(3)
    for field, value, shown in [
        ("deployment", "adapted", "adapted"),
        ("upstream", EAST, "Messages"),
        ("interface", MESSAGES, EAST),
        ("project", "billing", "expired 5 min ago"),
    ]:
        page.goto(ENTRIES)
        page.select_option(f"#id_{field}", value)
        page.click("[value=Filter]")
        expect(rows).to_have_count(1)
        expect(rows).to_contain_text([shown])
    rows.locator("a").click()
    expect(page.locator(".verdict")).to_contain_text("This entry routes nothing")


def test_the_next_pages_reach_every_entry(desk, page):
    hashes = {desk.store()[:12] for _ in range(170)}
    page.goto(ENTRIES)
    pages = [page.locator("#result_list tbody th").all_inner_texts()]
    while page.locator("text=Next page").count():
        with page.expect_navigation():
            page.click("text=Next page")
        pages.append(page.locator("#result_list tbody th").all_inner_texts())
    assert len(pages) > 1
    assert {digest for each in pages for digest in each} == hashes


def test_flushing_an_upstream_leaves_the_others_and_other_deployments(desk, page):
    both, _, elsewhere = desk.store(warmth(EAST), warmth(WEST)), desk.store(), desk.store(deployment="adapted")
    page.goto(ENTRIES)
    page.select_option("#id_deployment", MODEL)
    page.select_option("#id_upstream", EAST)
    page.click("[value=Filter]")
    page.click("text=Flush these entries")
    expect(page.locator("#content h1")).to_have_text(
        f"Flush upstream “{EAST}” from the entries of deployment “{MODEL}”?"
    )
    expect(page.locator("#count h2")).to_have_text("2 entries")
    page.click("text=Yes, flush")
    expect(page.locator(".messagelist")).to_contain_text(f"“{MODEL}”: 2 entries.")
    left = {digest: [each["upstream"] for each in entry["warm"]] for digest, entry in desk.stored().items()}
    assert left == {both: [WEST], elsewhere: [EAST]}


def test_flushing_all_removes_entries_and_nothing_else(desk, page):
    desk.turn(RESPONSES, prompt_cache_key="one")
    desk.redis.mset({"foreign": 1, f"other:1:prefix:{'a' * 64}": 1})
    wait_for(lambda: desk.redis.exists(f"{PREFIX}fleet"))
    others = {key for key in desk.redis.scan_iter() if not key.startswith(f"{PREFIX}prefix:".encode())}
    assert {b"session", b"owner", b"fleet"} <= {part for key in others for part in key.split(b":")}
    page.goto(ENTRIES)
    page.click("text=Flush all entries")
    expect(page.locator("#count h2")).to_have_text("2 entries")
    page.click("text=Yes, flush")
    expect(page.locator("#extent")).to_contain_text("There are no entries.")
    assert set(desk.redis.scan_iter()) == others


def test_no_page_shows_metadata_a_key_or_a_url(desk, page, provider):
    desk.adapted.script("A", confirming("prefix.body.messages[1]", metadata="private-cache-name"))
    find_request(page, desk.adapted.turn(CHAT))
    seen = page.content()
    page.click("text=Its cache entry")
    expect(page.locator("#upstreams")).to_contain_text("stored (never shown)")
    seen += page.content() + page.goto(ENTRIES).text()
    paste(page, conversation(CHAT, 2, model="adapted"))
    expect(page.locator(".positions")).to_contain_text("warm on A")
    seen += page.content()
    assert not [secret for secret in ("private-cache-name", KEY_PREFIX, provider.url) if secret in seen]


@pytest.mark.parametrize("interface", [CHAT, MESSAGES, RESPONSES])
def test_a_pasted_body_is_placed_as_the_proxy_then_places_it_and_leaves_no_trace(desk, page, interface):
    desk.turn(interface, force=WEST)
    before, visits = desk.stored(), len(desk.direct.visits)
    body = conversation(interface, 2)
    paste(page, body, interface=interface, project="billing")
    expect(page.locator(".verdict h2")).to_have_text(f"It would go to “{EAST}” (new)")
    paste(page, body, interface=interface)
    expect(page.locator(".verdict h2")).to_have_text("It would go to “west” (pinned)")
    expect(page.locator(".positions tbody tr")).to_contain_text(["warm on west", "warm on west", "cold", "cold"])
    assert (desk.stored(), len(desk.direct.visits)) == (before, visits)
    assert "kelp" not in desk.gateway.log
    assert desk.turn(interface, 2).headers["x-warmgate-upstream"] == WEST


def test_a_pasted_body_follows_its_session_and_its_stored_response(desk, page):
    stored = desk.turn(RESPONSES, force=WEST).json()["id"]
    desk.turn(headers={"x-session-id": "monday"})
    paste(page, conversation(CHAT, system="Another start."), session="monday")
    expect(page.locator(".verdict")).to_contain_text("Its client session last went to this upstream.")

    body = {"input": "More.", "previous_response_id": stored}
    wait_for(lambda: paste(page, body, interface=RESPONSES) or page.locator("#results").count())
    expect(page.locator(".verdict h2")).to_have_text("It would go to “west” (bound)")
    paste(page, body, interface=RESPONSES, project="billing")
    expect(page.locator(".errorlist")).to_contain_text("was not found for this project")


def test_a_pasted_body_avoids_an_upstream_that_is_rate_limited(desk, page):
    desk.adapted.script("A", Reply(429, {"Retry-After": "600"}))
    desk.adapted.turn(CHAT)
    wait_for(lambda: b'cooling_until":1' in b"".join(desk.redis.hvals(f"{PREFIX}fleet")))
    paste(page, conversation(CHAT, system="Another start.", model="adapted"))
    expect(page.locator(".verdict h2")).to_have_text("It would go to “B” (new)")
    expect(page.locator(".upstreams tbody tr").first).to_contain_text("rate-limited for")


@pytest.mark.parametrize(
    ("second", "headline"),
    [
        (conversation(CHAT, 2, subject="moss"), "They part at prefix.body.messages[1]"),
        (
            conversation(CHAT, 2, tools=[{}]),
            "They part at prefix.body.messages[0] in the first and prefix.body.tools[0]",
        ),
        (conversation(CHAT, 3), "The second body continues the first"),
        (conversation(CHAT, 2, temperature=0), "They have the same prompt"),
        (conversation(CHAT, 2, model="adapted"), "They are for different deployments"),
    ],
)
def test_two_pasted_bodies_are_compared(page, second, headline):
    paste(page, conversation(CHAT, 2), second)
    expect(page.locator("#comparison h2")).to_contain_text(headline)


def test_a_heavy_body_is_shown_in_part(page):
    paste(page, json.dumps({"model": MODEL, "input": [0] * 50_000}), interface=RESPONSES)
    expect(page.locator(".positions tbody tr")).to_have_count(51)
    expect(page.locator(".positions")).to_contain_text("49,950 positions not shown")


def test_a_bad_body_gets_the_gateways_own_error_and_stays_in_the_form(page):
    for body, error in [
        ('{"model": </textarea>', "400: The body is not valid JSON"),
        ('{"model": "<i>\\ud800"}', "404: There is no deployment named '<i>\\ud800'"),
        ('{"model": "private"}', "403: This key's roles may not call"),
    ]:
        paste(page, body)
        expect(page.locator(".errorlist")).to_contain_text(error)
        expect(page.locator("#id_body")).to_have_value(body)


def test_an_outsider_is_refused_everywhere(desk, log_in):
    digest, page = desk.store(), log_in(desk.gateway, "outsider")
    assert not page.locator(f"a[href^='{ENTRIES}'], a[href^='{REQUESTS}'], a[href^='{PREVIEW}']").count()
    urls = [ENTRIES, f"{ENTRIES}{digest}/", f"{ENTRIES}flush/", REQUESTS, f"{REQUESTS}{'0' * 32}/change/", PREVIEW]
    token = next(cookie["value"] for cookie in page.context.cookies() if "csrf" in cookie["name"])
    form = {"post": "yes", "csrfmiddlewaretoken": token}
    assert [(page.goto(url).status, page.request.post(url, form=form).status) for url in urls] == [(403, 403)] * 6
    assert list(desk.stored()) == [digest]


def test_a_frozen_or_stopped_redis_is_named_and_its_return_needs_no_restart(desk, page):
    digest = desk.store()
    page.goto(f"{ENTRIES}flush/")
    desk.redis_server.send_signal(signal.SIGSTOP)
    try:
        page.click("text=Yes, flush")
        expect(page.locator(".messagelist")).to_contain_text("stopped at 0 entries. Redis is down", timeout=20_000)
        desk.redis_server.kill()
        for url in (ENTRIES, f"{ENTRIES}{digest}/", f"{ENTRIES}flush/"):
            page.goto(url)
            expect(page.locator(".errornote")).to_contain_text("Redis is down or does not answer.")
        paste(page, conversation(CHAT), conversation(CHAT, subject="moss"))
        expect(page.locator("#results .verdict")).to_contain_text(["They part at", "Without Redis"])
    finally:
        desk.redis_server.kill()
        desk.redis_server.start()
    page.goto(ENTRIES)
    expect(page.locator("#extent")).to_contain_text("There are no entries.")
