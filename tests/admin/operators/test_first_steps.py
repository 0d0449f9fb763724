"""An operator's jobs in a real browser, on a gateway that starts empty."""

import os
import subprocess
import sys
import tomllib

import pytest
from playwright.sync_api import expect

from tests.admin.config_pages import ROOT
from tests.admin.operators.steps import add_deployment, await_status, create_key, save
from tests.harness import samples
from tests.harness.gateway import Deployment, bearer
from tests.harness.processes import wait_for
from tests.harness.provider import KEY_PREFIX, Reply
from tests.harness.samples import CHAT

MARKUP = """<img src=x onerror=alert(1)> "it's" $HOME \\n 🙂"""


def test_an_empty_install_gets_to_a_cached_request_through_the_admin_alone(page, fresh_gateway, provider):
    add_deployment(page, provider, "first", "AB")
    page.get_by_role("link", name="test its upstreams").click()
    page.get_by_role("button", name="Test connection and key").click()
    expect(page.locator("#findings .connected")).to_have_count(2)
    key = create_key(page, "search")
    await_status(fresh_gateway, key, 200)

    deployment = Deployment("first", fresh_gateway, provider)
    home = deployment.turn(CHAT, 1, bearer(key)).headers["X-Warmgate-Upstream"]
    deployment.script(home, Reply(body=samples.whole(CHAT, samples.usage(CHAT, 100, cached=90, output=0))))
    row = fresh_gateway.row_of(deployment.turn(CHAT, 2, bearer(key)))
    assert (row["route"], row["upstream"], row["cause"], float(row["cost"])) == ("pinned", home, "hit", 0.000038)


def test_edits_are_live_without_a_restart(page, given_deployment, fresh_gateway, provider):
    given_deployment("live", "AB")
    key = create_key(page, "live")
    await_status(fresh_gateway, key, 200)
    deployment = Deployment("live", fresh_gateway, provider)
    deployment.turn(CHAT, 1, bearer(key), force="A")

    page.goto(f"{ROOT}/deployment/")
    page.locator("#result_list").get_by_role("link", name="live").click()
    page.get_by_role("button", name="Drain A").click()
    expect(page.locator("#upstream-summary .draining")).to_have_count(1)
    page.fill("#id_override_name", "renamed")
    page.locator("#upstreams-1").get_by_label("API key").fill(f"{KEY_PREFIX}rotated")
    save(page)
    wait_for(
        lambda: deployment.turn(CHAT, 1, bearer(key), "B", system="x") and b"renamed" in deployment.visits[-1].body
    )
    assert deployment.visits[-1].headers["authorization"] == f"Bearer {KEY_PREFIX}rotated"
    for number in range(3):
        deployment.turn(CHAT, 1, bearer(key), system=f"Stranger {number}.")
    deployment.turn(CHAT, 2, bearer(key))
    assert deployment.trail[-4:] == "BBBA"

    page.goto(f"{ROOT}/clientkey/?project=live")
    page.locator("#result_list").get_by_role("link", name="live").click()
    page.get_by_role("button", name="Revoke live").click()
    page.get_by_role("button", name="Revoke", exact=True).click()
    await_status(fresh_gateway, key, 401)


def test_a_reload_neither_shows_the_key_nor_makes_another(page):
    key = create_key(page, "once")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy").first.click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == key
    page.reload()
    assert key not in page.content()
    page.goto(f"{ROOT}/clientkey/?project=once")
    expect(page.locator("#result_list tbody tr")).to_have_count(1)


def test_names_with_markup_stay_text_and_the_settings_run_as_shown(page, fresh_gateway, provider):
    add_deployment(page, provider, MARKUP, [f"A{MARKUP}"], folder="markup")  # It sorts first, so settings name it.
    page.goto(f"{ROOT}/role/add/")
    page.fill("#id_name", MARKUP)
    page.select_option("#id_limits-0-deployment", MARKUP)
    save(page)
    key = create_key(page, MARKUP)
    curl, openai, anthropic, claude, codex, _ = page.locator(".config-client pre").all_text_contents()
    await_status(fresh_gateway, key, 200)

    def run(*command):
        done = subprocess.run(command, env={"PATH": os.defpath}, capture_output=True, text=True, check=True)
        return done.stdout

    assert "Fine." in run("sh", "-c", curl)
    assert [run(sys.executable, "-c", program) for program in (openai, anthropic)] == ["Fine.\n"] * 2
    assert [visit.json()["model"] for visit in provider.visits["markup"]] == [MARKUP] * 3
    assert run("sh", "-c", claude.removesuffix("claude") + "printenv ANTHROPIC_MODEL") == f"{MARKUP}\n"
    assert tomllib.loads(codex)["model"] == MARKUP

    for name in ("deployment", "clientkey", "role", "historyentry", "upstream"):
        page.goto(f"{ROOT}/{name}/")
        expect(page.locator("#result_list")).to_contain_text(MARKUP)
    page.get_by_role("button", name=f"Test A{MARKUP}").click()
    expect(page.locator("#findings")).to_contain_text(MARKUP)
    page.get_by_role("link", name="Edit the deployment").click()
    expect(page.locator("#upstream-summary")).to_contain_text(MARKUP)
    page.locator(".deletelink").click()
    expect(page.locator("#content")).to_contain_text(f"A{MARKUP}")


@pytest.mark.parametrize("user", ["support", "outsider"])
def test_others_are_offered_no_configuration(log_in, fresh_gateway, user):
    page = log_in(fresh_gateway, user)
    expect(page.locator(f'a[href^="{ROOT}"]')).to_have_count(0)
    assert page.goto(f"{ROOT}/deployment/").status == 403
