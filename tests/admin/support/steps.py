"""What support does in a browser, in several tests."""

import json

from tests.admin.support_desk import MODEL, PREVIEW, PROJECT, REQUESTS
from tests.harness.processes import wait_for


def find_request(page, answer):
    """Opens the request's page, once its row is stored."""
    url = f"{REQUESTS}{answer.headers['x-warmgate-request-id']}/change/"
    wait_for(lambda: page.request.get(url).ok)
    page.goto(url)


def paste(page, *bodies, interface="", project=PROJECT, session=""):
    page.goto(PREVIEW)
    page.select_option("#id_interface", interface)
    page.select_option("#id_project", project)
    page.fill("#id_session", session)
    for field, body in zip(("#id_body", "#id_second_body"), bodies, strict=False):
        page.fill(field, body if isinstance(body, str) else json.dumps({"model": MODEL} | body, indent=1))
    with page.expect_navigation():
        page.click("[value=Check]")


def press(page, text):
    with page.expect_navigation():
        page.get_by_role("link", name=text).or_(page.get_by_role("button", name=text, exact=True)).click()


def choose(page, **filters):
    """Sets a list's filters and applies them."""
    for name, value in filters.items():
        field = page.locator(f"#id_{name}")
        field.fill(value) if field.get_attribute("type") == "text" else field.select_option(value)
    press(page, "Filter")


def off_screen(page):
    """The text of each cell and control that does not fit the window, or the box that scrolls it."""
    return page.locator("#content :is(td, th, input, select, textarea, a, pre)").evaluate_all(
        """all => all.filter(each => {
            const right = each.getBoundingClientRect().right, box = each.closest(".scrolls, .card");
            const edge = Math.min(innerWidth, box?.getBoundingClientRect().right ?? Infinity);
            return right > edge + 1 && !each.closest(".visually-hidden");
        }).map(each => each.innerText || each.name)"""
    )
