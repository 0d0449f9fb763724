"""The pages and the API's lists with many rows."""

import pytest
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.auth.models import User
from django.db import connection
from django.test.utils import CaptureQueriesContext

from models_config.file import import_document
from models_config.models import ClientKey, Deployment, Role
from tests.admin.config_pages import ROOT, Visitor, fields_in, page_of
from tests.management_api.conftest import Script
from tests.models_config.documents import upstream


@pytest.fixture
def operator(db):
    return Visitor("operator", "Operator")


def configure(models=1, keys=1):
    names = [f"m{number:02}" for number in range(models)]
    import_document(
        {
            "models": {name: {"upstreams": [upstream()], "userRoles": ["all", name]} for name in names},
            "roles": {"all": {"limits": {name: {"day": 5} for name in names}}},
            "keys": {f"client-key-{n}": {"project": f"p{n:03}", "roles": ["all", "open"]} for n in range(keys)},
        }
    )


def test_no_list_or_role_makes_a_query_for_each_row(operator):
    api, counts = Script("script", "Operator"), []

    def queries(call, *args):
        call(*args)  # Django remembers content types, and a token's use is recorded once a minute.
        with CaptureQueriesContext(connection) as made:
            assert call(*args).status_code < 400
        return len(made)

    for size in (2, 6):
        configure(size, size)
        for model in (Deployment, ClientKey, Role):
            LogEntry.objects.log_actions(User.objects.first().pk, model.objects.all(), CHANGE)
        role = page_of(Role.objects.get(name="all"))
        pages = [role, *(f"{ROOT}/{name}/" for name in ("deployment", "upstream", "clientkey", "role", "historyentry"))]
        counts.append({url: queries(operator.get, url) for url in pages})
        counts[-1] |= {path: queries(api, "GET", path) for path in ("deployments/", "roles/", "keys/")}
        counts[-1]["saving the role"] = queries(operator.submit, role, None, operator.fields(role))
    assert counts[0] == counts[1]


def test_a_stored_limit_does_not_offer_every_deployment(operator):
    configure(models=5)
    page = operator.get(page_of(Role.objects.get(name="all"))).text
    assert page.count('<option value="m04"') == len(["its own row", "a new row"])


@pytest.mark.parametrize(("keys", "is_offered"), [(100, True), (101, False)])
def test_very_many_projects_are_searched_and_not_listed(operator, keys, is_offered):
    configure(keys=keys)
    assert ("?project=p007" in operator.get(f"{ROOT}/clientkey/").text) == is_offered
    for query in ("q=p007", "project=p007"):
        assert operator.get(f"{ROOT}/clientkey/?{query}").context["cl"].result_count == 1


def test_deleting_a_role_names_some_of_its_keys_and_counts_the_others(operator):
    configure(keys=53)
    page = operator.get(page_of(Role.objects.get(name="open"), "delete")).text
    assert (page.count("loses this role"), "So do 3 more." in page) == (50, True)


def test_a_new_keys_settings_find_the_one_deployment_that_answers_among_many(operator):
    embedding = {"type": "embedding", "upstreams": [upstream()]}
    chat = {"off": {"upstreams": [upstream(weight=0)]}, "on": {"upstreams": [upstream()]}}
    import_document({"models": {f"e{number}": embedding for number in range(30)} | chat})
    assert "ANTHROPIC_MODEL=on\n" in operator.submit(f"{ROOT}/clientkey/add/", {"project": "p"}).text


def test_a_number_box_shows_a_zero_and_keeps_what_was_typed_as_text(operator):
    import_document({"roles": {"closed": {"limits": {"m": {"day": 0}}}}})
    page, typed = page_of(Role.objects.get()), '"><b>1'
    shown = fields_in(operator.submit(page, {"cost_day": typed}))
    assert (shown["cost_day"], shown["limits-0-tokens_day"], shown["limits-0-tokens_week"]) == (typed, "0", "")
    assert operator.get(page).text.count('placeholder="no limit"') == 4 + 6 + 6  # With the empty row.
