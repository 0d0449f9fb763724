"""Logins and error pages, through the real server and as a TLS proxy would forward them."""

import re
import subprocess

import httpx
import pytest

from tests.admin.conftest import hire_cast
from tests.harness.gateway import ADMIN_PASSWORD, WARMGATE, Gateway, environment
from tests.harness.processes import PostgresServer, wait_for

NAME = "llm.example.com"
PLAIN = {"trust_env": False, "timeout": 60, "verify": False}  # There is no TLS, so no certificates need loading.


def proxied(address="192.0.2.1", **more):
    return {"Host": NAME, "Origin": f"https://{NAME}", "X-Forwarded-Proto": "https", "X-Forwarded-For": address} | more


def get(gateway, path, headers=None):
    return httpx.get(gateway.url + path, headers=headers, **PLAIN)


def cookies_of(response):
    """As a header, because httpx rightly keeps Secure cookies from the proxy's plain connection."""
    return {"Cookie": "; ".join(each.partition(";")[0] for each in response.headers.get_list("Set-Cookie"))}


def log_in(gateway, headers, user="admin", password=ADMIN_PASSWORD, sends_cookies=True):
    form = get(gateway, "/admin/login/", headers)
    token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', form.text)[1]
    fields = {"csrfmiddlewaretoken": token, "username": user, "password": password, "next": "/admin/"}
    headers = headers | (cookies_of(form) if sends_cookies else {})
    return httpx.post(f"{gateway.url}/admin/login/", data=fields, headers=headers, **PLAIN)


def secure_flags(response):
    return {"; Secure" in each for each in response.headers.get_list("Set-Cookie")}


@pytest.fixture(scope="module")
def site(tmp_path_factory, new_database):
    with Gateway(tmp_path_factory.mktemp("site"), WARMGATE_ALLOWED_HOSTS=NAME, **new_database()) as server:
        hire_cast(server)
        yield server
    assert "Traceback" not in server.log
    assert "Warning" not in server.log


def test_a_login_through_a_tls_proxy_gets_secure_cookies(site):
    login = log_in(site, proxied())
    assert (login.status_code, secure_flags(login)) == (302, {True})
    assert get(site, "/admin/", proxied() | cookies_of(login)).status_code == 200


def test_a_local_login_needs_no_tls(site):
    login = log_in(site, {"Origin": site.url})
    assert (login.status_code, secure_flags(login)) == (302, {False})


def test_five_failures_lock_one_user_out_from_one_address(site):
    guesser = proxied("192.0.2.66")
    assert [log_in(site, guesser, "support", "a-wrong-guess").status_code for _ in range(5)] == [200] * 4 + [429]

    locked = log_in(site, guesser, "support")
    assert (locked.status_code, locked.headers["Retry-After"]) == (429, "900")
    assert "Too many failed logins" in locked.text
    assert log_in(site, proxied("192.0.2.67"), "support").status_code == 302
    assert log_in(site, guesser, "operator").status_code == 302
    assert "a-wrong-guess" not in site.log

    site.run("axes_reset_username", "support")
    assert log_in(site, guesser, "support").status_code == 302


def test_an_untrusted_peer_cannot_dodge_the_lock_with_a_forwarded_address(tmp_path, new_database):
    with Gateway(tmp_path, WARMGATE_TRUSTED_PROXIES="192.0.2.200", **new_database()) as server:
        tries = [log_in(server, {"X-Forwarded-For": f"192.0.2.{n}"}, password="wrong") for n in range(5)]
    assert tries[-1].status_code == 429


@pytest.mark.parametrize(
    ("host", "advice"),
    [("other.example.com:8443", "WARMGATE_ALLOWED_HOSTS=other.example.com<"), ("<b>_", "no valid host name")],
)
def test_a_wrong_host_is_told_which_setting_allows_it(site, host, advice):
    page = get(site, "/admin/", {"Host": host})
    assert page.status_code == 400
    assert advice in page.text
    assert "WARMGATE_ALLOWED_HOSTS" in page.text


def test_an_unknown_origin_is_told_which_setting_trusts_it(site):
    page = log_in(site, {"Origin": "https://<b>.example.com"})
    assert page.status_code == 403
    assert "WARMGATE_CSRF_ORIGINS=https://&lt;b&gt;.example.com" in page.text


def test_a_proxy_that_rewrites_the_host_works_once_its_origin_is_listed(tmp_path, new_database):
    with Gateway(tmp_path, WARMGATE_CSRF_ORIGINS=f"https://{NAME}/", **new_database()) as server:
        login = log_in(server, {"Origin": f"https://{NAME}"})
        over_http = log_in(server, {"Origin": server.url}, sends_cookies=False)
    assert (login.status_code, secure_flags(login)) == (302, {True})
    assert over_http.status_code == 403
    assert "WARMGATE_SECURE_COOKIES" in over_http.text


def test_an_origin_without_a_scheme_stops_the_start(tmp_path):
    env = environment(tmp_path, WARMGATE_CSRF_ORIGINS=NAME)
    done = subprocess.run([*WARMGATE, "serve", "--port", "0"], env=env, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert "WARMGATE_CSRF_ORIGINS must list origins" in done.stderr


@pytest.mark.parametrize("user", ["operator", "support", "outsider"])
def test_only_an_administrator_manages_users(site, user):
    session = cookies_of(log_in(site, {}, user))
    for path in ("/admin/auth/user/", "/admin/auth/user/add/", "/admin/auth/group/", "/admin/axes/accessattempt/"):
        page = get(site, path, session)
        assert page.status_code == 403
        assert "You do not have permission for this" in page.text


def test_a_missing_page_says_so(site):
    page = get(site, "/admin/nothing/", cookies_of(log_in(site, {})))
    assert page.status_code == 404
    assert "There is no such page" in page.text


def test_the_root_leads_to_the_login_whose_files_are_all_served(site):
    page = httpx.get(site.url, follow_redirects=True, **PLAIN)
    files = re.findall(r'(?:href|src)="(/static/[^"]+)"', page.text)
    assert page.url.path == "/admin/login/"
    assert "/static/site/site.css" in files
    assert {get(site, each).status_code for each in files} == {200}


def test_the_admin_can_be_turned_off(tmp_path, new_database):
    with Gateway(tmp_path, WARMGATE_ADMIN="false", **new_database()) as server:
        pages = [get(server, path) for path in ("/", "/admin/", "/admin/login/", "/manage/keys/")]
    assert {page.status_code for page in pages} == {404}
    assert "WARMGATE_ADMIN" in pages[1].text
    assert "WARMGATE_ADMIN" in pages[3].json()["detail"]


def test_a_database_that_is_down_gives_a_503_that_is_logged_once(needs_postgres, tmp_path):
    with (
        PostgresServer(tmp_path) as postgres,
        Gateway(tmp_path, DATABASE_URL=postgres.new_database(), WARMGATE_SECRET_KEY="s" * 50) as server,
    ):
        session = cookies_of(log_in(server, {}))
        postgres.stop()
        page = get(server, "/admin/", session)
        assert page.status_code == 503
        assert "The database is not answering" in page.text
        wait_for(lambda: "Service Unavailable: /admin/" in server.log)
        assert server.log.count("Service Unavailable: /admin/") == 1
        assert log_in(server, {}).status_code == 503

        postgres.start()
        assert get(server, "/admin/", session).status_code == 200


@pytest.mark.django_db
def test_a_fault_gives_a_plain_500_without_its_details(admin_client, monkeypatch):
    monkeypatch.setattr("gateway.site.home.page.home_context", lambda request: {}["a detail"])
    admin_client.raise_request_exception = False
    page = admin_client.get("/admin/")
    assert page.status_code == 500
    assert "Something went wrong" in page.text
    assert "a detail" not in page.text
