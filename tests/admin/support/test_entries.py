"""Cache entries and flushes in a browser, against a real gateway."""

import json
import signal

import pytest
from playwright.sync_api import expect

from tests.admin.support.steps import choose, find_request, paste, press
from tests.admin.support_desk import EAST, ENTRIES, MODEL, PREFIX, PREVIEW, PROJECT, REQUESTS, WEST, warmth
from tests.harness.gateway import OTHER_KEY, bearer
from tests.harness.processes import wait_for
from tests.harness.provider import KEY_PREFIX, Reply, confirming
from tests.harness.samples import CHAT, EMBEDDINGS, MESSAGES, RESPONSES, conversation, usage, whole


@pytest.fixture
def page(desk, log_in):
    return log_in(desk.gateway, "support", at_home=False)


@pytest.mark.parametrize("user", ["support", "operator"])
def test_a_miss_is_followed_from_its_id_to_its_entry_and_flushed(desk, log_in, user):
    desk.turn()
    desk.direct.script("east", Reply(503))
    desk.direct.script("west", Reply(body=whole(CHAT, usage(CHAT, total=24_000))))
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


def test_flushing_all_removes_entries_and_sessions_and_nothing_else(desk, page):
    desk.turn(RESPONSES, prompt_cache_key="one")
    desk.redis.mset({"foreign": 1, f"other:1:prefix:{'a' * 64}": 1})
    wait_for(lambda: desk.redis.exists(f"{PREFIX}fleet"))
    flushed = (f"{PREFIX}prefix:", f"{PREFIX}session:")
    others = {key for key in desk.redis.scan_iter() if not key.decode().startswith(flushed)}
    assert {b"owner", b"fleet"} <= {part for key in others for part in key.split(b":")}
    page.goto(ENTRIES)
    page.click("text=Flush all entries")
    expect(page.locator("#count h2")).to_have_text("2 entries and 1 session")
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


def test_flushing_an_upstream_leaves_its_namesake_in_another_deployment(desk, page):
    kept, _ = desk.store(warmth("A"), deployment="adapted"), desk.store(warmth("A"), deployment="private")
    page.goto(ENTRIES)
    choose(page, upstream="A (private)")
    press(page, "Flush these entries")
    press(page, "Yes, flush")
    assert list(desk.stored()) == [kept]
    assert page.goto(f"{ENTRIES}flush/?upstream=A").status == 400


def route_of(answer):
    return answer.headers["x-warmgate-route"], answer.headers["x-warmgate-upstream"]


def flush_conversation(page, answer):
    find_request(page, answer)
    press(page, "Flush this conversation")
    press(page, "Yes, flush")


@pytest.mark.parametrize("interface", [CHAT, MESSAGES, RESPONSES])
def test_after_its_conversation_is_flushed_the_next_turn_is_new(desk, page, interface):
    own = {"system": "A long document. " * 2000, "headers": {"x-session-id": "monday"}}
    answers = [desk.turn(interface, number, force=WEST, **own) for number in range(1, 13)]
    flush_conversation(page, answers[4])
    expect(page.locator(".messagelist")).to_contain_text("Its next turn is placed anew.")
    paste(page, conversation(interface, 13, system=own["system"]), interface=interface, session="monday")
    expect(page.locator(".verdict h2")).to_have_text(f"It would go to “{EAST}” (new)")
    assert [route_of(desk.turn(interface, number, **own)) for number in (13, 14)] == [("new", EAST), ("pinned", EAST)]


def said(number, subject, first=None, ending=""):
    """The messages of a turn. They may open with another's first message, and end in what no later turn repeats."""
    system, *messages = conversation(CHAT, number, subject)["messages"]
    messages[0]["content"] = first or messages[0]["content"]
    messages[-1]["content"] += ending
    return {"messages": [system, *messages]}


@pytest.mark.parametrize(
    ("numbers", "fields"),
    [
        ((1, 2, 3), {}),
        ((1, 2, 3, 3, 3, 3), {}),
        ((1, 2, 3), {"ending": " It is 9:0{}."}),
        ((1, 2, 3), {"first": "Hello."}),
        ((1, 2, 3), {"prompt_cache_key": "one-for-all"}),
        ((1, 2, 3), {"prompt_cache_key": "one-for-all", "first": "Hello."}),
    ],
    ids=["plain", "regenerated", "the time", "one first message", "one cache key", "both"],
)
def test_a_flush_moves_that_conversation_alone_and_scans_nothing(desk, page, numbers, fields):
    def turn(number, subject):
        body = said(number, subject, fields.get("first"), fields.get("ending", "").format(number))
        return desk.turn(prompt_cache_key=fields.get("prompt_cache_key"), **body)

    answers = [turn(number, subject) for number in numbers for subject in ("moss", "kelp")]
    desk.redis.config_resetstat()
    find_request(page, answers[-1])
    press(page, "Flush this conversation")
    form = {"post": "yes", "csrfmiddlewaretoken": page.locator("#content [name=csrfmiddlewaretoken]").input_value()}
    assert page.request.post(page.url, form=form, max_redirects=0).status == 302  # The list that follows does scan.
    assert "cmdstat_scan" not in desk.redis.info("commandstats")
    assert [route_of(turn(4, subject))[0] for subject in ("moss", "kelp")] == ["pinned", "new"]


def test_a_first_turn_that_another_has_sent_too_is_said_to_stay(desk, page):
    answer, _ = desk.turn(force=WEST), desk.turn(force=WEST)
    find_request(page, answer)
    press(page, "Flush this conversation")
    expect(page.locator("#count")).to_contain_text("cannot be told from theirs")
    press(page, "Yes, flush")
    expect(page.locator(".messagelist")).to_contain_text("cannot be told from theirs")
    assert route_of(desk.turn(number=2)) == ("pinned", WEST)


def test_a_request_that_pins_nothing_offers_no_flush(desk, page):
    find_request(page, desk.turn(EMBEDDINGS))
    expect(page.get_by_text("Flush this conversation")).to_have_count(0)


@pytest.mark.parametrize("scope", [{"deployment": MODEL}, {"upstream": WEST}, {"project": PROJECT}])
def test_a_wider_flush_takes_its_own_sessions_and_no_others(desk, page, scope):
    desk.turn(force=WEST, headers={"x-session-id": "monday"})
    desk.adapted.turn(CHAT, headers={"x-session-id": "monday"} | bearer(OTHER_KEY))
    page.goto(ENTRIES)
    choose(page, **scope)
    press(page, "Flush these entries")
    expect(page.locator("#count h2")).to_have_text("2 entries and 1 session")
    press(page, "Yes, flush")
    assert [json.loads(desk.redis.get(key))["deployment"] for key in desk.redis.keys(f"{PREFIX}session:*")] == [
        "adapted"
    ]
