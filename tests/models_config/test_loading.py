import hmac
import json
from decimal import Decimal

import pytest

from models_config import revision
from models_config.file import import_document
from models_config.interfaces import Interface, Node
from models_config.loading import load_snapshot
from models_config.models import ClientKey, Installation, Upstream
from models_config.snapshot import CachePolicy, resolve_alias
from tests.models_config.documents import ADAPTER, PROVIDER, caller, refusal, service, upstream, with_key, with_model

pytestmark = pytest.mark.django_db

CHAT, RESPONSES, MESSAGES = Interface.CHAT, Interface.RESPONSES, Interface.MESSAGES


def test_a_direct_model_serves_every_interface_by_the_urls_that_its_upstream_has():
    import_document(with_model())
    assert [service(each).targets[0].url for each in Interface.conversational()] == [
        PROVIDER + each.route for each in Interface.conversational()
    ]
    import_document(with_model(upstreams=[upstream(baseUrl=None, endpoint=f"{PROVIDER}/v1/messages")]))
    assert [service(each).targets[0].translated_to for each in Interface if service(each)] == [MESSAGES, MESSAGES, None]


def test_an_adapter_without_upstreams_finds_its_own():
    import_document(with_model(endpoint=ADAPTER, upstreams=[]))
    assert [(target.id, target.url, target.key) for target in service().targets] == [("adapter", "", "")]


def test_only_a_direct_model_is_always_asked_for_by_name():
    import_document(with_model())
    assert service().body_rules.model == "m"
    import_document(with_model(baseUrl=ADAPTER))
    assert service().body_rules.model is None


def test_an_interface_replaces_defaults_and_overlays_headers_and_flags():
    own = {"defaults": {"b": 2}, "defaultHeaders": {"X-A": "own"}, "features": {"cacheSupported": False}}
    interfaces = {CHAT: own, RESPONSES: {}, MESSAGES: {}}
    shared = {"defaults": {"a": 1}, "responsesDefaults": {"c": 3}, "defaultHeaders": {"x-a": "1", "x-b": "2"}}
    import_document(with_model(interfaces=interfaces, **shared))
    assert [service(each).body_rules.defaults for each in (CHAT, RESPONSES, MESSAGES)] == [{"b": 2}, {"c": 3}, {}]
    assert service().default_headers == {b"x-a": b"own", b"x-b": b"2"}
    assert [service(each).body_rules.cache_supported for each in (CHAT, MESSAGES)] == [False, True]


def test_the_hashing_order_is_for_chat_alone():
    import_document(with_model(fieldsHashingOrder=["prefix.body.messages", "prefix.body.tools"]))
    assert service().body_rules.node_order == (Node.MESSAGES, Node.TOOLS)
    assert service(MESSAGES).body_rules.node_order == (Node.TOOLS, Node.SYSTEM, Node.MESSAGES)


def test_extra_data_is_merged_into_one_line_of_ascii_and_an_interface_may_override_it():
    own = {MESSAGES: {"key": "own", "secretExtraData": {"region": "secret"}}}
    rich = upstream(extraData='{\n"region": "Zürich"}', secretExtraData={"password": "p"}, interfaces=own)
    import_document(with_model(baseUrl=ADAPTER, upstreams=[rich]))
    [chat], [messages] = service().targets, service(MESSAGES).targets
    assert chat.extra_data == '{"region": "Z\\u00fcrich", "password": "p"}'
    assert (messages.key, json.loads(messages.extra_data)) == ("own", {"region": "secret"})


def test_upstreams_share_an_account_by_url_and_key_or_by_name():
    upstreams = [upstream(id="a"), upstream(id="b"), upstream(id="c", key="other")]
    upstreams += [upstream(id="d", key="1", account="one"), upstream(id="e", key="2", account="one")]
    import_document(with_model(upstreams=upstreams))
    a, b, c, d, e = (target.account for target in service().targets)
    assert a == b != c != d == e


def test_an_accounts_digest_is_that_of_its_url_and_key():
    import_document(with_model(upstreams=[upstream(headers={"X-Site": "b"}, overrideName="own")]))
    account = b'account\0[["https", "provider.example", "/v1/chat/completions"], "provider-secret-1"]'
    digest = hmac.digest(Installation.objects.get().pepper.encode(), account, "sha256")
    assert service().targets[0].account == digest.hex()[:32]


def test_key_files_and_projects_at_one_url_are_different_accounts():
    files = [upstream(id=name, key=None, auth={"type": "file", "name": name}) for name in "ab"]
    projects = [upstream(id=name, headers={"OpenAI-Project": name}) for name in "cd"]
    import_document(with_model(upstreams=files + projects))
    assert len({target.account for target in service().targets}) == 4


def test_an_upstream_has_its_own_name_prices_and_headers_or_else_the_deployments_prices():
    own = upstream(id="own", overrideName="other", pricing={"prompt": 2, "webSearch": 0.01}, headers={"X-Site": "b"})
    import_document(with_model(overrideName="real", pricing={"prompt": 1}, upstreams=[upstream(), own]))
    assert [
        (each.override_name, each.prices.prompt, each.prices.web_search, each.headers) for each in service().targets
    ] == [
        ("", 1, None, {}),
        ("other", 2, Decimal("0.01"), {b"x-site": b"b"}),
    ]


@pytest.mark.parametrize(
    ("fields", "policy"),
    [
        ({}, CachePolicy.COST),
        ({"baseUrl": ADAPTER}, CachePolicy.AVAILABILITY),
        ({"cachePolicy": "Cache-Priority"}, CachePolicy.CACHE),
    ],
)
def test_the_policy_is_by_price_unless_there_is_an_adapter_or_a_setting(fields, policy):
    import_document(with_model(**fields))
    assert service().cache_policy is policy


def test_markers_are_off_unless_the_file_turns_them_on():
    import_document(with_model())
    assert (service().body_rules.auto_markers, service().body_rules.cache_ttl) == (False, "")
    import_document(with_model(cacheMarkers="auto", cacheTtl="1h", maxWaitSeconds=0, timeouts={"firstOutput": 9}))
    model = service(MESSAGES)
    assert (model.body_rules.auto_markers, model.body_rules.cache_ttl) == (True, "1h")
    assert (model.max_wait_seconds, model.timeouts.first_output) == (0, 9)


def with_aliases(**by_name):
    return {"models": {name: {"endpoint": ADAPTER, "aliases": aliases} for name, aliases in by_name.items()}}


def test_an_exact_name_wins_and_then_the_longest_pattern():
    import_document(with_aliases(big=["c*", "cab"], small=["ca*"], cat=[]))
    meant = {"cow": "big", "car": "small", "ca": "small", "cab": "big", "cat": "cat", "big": "big", "dog": "dog"}
    assert {name: resolve_alias(load_snapshot().aliases, name) for name in meant} == meant


@pytest.mark.parametrize(
    ("added", "message"),
    [
        ({"b": ["x"]}, "models.b.aliases: 'x' already names the deployment 'a'"),
        ({"b": ["y*"]}, "models.b.aliases: 'y*' already names"),
        ({"b": ["a"]}, "models.b.aliases: 'a' already names"),
        ({"x": []}, "models.x: the name 'x' is already an alias of 'a'"),
        ({"b": ["z"], "c": ["z"]}, "models.c.aliases: 'z' already names the deployment 'b'"),
        ({"b": ["*z"]}, "models.b.aliases: '*z': an alias may have a * only at its end"),
    ],
)
def test_names_that_clash_are_refused(added, message):
    import_document(with_aliases(a=["x", "y*"]))
    assert refusal(with_aliases(**added)).startswith(message)


def test_a_name_can_move_to_another_deployment_in_one_import():
    import_document(with_aliases(old=[], a=["x"]))
    import_document(with_aliases(b=["x", "old"], a=[]), prune=True)
    assert load_snapshot().aliases == {"x": "b", "old": "b"}


def test_a_caller_names_its_key():
    import_document(with_key(label="CI"))
    assert (caller().key_id, caller().key_label) == (ClientKey.objects.get().pk, "CI")


def test_an_edit_raises_the_revision():
    import_document(with_model())
    before = load_snapshot().revision
    Upstream.objects.get().delete()
    assert load_snapshot().revision == revision.current() > before


def test_a_printed_snapshot_shows_no_secret_or_provider_url():
    import_document(with_model() | with_key())
    assert "secret" not in repr(load_snapshot())
    assert PROVIDER not in repr(load_snapshot())


def test_a_reload_builds_only_what_has_changed():
    def documents(**fields):
        return {"models": {"m": with_model(**fields)["models"]["m"], "n": with_model()["models"]["m"]}}

    import_document(documents(defaults={"store": 1}))
    untouched = service(name="n")
    import_document(documents(defaults={"store": True}) | with_key())
    assert service().body_rules.defaults["store"] is True
    Upstream.objects.filter(deployment__name="m").update(key="rotated")
    assert (service().targets[0].key, service(name="n") is untouched) == ("rotated", True)
    import_document({"retriableErrorCodes": [408]})
    assert service(name="n").retriable_statuses == {408}
