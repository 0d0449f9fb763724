"""The routes that clients expect: other spellings, near misses, DIAL's lists, aliases and web pages."""

import anthropic
import openai
import pytest

from models_config.interfaces import Interface
from tests.harness.gateway import KEY, OTHER_KEY, bearer
from tests.harness.provider import Reply
from tests.harness.samples import CHAT, EMBEDDINGS, MESSAGES, RESPONSES, conversation

ORIGIN = "https://app.example"
every_interface = pytest.mark.deployment(interfaces={each.value: {} for each in Interface})


@every_interface
@pytest.mark.parametrize("interface", Interface)
def test_a_route_answers_without_its_prefix_or_v1(cloud, interface):
    for route in (interface.prefixed_route, interface.route):
        for path in (route, route.replace("/v1", "")):
            cloud.gateway.http.post(path, json=conversation(interface, model=cloud.name)).raise_for_status()
    assert [visit.path for visit in cloud.visits] == [interface.route] * 4


def test_the_other_routes_answer_without_v1(cloud):
    http, made = cloud.gateway.http, cloud.turn(RESPONSES).json()["id"]
    assert http.post("/messages/count_tokens", json={"model": cloud.name}).json() == {"input_tokens": 11}
    assert http.get(f"/responses/{made}").status_code == 200
    assert http.get(f"/models/{cloud.name}").json()["object"] == "model"
    assert http.get(f"/anthropic/models/{cloud.name}").json()["type"] == "model"


@pytest.mark.parametrize("ending", ["/v1", "/anthropic/v1", "/openai", "/api", "/v1/messages"])
def test_anthropics_client_is_told_its_base_url(cloud, ending):
    url = cloud.gateway.url
    with pytest.raises(anthropic.NotFoundError, match=f"base URL {url}/anthropic,") as raised:
        anthropic.Anthropic(base_url=url + ending, api_key=KEY).messages.create(model="any", max_tokens=1, messages=[])
    assert raised.value.body["error"]["type"] == "not_found_error"
    assert cloud.gateway.row_of(raised.value.response)["operation"] == "unknown_route"


@pytest.mark.parametrize("ending", ["/v1/v1", "/anthropic/v1", "/api/v1", "/v1/chat/completions", "//v1"])
@pytest.mark.parametrize("key", [KEY, "unknown"])
def test_openais_client_is_told_its_base_url(cloud, ending, key):
    url = cloud.gateway.url
    with pytest.raises(openai.NotFoundError, match=f"base URL {url}/openai/v1,"):
        openai.OpenAI(base_url=url + ending, api_key=key).chat.completions.create(model="any", messages=[])


@pytest.mark.parametrize("path", ["/v1/images/generations", "/openai/deployments/gpt/completions"])
def test_a_route_that_is_not_served_gets_404(cloud, path):
    answer = cloud.gateway.http.post(path, json={})
    assert (answer.status_code, answer.json()["error"]["code"]) == (404, "unknown_url")


@pytest.mark.deployment(interfaces={MESSAGES.value: {}}, userRoles=["engineer"])
@pytest.mark.parametrize("kind", ["model", "deployment"])
def test_dials_lists_have_every_deployment_that_the_key_may_call(cloud, kind):
    http, path = cloud.gateway.http, f"/openai/{kind}s"
    one = http.get(f"{path}/{cloud.name}").json()
    assert one.items() >= {"id": cloud.name, "model": cloud.name, "object": kind, "status": "succeeded"}.items()
    assert (one["capabilities"]["chat_completion"], one["features"]["cache"]) == (False, True)
    assert (http.get(path).json()["object"], one in http.get(path).json()["data"]) == ("list", True)
    assert cloud.name not in http.get(path, headers=bearer(OTHER_KEY)).text
    assert http.get(f"{path}/{cloud.name}", headers=bearer(OTHER_KEY)).status_code == 404


ALIASES = ["$NAME-old", "family-$NAME-*"]


@pytest.mark.deployment(aliases=ALIASES, userRoles=["engineer"])
@pytest.mark.parametrize("size", [10, 2 << 20])
def test_an_alias_is_its_deployment_for_pins_roles_and_the_ledger(cloud, size):
    cloud.turn(CHAT, 1, force="B", system="k" * size)
    for turn, alias in enumerate([f"{cloud.name}-old", f"family-{cloud.name}-2099"], 2):
        answer = cloud.turn(CHAT, turn, model=alias, system="k" * size)
        assert cloud.gateway.row_of(answer)["deployment"] == cloud.name
        assert cloud.turn(CHAT, headers=bearer(OTHER_KEY), model=alias).status_code == 403
        assert cloud.gateway.http.get(f"/v1/models/{alias}").json()["id"] == cloud.name
    assert [(visit.upstream, visit.json()["model"]) for visit in cloud.visits] == [("B", cloud.name)] * 3
    assert cloud.turn(CHAT, model=f"{cloud.name}-older").status_code == 404


@pytest.mark.deployment(adapter=True, aliases=ALIASES)
def test_an_adapter_never_sees_an_alias(cloud):
    alias = f"{cloud.name}-old"
    cloud.turn(CHAT, model=alias)
    cloud.gateway.http.post(f"/openai/deployments/{alias}/chat/completions", json=conversation(CHAT, model=alias))
    assert [visit.json()["model"] for visit in cloud.visits] == [cloud.name] * 2
    assert cloud.visits[1].path == f"/openai/deployments/{cloud.name}/chat/completions"


def preflight(cloud, origin):
    asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,x-stainless-os"}
    return cloud.gateway.http.options(CHAT.route, headers={"Authorization": "", "Origin": origin, **asked})


def test_a_preflight_needs_no_key_and_passes_only_for_a_named_origin(cloud):
    allowed, refused = preflight(cloud, ORIGIN), preflight(cloud, f"{ORIGIN}.net")
    assert (allowed.status_code, allowed.headers["access-control-allow-origin"]) == (204, ORIGIN)
    assert allowed.headers["access-control-allow-headers"] == "authorization,x-stainless-os"
    assert (refused.status_code, "access-control-allow-origin" in refused.headers) == (403, False)


def test_a_named_origin_can_read_answers_streams_and_errors(cloud):
    cloud.script("A", *[Reply(headers={"Access-Control-Allow-Origin": "*"})] * 3)
    relayed = [cloud.turn(CHAT, headers={"Origin": ORIGIN}, stream=stream) for stream in (False, True)]
    for answer in (*relayed, cloud.turn(EMBEDDINGS, headers={"Origin": ORIGIN, **bearer("unknown")})):
        assert answer.headers.get_list("access-control-allow-origin") == [ORIGIN]
    for answer in relayed:
        exposed = set(answer.headers["access-control-expose-headers"].split(", "))
        assert exposed >= {"x-warmgate-request-id", "x-warmgate-upstream", "x-warmgate-route", "x-upstream-attempts"}
    assert "access-control-allow-origin" not in cloud.turn(CHAT, headers={"Origin": "https://other.example"}).headers


def test_by_default_no_origin_may_call(deployment):
    assert preflight(deployment, ORIGIN).status_code == 403
