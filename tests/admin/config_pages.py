"""The configuration pages as a plain HTTP client sees them: it sends back the fields that a page rendered."""

import html
import re
from html.parser import HTMLParser

from django.contrib.auth.models import Group, Permission, User
from django.test import Client

from models_config.models import HistoryEntry

ROOT = "/admin/models_config"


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
        super().__init__(enforce_csrf_checks=True)
        user = User.objects.create_user(name, is_staff=True)
        user.groups.set(Group.objects.filter(name=group))
        user.user_permissions.set(Permission.objects.filter(codename__in=permissions))
        self.force_login(user, "django.contrib.auth.backends.ModelBackend")

    def fields(self, url):
        page = self.get(url)
        assert page.status_code == 200
        return fields_in(page)

    def submit(self, url, changes=None, fields=None):
        """A change to None unticks a box."""
        sent = (fields or self.fields(url)) | (changes or {})
        return self.post(url, {name: value for name, value in sent.items() if value is not None})

    def save(self, url, changes=None):
        answer = self.submit(url, changes)
        assert answer.status_code == 302, errors_in(answer)
        return answer

    def press(self, url, **fields):
        token = self.fields("/admin/password_change/")["csrfmiddlewaretoken"]
        return self.post(url, fields | {"csrfmiddlewaretoken": token})


def page_of(row, tail="change"):
    return f"{ROOT}/{row._meta.model_name}/{row.pk}/{tail}/"


def fields_in(answer):
    return _Fields(answer.text).values


def errors_in(answer):
    lists = re.findall(r'<ul class="errorlist.*?</ul>', answer.text, re.S)
    return html.unescape(re.sub("<[^>]+>", " ", " ".join(lists)))


def history():
    return [entry.change_message for entry in HistoryEntry.objects.order_by("pk")]
