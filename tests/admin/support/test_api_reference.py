"""The API reference at /docs/ in a browser."""

import re

from playwright.sync_api import expect

from tests.admin.support.steps import press
from tests.harness.gateway import KEY, OTHER_KEY, bearer

CHAT_ROUTE = "/openai/v1/chat/completions"


def open_chat(page, route=CHAT_ROUTE):
    operation = page.locator(f".opblock:has([data-path='{route}'])")
    operation.locator(".opblock-summary-control").click()
    return operation


def test_the_admin_links_to_examples_that_name_a_real_deployment(page):
    page.goto("/admin/")
    press(page, "API reference")
    expect(open_chat(page).locator(".body-param__example")).to_contain_text('"model": "<img src=x')


def test_a_visitor_gets_a_working_example_once_they_give_their_key(desk, page):
    page.context.clear_cookies()
    page.goto("/docs/")
    example = open_chat(page).locator(".body-param__example")
    expect(example).to_contain_text("YOUR-DEPLOYMENT")
    page.get_by_role("button", name="Authorize", exact=True).click()
    page.locator(".auth-container input").first.fill(KEY)
    page.get_by_label("Apply credentials").first.click()
    page.locator(".close-modal").click()
    expect(example).to_contain_text('"model": "<img src=x')
    page.get_by_role("button", name="Try it out").click()
    with page.expect_response(f"**{CHAT_ROUTE}") as answered:
        page.get_by_role("button", name="Execute").click()
    assert answered.value.status == 200
    assert not [name for name in desk.direct.visits[-1].headers if "csrf" in name]


def test_a_shortened_key_is_refused_and_an_example_that_was_opened_first_follows_the_whole_one(page):
    page.context.clear_cookies()
    page.goto("/docs/")
    operations = [open_chat(page), open_chat(page, "/openai/deployments/{deployment}/chat/completions")]
    for each in operations:
        each.get_by_role("button", name="Try it out").click()
    body = operations[0].locator("textarea")
    body.fill(body.input_value().replace("Hello.", "My own words."))
    page.get_by_role("button", name="Authorize", exact=True).click()
    for typed in (f"{KEY[:6]}…", f" {KEY} "):
        page.locator(".auth-container input").first.fill(typed)
        page.get_by_label("Apply credentials").first.click()
        expect(page.locator(".modal-ux").get_by_text("not a whole key")).to_have_count(int("…" in typed))
    page.locator(".close-modal").click()
    expect(body).to_have_value(re.compile('"model": "<img src=x.*My own words', re.S))
    expect(operations[1].locator("[data-param-in=path] input")).to_have_value(re.compile("^<img src=x"))
    for each in operations:
        with page.expect_response("**/chat/completions") as answered:
            each.get_by_role("button", name="Execute").click()
        assert answered.value.status == 200


def test_the_document_names_no_deployment_to_a_stranger(desk):
    for headers, is_named in (({"Authorization": ""}, False), (bearer("unknown"), False), (bearer(OTHER_KEY), True)):
        assert ("<img src=x" in desk.gateway.http.get("/openapi.json", headers=headers).text) == is_named
