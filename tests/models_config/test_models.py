"""The validation that the admin and the importer share."""

import json

import pytest
from django.core.exceptions import ValidationError
from django.forms import modelform_factory
from hypothesis import given, settings
from hypothesis import strategies as st

from models_config.interfaces import Interface
from models_config.loading import services_of
from models_config.models import Deployment, Installation, Upstream
from tests.models_config.documents import ADAPTER, PROVIDER

pytestmark = pytest.mark.django_db

CHAT, RESPONSES, MESSAGES = (interface.value for interface in Interface)


def paths(interface=CHAT, **by_operation):
    return {"base_url": ADAPTER, "interfaces": {interface: {"overridePaths": by_operation}}}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"interfaces": []}, "Expected an object"),
        ({"interfaces": {CHAT: None}}, "none is listed"),
        ({"interfaces": {"chat": {}}}, "'chat' is none of"),
        ({"interfaces": {CHAT: {"base_url": ADAPTER}}}, "'base_url' is none of"),
        ({"interfaces": {CHAT: {"baseUrl": 5}}}, "Enter a URL"),
        ({"interfaces": {CHAT: {"features": {"cacheSupported": "false"}}}}, "true or false"),
        ({"interfaces": {CHAT: {"defaultHeaders": {"a": "b\r\nc: d"}}}}, "one line"),
        (paths(postAzureOpenaiChatCompletions="/v1") | {"base_url": ""}, "need an adapter's baseUrl"),
        (paths(postAnthropicMessages="/v1"), "none of this interface's operations"),
        (paths(postAzureOpenaiChatCompletions="@evil.example/"), "must start with /"),
        (paths(postAzureOpenaiChatCompletions="/{Id}"), "no placeholder but {id} and {overrideName}"),
        (paths(MESSAGES, postAnthropicMessages="/{id}"), "no placeholder but {overrideName}"),
        ({"defaults": {"user": "a\0b"}}, "NUL"),
        ({"defaults": {"\ud800": 1}}, "surrogate"),
        ({"defaults": {"temperature": float("nan")}}, "finite"),
        ({"default_headers": {"Authorization": "Bearer x"}}, "upstream's key"),
        ({"default_headers": {"Host": "x"}}, "would not be sent"),
        ({"default_headers": {"Accept-Encoding": "gzip"}}, "would not be sent"),
        ({"default_headers": {"x-a": "1", "X-A": "2"}}, "differ only in case"),
        ({"default_headers": {"X-DIAL-CACHE-POLICY": "sticky"}}, "availability-priority or cache-priority"),
        ({"base_url": "https://user:password@host"}, "key field"),
        ({"fields_hashing_order": ["prefix.body.system"]}, "no node of a chat request"),
    ],
)
def test_a_deployment_is_refused(fields, message):
    with pytest.raises(ValidationError) as caught:
        Deployment(name="m", **fields).full_clean()
    assert message in " ".join(caught.value.messages)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"base_url": ""}, "needs a base URL"),
        ({"key": "sécret"}, "printable ASCII"),
        ({"auth_header": "Host"}, "cannot carry a key"),
        ({"weight": 2**31}, "less than or equal"),
        ({"extra_data": "Zürich"}, "JSON or one line"),
        ({"secret_extra_data": "two\nlines"}, "JSON or one line"),
        ({"extra_data": "{}", "secret_extra_data": "text"}, "both must be JSON objects"),
        ({"extra_data": '{"a": 1}', "secret_extra_data": '{"a": 2}'}, "both have 'a'"),
        ({"secret_extra_data": "{}", "interfaces": {CHAT: {"extraData": "text"}}}, "both must be JSON objects"),
        ({"interfaces": {CHAT: {"key": "in the clear"}}}, "'key' is none of"),
        ({"interfaces": {CHAT: {}}, "interface_secrets": json.dumps({CHAT: {"key": "a\nb"}})}, "printable ASCII"),
        ({"interface_secrets": json.dumps({CHAT: {"key": "k"}})}, "must be listed"),
        ({"interface_secrets": "not JSON"}, "Expected an object"),
    ],
)
def test_an_upstream_is_refused(fields, message):
    row = Upstream(deployment=Deployment.objects.create(name="m"), **{"name": "east", "base_url": PROVIDER} | fields)
    with pytest.raises(ValidationError) as caught:
        row.full_clean()
    assert message in " ".join(caught.value.messages)


def test_a_form_stores_empty_json_fields_and_null_interfaces_in_their_one_spelling():
    form_class = modelform_factory(Deployment, fields=["name", "interfaces", "defaults", "default_headers", "pricing"])
    interfaces = json.dumps({CHAT: {"baseUrl": ""}, MESSAGES: None})
    row = form_class({"name": "m", "interfaces": interfaces, "defaults": "", "default_headers": "[]"}).save()
    row.refresh_from_db()
    assert (row.interfaces, row.defaults, row.default_headers, row.pricing) == ({CHAT: {}}, {}, {}, {})


NAMES = st.sampled_from(["baseUrl", "features", "defaults", "defaultHeaders", "cacheSupported", "extraData", "a"])
TEXTS = st.sampled_from(["", ADAPTER, "text", "é", '"é"', '["é"]', '{"a": "é"}', '{"b":\n1}', "\0", "null"])
JSON = st.recursive(st.none() | st.booleans() | TEXTS, lambda inner: st.dictionaries(NAMES, inner, max_size=1))
INTERFACES = st.dictionaries(st.sampled_from([CHAT, RESPONSES, MESSAGES]), JSON, min_size=1, max_size=2)


@settings(deadline=None, database=None)
@given(st.none() | INTERFACES, st.just({}) | INTERFACES, TEXTS, TEXTS)
def test_whatever_is_accepted_loads_and_fits_in_a_header(interfaces, own_interfaces, plain, secret):
    Deployment.objects.all().delete()
    deployment = Deployment(name="m", interfaces=interfaces)
    fields = {"interfaces": own_interfaces, "extra_data": plain, "secret_extra_data": secret}
    try:
        for row in (deployment, Upstream(deployment=deployment, name="east", base_url=PROVIDER, **fields)):
            row.full_clean(exclude=["deployment"])
            row.save()
    except ValidationError:
        return
    services = services_of(deployment, Installation.objects.get())
    assert services
    for service in services.values():
        assert service.targets[0].extra_data.isascii()
        assert service.targets[0].extra_data.isprintable()
