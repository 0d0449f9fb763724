"""The API reference at /docs/ in a browser."""

from playwright.sync_api import expect

from tests.admin.support.steps import press
from tests.harness.gateway import KEY, OTHER_KEY, bearer

CHAT_ROUTE = "/openai/v1/chat/completions"


def open_chat(page):
    operation = page.locator(f".opblock:has([data-path='{CHAT_ROUTE}'])")
    operation.locator(".opblock-summary-control").click()
    return operation


def test_the_admin_links_to_examples_that_name_a_real_deployment(page):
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


def test_the_document_names_no_deployment_to_a_stranger(desk):
    for headers, is_named in (({"Authorization": ""}, False), (bearer("unknown"), False), (bearer(OTHER_KEY), True)):
        assert ("<img src=x" in desk.gateway.http.get("/openapi.json", headers=headers).text) == is_named
