import json

import pytest

from models_config import revision
from models_config.file import import_document
from models_config.interfaces import Interface, Node
from models_config.loading import ADAPTER_OWN_UPSTREAM, load_snapshot
from models_config.models import Upstream
from models_config.snapshot import Limit
from tests.models_config.documents import ADAPTER, PROVIDER, caller, service, upstream, with_key, with_model

pytestmark = pytest.mark.django_db

CHAT, RESPONSES, MESSAGES = Interface.CHAT, Interface.RESPONSES, Interface.MESSAGES


def test_a_direct_model_serves_every_interface_that_an_upstream_has_a_url_for():
    import_document(with_model())
    assert [service(each).targets[0].url for each in Interface] == [PROVIDER + each.route for each in Interface]
    import_document(with_model(upstreams=[upstream(baseUrl=None, endpoint=f"{PROVIDER}/v1/messages")]))
    assert [each for each in Interface if service(each)] == [MESSAGES]


def test_an_adapter_without_upstreams_finds_its_own():
    import_document(with_model(endpoint=ADAPTER, upstreams=[]))
    assert service().targets == (ADAPTER_OWN_UPSTREAM,)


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


def test_the_most_generous_role_counts_and_an_unset_limit_is_none():
    roles = {"a": {"limits": {"m": {"minute": 10, "day": 5}}}, "b": {"limits": {"m": {"minute": 20}}}}
    import_document(with_key(roles=["a", "b"]) | {"roles": roles})
    assert caller().deployment_limits == {"m": (Limit("tokens", "minute", 20),)}


def test_the_default_role_fills_in_where_a_key_has_no_limit():
    default = {"limits": {"m": {"minute": 1}, "n": {"minute": 2}}, "costLimit": {"day": 3}}
    import_document(with_key(role="a") | {"roles": {"default": default, "a": {"limits": {"m": {}}}}})
    assert caller().deployment_limits == {"m": (), "n": (Limit("tokens", "minute", 2),)}
    assert caller().cost_limits == (Limit("cost", "day", 3),)


def test_an_edit_raises_the_revision():
    import_document(with_model())
    before = load_snapshot().revision
    Upstream.objects.get().delete()
    assert load_snapshot().revision == revision.current() > before


def test_a_printed_snapshot_shows_no_secret_or_provider_url():
    import_document(with_model() | with_key())
    assert "secret" not in repr(load_snapshot())
    assert PROVIDER not in repr(load_snapshot())
