from decimal import Decimal

import pytest
from django.forms import model_to_dict

from models_config import revision
from models_config.file import import_document, import_file
from models_config.file.exporting import export
from models_config.interfaces import Interface, Node
from models_config.models import Deployment, Role, Upstream
from models_config.schema.sections import MODEL, UPSTREAM
from tests.admin.config_pages import ROOT, Visitor, errors_in, fields_in, history, page_of
from tests.models_config.documents import ADAPTER, EXAMPLES, PROVIDER, PROVIDER_KEY, service, upstream, with_model

ADD = f"{ROOT}/deployment/add/"
PRICED = {"price_input": "1", "price_output": "2"}
NEW = PRICED | {
    "name": "m",
    "upstreams-0-name": "east",
    "upstreams-0-base_url": PROVIDER,
    "upstreams-0-key": PROVIDER_KEY,
}
TREE = {"test": {"field": "ttl", "operator": "==", "value": "1h"}, "ifTrue": "0.000006", "ifFalse": "0.00000375"}
UNUSUAL = with_model(
    baseUrl=ADAPTER,
    endpoint=f"{ADAPTER}/chat",
    interfaces={"anthropicMessages": {"features": {"cacheSupported": True}, "defaults": {"top_p": 1.0, "n": True}}},
    pricing={"prompt": "0.00000012345678901234567890123456789012", "completion": "1e-60", "cacheWrite": TREE},
    fieldsHashingOrder=["prefix.body.tools"],
    retriableErrorCodes=[425, 408],
    defaultHeaders={"X-Team": "</textarea>"},
    upstreams=[
        upstream(
            extraData=' {\n  "region": "eu"\n}\n',
            secretExtraData={"token": "t"},
            interfaces={"anthropicMessages": {"key": "own", "endpoint": f"{PROVIDER}/m"}},
        )
    ],
)


@pytest.fixture
def operator(db):
    return Visitor("operator", "Operator")


def stored():
    return [model_to_dict(row) for model in (Deployment, Upstream) for row in model.objects.all()]


def imported(document):
    import_document(document)
    Deployment.objects.filter(pricing={}).update(pricing={"unit": "token", "prompt": "0.000001", "completion": "0"})
    return page_of(Deployment.objects.get())


def test_a_name_a_url_and_a_key_make_a_working_deployment(operator):
    operator.save(ADD, NEW)
    assert [service(each).targets[0].key for each in Interface.conversational()] == [PROVIDER_KEY] * 3
    assert history() == ["Added. Added upstream “east”."]


def test_only_the_ticked_interfaces_are_served(operator):
    operator.save(ADD, NEW | {"serves": ["anthropicMessages"]})
    assert [each for each in Interface if service(each)] == [Interface.MESSAGES]


@pytest.mark.parametrize(
    ("typed", "per_token", "shown"),
    [
        ("3", "0.000003", "3"),
        ("$0.30", "0.0000003", "0.3"),
        ("0", "0", "0"),
        ("150", "0.00015", "150"),
        ("1." + "1" * 33, "0.000001" + "1" * 33, "1." + "1" * 33),
    ],
)
def test_a_price_is_typed_per_million_and_stored_exactly_per_token(operator, typed, per_token, shown):
    operator.save(ADD, NEW | {"price_input": typed})
    assert service().prices.prompt == Decimal(per_token)
    assert operator.fields(page_of(Deployment.objects.get()))["price_input"] == shown


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        *(({"price_input": text}, "per million tokens") for text in ("3,75", "-1", "NaN", "1e9999999", "2000000000")),
        ({"price_web_search": "10"}, "For $10 per 1,000, give 0.01."),
        ({"price_cache_read": "1.5"}, "above the input price"),
        ({"price_input": "0.000003"}, "Did you mean $3?"),
        ({"free": "on"}, "not both"),
        ({"price_rules": '{"cacheRead": 3}'}, "very high"),
        ({"upstreams-0-price_input": "1"}, "give this one too"),
        ({"base_url": f"{ADAPTER}/v1/models"}, "Remove /models"),
        ({"upstreams-0-base_url": "api.openai.com"}, "starts with http"),
        ({"upstreams-0-base_url": ""}, "needs a base URL"),
        ({"upstreams-0-key": "clé"}, "printable ASCII"),
        ({"upstreams-0-interfaces": '{"chat": {}}'}, "chat: unknown field"),
        ({"base_url": "http://adapter:port"}, "starts with http"),
        ({"interface_options": '{"openaiResponses": {"defaults": {"a": 1}}}', "serves": ["anthropicMessages"]}, "tick"),
        ({"defaults": "{'a': 1}"}, "line 1, column 2"),
        ({"defaults": "[]"}, "Enter an object"),
        ({"defaults": '{"a": NaN}'}, "finite"),
        ({"defaults": "[" * 100_000}, "too deep"),
        ({"default_headers": '{"Authorization": "x"}'}, "would not be sent"),
        ({"price_rules": '{"prompt": {"test": 1}}'}, "prompt.test"),
        ({"price_rules": '{"prompt": "0.1"}', "price_input": "1"}, "sets this too"),
        ({"retriable_error_codes": "200"}, "from 400 to 599"),
        ({"fallbacks": "nothing"}, "No model serves"),
        ({"cache_seconds": "0"}, "greater than 0"),
        ({"connect_timeout": "0"}, "0.1"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_saved(operator, mistake, message):
    assert message in errors_in(operator.submit(ADD, NEW | mistake))
    assert stored() == []


def test_every_error_is_shown_at_once_beside_its_field(operator):
    mistakes = {
        "name": "",
        "aliases": "a*b",
        "price_input": "3,30",
        "price_output": "0.000015",
        "connect_timeout": "0",
        "upstreams-0-base_url": "api.openai.com",
        "upstreams-0-price_input": "1",
        "upstreams-1-base_url": "https://REGION.example",
        "upstreams-1-key": "Bearer hush",
        "upstreams-1-weight": "half",
    }
    fields = operator.fields(ADD) | {"upstreams-TOTAL_FORMS": 2}
    fields |= {name.replace("__prefix__", "1"): value for name, value in fields.items()}
    form = operator.submit(ADD, mistakes, fields).context["adminform"].form
    faulty = {each.add_prefix(name) for each in (form, *form.formset) for name in each.errors}
    assert faulty == mistakes.keys() - {"upstreams-0-price_input"} | {"upstreams-0-price_output"}


@pytest.mark.parametrize("typed", ["a, b", "a\r\nb", "a b;", '["a", "b"]', "- a\n- b"])
def test_a_list_of_names_may_be_typed_in_any_usual_way(operator, typed):
    operator.save(imported(with_model(aliases=["My model, v1"])), {"aliases": f"My model, v1\n{typed}"})
    assert Deployment.objects.get().aliases == ["My model, v1", "a", "b"]


def test_a_deployment_needs_no_prices_of_its_own_and_an_upstream_no_id(operator):
    own = {f"upstreams-0-{name}": value for name, value in PRICED.items()}
    operator.save(ADD, NEW | dict.fromkeys(PRICED, "") | own | {"upstreams-0-name": ""})
    assert [(each.id, each.prices.prompt) for each in service().targets] == [("upstream-1", Decimal("0.000001"))]
    assert Deployment.objects.get().pricing == {}


def test_a_pattern_with_all_the_settings_of_caching_and_failing_over_equals_the_files(operator):
    rules = {"cacheRules": {"seconds": 0.5, "minimumTokens": 10}, "keepWarm": "auto", "cacheMarkers": "auto"}
    own = {"id": "a", "provider": "openai", "key": "k", "speaks": ["openaiResponses"], "cacheRules": {"longSeconds": 9}}
    import_document({"models": {"gpt-*": rules | {"fallbacks": ["m"], "upstreams": [own]}} | with_model()["models"]})
    expected = export(Deployment.objects.get(name="gpt-*"))
    Deployment.objects.filter(name="gpt-*").delete()
    typed = {"name": "a", "provider": "openai", "key": "k", "speaks": "openaiResponses", "cache_long_seconds": "9"}
    typed = {f"upstreams-0-{name}": value for name, value in typed.items()}
    typed |= {"name": "gpt-*", "fallbacks": "m", "keep_warm": "auto", "cache_seconds": "0.5", "cache_minimum": "10"}
    assert "for example gpt-" in operator.submit(ADD, typed | {"_prices": ""}).text
    operator.save(ADD, typed)
    row = Deployment.objects.get(name="gpt-*")
    assert export(row) == expected
    operator.save(page_of(row), {"cache_seconds": "", "fallbacks": ""})
    assert (
        history()[-1] == "Fallbacks from m to none; Cache rules from minimumTokens 10, seconds 0.5 to minimumTokens 10."
    )


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ({"upstreams-0-provider": "anthropic"}, "budgets assume $"),
        ({"upstreams-0-base_url": "http://["}, "Budgets and savings leave it out"),
        ({"upstreams-0-base_url": "https://api.anthropic.com", "override_name": "claude-haiku-4-5"}, "$1.25"),
        ({"upstreams-0-provider": "anthropic", "free": "on"}, "Free"),
    ],
)
def test_the_prices_that_will_apply_are_shown_for_an_unfinished_form(operator, typed, shown):
    assert shown in operator.submit(ADD, typed | {"name": "m", "_prices": ""}).text
    assert stored() == []


def test_an_azure_upstream_whose_url_is_corrected_later_gets_its_header(operator):
    operator.save(ADD, NEW)
    corrected = {"upstreams-0-base_url": "https://example.openai.azure.com/openai/v1", "upstreams-0-key": "k"}
    operator.save(page_of(Deployment.objects.get()), corrected)
    assert service().targets[0].auth_header == "api-key"


def test_every_setting_of_the_file_has_a_field(operator):
    context = operator.get(ADD).context
    forms = {
        MODEL: context["adminform"].form,
        UPSTREAM: context["inline_admin_formsets"][0].formset.forms[0],
    }
    spread_over_others = {"pricing", "cache_rules"}
    assert set(MODEL.paths) - set(forms[MODEL].fields) == {
        *spread_over_others,
        "interfaces",
        "fields_hashing_order",
    }
    assert set(UPSTREAM.paths) - set(forms[UPSTREAM].fields) == spread_over_others


def test_a_new_deployment_adds_markers_and_an_imported_one_keeps_its_choice(operator):
    operator.save(imported(with_model()), {"pin_seconds": 9})
    operator.save(ADD, NEW | {"name": "new"})
    assert dict(Deployment.objects.values_list("name", "cache_markers")) == {"m": "off", "new": "auto"}


def test_an_upstream_has_prices_of_its_own(operator):
    operator.save(
        ADD, NEW | {"upstreams-0-price_input": "4", "upstreams-0-price_output": "8", "price_web_search": "0.01"}
    )
    assert (service().prices.web_search, service().targets[0].prices.prompt) == (Decimal("0.01"), Decimal("0.000004"))


def test_two_upstreams_cannot_share_an_id(operator):
    twin = {"TOTAL_FORMS": 2, "1-name": "east", "1-base_url": PROVIDER, "1-weight": 1, "1-tier": 0}
    twin |= {"1-format": "standard", "1-auth_type": "key"}
    answer = operator.submit(imported(with_model()), {f"upstreams-{name}": value for name, value in twin.items()})
    assert "is also 'east'" in errors_in(answer)
    assert Upstream.objects.count() == 1


def test_roles_without_the_restriction_are_refused(operator):
    role = Role.objects.create(name="eng")
    assert "every key could call" in errors_in(operator.submit(ADD, NEW | {"roles": role.pk}))


def test_a_deployment_that_cannot_serve_is_saved_with_a_warning(operator):
    answer = operator.save(ADD, {"name": "m", "free": "on"})
    assert "has no enabled upstream" in operator.get(answer.url).text


@pytest.mark.parametrize("source", [UNUSUAL, *sorted(EXAMPLES.glob("*.*"))], ids=lambda each: getattr(each, "name", ""))
def test_an_unrelated_edit_leaves_everything_imported_as_it_was(operator, monkeypatch, source):
    for name in ("EAST_KEY", "WEST_KEY", "SPARE_KEY", "AZURE_KEY", "TEAM_KEY"):
        monkeypatch.setenv(name, name.lower())
    import_document(source) if isinstance(source, dict) else import_file(source)
    expected = [row | {"max_retry_attempts": 77} if "max_retry_attempts" in row else row for row in stored()]
    for row in Deployment.objects.all():
        operator.save(page_of(row), {"max_retry_attempts": 77})
    assert stored() == expected
    assert set(history()) == {"Attempts from 5 to 77."}


def test_a_change_of_one_price_keeps_the_tree_of_another(operator):
    operator.save(imported(UNUSUAL), {"price_input": "4"})
    assert Deployment.objects.get().pricing["cacheWrite"] == TREE


def test_ticking_an_interface_keeps_the_options_and_urls_of_the_others(operator):
    page = imported(UNUSUAL)
    before = [service(Interface.CHAT).adapter, service(Interface.MESSAGES).body_rules]
    operator.save(page, {"serves": Interface.conversational()})
    assert [service(Interface.CHAT).adapter, service(Interface.MESSAGES).body_rules] == before
    assert service(Interface.RESPONSES).adapter.base_url == ADAPTER


def test_tools_can_be_hashed_last(operator):
    operator.save(imported(with_model()), {"messages_first": "on"})
    assert service().body_rules.node_order == (Node.MESSAGES, Node.TOOLS)


def test_a_name_and_an_id_cannot_be_changed(operator):
    operator.save(imported(with_model()), {"name": "other", "upstreams-0-name": "other", "upstreams-0-weight": 2})
    assert [(each.id, each.weight) for each in service().targets] == [("east", 2)]


def test_an_edit_raises_the_revision_and_is_described_in_the_history(operator):
    page, before = imported(with_model(upstreams=[upstream(), upstream(id="west")])), revision.current()
    operator.save(page, {"price_input": "3", "upstreams-0-weight": 4, "upstreams-1-DELETE": "on"})
    assert revision.current() > before
    assert history() == ["Input price from 1 to 3. Upstream “east”: Weight from 1 to 4. Removed upstream “west”."]


WEST = {"upstreams-TOTAL_FORMS": 3, "upstreams-2-base_url": PROVIDER, "upstreams-2-weight": 1, "upstreams-2-tier": -1}
WEST |= {"upstreams-2-format": "standard", "upstreams-2-auth_type": "key"}


def two_upstreams():
    Deployment.objects.all().delete()
    return imported(with_model(upstreams=[upstream(), upstream(id="west", draining=True)]))


def settings_stored():
    return [{name: value for name, value in row.items() if name not in ("id", "deployment")} for row in stored()]


@pytest.mark.parametrize(
    "other_edit",
    [
        {"pin_seconds": 9, "aliases": "a b", "serves": ["anthropicMessages", "openaiResponses"]},
        {"upstreams-1-draining": None, "auto_caching_supported": None, "price_cache_read": "0.1"},
        {"upstreams-1-key": "rotated", "upstreams-1-headers": '{"a": "b"}'},
        {"upstreams-1-weight": 5},
        {"upstreams-0-DELETE": "on"},
        WEST,
    ],
)
def test_edits_of_different_fields_both_hold(operator, other_edit):
    own_edit = {"price_input": "3", "upstreams-1-weight": 5}
    operator.save(two_upstreams(), own_edit | other_edit)
    expected = settings_stored()
    opened_first = operator.fields(page := two_upstreams())
    operator.save(page, other_edit)
    assert errors_in(operator.submit(page, own_edit, opened_first)) == ""
    assert settings_stored() == expected


@pytest.mark.parametrize(
    ("other_edit", "own_edit", "message"),
    [
        ({"pin_seconds": 9}, {"pin_seconds": 7}, "changed this to “9”"),
        ({"upstreams-1-key": "theirs"}, {"upstreams-1-key": "mine"}, "changed this"),
        (
            {"upstreams-1-base_url": "https://elsewhere.example", "upstreams-1-key-clear": "on"},
            {"upstreams-1-key": "mine"},
            "where it is sent",
        ),
        ({"upstreams-1-DELETE": "on"}, {"upstreams-1-key": "mine"}, "removed this"),
    ],
)
def test_a_real_conflict_is_refused_once_and_keeps_what_was_typed(operator, other_edit, own_edit, message):
    opened_first = operator.fields(page := two_upstreams())
    operator.save(page, other_edit)
    after_other_edit = stored()
    refused = operator.submit(page, own_edit, opened_first)
    assert message in errors_in(refused)
    assert stored() == after_other_edit
    assert errors_in(operator.submit(page, fields=fields_in(refused))) == ""
    assert Deployment.objects.get().pin_seconds == 7 or Upstream.objects.get(name="west").key == "mine"


def test_an_upstream_is_drained_and_resumed(operator):
    imported(with_model())
    row, before = Upstream.objects.get(), revision.current()
    answer = operator.press(listed := f"{ROOT}/upstream/?q=east", action="drain", _selected_action=row.pk)
    assert answer.url == listed
    assert service().targets[0].draining
    assert revision.current() > before
    assert "it still gets new conversations" in operator.get(answer.url).text
    operator.press(f"{ROOT}/upstream/", action="resume", _selected_action=row.pk, index=0)
    assert not service().targets[0].draining
    assert history() == ["Drained upstream “east”.", "Resumed upstream “east”."]


def test_a_deleted_deployment_stays_in_the_history(operator):
    operator.save(page := imported(with_model()), {"pin_seconds": 9})
    operator.save(page_of(Deployment.objects.get(), "delete"))
    assert service() is None
    listed = operator.get(f"{ROOT}/historyentry/").text
    assert ("Deleted." in listed, "Pin lifetime" in listed, page in listed) == (True, True, False)
