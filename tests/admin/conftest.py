"""The admin's cast and a real browser. Browser tests run against a real gateway."""

import shutil

import pytest
from django.contrib.auth.models import Permission
from django.test import Client
from playwright.sync_api import expect, sync_playwright

from tests.harness.gateway import ADMIN_PASSWORD

CAST = {"operator": "Operator", "support": "Support", "outsider": None}  # Staff users, and their groups.
_HIRE = """
from django.contrib.auth.models import Group, User
hashed = User.objects.get(username="admin").password
for name, group in {cast!r}.items():
    user = User.objects.create(username=name, password=hashed, is_staff=True)
    user.groups.set(Group.objects.filter(name=group))
"""
# The headless shell is the same engine without the browser's own windows, which cost most of a test's time.
BROWSERS = ("chromium-headless-shell", "chromium", "chromium-browser")
_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
_COOKIES = {}  # A login is kept for the next test, which saves it two pages.

expect.set_options(timeout=30_000)  # A busy machine takes longer than the usual 5 s to save a form.


def hire_cast(gateway):
    gateway.run("shell", "--command", _HIRE.format(cast=CAST))


@pytest.fixture(scope="module")
def browser():
    """It lasts for a module only: while Playwright runs, Django takes this thread for a loop and refuses queries."""
    program = next(filter(None, map(shutil.which, BROWSERS)), None)
    if not program:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[*_OFFLINE, "--disable-gpu"])


@pytest.fixture(scope="module")
def profiles(browser):
    """The browser's contexts, by gateway and user. A new one would fetch every script and stylesheet again."""
    return {}


@pytest.fixture
def log_in(browser, profiles):
    """Returns a logged-in page. The test fails if a page raises an error, opens a dialog or asks another host."""
    troubles = []

    def open_page(gateway, user, at_home=True):
        """Without `at_home` the page may be blank, which saves a test that goes elsewhere one page."""
        if (who := (gateway.url, user)) not in profiles:
            profiles[who] = browser.new_context(base_url=gateway.url, viewport={"width": 1366, "height": 800})
        page = profiles[who].new_page()
        page.on("pageerror", troubles.append)
        page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda sent: sent.url.startswith((gateway.url, "data:")) or troubles.append(sent.url))
        page.context.clear_cookies()
        page.context.add_cookies(_COOKIES.get(who, []))
        if at_home or who not in _COOKIES:
            page.goto("/admin/")
        if "/login/" in page.url:
            page.fill("#id_username", user)
            page.fill("#id_password", ADMIN_PASSWORD)
            page.click("[type=submit]")
            page.wait_for_url(f"{gateway.url}/admin/")
            _COOKIES[who] = page.context.cookies()
        return page

    yield open_page
    for context in profiles.values():
        for page in context.pages:
            page.close()
    assert troubles == []


@pytest.fixture
def staff_with(django_user_model):
    def log_in(*codenames, **client_options):
        user = django_user_model.objects.create_user("-".join(codenames), is_staff=True)
        user.user_permissions.set(Permission.objects.filter(codename__in=codenames))
        client = Client(**client_options)
        client.force_login(user, "django.contrib.auth.backends.ModelBackend")
        return client

    return log_in
