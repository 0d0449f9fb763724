import socket
import ssl
import threading

import pytest
import trustme

from models_config.interfaces import Interface
from tests.harness.gateway import KEY, Deployment, deployment_config
from tests.harness.processes import wait_for
from tests.harness.provider import KEY_PREFIX, Provider, Reply
from tests.harness.samples import CHAT, MESSAGES, RESPONSES, events, sse

each_interface = pytest.mark.parametrize("interface", Interface.conversational())
NEVER = threading.Event()
FAILURE_EVENTS = {CHAT: b'data: {"error"', MESSAGES: b"event: error\n", RESPONSES: b"event: response.failed\n"}


def stream_error(interface, code):
    error = {"type": code, "code": code, "message": "from the stream"}
    if interface is RESPONSES:
        return sse({"type": "response.failed", "response": {"id": "resp_failed", "error": error}})
    return sse({"type": "error", "error": error}) if interface is MESSAGES else sse({"error": error}, named=False)


@pytest.mark.deployment(retriableErrorCodes=[408])
@pytest.mark.parametrize(
    "reply",
    [
        *(Reply(status) for status in (401, 403, 408, 429, 500, 502, 503, 504, 529)),
        Reply(headers={"Content-Type": "application/json"}, stream=[b'{"id":'], drop=True),
        Reply(headers={"Content-Encoding": "gzip"}, body=b"plain"),
        Reply(stream=[]),
        Reply(stream=events(MESSAGES)[:1], drop=True),
    ],
)
def test_a_failure_before_any_output_is_passed_over(deployment, reply):
    deployment.script("A", reply)
    answer = deployment.turn(MESSAGES)
    assert (answer.status_code, answer.headers["X-Warmgate-Route"], deployment.trail) == (200, "failover", "AB")


@pytest.mark.parametrize("status", [400, 404, 413, 501])
def test_other_statuses_are_relayed_at_no_cost_to_health(deployment, status):
    deployment.script("A", *[Reply(status)] * 4)
    answers = [deployment.turn(CHAT) for _ in range(4)]
    assert (answers[-1].json()["error"]["message"], deployment.trail) == (f"{status} from A", "AAAA")


@each_interface
@pytest.mark.parametrize(("code", "trail"), [("overloaded_error", "AB"), ("context_length_exceeded", "A")])
def test_an_error_inside_a_200_is_passed_over_unless_it_is_the_requests_fault(deployment, interface, code, trail):
    opening = events(interface)[0]
    deployment.script("A", Reply(stream=[opening, 0.05, stream_error(interface, code)]))
    answer = deployment.turn(interface, stream=True)
    assert (deployment.trail, opening in answer.content, b"from the stream" in answer.content) == (
        trail,
        *[trail == "A"] * 2,
    )


@each_interface
def test_an_error_after_output_is_relayed_as_the_only_end(deployment, interface):
    sent = [*events(interface)[:4], stream_error(interface, "overloaded_error")]
    deployment.script("A", Reply(stream=[b"".join(sent)]))
    assert (deployment.turn(interface, stream=True).content, deployment.trail) == (b"".join(sent), "A")


@each_interface
@pytest.mark.deployment(timeouts={"idle": 0.5})
@pytest.mark.parametrize("way", ["dropped", "ended", "silent"])
def test_a_broken_stream_ends_with_the_interfaces_failure_event(deployment, interface, way):
    sent = events(interface, words="abcd")
    steps = [*sent[:4], sent[4][:25], NEVER if way == "silent" else 0.05]
    deployment.script("A", Reply(stream=steps, drop=way == "dropped"))
    answer = deployment.turn(interface, stream=True)
    last = answer.content.removeprefix(b"".join(sent[:4]))
    assert (last.startswith(FAILURE_EVENTS[interface]), last.count(b"\n\n"), deployment.trail) == (True, 1, "A")
    assert deployment.gateway.row_of(answer)["outcome"] == "broken"


@pytest.mark.parametrize("stream", [False, True])
def test_a_200_that_fails_before_any_output_pins_nothing(deployment, stream):
    error = {"type": "error", "error": {"type": "overloaded_error"}}
    deployment.script("B", Reply(stream=[events(MESSAGES)[0], 1.3, sse(error)]) if stream else Reply(body=error))
    assert deployment.gateway.row_of(deployment.turn(MESSAGES, force="B", stream=stream))["outcome"] == "failed"
    deployment.turn(MESSAGES, 2)
    assert deployment.trail == "BA"


@pytest.mark.deployment(adapter=True, upstreams={"A": {"secretExtraData": {"aws": {"secret": "very-secret-text"}}}})
def test_an_error_never_shows_secret_extra_data(deployment):
    deployment.script("A", Reply(400, body={"error": {"message": "Bad: very-secret-text"}}))
    assert deployment.turn(CHAT).json() == {"error": {"message": "Bad: [key]"}}


@pytest.mark.deployment(timeouts={"headers": 0.5})
def test_no_answer_in_time_is_a_504_and_is_not_sent_again(deployment):
    deployment.script("A", Reply(after=NEVER))
    assert (deployment.turn(CHAT).status_code, deployment.trail) == (504, "A")
    assert wait_for(lambda: deployment.visits[0].was_hung_up_on)


@pytest.mark.deployment(upstreams={"A": {}})
def test_a_stale_connection_to_a_lone_upstream_is_tried_once_more(deployment):
    deployment.script("A", Reply(), Reply(drop=True), Reply(), Reply(drop=True), Reply(drop=True))
    answers = [deployment.turn(CHAT) for _ in range(3)]
    assert ([answer.status_code for answer in answers], deployment.trail) == ([200, 200, 502], "AAAAA")
    plain, repeated, lost = map(deployment.gateway.row_of, answers)
    assert (repeated["cost"], repeated["unconfirmed_cost"], repeated["estimated"]) == (plain["cost"], None, False)
    assert lost["estimated"]


def test_a_drop_moves_on_at_once_only_if_the_connection_was_new(own_gateway):
    deployment = own_gateway()
    deployment.script("A", Reply(drop=True))
    deployment.script("B", Reply(), Reply(drop=True))
    assert [deployment.turn(CHAT, number).status_code for number in (1, 2)] == [200, 200]
    assert deployment.trail == "ABBB"


def test_the_client_hears_the_last_upstream(deployment):
    deployment.script("A", Reply(500))
    deployment.script("B", Reply(429, {"Retry-After": "7"}))
    answer = deployment.turn(CHAT, headers={"X-DIAL-CACHE-POLICY": "availability-priority"})
    assert (answer.status_code, answer.headers["Retry-After"], answer.json()["error"]["message"]) == (
        429,
        "7",
        "429 from B",
    )


@pytest.mark.parametrize(("status", "relayed"), [(401, 502), (403, 403), (400, 400)])
def test_an_error_never_shows_the_upstreams_key(deployment, status, relayed):
    deployment.script("A", Reply(status, body={"error": {"message": f"Bad key {KEY_PREFIX}A"}}))
    answer = deployment.turn(CHAT, force="A")
    assert (answer.status_code, KEY_PREFIX in answer.text) == (relayed, False)


@pytest.mark.parametrize(("status", "trail"), [(500, "ABABABB"), (403, "ABBBB"), (429, "ABBBB")])
def test_three_failures_eject_and_one_refusal_blocks_or_cools(deployment, status, trail):
    deployment.script("A", *[Reply(status)] * 3)
    for number in range(4):
        deployment.turn(CHAT, system=f"Prompt {number}")
    assert deployment.trail == trail


def test_an_upstream_returns_after_its_cooling(deployment):
    deployment.script("A", Reply(429, {"Retry-After": "1"}))
    deployment.turn(CHAT)
    assert wait_for(
        lambda: deployment.turn(CHAT, system=f"{len(deployment.visits)}").headers["X-Warmgate-Upstream"] == "A"
    )


@pytest.mark.deployment(upstreams={"A": {}})
def test_an_ejected_upstream_is_tried_when_there_is_no_other(deployment):
    deployment.script("A", *[Reply(500)] * 3)
    assert [deployment.turn(CHAT).status_code for _ in range(4)] == [500, 500, 500, 200]


@pytest.mark.parametrize(
    "reply",
    [
        Reply(after=NEVER),
        Reply(stream=[events(MESSAGES)[0], NEVER]),
        Reply(stream=[*events(MESSAGES)[:3], NEVER]),
        Reply(headers={"Content-Type": "application/json"}, stream=[b"{", NEVER]),
    ],
    ids=["before the headers", "during the hold", "in the stream", "in a whole answer"],
)
def test_a_client_that_leaves_frees_the_upstream_call_and_harms_no_health(deployment, reply):
    body = deployment.request(MESSAGES, {"stream": True}).content
    request = f"POST /v1/messages HTTP/1.1\r\nHost: a\r\napi-key: {KEY}\r\nContent-Length: {len(body)}\r\n\r\n"
    for number in range(3):
        deployment.script("A", reply)
        with socket.create_connection(("127.0.0.1", deployment.gateway.port)) as connection:
            connection.sendall(request.encode() + body)
            wait_for(lambda number=number: len(deployment.visits) > number)
        wait_for(lambda: deployment.visits[-1].was_hung_up_on)
    deployment.gateway.row_of(deployment.turn(MESSAGES))
    rows = [row for row in deployment.gateway.logged_rows() if row["deployment"] == deployment.name]
    assert deployment.trail == "AAAA"
    assert [(row["outcome"], row["estimated"]) for row in rows] == [("abandoned", True)] * 3 + [("answered", False)]


@pytest.mark.deployment(timeouts={"idle": 1})
def test_a_client_that_stops_reading_holds_the_upstream_back_and_is_dropped(own_gateway):
    deployment = own_gateway()
    sent = events(MESSAGES, words=["x" * 100_000])
    deployment.script("A", Reply(stream=[sent[0], *[sent[2]] * 2000]))
    with deployment.open_stream(MESSAGES) as answer:
        assert wait_for(lambda: deployment.visits[0].was_hung_up_on)
        assert deployment.gateway.row_of(answer)["outcome"] == "abandoned"


def test_an_unreachable_upstream_is_named_without_its_url(own_gateway):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1/messages?token=hidden"
        deployment = own_gateway(config={"models": {"gone": {"upstreams": [{"id": "A", "endpoint": url}]}}})
        answer = deployment.turn(MESSAGES, model="gone")
    assert (answer.status_code, answer.json()["error"]["message"]) == (502, "Upstream 'A' could not be reached.")
    assert not deployment.gateway.row_of(answer)["estimated"]
    assert "hidden" not in deployment.gateway.log


def test_tls_is_verified_against_a_private_ca(own_gateway, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Provider(context) as secure:
        config = {"models": {"secure": deployment_config(secure, "secure")}}
        doubting = Deployment("secure", own_gateway(config=config).gateway, secure).turn(CHAT)
        trusting = own_gateway(config=config, WARMGATE_UPSTREAM_CA_FILE=tmp_path / "ca.pem").gateway
        assert Deployment("secure", trusting, secure).turn(CHAT).status_code == 200
    assert (doubting.status_code, "certificate" in doubting.text) == (502, True)


def test_calls_can_go_through_an_outbound_proxy(own_gateway, provider):
    """The provider plays the proxy, and nothing listens at the upstream's own address."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        config = {"models": {"behind": {"upstreams": [{"id": "A", "baseUrl": f"http://{host}/behind/A"}]}}}
        deployment = own_gateway(config=config, WARMGATE_UPSTREAM_PROXY=provider.url.replace("//", "//user:pass@"))
        assert deployment.turn(CHAT, model="behind").status_code == 200
    headers = provider.visits["behind"][0].headers
    assert (headers["host"], headers["proxy-authorization"]) == (host, "Basic dXNlcjpwYXNz")
