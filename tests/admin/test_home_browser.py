"""The home page in a browser, on a real gateway."""

import re

import pytest
from playwright.sync_api import expect

from tests.admin.conftest import hire_cast
from tests.harness import samples
from tests.harness.gateway import ACCESS, Deployment, Gateway, deployment_config
from tests.harness.processes import wait_for
from tests.harness.provider import Reply

HTML = "<img src=x onerror=alert(1)>"


@pytest.fixture
def empty_gateway(tmp_path, new_database):
    with Gateway(tmp_path, **new_database()) as server:
        hire_cast(server)
        yield server
    assert "Traceback" not in server.log


def test_it_leads_from_an_empty_install_to_the_charts(empty_gateway, provider, log_in):
    page = log_in(empty_gateway, "operator")
    ticked = page.locator("#first-steps li.done")
    expect(ticked).to_have_count(0)
    page.get_by_role("link", name="Add a deployment").click()
    page.wait_for_url("**/deployment/add/")

    config = deployment_config(provider, "home", {"A": {"id": HTML}})
    empty_gateway.import_config({"models": {HTML: config, "idle": deployment_config(provider, "idle")}})
    page.goto("/")
    expect(ticked).to_have_count(1)
    page.get_by_role("link", name="Create a client key").click()
    page.wait_for_url("**/clientkey/add/")

    empty_gateway.import_config(ACCESS)
    page.goto("/")
    expect(ticked).to_have_count(2)

    provider.scripts["home", "A"].extend(
        Reply(body=samples.whole(samples.CHAT, samples.usage(samples.CHAT, cached=cached))) for cached in (0, 90)
    )
    deployment = Deployment(HTML, empty_gateway, provider)
    wait_for(lambda: deployment.turn(samples.CHAT, 1).status_code == 200)
    deployment.turn(samples.CHAT, 2)
    wait_for(lambda: re.search("<strong>50%.*state good", page.request.get("/admin/").text(), re.DOTALL))
    page.reload()
    expect(page.locator("#hit-rate strong")).to_have_text("50%")
    expect(page.locator("#upstreams .state.good")).to_have_count(1)
    expect(page.locator("#first-steps")).to_have_count(0)
    expect(page.locator("#upstreams td.name", has_text=HTML)).to_have_count(1)

    page.get_by_label("Deployment", exact=True).select_option("idle")
    page.click("[value=Show]")
    expect(page.get_by_text("No requests to idle in the last 5 minutes.")).to_be_visible()
    page.get_by_label("Deployment", exact=True).select_option(HTML)
    page.get_by_role("button", name="30 days").click()
    expect(page.get_by_label("Deployment", exact=True)).to_have_value(HTML)
    expect(page.locator("#hit-rate strong")).to_have_text("50%")

    support = log_in(empty_gateway, "support")
    expect(support.locator("#upstreams")).to_have_count(0)
    support.locator("#misses").get_by_role("link", name="short").click()
    expect(support.locator("#content a[href*='/ledger/request/'][href$='/change/']")).to_have_count(1)

    outsider = log_in(empty_gateway, "outsider")
    expect(outsider.locator("#content")).to_contain_text("You do not have permission to see anything yet.")
    expect(outsider.locator("#content svg, #content select")).to_have_count(0)
