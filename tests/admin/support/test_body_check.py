"""The body check in a browser, against a real gateway."""

import json
import shlex
import subprocess

import pytest
from playwright.sync_api import expect

from tests.admin.support.steps import find_request, paste
from tests.admin.support_desk import EAST, MODEL, PREFIX, PREVIEW, PROJECT, WEST
from tests.harness.processes import wait_for
from tests.harness.provider import Reply
from tests.harness.samples import CHAT, MARKER, MESSAGES, RESPONSES, block, conversation


@pytest.fixture
def page(desk, log_in):
    return log_in(desk.gateway, "support", at_home=False)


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
    paste(page, body, interface=RESPONSES)
    expect(page.locator(".verdict h2")).to_have_text("It would go to “west” (bound)")
    paste(page, body, interface=RESPONSES, project="billing")
    expect(page.locator(".errorlist")).to_contain_text("400: Previous response with id")


def test_a_pasted_body_avoids_an_upstream_that_is_rate_limited(desk, page):
    desk.limited.script("A", Reply(429, {"Retry-After": "600"}))
    desk.limited.turn(CHAT)
    wait_for(lambda: b'cooling_until":1' in b"".join(desk.redis.hvals(f"{PREFIX}fleet")))
    paste(page, conversation(CHAT, system="Another start.", model="limited"))
    expect(page.locator(".verdict h2")).to_have_text("It would go to “B” (new)")
    expect(page.locator(".upstreams tbody tr").first).to_contain_text("Rate limited for")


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


def test_a_heavy_body_is_shown_in_part_and_leaves_the_workers_helpers_running(desk, page):
    paste(page, json.dumps({"model": MODEL, "input": [0] * 50_000}), interface=RESPONSES)
    expect(page.locator(".positions tbody tr")).to_have_count(51)
    expect(page.locator(".positions")).to_contain_text("49,950 positions not shown")
    assert b"spawn_main" in subprocess.check_output(["ps", "-ww", "-o", "args=", "--ppid", str(desk.gateway.child.pid)])


def test_a_bad_body_is_told_its_fault_and_stays_in_the_form(page):
    for body, error in [
        ('{"model": </textarea>', "The JSON is not valid in line 1, column 11, at “</textarea>”"),
        ('{"model": "<i>\\ud800", "messages": []}', "404: There is no deployment named '<i>\\ud800'"),
        ('{"model": "private", "messages": []}', "403: This key's roles may not call"),
        ('{"messages": []}', "This body has no “model”. Choose its deployment below."),
        ('{"id": "msg_1", "content": []}', "No request was found in this text."),
        ("""curl -d '{"model": "m",\n "messages": [1 2]}' -v""", "not valid in line 2, column 17"),
        ('{"model": "m", "messages": [{"input": "ls"}, {"content": "Hel', "The JSON ends too soon."),
    ]:
        paste(page, body)
        expect(page.locator(".errorlist")).to_contain_text(error)
        expect(page.locator("#id_body")).to_have_value(body)


def test_with_its_defaults_it_tells_the_interface_and_shows_the_text_that_differs(desk, page):
    find_request(page, desk.turn(MESSAGES))
    monday, tuesday = (
        conversation(MESSAGES, system=f"<b>Today</b> is {day}. Be brief.") for day in ("May\u00a04", "May 5")
    )
    paste(page, monday, tuesday | {"temperature": 0}, project="")
    expect(page.locator("#sender strong")).to_have_text(["Messages", PROJECT])
    expect(page.locator("#comparison h2")).to_have_text("They part at prefix.body.system[0]")
    expect(page.locator("#comparison")).to_contain_text("Outside the prompt, they differ in temperature.")
    assert page.locator("#difference mark").all_inner_texts() == ["\\xa04", " 5"]
    expect(page.locator("#difference pre").last).to_have_text("<b>Today</b> is May 5. Be brief.")
    first, second = (each.bounding_box() for each in page.locator("#difference pre").all())
    assert first["y"] == second["y"]

    paste(page, monday, tuesday, interface=CHAT)
    expect(page.locator("#report-1")).to_contain_text("Chat completions has no field “system”, so it was not read.")


def test_a_changed_block_is_shown_without_the_marker_that_moved(page):
    def body(text, **marker):
        return {"system": "S", "messages": [{"role": "user", "content": [block("Same."), block(text, **marker)]}]}

    paste(page, body("It is 9:00.", **MARKER), body("It is 9:41."))
    expect(page.locator("#difference mark")).to_have_text(["00", "41"])
    expect(page.locator("#difference")).not_to_contain_text("cache_control")


def test_a_curl_command_gives_its_interface_deployment_and_session(desk, page):
    desk.adapted.turn(CHAT, headers={"x-session-id": "monday"}, force="A")
    body = conversation(CHAT, system="It's another start.")
    url = f"{desk.gateway.url}/openai/deployments/adapted/chat/completions"
    command = f"```sh\ncurl {url} \\\n  -H 'X-Session-Id: monday' \\\n  -d {shlex.quote(json.dumps(body))}\n```"
    paste(page, command, f"DEBUG Request options: { {'json_data': body | {'model': 'adapted', 'stream': False}}!r}")
    expect(page.locator("#comparison h2")).to_have_text("They have the same prompt")
    expect(page.locator("#report-1")).to_contain_text("Its client session last went to this upstream.")


def test_back_returns_to_the_result(desk, page):
    desk.turn()
    paste(page, conversation(CHAT, 2))
    with page.expect_navigation():
        page.locator(".positions a").first.click()
    expect(page.locator("#content h1")).to_contain_text("Entry")
    page.go_back()
    expect(page.locator("#results .verdict h2")).to_have_text(f"It would go to “{EAST}” (pinned)")
    assert "Line 2 about kelp." in page.input_value("#id_body")


def test_a_setting_that_splits_the_cache_is_shown_with_both_values(page):
    paste(page, conversation(MESSAGES), conversation(MESSAGES, tool_choice={"type": "any"}, temperature=0))
    expect(page.locator("#comparison h2")).to_have_text("They have the same prompt, but not the same settings")
    expect(page.locator("#settings tbody :is(th, td)")).to_have_text(["tool_choice", "not given", '{"type": "any"}'])


def test_a_prefix_inside_a_message_links_to_its_own_entry(desk, page):
    manual = " ".join(f"Sentence {number} of a manual." for number in range(3000))
    desk.turn(system=f"{manual} Monday.", force=WEST)
    paste(page, conversation(CHAT, system=f"{manual} Tuesday."))
    expect(page.locator(".verdict h2")).to_have_text("It would go to “west” (pinned)")
    expect(page.locator(".positions tbody tr")).to_contain_text(["Its start", "cold"])
    with page.expect_navigation():
        page.locator(".positions a").click()
    expect(page.locator(".facts dd").first).to_contain_text("prefix.body.messages[0][:")


def test_json_that_only_python_reads_is_called_so(page):
    body = json.dumps(conversation(CHAT, model=MODEL))
    paste(page, body)
    expect(page.locator("#note")).to_have_count(0)
    paste(page, body[:-1] + ",}")
    expect(page.locator("#note")).to_contain_text("As JSON it is not valid")


def test_too_large_a_body_stays_in_the_form(page):
    page.goto(PREVIEW)
    expect(page.locator("#body-check")).to_have_attribute("data-max-bytes", str(16 << 20))
    page.eval_on_selector("#body-check", "form => form.dataset.maxBytes = 2 ** 16")
    page.fill("#id_body", "é" * 2**16)
    page.click("[value=Check]")
    assert "you pasted 0.2 MiB" in page.eval_on_selector("#id_body", "body => body.validationMessage")
    page.fill("#id_body", json.dumps(conversation(CHAT, model=MODEL)))
    page.click("[value=Check]")
    expect(page.locator("#report-1")).to_be_visible()


@pytest.mark.parametrize("interface", [CHAT, MESSAGES, RESPONSES])
def test_the_order_of_keys_counts_in_a_schema_and_not_around_it(page, interface):
    def body(*names, turn=iter):
        schema = {"type": "object", "properties": {name: {"type": "string"} for name in names}}
        tool = dict(turn([("name", "search"), ("input_schema" if interface is MESSAGES else "parameters", schema)]))
        return conversation(interface, tools=[{"type": "function", "function": tool} if interface is CHAT else tool])

    paste(page, body("city", "day"), body("city", "day", turn=reversed), interface=interface)
    expect(page.locator("#comparison h2")).to_have_text("They have the same prompt")
    paste(page, body("city", "day"), body("day", "city"), interface=interface)
    expect(page.locator("#comparison h2")).to_have_text("They part at prefix.body.tools[0]")
    expect(page.locator("#comparison")).to_contain_text("Only the order of the keys differs")
    expect(page.locator("#difference mark").last).to_contain_text("day")


@pytest.mark.parametrize("interface", [CHAT, MESSAGES])
def test_the_common_start_of_a_long_message_counts_as_shared(page, interface):
    bodies = ({"messages": [{"role": "user", "content": "Manual. " * 1220 + end * 240}]} for end in "ab")
    paste(page, *bodies, interface=interface)
    expect(page.locator("#comparison")).to_contain_text("They share the first 97% of the second body's prompt")
    assert ("only whole blocks, so 0% at most" in page.inner_text("#comparison")) == (interface is MESSAGES)


def test_a_pasted_body_is_not_counted_as_load(page):
    paste(page, conversation(CHAT, system="A long manual. " * 80_000))
    expect(page.locator(".positions")).to_contain_text("MB")
    expect(page.locator(".upstreams")).not_to_contain_text("MB")


def test_a_form_that_is_too_large_gets_a_page_that_says_so(desk):
    answer = desk.gateway.http.post("/admin/preview/preview/", content=b"x" * (17 << 20))
    assert (answer.status_code, answer.headers["content-type"]) == (413, "text/html; charset=utf-8")
    assert "at most 16 MiB" in answer.text
