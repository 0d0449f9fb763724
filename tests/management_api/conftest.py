import io
import json

import pytest
from django.contrib.auth.models import Group, Permission, User
from django.core.management import call_command
from django.test import Client

from models_config.file import import_document
from tests.admin.config_pages import HANDLER
from tests.models_config.documents import upstream, with_key, with_model

PRICES = {"prompt": "0.000003", "completion": "0.000015"}


class Script:
    """A staff user's script, with a token from the command."""

    def __init__(self, name, group=None, permissions=()):
        self.user = User.objects.create_user(name, is_staff=True)
        self.user.groups.set(Group.objects.filter(name=group))
        self.user.user_permissions.set(Permission.objects.filter(codename__in=permissions))
        call_command("create_token", name, stdout=(printed := io.StringIO()))
        self.token = printed.getvalue().strip()
        self._client = Client()
        self._client.handler = HANDLER

    def __call__(self, method, path, body=None):
        data = body if isinstance(body, str) else "" if body is None else json.dumps(body)
        headers = {"Authorization": f"Bearer {self.token}"}
        return self._client.generic(method, f"/manage/{path}", data, "application/json", headers=headers)

    def ok(self, method, path, body=None):
        answer = self(method, path, body)
        assert answer.status_code < 300, answer.text
        return answer.json() if answer.content else None


@pytest.fixture
def api(db):
    upstreams = [upstream(weight=3, headers={"X-Token": "hush-header"}), upstream(id="west")]
    import_document(with_model(pricing=PRICES, pinSeconds=5, upstreams=upstreams) | with_key(roles=["eng"]))
    return Script("operator", "Operator")
