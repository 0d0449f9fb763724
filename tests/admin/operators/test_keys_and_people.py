import pytest
from playwright.sync_api import expect

from tests.admin.config_pages import ROOT
from tests.admin.operators.steps import await_status, create_key, fail_to_save, save
from tests.harness.gateway import ADMIN_PASSWORD, Deployment, bearer
from tests.harness.processes import wait_for
from tests.harness.provider import KEY_PREFIX
from tests.harness.samples import CHAT

USERS = "/admin/auth/user"


@pytest.fixture
def admin(log_in, fresh_gateway):
    return log_in(fresh_gateway, "admin", at_home=False)


def add_user(admin, name, group):
    admin.goto(f"{USERS}/add/")
    admin.fill("#id_username", name)
    for field in ("#id_password1", "#id_password2"):
        admin.fill(field, ADMIN_PASSWORD)
    admin.get_by_label(group, exact=True).check()
    save(admin)


def open_user(admin, name):
    admin.goto(f"{USERS}/")
    admin.locator("#result_list").get_by_role("link", name=name, exact=True).click()


def search(page, url, text):
    page.goto(url)
    page.fill("#searchbar", text)
    with page.expect_navigation():
        page.press("#searchbar", "Enter")


def test_a_number_is_never_saved_as_another(page):
    numbers = {"cost_day": "0,50", "limits-0-tokens_day": "100k", "limits-0-requests_day": "1.000"}
    page.goto(f"{ROOT}/role/add/")
    page.fill("#id_name", "misread")
    for field, typed in numbers.items():
        page.locator(f"#id_{field}").press_sequentially(typed)
    fail_to_save(page, "one decimal point", "digits alone", "without the dot")
    for field, typed in numbers.items():
        expect(page.locator(f"#id_{field}")).to_have_value(typed)


@pytest.mark.parametrize("is_guarded", [True, False], ids=["by the script", "by the server"])
def test_a_double_click_makes_one_key_and_shows_that_one(page, manage, is_guarded):
    def send_twice(route):
        route.fetch()
        route.continue_()

    project = f"double-{is_guarded}"
    page.goto(f"{ROOT}/clientkey/add/")
    page.fill("#id_project", project)
    if not is_guarded:
        page.route(f"**{ROOT}/clientkey/add/", send_twice)
    page.get_by_role("button", name="Create key").dblclick(delay=30)
    found = manage("POST", "keys/find/", {"key": page.locator("#new-key").inner_text()})
    assert manage("GET", f"keys/?project={project}")["results"] == [found]


def test_a_leaked_key_is_found_by_its_value_which_enters_no_url(page, given_deployment):
    given_deployment("leaky", "L")
    key, urls = create_key(page, "leaked"), []
    page.on("request", lambda request: urls.append(request.url))
    for pasted in (key, f"-H 'Authorization: Bearer {key}'", f'KEY="{key}";'):
        search(page, f"{ROOT}/clientkey/", pasted)
        expect(page.locator("#result_list tbody tr")).to_contain_text(["leaked"])
        expect(page.locator("#result_list tbody tr")).to_have_count(1)
    search(page, f"{ROOT}/clientkey/", key[:-1])
    expect(page.locator(".messagelist")).to_contain_text("Nothing has")
    search(page, f"{ROOT}/upstream/", f"{KEY_PREFIX}L")
    expect(page.locator("#result_list .field-deployment")).to_have_text(["leaky"])
    assert [url for url in urls if key[:20] in url or KEY_PREFIX in url] == []
    search(page, f"{ROOT}/clientkey/", "leak")
    expect(page.locator("#result_list tbody tr")).to_have_count(1)


def test_a_keys_page_shows_its_limits_and_their_use(page, given_deployment, provider, fresh_gateway, manage):
    given_deployment("metered", "A")
    manage("POST", "roles/", {"name": "few", "per": "key", "limits": {"metered": {"requestDay": 8}}})
    made = manage("POST", "keys/", {"project": "metered", "roles": ["few"]})
    await_status(fresh_gateway, made["key"], 200)
    for turn in (1, 2):
        Deployment("metered", fresh_gateway, provider, made["key"]).turn(CHAT, turn).raise_for_status()
    wait_for(lambda: page.goto(f"{ROOT}/clientkey/{made['id']}/change/") and "2 (25%)" in page.content())
    cells = page.locator("#limits-in-effect tbody :is(th, td)")
    expect(cells).to_have_text(["8 requests per day", "few", "metered", "This key", "2 (25%)"])
    spend = fresh_gateway.http.get("/v1/key", headers=bearer(made["key"])).json()["spend"]
    page.goto(f"{ROOT}/clientkey/?project=metered")
    shown = page.locator(".field-spent_today, .field-spent_this_month").all_inner_texts()
    assert [float(each.removeprefix("$")) for each in shown] == [pytest.approx(spend["day"], rel=0.05)] * 2
    assert spend["day"] > 0


def test_a_user_is_added_on_one_page_and_their_history_outlives_them(admin, log_in, fresh_gateway):
    add_user(admin, "leaver", "Operator")
    create_key(log_in(fresh_gateway, "leaver"), "left-behind")
    open_user(admin, "leaver")
    admin.click(".deletelink")
    admin.click("#content [type=submit]")
    expect(admin.locator("#result_list")).not_to_contain_text("leaver")
    admin.goto(f"{ROOT}/historyentry/?q=left-behind")
    expect(admin.locator("#result_list .field-user")).to_have_text(["leaver (deleted)"])


def test_a_password_cannot_be_the_users_name(admin):
    admin.goto(f"{USERS}/add/")
    for field in ("#id_username", "#id_password1", "#id_password2"):
        admin.fill(field, "maximiliane.mustermann")
    fail_to_save(admin, "too similar to the username")


def test_the_last_administrator_keeps_their_rights(admin):
    for right in ("is_superuser", "is_staff", "is_active"):
        open_user(admin, "admin")
        admin.uncheck(f"#id_{right}")
        fail_to_save(admin, "last administrator")
    page = admin.url.removesuffix("change/")
    admin.goto(f"{page}password/")
    admin.get_by_label("Disabled").check()
    admin.click("[name=unset-password]")
    expect(admin.locator(".errorlist")).to_contain_text("last administrator")
    admin.goto(f"{page}delete/")
    expect(admin.locator("#content [type=submit]")).to_have_count(0)
    admin.goto(f"{USERS}/")
    admin.check("#action-toggle")
    admin.select_option("[name=action]", "delete_selected")
    admin.click("[name=index]")
    expect(admin.locator(".messagelist")).to_contain_text("last administrator")
    expect(admin.locator("#content [type=submit]")).to_have_count(0)


def test_a_new_password_lifts_a_lock_out(admin, browser, fresh_gateway):
    def try_password(password):
        visitor.goto("/admin/login/?next=/admin/")
        visitor.fill("#id_username", "forgetful")
        visitor.fill("#id_password", password)
        with visitor.expect_navigation() as navigation:
            visitor.click("[type=submit]")
        return navigation.value.status

    add_user(admin, "forgetful", "Support")
    visitor = browser.new_page(base_url=fresh_gateway.url)
    assert [try_password("a wrong guess") for _ in range(5)][-1] == 429
    admin.goto(f"{USERS}/?q=forgetful")
    expect(admin.locator(".field-may_log_in")).to_contain_text("Locked out from 127.0.0.1 until")
    open_user(admin, "forgetful")
    admin.goto(admin.url.replace("change/", "password/"))
    for field in ("#id_password1", "#id_password2"):
        admin.fill(field, "a brand new password")
    admin.click("[name=set-password]")
    expect(admin.locator(".messagelist")).to_contain_text("successfully")
    assert (try_password("a brand new password"), visitor.url) == (200, f"{fresh_gateway.url}/admin/")


def test_a_token_is_made_used_found_and_revoked_in_the_admin(page, fresh_gateway):
    page.goto("/admin/management_api/token/add/")
    page.fill("#id_label", "Terraform")
    page.get_by_role("button", name="Create token").dblclick(delay=30)
    token = page.locator("#new-token").inner_text()
    assert fresh_gateway.http.get("/manage/roles/", headers=bearer(token)).status_code == 200
    page.reload()
    assert token not in page.content()
    search(page, page.url, token)
    page.get_by_role("button", name="Revoke Terraform").click()
    page.get_by_role("button", name="Revoke", exact=True).click()
    expect(page.locator("#result_list .revoked")).to_have_count(1)
    assert fresh_gateway.http.get("/manage/roles/", headers=bearer(token)).status_code == 401
