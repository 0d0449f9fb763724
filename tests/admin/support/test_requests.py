"""The request list and a request's page in a browser, against a real gateway."""

import re

import pytest
from playwright.sync_api import expect

from tests.admin.support.steps import choose, find_request, press
from tests.admin.support_desk import BUSY_KEY, ENTRIES, PROJECT, REQUESTS
from tests.harness.gateway import OTHER_KEY, bearer
from tests.harness.provider import Reply
from tests.harness.samples import CHAT, MESSAGES, usage, whole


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


def test_a_projects_misses_of_the_last_hour_are_totalled_and_paged_both_ways(desk, page):
    for cached in [0] * 120 + [90] * 3:
        desk.direct.script("east", Reply(body=whole(CHAT, usage(CHAT, cached=cached))))
        last = desk.turn(headers=bearer(BUSY_KEY), subject=str(cached))
    find_request(page, last)
    page.goto(REQUESTS)
    choose(page, project="busy", cause="miss", since="1 hour ago")

    def shown():
        expect(page.locator("#totals")).to_have_text("120 requests, 12,000 input tokens (0% cached), $0.0324.")
        return page.locator("#result_list tbody th a").evaluate_all("links => links.map(link => link.title)")

    pages = [shown()]
    for link in ("Older requests", "Older requests", "Newer requests", "Newer requests"):
        press(page, link)
        pages.append(shown())
    assert [len(each) for each in pages] == [50, 50, 20, 50, 50]
    assert (len({*pages[0], *pages[1], *pages[2]}), pages[3:]) == (120, [pages[1], pages[0]])

    press(page, "Older requests")
    expect(page.locator("#id_before")).to_have_value("")
    choose(page, cause="hit")
    expect(page.locator("#result_list tbody tr")).to_have_count(3)


def test_a_time_is_taken_as_the_admin_prints_it_and_a_bad_one_is_explained(desk, page):
    find_request(page, desk.turn())
    printed = page.locator(".facts dd").first.inner_text()
    page.goto(REQUESTS)
    for filters in ({"since": printed}, {"before": "tomorrow"}, {"since": "yesterday 11:00 pm"}):
        choose(page, **filters)
        expect(page.locator("#result_list tbody tr").first).to_contain_text(printed.removesuffix(" UTC"))
    choose(page, since="teatime", before="03/04/2027")
    expect(page.locator(".errorlist li")).to_contain_text(["Since (UTC): Write a time as", "4 March 2027 or 3 April"])


def test_pasted_headers_lead_to_their_requests_and_stay_out_of_the_url(desk, page):
    first, answer = desk.turn(), desk.turn()
    find_request(page, answer)
    one, sought = (each.headers["x-warmgate-request-id"] for each in (first, answer))
    page.goto(REQUESTS)
    page.fill("#searchbar", f"x-request-id: {'f' * 32}\nX-Warmgate-Request-Id: {sought}\ndate: Thu, 31 Dec 2026")
    press(page, "Find")
    expect(page.locator("#content h1")).to_have_text(f"Request {sought}")
    page.goto(REQUESTS)
    page.fill("#searchbar", f"Authorization: Bearer secret, {one} and {sought}")
    press(page, "Find")
    expect(page.locator("#result_list tbody tr")).to_have_count(2)
    assert "secret" not in page.url


def test_the_upstream_filter_keeps_namesakes_apart(desk, page):
    desk.adapted.turn(CHAT, force="A")
    find_request(page, desk.direct.turn(CHAT, model="private", headers=bearer(OTHER_KEY), force="A"))
    page.goto(REQUESTS)
    choose(page, upstream="A (private)")
    assert set(page.locator("#result_list [data-label=Deployment]").all_inner_texts()) == {"private"}
    choose(page, deployment="")
    expect(page.locator(".errorlist")).to_contain_text("Say which deployment's “A” you mean.")


@pytest.mark.parametrize("status", [400, 200])
def test_a_failure_shows_its_type_and_code_and_no_message_that_may_quote_the_prompt(desk, page, status):
    error = {"type": "invalid_request_error", "code": "invalid_prompt", "message": "Bad: 'Line 0 about kelp.'"}
    desk.direct.script("east", Reply(status, body={"error": error}))
    find_request(page, desk.turn())
    expect(page.locator("#failure code")).to_have_text(["invalid_request_error", "invalid_prompt"])
    expect(page.locator(".verdict")).to_contain_text("The request itself was at fault")
    assert "kelp" not in page.content()


def test_a_failure_shows_a_message_that_cannot_hold_the_prompt(desk, page):
    message = "prompt is too long: 200001 tokens > 200000 maximum"
    error = {"type": "error", "error": {"type": "invalid_request_error", "message": message}}
    desk.direct.script("east", Reply(400, body=error))
    find_request(page, desk.turn(MESSAGES))
    expect(page.locator("#failure q")).to_have_text(message)


def test_a_request_leads_to_the_others_of_its_user_and_its_key(desk, page):
    desk.turn(user="<i>ada</i>")
    desk.turn(user="grace")
    find_request(page, desk.turn(user="<i>ada</i>", headers=bearer(OTHER_KEY)))
    press(page, "<i>ada</i>")
    expect(page.locator("#result_list [data-label=Project]")).to_have_text(["billing", PROJECT])
    choose(page, key=page.locator("#id_key option", has_text="billing").get_attribute("value"))
    expect(page.locator("#result_list [data-label=Project]")).to_have_text(["billing"])


def test_a_request_says_what_it_waited_for_and_which_markers_were_added(desk, page):
    system = "A system prompt that is worth caching. " * 1000
    desk.marked.turn(MESSAGES, 2, system=system)
    written = usage(MESSAGES) | {"cache_creation_input_tokens": 10_000}
    desk.marked.script("only", Reply(429, {"Retry-After": "1"}), Reply(body=whole(MESSAGES, written)))
    find_request(page, desk.marked.turn(MESSAGES, 3, system=system))
    expect(page.locator("#waits")).to_contain_text(re.compile(r"[0-9,]{3,} ms for an upstream to have room"))
    expect(page.locator("#markers")).to_contain_text("prefix.body.messages[4].content[0]")
    expect(page.locator("#attempts tbody tr")).to_contain_text(["throttled", "answered 200"])
    expect(page.locator(".verdict")).to_contain_text("the gateway marked it for the next turn")
    expect(page.locator(".verdict")).not_to_contain_text("cacheMarkers")


def test_a_flush_follows_filters_that_are_not_yet_applied_and_filter_keeps_the_conversation(desk, page):
    desk.store(project="billing"), desk.store()
    page.goto(ENTRIES)
    page.select_option("#id_project", "billing")
    press(page, "Flush these entries")
    expect(page.locator("#content h1")).to_have_text("Flush the entries of project “billing”?")
    page.goto(f"{ENTRIES}?conversation=abc")
    choose(page, project="billing")
    assert "conversation=abc" in page.url
