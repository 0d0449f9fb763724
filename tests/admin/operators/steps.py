from playwright.sync_api import expect

from tests.admin.config_pages import ROOT
from tests.harness.gateway import bearer
from tests.harness.processes import wait_for
from tests.harness.provider import KEY_PREFIX


def fill_deployment(page, provider, name, upstreams, folder=None):
    page.goto(f"{ROOT}/deployment/add/")
    page.fill("#id_name", name)
    for index, each in enumerate(upstreams):
        if index:
            page.get_by_text("Add another Upstream").click()
        row = page.locator(f"#upstreams-{index}")
        row.get_by_label("Id:", exact=True).fill(each)
        row.get_by_label("Base URL").fill(f"{provider.url}/{folder or name}/{each[0]}")
        row.get_by_label("API key").fill(KEY_PREFIX + each[0])
    page.get_by_text("Prices of your own").click()
    page.locator("#id_price_input").fill("2")
    page.locator("#id_price_cache_read").fill("0.2")
    page.locator("#id_price_output").fill("10")


def add_deployment(page, provider, name, upstreams, folder=None):
    fill_deployment(page, provider, name, upstreams, folder)
    save(page)


def open_deployment(page, name):
    page.goto(f"{ROOT}/deployment/?q={name}")
    page.locator("#result_list").get_by_role("link", name=name, exact=True).click()


def fail_to_save(page, *messages):
    with page.expect_navigation():
        page.get_by_role("button", name="Save", exact=True).click()
    for message in messages:
        expect(page.locator(".errorlist").filter(has_text=message).first).to_be_visible()


def create_key(page, project):
    page.goto(f"{ROOT}/clientkey/add/")
    page.fill("#id_project", project)
    page.get_by_role("button", name="Create key").click()
    return page.locator("#new-key").inner_text()


def save(page):
    page.get_by_role("button", name="Save", exact=True).click()
    expect(page.locator(".messagelist")).to_contain_text("successfully")


def await_status(gateway, key, status):
    wait_for(lambda: gateway.http.get("/openai/v1/models", headers=bearer(key)).status_code == status)
