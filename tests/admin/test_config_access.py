"""Client keys, roles, the gateway's settings, and who may open which page."""

import html
import re
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.test import Client

from gateway.management_api.models import TOKEN_PREFIX, Token
from models_config import revision
from models_config.file import import_document
from models_config.models import ClientKey, Deployment, HistoryEntry, Installation, Role, RoleLimit, Upstream
from tests.admin.config_pages import ROOT, Visitor, errors_in, fields_in, history, page_of
from tests.models_config.documents import CLIENT_KEY, caller, service, with_key, with_model

NEW_KEY = f"{ROOT}/clientkey/add/"


@pytest.fixture
def operator(db):
    return Visitor("operator", "Operator")


@pytest.fixture
def configured(db):
    import_document(with_model() | with_key(roles=["eng"]))


def key_on(answer):
    return re.search(r'id="new-key">([^<]+)', answer.text)[1]


def test_a_new_key_is_in_one_answer_and_nowhere_else(operator, configured, caplog):
    caplog.set_level("DEBUG")
    answer = operator.submit(NEW_KEY, {"project": "billing", "roles": Role.objects.get().pk})
    key = key_on(answer)
    assert (caller(key).project, caller(key).roles) == ("billing", {"eng"})
    assert "no-store" in answer["Cache-Control"]
    pages = [
        operator.get(url).text for url in (f"{ROOT}/clientkey/", page_of(ClientKey.objects.get(project="billing")))
    ]
    sessions = [session.get_decoded() for session in Session.objects.all()]
    assert key not in str([answer.headers, answer.cookies, sessions, history(), pages, caplog.text])
    assert "messages" not in answer.cookies


def test_a_new_keys_settings_name_only_what_it_may_call(operator):
    import_document(with_model(userRoles=["eng"]))
    answer = operator.submit(NEW_KEY, {"project": "billing"})
    assert "It can call no deployment yet" in answer.text
    assert "ANTHROPIC_MODEL=DEPLOYMENT" in answer.text


def test_a_new_keys_settings_name_a_real_model_in_place_of_a_pattern(operator):
    import_document({"models": {"claude-*": {"upstreams": [{"provider": "anthropic", "key": "dummy"}]}}})
    page = html.unescape(operator.submit(NEW_KEY, {"project": "p"}).text)
    assert re.search(r'messages.create\(\s+model="claude-[a-z]+-\d', page)
    assert "MODEL" not in page


def test_a_form_sent_twice_makes_one_key_and_shows_it_only_at_once(operator):
    form = operator.fields(NEW_KEY) | {"project": "billing"}
    assert len({key_on(operator.submit(NEW_KEY, fields=form)) for _ in range(2)}) == ClientKey.objects.count() == 1
    ClientKey.objects.update(created_at=datetime(2020, 1, 1, tzinfo=UTC))
    assert operator.submit(NEW_KEY, fields=form).status_code == 302
    operator.submit(NEW_KEY, {"project": "billing"})
    assert ClientKey.objects.count() == 2


def test_a_new_key_cannot_have_expired(operator):
    assert "in the past" in errors_in(operator.submit(NEW_KEY, {"project": "p", "expires_at": "2020-01-01"}))


def test_an_expiry_that_may_be_either_of_two_days_is_refused(operator):
    answer = operator.submit(NEW_KEY, {"project": "p", "expires_at": "03/04/2097"})
    assert "4 March 2097 or 3 April 2097" in errors_in(answer)


def test_another_edit_leaves_an_expiry_exact(operator, configured):
    ClientKey.objects.update(expires_at=(expiry := datetime(2097, 3, 4, 5, 6, 7, 890, UTC)))
    operator.save(page_of(ClientKey.objects.get()), {"label": "new"})
    assert (ClientKey.objects.get().expires_at, caller().roles) == (expiry, {"eng"})


def test_a_key_expires_at_the_start_of_a_date(operator, configured):
    operator.save(page_of(ClientKey.objects.get()), {"expires_at": "2020-01-31"})
    assert caller().expires_at == datetime(2020, 1, 31, tzinfo=UTC).timestamp()
    assert history() == ["Expires from none to 2020-01-31 00:00 UTC."]
    assert "Expired" in operator.get(f"{ROOT}/clientkey/").text


def test_a_key_is_revoked_after_a_confirmation_and_no_edit_brings_it_back(operator, configured):
    row, before = ClientKey.objects.get(), revision.current()
    confirmation = fields_in(operator.press(f"{ROOT}/clientkey/", action="revoke", _selected_action=row.pk))
    assert not caller().revoked
    operator.submit(f"{ROOT}/clientkey/", fields=confirmation)
    assert revision.current() > before
    operator.save(page_of(row), {"label": "old", "revoked": ""})
    assert caller().revoked
    assert history() == ["Revoked.", "Label from none to old."]


def test_several_keys_are_revoked_from_the_list(operator, configured):
    ClientKey.objects.create(project="other", digest="0")
    chosen = {"action": "revoke", "_selected_action": [row.pk for row in ClientKey.objects.all()]}
    assert "Revoke 2 client keys?" in operator.press(f"{ROOT}/clientkey/", **chosen, index=0).text
    assert not caller().revoked
    operator.press(f"{ROOT}/clientkey/", **chosen, confirmed=1)
    assert ClientKey.objects.filter(revoked=True).count() == 2


def test_a_list_is_filtered_only_by_its_own_filters(operator, configured):
    assert "search: key" in operator.get(f"{ROOT}/clientkey/?project=search&revoked__exact=0").text
    assert operator.get(f"{ROOT}/clientkey/?digest__startswith=a").status_code == 400


def test_a_roles_limits_reach_its_keys(operator, configured):
    limits = {"cost_day": "12.50", "limits-0-deployment": "m", "limits-0-tokens_minute": 1000}
    operator.save(page_of(Role.objects.get()), limits)
    (allowance,) = caller().allowances_on("m")
    assert [limit[:3] for limit in allowance] == [("cost", "day", Decimal("12.5")), ("tokens", "minute", 1000)]
    assert history() == ["USD per day from none to 12.5. Added role limit “eng on m”."]


def test_a_limit_on_a_removed_deployment_survives_an_edit(operator):
    import_document({"roles": {"eng": {"limits": {"gone": {"minute": 5}}}}})
    operator.save(page_of(Role.objects.get()), {"cost_day": 1})
    assert list(RoleLimit.objects.values_list("deployment", "tokens_minute")) == [("gone", 5)]


def test_a_role_has_one_row_of_limits_for_a_deployment(operator, configured):
    twice = {"name": "ops", "limits-TOTAL_FORMS": 2, "limits-0-deployment": "m", "limits-1-deployment": "m"}
    assert "listed twice" in errors_in(operator.submit(f"{ROOT}/role/add/", twice))


def test_deleting_a_role_says_which_keys_lose_it(operator, configured):
    assert "“search: key" in operator.get(page_of(Role.objects.get(), "delete")).text


@pytest.mark.parametrize("name", ["eng", "default"])
def test_a_role_that_limits_a_key_cannot_be_deleted(operator, configured, name):
    import_document({"roles": {name: {"costLimit": {"day": 5}}}})
    role = Role.objects.get(name=name)
    bulk = {"action": "delete_selected", "_selected_action": role.pk}
    for url, fields in ((page_of(role, "delete"), {}), (f"{ROOT}/role/", bulk)):
        page = operator.press(url, post="yes", **fields).text
        assert "would lift the limits" in page
        assert "“search: key" in page
    assert caller().allowances_on("m")


def test_taking_a_keys_last_limit_away_gives_a_warning(operator, configured):
    import_document({"roles": {"eng": {"costLimit": {"day": 5}}}})
    answer = operator.save(page_of(ClientKey.objects.get()), {"roles": None})
    assert re.search('class="warning">[^<]*eng', operator.get(answer.url).text)


def test_a_keys_history_has_the_loss_of_a_deleted_role(operator, configured):
    operator.save(page_of(Role.objects.get(), "delete"))
    assert "Lost the role “eng”" in operator.get(page_of(ClientKey.objects.get(), "history")).text


def test_a_role_is_renamed_with_its_keys_and_limits_but_not_to_a_taken_name(operator, configured):
    page = page_of(Role.objects.get())
    Role.objects.create(name="taken")
    assert "Another role has this name" in errors_in(operator.submit(page, {"name": "taken"}))
    operator.save(page, {"name": "ops", "limits-0-deployment": "m", "limits-0-tokens_minute": 5})
    assert (caller().roles, RoleLimit.objects.get().role.name) == ({"ops"}, "ops")


def test_a_negative_budget_is_not_taken_for_zero(operator, configured):
    assert "greater than or equal to 0" in errors_in(operator.submit(page_of(Role.objects.get()), {"cost_day": "-5"}))


def test_the_history_names_the_token_of_a_change(operator, configured):
    user = User.objects.get()
    Token.issue(secret := f"{TOKEN_PREFIX}secret", user, "Terraform", user)
    Client(headers={"Authorization": f"Bearer {secret}"}).delete("/manage/deployments/m/")
    assert "Deleted. Through the API token “Terraform”." in operator.get(f"{ROOT}/historyentry/").text


def test_the_gateways_statuses_are_retried_on_every_deployment(operator, configured):
    page, before = operator.get(f"{ROOT}/installation/").url, revision.current()
    operator.save(page, {"retriable_error_codes": "408, 425"})
    assert {408, 425} <= service().retriable_statuses
    assert revision.current() == before + 1
    assert Installation.objects.get().pepper not in operator.get(page).text


@pytest.mark.parametrize("group", ["Support", None])
def test_others_can_neither_open_nor_post_to_any_page(configured, group):
    visitor, before = Visitor("visitor", group), revision.current()
    deployment, upstream, key, role = (model.objects.get() for model in (Deployment, Upstream, ClientKey, Role))
    pages = [
        *(
            f"{ROOT}/{name}/"
            for name in ("deployment", "upstream", "clientkey", "role", "installation", "historyentry")
        ),
        *(f"{ROOT}/{name}/add/" for name in ("deployment", "clientkey", "role")),
        *(page_of(row, tail) for row in (deployment, key, role) for tail in ("change", "history", "delete")),
        *(page_of(deployment, "test"), page_of(Installation.objects.get())),
    ]
    assert {url: visitor.get(url, follow=True).status_code for url in pages} == dict.fromkeys(pages, 403)
    pages.remove(f"{ROOT}/installation/")  # It only leads to the one page of settings.
    assert {url: visitor.press(url, confirmed=1).status_code for url in pages} == dict.fromkeys(pages, 403)
    for row, action in ((upstream, "drain"), (key, "revoke")):
        listed = f"{ROOT}/{row._meta.model_name}/"
        assert visitor.press(listed, action=action, _selected_action=row.pk, confirmed=1).status_code == 403
    assert revision.current() == before


def test_a_reader_sees_the_pages_and_can_change_nothing(configured):
    models = (Deployment, Upstream, ClientKey, Role, RoleLimit, Installation)
    reader = Visitor("reader", permissions=[f"view_{model._meta.model_name}" for model in models])
    deployment, upstream, key, role = (model.objects.get() for model in (Deployment, Upstream, ClientKey, Role))
    pages = [page_of(row) for row in (deployment, key, role, Installation.objects.get())]
    assert [reader.get(url).status_code for url in pages] == [200] * 4
    pages += [page_of(deployment, "test")]
    assert [reader.press(url, confirmed=1).status_code for url in pages] == [403] * 5
    for row, action in ((upstream, "drain"), (key, "revoke")):
        reader.press(f"{ROOT}/{row._meta.model_name}/", action=action, _selected_action=row.pk, confirmed=1)
    assert (service().targets[0].draining, caller().revoked) == (False, False)


def test_deleting_a_deployment_needs_the_permission_to_delete_its_upstreams(configured):
    remover = Visitor("remover", permissions=["view_deployment", "delete_deployment"])
    assert remover.press(page_of(Deployment.objects.get(), "delete"), post="yes").status_code == 403
    remover.press(f"{ROOT}/deployment/", action="delete_selected", _selected_action=Deployment.objects.get().pk, post=1)
    assert Upstream.objects.exists()
    assert "<li>upstream</li>" in remover.get(page_of(Deployment.objects.get(), "delete")).text
    Upstream.objects.all().delete()
    remover.press(page_of(Deployment.objects.get(), "delete"), post="yes")
    assert not Deployment.objects.exists()


def test_a_page_that_is_not_offered_does_not_exist_even_for_a_superuser(operator, configured):
    User.objects.update(is_superuser=True)
    token = Token.issue("secret", user := User.objects.get(), "", user)
    rows = [f"/admin/management_api/token/{token.pk}", f"{ROOT}/historyentry/{HistoryEntry.objects.get().pk}"]
    pages = [f"{row}/{tail}" for row in rows for tail in ("", "change/", "delete/", "history/")]
    pages += [f"{ROOT}/upstream/add/", *(page_of(Upstream.objects.get(), tail) for tail in ("change", "delete"))]
    assert {url: operator.get(url, follow=True).status_code for url in pages} == dict.fromkeys(pages, 404)


def test_the_api_reference_names_only_what_a_key_in_use_may_call(configured):
    import_document({"models": {"a-closed": with_model(userRoles=["ops"])["models"]["m"]}})

    def example():
        route = Client().get("/openapi.json", headers={"api-key": CLIENT_KEY}).json()["paths"]["/openai/v1/responses"]
        return route["post"]["requestBody"]["content"]["application/json"]["example"]["model"]

    assert example() == "m"
    ClientKey.objects.update(revoked=True)
    assert example() == "YOUR-DEPLOYMENT"
