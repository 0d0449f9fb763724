import re

from playwright.sync_api import expect

from tests.admin.config_pages import ROOT
from tests.admin.operators.steps import fail_to_save, fill_deployment, open_deployment, save
from tests.harness.gateway import ADMIN_PASSWORD, Deployment, bearer
from tests.harness.processes import wait_for
from tests.harness.provider import KEY_PREFIX, Reply
from tests.harness.samples import CHAT


def keys_sent(provider, name):
    sent = (visit.headers.get("authorization") or visit.headers["x-api-key"] for visit in provider.visits.pop(name))
    return {each.removeprefix("Bearer ").removeprefix(KEY_PREFIX) for each in sent}


def press(page, button):
    with page.expect_navigation():
        page.get_by_role("button", name=button, exact=True).click()
    assert KEY_PREFIX not in page.content()


def stored_keys(page, provider, name):
    open_deployment(page, name)
    press(page, "Test upstreams")
    return keys_sent(provider, name)


def shown_fields(upstream):
    return [label.rstrip(":") for label in upstream.locator(".config-by-provider label[for]:visible").all_inner_texts()]


def test_typed_keys_outlast_errors_and_never_come_back(page, provider):
    fill_deployment(page, provider, "errors", "AB")
    for mistake in ("much", "0,5"):
        page.fill("#id_price_input", mistake)
        fail_to_save(page, "per million tokens")
        assert KEY_PREFIX not in page.content()
    page.fill("#id_price_input", "2")
    save(page)
    assert stored_keys(page, provider, "errors") == {"A", "B"}


def test_a_test_uses_the_pages_values_and_saves_nothing(page, provider, manage):
    fill_deployment(page, provider, "tried", "A")
    press(page, "Test this upstream")
    expect(page.locator("#findings")).to_contain_text("A")
    assert keys_sent(provider, "tried") == {"A"}
    assert "tried" not in [each["name"] for each in manage("GET", "deployments/")["results"]]
    save(page)

    open_deployment(page, "tried")
    page.get_by_label("API key").first.fill(f"{KEY_PREFIX}new")
    page.fill("#id_override_name", "renamed")
    press(page, "Test A")
    expect(page.locator("#unsaved-edits")).to_be_visible()
    press(page, "Send a real request")
    assert provider.visits["tried"][-1].json()["model"] == "renamed"
    assert keys_sent(provider, "tried") == {"new"}
    assert manage("GET", "deployments/tried/")["overrideName"] == ""
    page.press("#id_override_name", "Enter")
    expect(page.locator(".messagelist")).to_contain_text("successfully")
    assert stored_keys(page, provider, "tried") == {"new"}


def test_a_drain_acts_at_once_and_keeps_the_edits(page, given_deployment, provider, manage):
    given_deployment("drained", "AB")
    open_deployment(page, "drained")
    page.locator("#upstreams-1").get_by_label("API key").fill(f"{KEY_PREFIX}new")
    page.fill("#id_price_output", "oops")
    press(page, "Drain A")
    assert manage("GET", "deployments/drained/upstreams/A/")["draining"]
    expect(page.locator("#id_price_output")).to_have_value("oops")
    page.fill("#id_price_output", "20")
    save(page)
    saved = manage("GET", "deployments/drained/")
    assert (saved["pricing"]["completion"], [each["draining"] for each in saved["upstreams"]]) == (
        "0.00002",
        [True, False],
    )
    assert stored_keys(page, provider, "drained") == {"A", "new"}


def test_a_mistake_is_refused_each_time(page, provider):
    mistakes = {
        "upstreams-0-base_url": ("https://api.openai.com/v1/models", "Remove /models"),
        "upstreams-0-key": (f"{KEY_PREFIX}one\ntwo", "line break"),
        "upstreams-1-key": (f"Bearer {KEY_PREFIX}B", "without “Bearer”"),
        "price_output": ("", "give this one too"),
        "price_input": ("0.000003", "Did you mean $3?"),
    }
    fill_deployment(page, provider, "mistaken", "AB")
    for field, (typed, _) in mistakes.items():
        page.fill(f"#id_{field}", typed)
    for _ in range(2):
        fail_to_save(page, *(message for _, message in mistakes.values()))


def test_an_error_in_a_folded_section_is_in_view_with_all_the_others(page, provider):
    fill_deployment(page, provider, "folded", "A")
    page.locator("#upstreams-0").get_by_text("Its own prices").click()
    page.fill("#id_upstreams-0-price_input", "3,30")
    page.fill("#id_price_web_search", "10")
    page.get_by_text("Retries and timeouts").click()
    page.fill("#id_connect_timeout", "0")
    fail_to_save(page, "per million tokens")
    expect(page.locator(".errorlist").first).to_be_in_viewport()
    expect(page.locator(".errorlist:visible")).to_contain_text(["per million", "one search", "0.1"])


def test_what_was_typed_outlasts_the_login_and_anothers_resume(page, given_deployment, provider, manage):
    given_deployment("patient", "AB")
    manage("PATCH", "deployments/patient/upstreams/B/", {"draining": True})
    open_deployment(page, "patient")
    page.fill("#id_upstreams-0-key", f"{KEY_PREFIX}new")
    page.fill("#id_price_output", "oops")
    fail_to_save(page, "per million tokens")
    page.fill("#id_price_output", "20")
    manage("PATCH", "deployments/patient/upstreams/B/", {"draining": False})

    page.context.clear_cookies(name="warmgate_session")
    page.get_by_role("button", name="Save", exact=True).click()
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Log in in a new tab").click()
    opened.value.fill("#id_username", "operator")
    opened.value.fill("#id_password", ADMIN_PASSWORD)
    with opened.value.expect_navigation():
        opened.value.click("[type=submit]")
    save(page)
    saved = manage("GET", "deployments/patient/")
    assert (saved["pricing"]["completion"], saved["upstreams"][1]["draining"]) == ("0.00002", False)
    assert stored_keys(page, provider, "patient") == {"new", "B"}


def test_the_choice_of_provider_decides_which_fields_show(page):
    page.goto(f"{ROOT}/deployment/add/")
    page.get_by_text("Add another Upstream").click()
    upstream, model = page.locator("#upstreams-1"), "Its own model name"
    expected = {
        "anthropic": ["API key"],
        "azure": ["Base URL", model, "Sign-in", "API key"],
        "bedrock": ["Format", "Base URL", model, "Sign-in", "API key"],
        "vertex": ["Format", "Base URL", model, "Sign-in", "Service account JSON"],
        "openai": ["API key"],
        "custom": ["Base URL", model, "API key"],
    }
    for name, fields in expected.items():
        upstream.get_by_label("Provider").select_option(name)
        assert shown_fields(upstream) == ["Provider", *fields, "Id"]
    page.get_by_text("DIAL adapter", exact=True).click()
    page.get_by_label("Adapter base URL").fill("http://adapter.example")
    page.keyboard.press("Tab")
    assert "Secret extra data" in shown_fields(upstream)
    upstream.get_by_role("button", name="Show all fields").click()
    assert {"Headers", "Account", "Key header", "Sign-in"} <= set(shown_fields(upstream))


def test_a_known_model_takes_a_name_a_provider_and_a_key_and_shows_its_prices(page, manage):
    """Its host is real, so only a role without keys may call it, and nothing here tests it."""
    page.goto(f"{ROOT}/deployment/add/")
    page.fill("#id_name", "claude-haiku-4-5")
    page.select_option("#id_upstreams-0-provider", "anthropic")
    page.fill("#id_upstreams-0-key", "dummy")
    cells, listed = (
        page.locator("#prices-in-effect td"),
        ["$1.00", "$5.00", "$0.10", "$1.25", "$2.00", re.compile("Catalog of 20")],
    )
    expect(cells).to_have_text(listed)
    page.get_by_text("Who may call it").click()
    page.check("#id_restricted")
    save(page)
    saved = manage("GET", "deployments/claude-haiku-4-5/")
    assert (saved["pricing"], saved["interfaces"], saved["upstreams"][0]["speaks"]) == ({}, None, [])

    open_deployment(page, "claude-haiku-4-5")
    expect(cells).to_have_text(listed)
    page.get_by_text("Prices of your own").click()
    page.fill("#id_price_input", "0.5")
    page.fill("#id_price_output", "2")
    page.keyboard.press("Tab")
    expect(cells).to_have_text(["$0.50", "$2.00", "$0.05", "$0.625", "$1.00", "The deployment's prices"])


def test_a_pool_of_two_clouds_is_made_in_the_form(page, manage):
    """Its hosts are real, so only a role without keys may call it, and nothing here tests it."""
    page.goto(f"{ROOT}/deployment/add/")
    page.fill("#id_name", "clouds")
    page.get_by_text("Who may call it").click()
    page.check("#id_restricted")
    page.get_by_text("Add another Upstream").click()
    bedrock, azure = page.locator("#upstreams-0"), page.locator("#upstreams-1")
    bedrock.get_by_label("Provider").select_option("bedrock")
    bedrock.get_by_label("Format").select_option("bedrock-invoke")
    bedrock.get_by_label("Sign-in").select_option("aws")
    for label, text in {"Id:": "aws", "AWS access key id:": "AKIDEXAMPLE", "Secret access key:": "dummy"}.items():
        bedrock.get_by_label(label, exact=True).fill(text)
    azure.get_by_label("Provider").select_option("azure")
    azure.get_by_label("Sign-in").select_option("entra")
    azure.get_by_label("Entra tenant id").fill("left-behind")
    azure.get_by_label("Sign-in").select_option("key")
    azure.get_by_label("Id:", exact=True).fill("azure")
    azure.get_by_label("API key").fill("dummy")
    fail_to_save(page, "in place of REGION")
    for upstream, word, own in ((bedrock, "REGION", "us-west-2"), (azure, "RESOURCE", "example")):
        upstream.get_by_label("Base URL").fill(upstream.get_by_label("Base URL").input_value().replace(word, own))
    save(page)

    first, second = manage("GET", "deployments/clouds/")["upstreams"]
    assert (first["baseUrl"], first["format"]) == ("https://bedrock-runtime.us-west-2.amazonaws.com", "bedrock-invoke")
    assert (first["auth"]["type"], first["auth"]["region"], first["hasKey"]) == ("aws", "us-west-2", True)
    assert (second["auth"]["tenantId"], second["hasKey"]) == ("", True)
    open_deployment(page, "clouds")
    assert [each.get_by_label("Provider").input_value() for each in (bedrock, azure)] == ["bedrock", "azure"]


def test_a_long_name_pushes_no_field_or_button_off_the_screen(page, given_deployment):
    name = "claude-sonnet-4-5-20250929-for-the-customer-support-team-in-europe-1280"
    given_deployment(name, ["A-provisioned-throughput-in-the-account-of-the-support-team"])
    open_deployment(page, name)
    for url in (page.url, f"{ROOT}/upstream/?q={name}", f"{ROOT}/deployment/?q={name}"):
        for width in (390, 820, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            page.goto(url)
            page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
            edges = "(all) => all.map((each) => each.getBoundingClientRect().right)"
            assert max(page.locator("#content :is(input, select, textarea, button, td)").evaluate_all(edges)) <= width


def test_an_upstreams_trouble_shows_wherever_it_is_listed(page, given_deployment, provider, fresh_gateway, manage):
    given_deployment("troubled", "AB")
    deployment, key = Deployment("troubled", fresh_gateway, provider), manage("POST", "keys/", {"project": "t"})["key"]
    manage("PATCH", "deployments/troubled/", {"upstreams": [{"id": "B", "tier": 1}]})
    deployment.script("A", Reply(429, headers={"Retry-After": "600"}))
    wait_for(
        lambda: deployment.turn(CHAT, 1, bearer(key), system=str(len(deployment.trail))) and "A" in deployment.trail
    )

    open_deployment(page, "troubled")
    for url in (page.url, f"{ROOT}/upstream/?q=troubled", f"{ROOT}/deployment/?q=troubled"):
        wait_for(lambda url=url: page.goto(url) and page.locator(".trouble").count())
        expect(page.locator(".trouble")).to_contain_text("Rate limited for")


def test_a_rows_button_drains_that_row_alone_and_keeps_the_search(page, given_deployment, manage):
    given_deployment("listed", "AB")
    page.goto(f"{ROOT}/upstream/?q=listed")
    for button, draining in (("Drain B", True), ("Resume B", False)):
        page.check("#action-toggle")
        press(page, button)
        assert [each["draining"] for each in manage("GET", "deployments/listed/")["upstreams"]] == [False, draining]
    assert page.url.endswith("?q=listed")


def test_deleting_an_upstream_from_the_list_names_its_deployment_and_is_in_its_history(page, given_deployment):
    given_deployment("shrunk", "A")
    page.goto(f"{ROOT}/upstream/?q=shrunk")
    page.check("[name=_selected_action]")
    page.select_option("[name=action]", "delete_selected")
    page.click("[name=index]")
    expect(page.locator("#content")).to_contain_text("The deployment “shrunk” loses it")
    page.click("#content [type=submit]")
    expect(page.locator(".messagelist")).to_contain_text("“shrunk” has no enabled upstream")
    open_deployment(page, "shrunk")
    page.click(".historylink")
    expect(page.locator("#change-history")).to_contain_text("Removed upstream “A”.")
