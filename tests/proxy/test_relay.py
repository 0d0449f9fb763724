"""What crosses the gateway, in each direction, and who may call."""

import contextlib
import gzip
import http.client
import json
import threading

import httpx
import pytest

from gateway.providers.headers import relayable
from models_config.interfaces import Interface
from tests.harness.gateway import KEY, OTHER_KEY, bearer
from tests.harness.provider import KEY_PREFIX, Reply
from tests.harness.samples import CHAT, MESSAGES, RESPONSES, conversation, events, whole

each_interface = pytest.mark.parametrize("interface", Interface.conversational())
ODD = '{ "b":1.10, "a":"\\ud83d \\u00e9 é", "n":' + "9" * 5000 + ', "x":1e999}'


@each_interface
def test_the_upstream_gets_the_clients_bytes(deployment, interface):
    body = f' {{"odd" : {ODD},\n"model":"{deployment.name}", "messages":[{ODD}], "input":[{ODD}], "odd":2}}'.encode()
    assert deployment.send(interface, body).status_code == 200
    assert deployment.visits[0].body == body


@pytest.mark.deployment(overrideName="real", defaults={"top": 1, "seed": 2, "format": {"kind": "a", "deep": {"x": 1}}})
def test_an_edit_keeps_the_bytes_and_order_of_everything_else(deployment):
    deployment.send(CHAT, f'{{"odd":{ODD},"model":"{deployment.name}","seed":null,"format":{{"kind":1.50}}}}'.encode())
    expected = f'{{"odd":{ODD},"model":"real","seed":null,"format":{{"kind":1.50,"deep":{{"x": 1}}}},"top":1}}'
    assert deployment.visits[0].body.decode() == expected


@pytest.mark.deployment(defaults={"tools": [{"name": "dive"}]})
def test_defaults_are_hashed_as_if_the_client_had_sent_them(deployment):
    deployment.turn(CHAT, 1, force="B")
    deployment.turn(CHAT, 2, tools=[{"name": "dive"}])
    assert deployment.trail == "BB"


@pytest.mark.parametrize("smuggled", ['"model":"dear"', '"mod\\u0065l":"dear"', '"MODEL":"dear"'])
def test_a_second_model_field_never_reaches_the_upstream(deployment, smuggled):
    deployment.send(CHAT, f'{{{smuggled},"model":"{deployment.name}"}}'.encode())
    assert deployment.visits[0].body.decode() == f'{{"model":"{deployment.name}"}}'


@pytest.mark.parametrize("prefix", ["/openai", ""])
def test_the_url_may_name_the_deployment(deployment, prefix):
    deployment.gateway.http.post(f"{prefix}/deployments/{deployment.name}/chat/completions", json={"model": "dear"})
    assert (deployment.visits[0].path, deployment.visits[0].json()) == (CHAT.route, {"model": deployment.name})


@each_interface
def test_headers_and_query_pass_but_for_credentials_and_account_selectors(deployment, interface):
    private = ["Cookie", "OpenAI-Organization", "OpenAI-Project", "anthropic-workspace-id", "X-UPSTREAM-KEY"]
    private += ["X-DIAL-CACHE-BREAKPOINT-PATH", "X_Upstream_Endpoint", "Proxy-Authorization", "X-Hop"]
    headers = dict.fromkeys(private, "private") | {"Connection": "x-hop", "anthropic-beta": "new", "api-key": KEY}
    body = {"model": deployment.name}
    deployment.gateway.http.post(f"{interface.route}?beta=a%20b&api-key={KEY}", json=body, headers=headers)
    (visit,) = deployment.visits
    assert (visit.path, visit.headers["anthropic-beta"]) == (f"{interface.route}?beta=a%20b", "new")
    assert visit.headers["accept-encoding"] == "identity"
    assert [value for value in visit.headers.values() if value == "private" or KEY in value] == []
    credential = visit.headers["x-api-key" if interface is MESSAGES else "authorization"]
    assert credential == ("" if interface is MESSAGES else "Bearer ") + KEY_PREFIX + "A"


@pytest.mark.deployment(defaultHeaders={"OpenAI-Project": "ours"})
def test_an_operator_may_choose_the_account(deployment):
    deployment.turn(CHAT, headers={"OpenAI-Project": "theirs"})
    assert deployment.visits[0].headers["openai-project"] == "ours"


@pytest.mark.deployment(adapter=True, upstreams={"A": {"extraData": {"region": "eu"}, "secretExtraData": {"pin": "1"}}})
def test_an_adapter_is_told_the_upstream(deployment, provider):
    deployment.send(MESSAGES, conversation(MESSAGES), {"X-DIAL-DEPLOYMENT-ID": "forged"}, tail="/count_tokens")
    (visit,) = deployment.visits
    assert visit.path == "/anthropic/v1/messages/count_tokens"
    assert json.loads(visit.headers["x-upstream-extra-data"]) == {"region": "eu", "pin": "1"}
    assert visit.headers["x-upstream-endpoint"] == f"{provider.url}/{deployment.name}/A/v1/messages"
    assert (visit.headers["x-dial-deployment-id"], "authorization" in visit.headers) == (deployment.name, False)


def test_cookies_and_redirects_stop_at_the_gateway(deployment, provider):
    moved = {"Set-Cookie": "a=b", "Location": f"{provider.url}/{deployment.name}/B/v1/messages", "request-id": "r1"}
    deployment.script("A", Reply(307, moved))
    answer = deployment.turn(MESSAGES)
    deployment.turn(MESSAGES)
    assert (answer.status_code, answer.headers["request-id"], deployment.trail) == (307, "r1", "AA")
    assert {"set-cookie", "location"}.isdisjoint(answer.headers)
    assert "cookie" not in deployment.visits[1].headers


@each_interface
def test_each_event_is_passed_on_before_the_next_is_made(deployment, interface):
    sent, go_on = events(interface, words=["first", "second"]), threading.Event()
    at = next(number for number, event in enumerate(sent) if b"second" in event)
    deployment.script("A", Reply(stream=[*sent[:at], go_on, *sent[at:]]))
    with deployment.open_stream(interface, stream_options={"include_usage": True}) as answer:
        received = b""
        for chunk in answer.iter_raw():
            received += chunk
            if b"first" in received:
                go_on.set()
    assert received == b"".join(sent)


def test_a_slow_start_is_not_held_for_ever(deployment):
    sent, go_on = events(MESSAGES), threading.Event()
    deployment.script("A", Reply(stream=[sent[0], go_on, *sent[1:]]))
    with deployment.open_stream(MESSAGES) as answer:
        go_on.set()
        assert answer.read() == b"".join(sent)


def test_an_answer_that_comes_compressed_is_decoded(deployment):
    document, stream = json.dumps(whole(MESSAGES)).encode(), b"".join(events(MESSAGES))
    packed = {"Content-Encoding": "gzip"}
    deployment.script(
        "A", Reply(headers=packed, body=gzip.compress(document)), Reply(headers=packed, stream=[gzip.compress(stream)])
    )
    answers = [deployment.turn(MESSAGES), deployment.turn(MESSAGES, stream=True)]
    assert [(each.content, each.headers.get("content-encoding")) for each in answers] == [
        (document, None),
        (stream, None),
    ]


def test_a_compressed_answer_that_is_cut_short_is_no_answer(deployment):
    half = gzip.compress(json.dumps(whole(CHAT)).encode())[:-20]
    deployment.script("B", Reply(headers={"Content-Encoding": "gzip"}, body=half))
    assert deployment.turn(CHAT, force="B").status_code == 502


def test_a_header_that_the_server_could_not_send_is_left_out():
    odd, plain = [(b"x-odd", b"a\x01b"), (b"x-odd ", b"a"), (b"x(odd)", b"a")], [(b"x-plain", b"a\tb\xe9")]
    assert relayable(own=[], from_upstream=odd + plain) == plain


@pytest.mark.deployment(overrideName="cheap", defaults={"model": "dear"})
def test_a_default_cannot_name_another_model(deployment):
    deployment.gateway.http.post(f"/openai/deployments/{deployment.name}/chat/completions", json={"messages": []})
    assert deployment.visits[0].body == b'{"messages":[],"model":"cheap"}'


def test_an_answer_too_large_to_hold_is_relayed_counted_and_owned(deployment):
    document = whole(RESPONSES, text="x" * (65 << 20))
    deployment.script("B", Reply(body=document))
    answer = deployment.turn(RESPONSES, force="B")
    deployment.send(RESPONSES, {"previous_response_id": document["id"]})
    assert (answer.json() == document, deployment.trail) == (True, "BB")
    assert deployment.gateway.row_of(answer)["input_tokens"] == 100


@pytest.mark.parametrize(
    "headers", [bearer(KEY), {"api-key": KEY}, {"x-api-key": KEY}, bearer("stale") | {"x-api-key": KEY}]
)
def test_a_key_may_come_in_any_of_three_headers(gateway, headers):
    assert httpx.get(f"{gateway.url}/v1/models", headers=headers, trust_env=False).status_code == 200


@each_interface
@pytest.mark.deployment(userRoles=["engineer"])
@pytest.mark.parametrize(
    ("key", "model", "status"), [("guess", None, 401), (OTHER_KEY, None, 403), (KEY, "no\x00pe\ud800", 404)]
)
def test_a_refusal_has_the_interfaces_shape(deployment, interface, key, model, status):
    answer = deployment.send(interface, {"model": model or deployment.name}, bearer(key))
    assert (answer.status_code, deployment.trail) == (status, "")
    assert answer.json().get("type") == ("error" if interface is MESSAGES else None)
    assert {"type", "message"} <= set(answer.json()["error"])
    assert key not in answer.text


@pytest.mark.deployment(interfaces={"anthropicMessages": {}}, userRoles=["engineer"])
def test_a_deployment_is_listed_and_served_only_where_it_may_be_called(deployment):
    def is_listed(path, headers):
        return deployment.name in [
            each["id"] for each in deployment.gateway.http.get(path, headers=headers).json()["data"]
        ]

    version = {"anthropic-version": "2023-06-01"}
    assert [is_listed("/anthropic/v1/models", {}), is_listed("/v1/models", version)] == [True, True]
    assert [is_listed("/v1/models", {}), is_listed("/anthropic/v1/models", bearer(OTHER_KEY))] == [False, False]
    refusal = deployment.turn(CHAT)
    assert (refusal.status_code, "does not serve Chat" in refusal.text) == (404, True)


@pytest.mark.parametrize(
    ("method", "path", "headers", "status"),
    [
        ("GET", "/v1/messages", {}, 405),
        ("POST", "/openai/v1/moderations", {}, 404),
        ("GET", "/openai/v1/responses", {"Connection": "Upgrade", "Upgrade": "websocket"}, 426),
        ("GET", "/anthropic/v1/models?limit=0", {}, 400),
    ],
)
def test_a_wrong_route_is_explained_in_json(gateway, method, path, headers, status):
    answer = gateway.http.request(method, path, headers=headers)
    assert (answer.status_code, bool(answer.json()["error"]["message"])) == (status, True)


def test_an_offer_of_http_2_is_declined_and_the_body_kept(deployment):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAEAAEAA"}
    body = deployment.request(CHAT, conversation(CHAT)).content
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", deployment.gateway.port)) as connection:
        for _ in range(2):
            connection.request("POST", CHAT.route, body, bearer(KEY) | offer)
            assert b"Fine." in connection.getresponse().read()
    assert [(visit.body, "upgrade" in visit.headers) for visit in deployment.visits] == [(body, False)] * 2
