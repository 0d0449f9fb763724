import pytest
from django.contrib.auth.models import User
from django.core.management import CommandError, call_command
from django.test import Client

from gateway.management_api.models import Token
from gateway.management_api.urls import routes
from models_config import revision
from models_config.models import ClientKey
from tests.admin.config_pages import Visitor, history
from tests.management_api.conftest import Script
from tests.models_config.documents import PROVIDER

CONFIGURATION = ("deployments", "roles", "keys")


def calls():
    """Every method of every route, with the names of things that exist."""
    names = {"deployments/<name:name>": "deployments/m", "<name:id>": "east", "<name:name>": "eng"}
    for route in routes:
        path = str(route.pattern).removeprefix("manage/").replace("<int:id>", str(ClientKey.objects.get().pk))
        for placeholder, name in names.items():
            path = path.replace(placeholder, name)
        yield from ((method, path) for method in map(str.upper, list(route.callback.actions)))


@pytest.mark.parametrize("token", ["", "wgm-guess", "client-key", "two words"])
def test_no_route_answers_without_a_token(api, token):
    api.token = token
    assert {api(method, path).status_code for method, path in calls()} == {401}


def test_the_admins_login_is_no_token(api):
    assert Visitor("other", "Operator").get("/manage/keys/").status_code == 401


def test_a_token_is_no_login(api):
    assert Client().get("/admin/", headers={"Authorization": f"Bearer {api.token}"}).status_code == 302


@pytest.mark.parametrize("group", ["Support", None])
def test_others_can_neither_read_nor_change_the_configuration(api, group):
    other, before = Script("other", group), revision.current()
    assert {other(method, path, {}).status_code for method, path in calls() if path.startswith(CONFIGURATION)} == {403}
    assert revision.current() == before


def test_a_reader_changes_nothing_and_sees_no_urls_or_headers(api):
    reader = Script("reader", permissions=["view_deployment", "view_upstream", "view_role", "view_clientkey"])
    for method, path in calls():
        if path.startswith(CONFIGURATION) and path != "keys/find/":
            answer = reader(method, path, {})
            assert answer.status_code == (200 if method in ("GET", "HEAD") else 403)
            assert PROVIDER not in answer.text
            assert "X-Token" not in answer.text


def test_a_deployments_edit_needs_the_permission_for_what_it_does_to_upstreams(api):
    editor = Script("editor", permissions=["change_deployment", "change_upstream"])
    assert editor("PATCH", "deployments/m/", {"pinSeconds": 9}).status_code == 200
    answer = editor("PUT", "deployments/m/", {"upstreams": [{"id": "east", "baseUrl": PROVIDER}]})
    assert (answer.status_code, "delete_upstream" in answer.text) == (403, True)
    assert len(api.ok("GET", "deployments/m/")["upstreams"]) == 2


def test_a_roles_edit_needs_no_permission_for_the_limits_that_it_leaves_alone(api):
    api.ok("PATCH", "roles/eng/", {"limits": {"m": {"day": 5}}})
    editor = Script("editor", permissions=["change_role"])
    editor.ok("PATCH", "roles/eng/", {"costLimit": {"day": 1}})
    for verb, limits in {"change": {"m": {"day": 6}}, "add": {"n": {}}, "delete": {"m": None}}.items():
        assert f"{verb}_rolelimit" in editor("PATCH", "roles/eng/", {"limits": limits}).json()["detail"]
    assert api.ok("GET", "roles/eng/")["limits"]["m"]["day"] == 5


@pytest.mark.parametrize("change", [{"is_active": False}, {"is_staff": False}])
def test_a_token_works_only_while_its_user_is_active_staff(api, change):
    assert api("GET", "keys/").status_code == 200
    User.objects.update(**change)
    assert api("GET", "keys/").status_code == 401
    with pytest.raises(CommandError, match="not an active staff user"):
        call_command("create_token", "operator")


def test_the_command_names_an_unknown_user(api):
    with pytest.raises(CommandError, match="no user 'nobody'"):
        call_command("create_token", "nobody")


def test_only_a_digest_is_stored_and_the_last_use_is_recorded(api):
    assert Token.objects.get().used_at is None
    api.ok("GET", "keys/")
    assert Token.objects.get().used_at
    assert api.token[4:] not in str([Token.objects.values(), history()])


def test_staff_see_and_revoke_only_their_own_tokens(api):
    support, theirs = Visitor("support", "Support"), Token.objects.get()
    assert "operator" not in support.get("/admin/management_api/token/").text
    revocation = {"action": "revoke", "_selected_action": theirs.pk, "confirmed": 1}
    support.press("/admin/management_api/token/", **revocation)
    assert "wgm-" not in support.submit("/admin/management_api/token/add/", {"user": api.user.pk}).text
    assert list(Token.objects.values_list("revoked", flat=True)) == [False]

    Visitor("boss", permissions=["change_user"]).press("/admin/management_api/token/", **revocation)
    assert "revoked" in api("GET", "keys/").json()["detail"]
