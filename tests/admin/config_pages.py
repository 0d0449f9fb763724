"""The configuration pages as a plain HTTP client sees them: it sends back the fields that a page rendered."""

import html
import re
from html.parser import HTMLParser
from urllib.parse import urlencode

from django.conf import settings
from django.contrib.auth.models import Group, Permission, User
from django.test.client import Client, ClientHandler

from models_config.models import Deployment, HistoryEntry, Role, Upstream

ROOT = "/admin/models_config"
HANDLER = ClientHandler(enforce_csrf_checks=True)  # Each new one would look through all the static files again.

_CSRF_SECRET = "c" * 32
_DEPLOYMENT_PAGES = {}  # Such a page is slow to render, and most tests start from one of a few.


class _Fields(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.values, self._open = {}, None
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        if tag in ("select", "textarea"):
            self._open = tag, attrs["name"]
        elif tag == "option" and "selected" in attrs:
            self._add(self._open[1], attrs["value"])
        elif tag == "input" and "name" in attrs and "disabled" not in attrs and attrs["type"] != "submit":
            if attrs["type"] != "checkbox":
                self.values[attrs["name"]] = attrs.get("value", "")
            elif "checked" in attrs:
                self._add(attrs["name"], attrs.get("value", "on"))

    def handle_data(self, data):
        if self._open and self._open[0] == "textarea":
            self._add(self._open[1], data.replace("\n", "\r\n"))

    def handle_endtag(self, tag):
        if tag in ("select", "textarea"):
            self._open = None

    def _add(self, name, value):
        self.values.setdefault(name, []).append(value)


class Visitor(Client):
    def __init__(self, name, group=None, permissions=()):
        super().__init__()
        self.name, self.handler = name, HANDLER
        self.cookies[settings.CSRF_COOKIE_NAME] = _CSRF_SECRET
        user = User.objects.create_user(name, is_staff=True)
        user.groups.set(Group.objects.filter(name=group))
        user.user_permissions.set(Permission.objects.filter(codename__in=permissions))
        self.force_login(user, "django.contrib.auth.backends.ModelBackend")

    def fields(self, url):
        if not url.startswith(f"{ROOT}/deployment/"):
            return self._opened(url)
        shown = (Deployment, Upstream, Role, Deployment.roles.through)
        state = url, self.name, repr([list(model.objects.values()) for model in shown])
        if state not in _DEPLOYMENT_PAGES:
            _DEPLOYMENT_PAGES[state] = self._opened(url)
        return dict(_DEPLOYMENT_PAGES[state])

    def submit(self, url, changes=None, fields=None):
        """A change to None unticks a box."""
        sent = (fields or self.fields(url)) | (changes or {})
        body = urlencode({name: value for name, value in sent.items() if value is not None}, doseq=True)
        return self.post(url, body, "application/x-www-form-urlencoded")

    def save(self, url, changes=None):
        answer = self.submit(url, changes)
        assert answer.status_code == 302, errors_in(answer)
        return answer

    def press(self, url, **fields):
        return self.submit(url, fields, {"csrfmiddlewaretoken": _CSRF_SECRET})

    def _opened(self, url):
        page = self.get(url)
        assert page.status_code == 200
        return fields_in(page)


def page_of(row, tail="change"):
    return f"{ROOT}/{row._meta.model_name}/{row.pk}/{tail}/"


def fields_in(answer):
    return _Fields(answer.text).values


def errors_in(answer):
    lists = re.findall(r'<ul class="errorlist.*?</ul>', answer.text, re.S)
    return html.unescape(re.sub("<[^>]+>", " ", " ".join(lists)))


def history():
    return [entry.change_message for entry in HistoryEntry.objects.order_by("pk")]
