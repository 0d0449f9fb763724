import json

import pytest

from models_config.file import import_document
from models_config.models import Deployment, Upstream
from tests.admin.config_pages import ROOT, Visitor, errors_in, fields_in, history, page_of
from tests.models_config.documents import ADAPTER, PROVIDER, with_upstream

KEY, EXTRA, OWN_KEY = "hush-key", '{"token": "hush-extra"}', "hush-messages"
STORED = {"key": KEY, "secretExtraData": EXTRA, "interfaces.anthropicMessages.key": OWN_KEY}
RETYPED = {
    "upstreams-0-key": "hush-new",
    "upstreams-0-secret_extra_data": "hush-new-extra",
    "upstreams-0-interface_secrets": json.dumps({"anthropicMessages": {"key": "hush-new-messages"}}),
}
CLEARED = {f"{name}-clear": "on" for name in RETYPED}
NEW_HOSTS = [
    {"upstreams-0-base_url": "https://elsewhere.example"},
    {"upstreams-0-base_url": "http://provider.example"},
    {"upstreams-0-base_url": f"{PROVIDER}:8443"},
    {"upstreams-0-responses_endpoint": "https://elsewhere.example/responses"},
    {"upstreams-0-interfaces": '{"anthropicMessages": {"endpoint": "https://elsewhere.example"}}'},
    {"base_url": ADAPTER},
    {"interface_options": json.dumps({"openaiResponses": {"baseUrl": ADAPTER}}), "serves": "openaiResponses"},
]


@pytest.fixture
def operator(db):
    return Visitor("operator", "Operator")


@pytest.fixture
def page(db):
    import_document(with_upstream(key=KEY, secretExtraData=EXTRA, interfaces={"anthropicMessages": {"key": OWN_KEY}}))
    Deployment.objects.update(pricing={"unit": "none"})
    return page_of(Deployment.objects.get())


def secrets():
    return {str(name): value for name, value in Upstream.objects.get().get_secrets().items()}


def test_empty_fields_keep_the_secrets(operator, page):
    operator.save(page, {"upstreams-0-weight": 2, "upstreams-0-base_url": f"{PROVIDER}/v1"})
    assert secrets() == STORED


def test_one_secret_is_replaced_without_its_spaces_and_the_others_stay(operator, page):
    operator.save(page, {"upstreams-0-key": " hush-new\n"})
    assert secrets() == STORED | {"key": "hush-new"}
    assert history() == ["Upstream “east”: API key entered."]


def test_secrets_can_be_cleared(operator, page):
    operator.save(page, CLEARED)
    assert secrets() == {}


def test_a_secret_for_one_interface_is_added_beside_the_stored_ones(operator, page):
    operator.save(page, {"upstreams-0-interface_secrets": '{"openaiResponses": {"key": "hush-responses"}}'})
    assert secrets() == STORED | {"interfaces.openaiResponses.key": "hush-responses"}


@pytest.mark.parametrize(
    "mistake",
    [
        {"price_input": "much"},
        {"upstreams-0-key": "hush-é"},
        {"upstreams-0-key-clear": "on"},
        {"upstreams-0-secret_extra_data": "hush-é"},
        {"upstreams-0-interface_secrets": "hush-not-json"},
        {"upstreams-0-interface_secrets": '{"hush-misplaced": {}}'},
        {"upstreams-0-interface_secrets": '{"openaiResponses": {"key": "hush-é"}}'},
    ],
)
def test_a_mistake_shows_no_secret_and_stands_until_it_is_corrected(operator, page, mistake):
    first = operator.submit(page, RETYPED | mistake)
    second = operator.submit(page, fields=fields_in(first))
    assert errors_in(first) == errors_in(second) != ""
    assert "hush" not in first.text + second.text
    assert secrets() == STORED


def test_typed_secrets_outlast_a_mistake_unless_they_are_forgotten(operator, page):
    shown_again = fields_in(operator.submit(page, RETYPED | {"pin_seconds": "soon"}))
    operator.submit(page, {"pin_seconds": "", "upstreams-0-secret_extra_data-forget": "on"}, shown_again)
    assert secrets() == STORED | {"key": "hush-new", "interfaces.anthropicMessages.key": "hush-new-messages"}


def test_a_typed_secret_is_of_no_use_to_another_user(operator, page):
    sealed = fields_in(operator.submit(page, RETYPED | {"pin_seconds": "soon"}))["upstreams-0-key-sealed"]
    other = Visitor("other", "Operator")
    refused = other.submit(page, {"upstreams-0-key-sealed": sealed})
    assert "Enter this again" in errors_in(other.submit(page, fields=fields_in(refused)))
    assert secrets() == STORED


@pytest.mark.parametrize(
    "edit",
    [*NEW_HOSTS, NEW_HOSTS[0] | {"upstreams-0-price_input": "much"}, {"base_url": ADAPTER, "price_input": "much"}],
)
def test_a_test_sends_no_stored_secret_to_a_new_host(operator, page, edit, monkeypatch):
    monkeypatch.setattr("gateway.site.admin.findings_for", pytest.fail)
    assert "Nothing was tested" in operator.submit(page, edit | {"_test": ""}).text


@pytest.mark.parametrize("permissions", [None, ["view_deployment", "view_upstream", "view_historyentry"]])
def test_no_page_shows_a_secret(operator, page, permissions):
    operator.save(page, RETYPED | {"default_headers": '{"X-Token": "hush-header"}'})
    operator.save(page, {"default_headers": ""})
    reader = Visitor("reader", permissions=permissions) if permissions else operator
    lists = [f"{ROOT}/{name}/" for name in ("deployment", "upstream", "historyentry")]
    for url in [page, page.replace("change", "history"), *lists]:
        answer = reader.get(url, follow=True)
        assert answer.status_code == 200
        assert "hush" not in answer.text
    assert f'<a href="{page}">east</a>' in reader.get(f"{ROOT}/upstream/").text


@pytest.mark.parametrize("edit", NEW_HOSTS)
def test_a_new_host_needs_the_secrets_again(operator, page, edit):
    before = operator.fields(page)["version"]
    assert "would go to a new host" in errors_in(operator.submit(page, edit))
    assert operator.fields(page)["version"] == before
    operator.save(page, edit | RETYPED)
    assert all(value.startswith("hush-new") for value in secrets().values())


def test_an_upstream_that_is_sent_twice_cannot_vouch_for_itself(operator, page):
    first = {name: value for name, value in operator.fields(page).items() if name.startswith("upstreams-0-")}
    second = {name.replace("-0-", "-1-"): value for name, value in (first | NEW_HOSTS[0]).items()}
    counts = {"upstreams-TOTAL_FORMS": 2, "upstreams-INITIAL_FORMS": 2}
    assert "would go to a new host" in errors_in(operator.submit(page, RETYPED | second | counts))


def test_a_secret_among_the_plain_options_is_refused(operator, page):
    answer = operator.submit(page, {"upstreams-0-interfaces": '{"anthropicMessages": {"key": "plain"}}'})
    assert "Put secrets under" in errors_in(answer)


def test_entering_one_secret_does_not_release_the_others(operator, page):
    answer = operator.submit(page, NEW_HOSTS[0] | {"upstreams-0-key": "hush-new"})
    assert "The stored key for Messages would go to a new host" in errors_in(answer)


def test_a_new_host_is_fine_once_the_secrets_are_cleared(operator, page):
    operator.save(page, NEW_HOSTS[0] | CLEARED)
    assert Upstream.objects.get().base_url == "https://elsewhere.example"


def test_a_new_adapter_is_refused_when_the_request_leaves_the_upstreams_out(operator, page):
    own = {name: value for name, value in operator.fields(page).items() if not name.startswith("upstreams-")}
    answer = operator.submit(page, {"base_url": ADAPTER}, own)
    assert "would go to a new host" in errors_in(answer)


def test_a_new_adapter_is_refused_to_one_who_may_not_edit_upstreams(operator, page):
    editor = Visitor("editor", permissions=["change_deployment"])
    assert editor.press(page, **operator.fields(page) | {"base_url": ADAPTER}).status_code == 403
    assert not Deployment.objects.get().uses_adapter
