from decimal import Decimal

import pytest
from django.forms import model_to_dict

from models_config import revision
from models_config.file import import_document, import_file
from models_config.interfaces import Interface, Node
from models_config.models import Deployment, Role, Upstream
from models_config.schema.sections import ModelSection, UpstreamSection
from tests.admin.config_pages import ROOT, Visitor, errors_in, history, page_of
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
        ({"price_input": "", "price_output": ""}, "tick “Free”"),
        ({"free": "on"}, "not both"),
        ({"price_rules": '{"cacheRead": 3}'}, "very high"),
        ({"upstreams-0-price_input": "1"}, "Enter this price"),
        ({"base_url": f"{ADAPTER}/v1/models"}, "Remove /models"),
        ({"upstreams-0-provider": "adapter"}, "adapter's base URL"),
        ({"serves": None}, "at least one interface"),
        ({"upstreams-0-base_url": "api.openai.com"}, "starts with http"),
        ({"upstreams-0-base_url": ""}, "needs a base URL"),
        ({"upstreams-0-key": "clé"}, "printable ASCII"),
        ({"upstreams-0-interfaces": '{"chat": {}}'}, "interfaces.chat: unknown field"),
        ({"base_url": "http://adapter:port"}, "starts with http"),
        ({"endpoint": f"{ADAPTER}/chat"}, "Messages has no adapter URL"),
        ({"endpoint": f"{ADAPTER}/chat", "base_url": ADAPTER, "serves": ["anthropicMessages"]}, "or tick it"),
        ({"interface_options": '{"openaiResponses": {"defaults": {"a": 1}}}', "serves": ["anthropicMessages"]}, "tick"),
        ({"defaults": "{'a': 1}"}, "line 1, column 2"),
        ({"defaults": "[]"}, "Enter an object"),
        ({"defaults": '{"a": NaN}'}, "finite"),
        ({"defaults": "[" * 5000}, "too deep"),
        ({"default_headers": '{"Authorization": "x"}'}, "would not be sent"),
        ({"price_rules": '{"prompt": {"test": 1}}'}, "prompt.test"),
        ({"price_rules": '{"prompt": "0.1"}', "price_input": "1"}, "sets this too"),
        ({"retriable_error_codes": "200"}, "from 400 to 599"),
        ({"connect_timeout": "0"}, "0.1"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_saved(operator, mistake, message):
    assert message in errors_in(operator.submit(ADD, NEW | mistake))
    assert stored() == []


def test_every_setting_of_the_file_has_a_field(operator):
    context = operator.get(ADD).context
    forms = {
        ModelSection: context["adminform"].form,
        UpstreamSection: context["inline_admin_formsets"][0].formset.forms[0],
    }
    spread_over_others = {"pricing", "fields_hashing_order"}
    assert set(ModelSection.paths()) - set(forms[ModelSection].fields) == {*spread_over_others, "interfaces"}
    assert set(UpstreamSection.paths()) - set(forms[UpstreamSection].fields) == {"pricing"}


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
    assert "has this id" in errors_in(answer) or "already exists" in errors_in(answer)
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
    Deployment.objects.filter(pricing={}).update(pricing={"unit": "none"})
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


@pytest.mark.parametrize("other_edit", [{"pin_seconds": 9}, {"upstreams-0-weight": 9}, {"upstreams-0-DELETE": "on"}])
def test_a_page_that_was_opened_before_another_edit_is_refused(operator, other_edit):
    page = imported(with_model())
    opened_first = operator.fields(page)
    operator.save(page, other_edit)
    after_other_edit = stored()
    assert "changed elsewhere" in errors_in(operator.submit(page, {"price_input": "3"}, opened_first))
    assert stored() == after_other_edit


def test_an_edit_of_another_deployment_is_no_conflict(operator):
    page = imported(with_model())
    opened_first = operator.fields(page)
    operator.save(ADD, NEW | {"name": "other"})
    assert operator.submit(page, {"price_input": "3"}, opened_first).status_code == 302


def test_an_upstream_is_drained_and_resumed(operator):
    imported(with_model())
    row, before = Upstream.objects.get(), revision.current()
    assert operator.get(page_of(row, "drain")).status_code == 405
    answer = operator.press(page_of(row, "drain"))
    assert service().targets[0].draining
    assert revision.current() > before
    assert "it still gets new conversations" in operator.get(answer.url).text
    operator.press(f"{ROOT}/upstream/", action="resume", _selected_action=row.pk, index=0)
    assert not service().targets[0].draining
    assert history() == ["Drained upstream “east”.", "Resumed upstream “east”."]


def test_a_deleted_deployment_stays_in_the_history(operator):
    imported(with_model())
    operator.save(page_of(Deployment.objects.get(), "delete"))
    assert service() is None
    assert "Deleted." in operator.get(f"{ROOT}/historyentry/").text
