"""Single sign-on in a browser, against an OpenID provider on loopback."""

import contextlib
import sys

import httpx
import pytest
from playwright.sync_api import expect

from tests.admin.test_login import PLAIN
from tests.harness.gateway import ADMIN_PASSWORD, Gateway
from tests.harness.processes import Process, unused_port

DEPLOYMENTS, REQUESTS = "/admin/models_config/deployment/", "/admin/ledger/request/"


class IdentityProvider(Process):
    def __init__(self, folder):
        port = unused_port()
        self.url = f"http://127.0.0.1:{port}"
        command = [sys.executable, "-m", "oidc_provider_mock", "--port", port, "--require-nonce", "true"]
        super().__init__(command, folder / "provider.log", env={})

    def is_ready(self):
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/jwks", **PLAIN).is_success

    def enrol(self, subject, **claims):
        httpx.put(f"{self.url}/users/{subject}", json=claims, **PLAIN).raise_for_status()


@pytest.fixture(scope="module")
def idp(tmp_path_factory):
    with IdentityProvider(tmp_path_factory.mktemp("idp")) as server:
        yield server


@pytest.fixture(scope="module")
def site(idp, tmp_path_factory, new_database):
    own = {"ISSUER": idp.url, "CLIENT_ID": "warmgate", "CLIENT_SECRET": "dummy"}
    own |= {"OPERATOR_GROUPS": "platform,sre", "SUPPORT_GROUPS": "helpdesk"}
    settings = {f"WARMGATE_SSO_{name}": value for name, value in own.items()}
    with Gateway(tmp_path_factory.mktemp("sso"), **settings, **new_database()) as server:
        yield server
    assert "Traceback" not in server.log


@pytest.fixture
def new_page(browser, site):
    def open_page():
        context = stack.enter_context(browser.new_context(base_url=site.url))
        context.route(lambda url: not url.startswith("http://127.0.0.1:"), lambda route: route.abort())
        return context.new_page()

    with contextlib.ExitStack() as stack:
        yield open_page


def sign_in(page, subject, path="/admin/"):
    page.goto(path)
    page.get_by_role("button", name="single sign-on").click()
    page.fill("[name=sub][type=text]", subject)
    page.get_by_role("button", name="Authorize").click()
    page.wait_for_url(lambda url: "/oauth2/" not in url)
    return page


def reach(page):
    return [page.request.get(path, max_redirects=0).status for path in (DEPLOYMENTS, REQUESTS)]


def test_each_sign_in_gives_the_roles_of_the_groups_that_the_user_has_then(idp, site, new_page):
    idp.enrol("ann", email="ann@example.com", groups=["sre", "other"])
    first = sign_in(new_page(), "ann", REQUESTS)
    assert (first.url, reach(first)) == (site.url + REQUESTS, [200, 200])
    expect(first.locator("#user-tools")).to_contain_text("ann@example.com")
    idp.enrol("ann", email="ann@example.com", groups="helpdesk")
    second = sign_in(new_page(), "ann")
    assert reach(first) == reach(second) == [403, 200]
    second.get_by_role("button", name="Log out").click()
    expect(second.locator("#content")).to_contain_text("Logged out")
    assert reach(second) == [302, 302]
    idp.enrol("ann", email="ann@example.com", groups=["other"])
    expect(sign_in(second, "ann").locator("h1")).to_contain_text("no access")
    assert reach(first) == reach(second) == [302, 302]


def test_a_user_with_no_group_is_refused(idp, new_page):
    idp.enrol("bob", email="bob@example.com")
    expect((page := sign_in(new_page(), "bob")).locator("h1")).to_contain_text("no access")
    assert reach(page) == [302, 302]


def test_a_name_is_no_way_into_a_local_account_and_next_none_to_another_site(idp, site, new_page):
    idp.enrol("cy", preferred_username="admin", groups=["helpdesk"])
    page = sign_in(new_page(), "cy", "/admin/login/?next=//127.0.0.1:1/")
    assert (page.url, reach(page)) == (f"{site.url}/admin/", [403, 200])


def test_a_callback_that_this_browser_did_not_ask_for_is_refused(new_page):
    assert new_page().goto("/admin/sso/callback/?code=1&state=2").status == 400


def test_a_local_superuser_gets_in_while_the_provider_is_down(idp, site, new_page):
    idp.kill()
    site.stop()
    site.start()
    (page := new_page()).goto("/admin/")
    page.get_by_role("button", name="single sign-on").click()
    page.get_by_role("link", name="Back to the login page").click()
    page.fill("#id_username", "admin")
    page.fill("#id_password", ADMIN_PASSWORD)
    page.get_by_role("button", name="Log in", exact=True).click()
    page.wait_for_url(f"{site.url}/admin/")
    assert reach(page) == [200, 200]
    idp.start()
