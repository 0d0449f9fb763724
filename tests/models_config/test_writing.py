"""The write service, as a caller other than the import uses it."""

import pytest
from django.contrib.auth.models import User
from hypothesis import given, settings
from hypothesis import strategies as st

from models_config.loading import services_of
from models_config.models import ClientKey, Deployment, HistoryEntry, Installation, Role
from models_config.schema.report import ConfigError
from models_config.writing.service import writing
from tests.models_config.documents import ADAPTER, upstream

pytestmark = pytest.mark.django_db

CHAT, RESPONSES, MESSAGES = "openaiChatCompletions", "openaiResponses", "anthropicMessages"


def put(user=None, **fields):
    with writing(user) as writer:
        return writer.put_model("m", {"upstreams": [upstream()]} | fields, Deployment.objects.first())


def refusal(**fields):
    with pytest.raises(ConfigError) as caught:
        put(**fields)
    return str(caught.value)


def paths(interface=CHAT, **by_operation):
    return {"baseUrl": ADAPTER, "interfaces": {interface: {"overridePaths": by_operation}}}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"interfaces": []}, "interfaces: expected an object, not a list"),
        ({"interfaces": {CHAT: None}}, "none is listed"),
        ({"interfaces": {"chat": {}}}, f"interfaces.chat: unknown field. Expected one of {CHAT}"),
        ({"interfaces": {CHAT: {"baseUrl": 5}}}, "Enter a URL"),
        ({"interfaces": {CHAT: {"features": {"cacheSupported": "perhaps"}}}}, "true or false"),
        ({"interfaces": {CHAT: {"defaultHeaders": {"a": "b\r\nc: d"}}}}, "one line"),
        (paths(postAzureOpenaiChatCompletions="/v1") | {"baseUrl": ""}, "need an adapter's baseUrl"),
        (paths(postAnthropicMessages="/v1"), "none of this interface's operations"),
        (paths(postAnthropicMesages="/v1"), "Did you mean postAnthropicMessages?"),
        (paths(postAzureOpenaiChatCompletions="@evil.example/"), "must start with /"),
        (paths(postAzureOpenaiChatCompletions="/{Id}"), "no placeholder but {id} and {overrideName}"),
        (paths(MESSAGES, postAnthropicMessages="/{id}"), "no placeholder but {overrideName}"),
        ({"defaults": {"user": "a\0b"}}, "NUL"),
        ({"defaults": {"\ud800": 1}}, "surrogate"),
        ({"defaults": {"temperature": float("nan")}}, "finite"),
        ({"defaultHeaders": {"Authorization": "Bearer x"}}, "upstream's key"),
        ({"defaultHeaders": {"Host": "x"}}, "would not be sent"),
        ({"defaultHeaders": {"Accept-Encoding": "gzip"}}, "would not be sent"),
        ({"defaultHeaders": {"x-a": "1", "X-A": "2"}}, "differ only in case"),
        ({"defaultHeaders": {"X-DIAL-CACHE-POLICY": "sticky"}}, "availability-priority"),
        ({"baseUrl": "https://user:password@host"}, "key field"),
        ({"fieldsHashingOrder": ["prefix.body.system"]}, "no node of a chat request"),
    ],
)
def test_a_deployment_is_refused(fields, message):
    assert message in refusal(**fields)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"baseUrl": ""}, "needs a base URL"),
        ({"key": "sécret"}, "printable ASCII"),
        ({"authHeader": "Host"}, "cannot carry a key"),
        ({"weight": 2**31}, "less than or equal"),
        ({"extraData": "Zürich"}, "JSON or one line"),
        ({"extraData": "a\0b"}, "JSON or one line"),
        ({"secretExtraData": "two\nlines"}, "JSON or one line"),
        ({"extraData": "{}", "secretExtraData": "text"}, "both must be JSON objects"),
        ({"extraData": '{"a": 1}', "secretExtraData": '{"a": 2}'}, "both have 'a'"),
        ({"secretExtraData": "{}", "interfaces": {CHAT: {"extraData": "text"}}}, "both must be JSON objects"),
        ({"interfaces": {CHAT: {"key": "a\nb"}}}, "printable ASCII"),
    ],
)
def test_an_upstream_is_refused(fields, message):
    assert message in refusal(upstreams=[upstream(**fields)])


def test_empty_options_and_null_interfaces_are_not_stored():
    put(interfaces={CHAT: {"baseUrl": "", "features": {}}, MESSAGES: None})
    assert Deployment.objects.get().interfaces == {CHAT: {}}


def test_only_a_file_reads_the_environment(monkeypatch):
    monkeypatch.setenv("HOSTS_OWN", "host-secret")
    assert put(overrideName="${HOSTS_OWN}").override_name == "${HOSTS_OWN}"


def test_a_users_writes_go_into_the_history_without_secrets():
    user = User.objects.create(username="script")
    put(user)
    assert refusal(user=user, userRoles=["eng"]) == "userRoles: there is no role 'eng'. Create it first."
    Role.objects.create(name="eng")
    put(
        user,
        pricing={"prompt": "0.000003", "completion": "0"},
        userRoles=["eng"],
        upstreams=[upstream(weight=4, key="new-secret")],
    )
    with writing(user) as writer:
        writer.put_role("eng", {"costLimit": {"day": 5}}, Role.objects.get())
        writer.remove(writer.put_key({"project": "search"}, ClientKey(digest="1")))
    assert [(entry.action_flag, entry.change_message) for entry in HistoryEntry.objects.order_by("pk")] == [
        (1, "Added. Added upstream “east”."),
        (
            2,
            "Only for some roles from off to on; Input price from none to 3; Output price from none to 0; "
            "Roles from none to eng. "
            "Upstream “east”: API key entered; Weight from 1 to 4.",
        ),
        (2, "USD per day from none to 5."),
        (1, "Added."),
        (3, ""),
    ]


NAMES = st.sampled_from(["baseUrl", "features", "defaults", "defaultHeaders", "cacheSupported", "extraData", "a"])
TEXTS = st.sampled_from(["", ADAPTER, "text", "é", '"é"', '["é"]', '{"a": "é"}', '{"b":\n1}', "\0", "null", "\ud800"])
JSON = st.recursive(st.none() | st.booleans() | TEXTS, lambda inner: st.dictionaries(NAMES, inner, max_size=1))
INTERFACES = st.dictionaries(st.sampled_from([CHAT, RESPONSES, MESSAGES]), JSON, min_size=1, max_size=2)


@settings(deadline=None, database=None, derandomize=True)
@given(st.none() | INTERFACES, st.just({}) | INTERFACES, TEXTS, TEXTS)
def test_whatever_is_accepted_loads_and_fits_in_a_header(interfaces, own_interfaces, plain, secret):
    Deployment.objects.all().delete()
    try:
        own = upstream(interfaces=own_interfaces, extraData=plain, secretExtraData=secret)
        row = put(interfaces=interfaces, upstreams=[own])
    except ConfigError:
        return
    services = services_of(row, Installation.objects.get())
    assert services
    for service in services.values():
        assert service.targets[0].extra_data.isascii()
        assert service.targets[0].extra_data.isprintable()


def test_a_renamed_model_may_keep_its_old_name_as_an_alias():
    put()
    with writing() as writer:
        writer.put_model("n", {"aliases": ["m"], "upstreams": [upstream(key=None)]}, Deployment.objects.get())
    assert Deployment.objects.values_list("name", "aliases").get() == ("n", ["m"])
