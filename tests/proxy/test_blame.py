"""One bad request or one broken account harms nobody else."""

import json
import socket
import threading
import time
from urllib.parse import quote_plus

import pytest

from tests.harness.gateway import KEY, OTHER_KEY, bearer
from tests.harness.processes import wait_for
from tests.harness.provider import Reply
from tests.harness.samples import CHAT, MESSAGES, RESPONSES, conversation, events, sse, usage, whole

NEVER = threading.Event()
NO_CREDIT = "Your credit balance is too low to access the API."
AT_ONCE = {"X-DIAL-CACHE-POLICY": "availability-priority"}
three_equal = pytest.mark.deployment(upstreams={"A": {}, "B": {}, "C": {}})


def refusal(status, message="No.", headers=None, **fields):
    return Reply(status, headers or {}, {"error": {"message": message, **fields}})


def neighbours(deployment, number):
    """Where three conversations of another project go. Their first turn puts them on A, B and C."""
    turns = (deployment.turn(CHAT, number, bearer(OTHER_KEY), home * (number == 1), system=home) for home in "ABC")
    return "".join(answer.headers["X-Warmgate-Upstream"] for answer in turns)


def strangers(deployment, count):
    return [deployment.turn(CHAT, system=f"{time.time_ns()}").status_code for _ in range(count)]


@pytest.mark.parametrize(
    "reply",
    [
        refusal(400, NO_CREDIT),
        refusal(429, type="insufficient_quota"),
        refusal(404, code="model_not_found"),
        Reply(stream=[sse({"error": {"code": "credit_balance_exhausted"}}, named=False)]),
    ],
)
def test_a_broken_account_is_blocked_at_once_and_the_log_says_why(deployment, reply):
    deployment.script("A", *[reply] * 9)
    assert (strangers(deployment, 5), deployment.trail) == ([200] * 5, "ABBBBB")
    assert wait_for(lambda: deployment.gateway.log.count(f"'A' of {deployment.name!r} is blocked: it ") == 1)


@pytest.mark.parametrize(
    "reply", [Reply(body=b"<html>Back soon</html>"), Reply(body=b""), Reply(body={}), Reply(522, body=b"<p>")]
)
def test_a_server_that_gives_no_answer_is_ejected(deployment, reply):
    deployment.script("A", *[reply] * 9)
    assert (strangers(deployment, 5), deployment.trail) == ([200] * 5, "ABABABBB")


def test_a_blocked_account_is_probed_and_returns(deployment):
    deployment.script("A", refusal(402))
    strangers(deployment, 1)
    wait_for(lambda: time.sleep(0.5) or (strangers(deployment, 1) and deployment.trail[-1] == "A"))
    assert (strangers(deployment, 2), deployment.trail[-3:]) == ([200, 200], "AAA")


@three_equal
@pytest.mark.parametrize("status", [500, 403])
def test_a_request_that_fails_everywhere_goes_to_two_upstreams_and_moves_nobody(deployment, status):
    neighbours(deployment, 1)
    for upstream in "ABC":
        deployment.script(upstream, *[Reply(status)] * 12)
    assert [deployment.turn(CHAT).status_code for _ in range(6)] == [status] * 6
    for upstream in "ABC":
        deployment.provider.scripts[deployment.name, upstream].clear()
    assert (len(deployment.visits) - 3, neighbours(deployment, 2)) == (12, "ABC")


@pytest.mark.deployment(upstreams={"A": {}, "B": {}, "C": {"tier": 1}})
def test_two_broken_upstreams_of_three_fail_one_request_only(deployment):
    for upstream in "AB":
        deployment.script(upstream, *[Reply(500)] * 20)
    assert strangers(deployment, 8) == [500] + [200] * 7


def test_a_403_for_one_request_does_not_block_an_upstream_that_answers_others(deployment):
    deployment.script("A", Reply(), refusal(403, type="permission_error"))
    strangers(deployment, 3)
    assert deployment.trail == "AABA"


@pytest.mark.parametrize("spelling", [NO_CREDIT, NO_CREDIT.replace("c", "\\u0063")])
def test_a_clients_own_words_in_an_error_block_nothing(deployment, spelling):
    deployment.script("A", refusal(400, f"{NO_CREDIT}: Extra inputs are not permitted"))
    body = f'{{"model": "{deployment.name}", "{spelling}": 1}}'.encode()
    assert (deployment.send(MESSAGES, body).status_code, strangers(deployment, 1), deployment.trail) == (
        400,
        [200],
        "AA",
    )


@pytest.mark.parametrize("carrier", [{"tail": f"?{quote_plus(NO_CREDIT)}=1"}, {"headers": {"X-Note": NO_CREDIT}}])
def test_a_clients_words_in_its_query_or_headers_block_nothing(deployment, carrier):
    deployment.script("A", refusal(400, f"{NO_CREDIT}: Extra inputs are not permitted"))
    answer = deployment.send(MESSAGES, conversation(MESSAGES), **carrier)
    assert (answer.status_code, strangers(deployment, 1), deployment.trail) == (400, [200], "AA")


def test_when_every_account_is_broken_the_client_gets_a_502_that_names_the_kind(deployment):
    for upstream in "AB":
        deployment.script(upstream, refusal(400, NO_CREDIT, type="invalid_request_error"))
    answer = deployment.turn(MESSAGES)
    assert (answer.status_code, answer.json()["error"]["message"]) == (502, "Upstream 'B' is out of credit.")
    attempt = deployment.gateway.row_of(answer)["attempt_log"][0]
    assert (attempt["verdict"], attempt["error_type"], attempt["message"]) == (
        "account",
        "invalid_request_error",
        NO_CREDIT,
    )


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (Reply(429, {"Retry-After": "2"}), Reply(429, {"Retry-After": "3000"}), (429, "A")),
        (Reply(503), Reply(429, {"Retry-After": "3000"}), (503, "A")),
        (Reply(503), Reply(401), (503, "A")),
    ],
)
def test_when_all_fail_the_client_gets_the_answer_that_helps_most(deployment, first, second, expected):
    deployment.script("A", first)
    deployment.script("B", second)
    answer = deployment.turn(CHAT, headers=AT_ONCE)
    assert (answer.status_code, answer.headers["X-Warmgate-Upstream"]) == expected
    assert answer.json()["error"]["message"] == f"{expected[0]} from A"


@pytest.mark.parametrize(("seconds", "advice"), [(40, "true"), (3000, "false")])
def test_the_sdks_are_told_not_to_sleep_out_a_long_429_of_the_upstreams(deployment, seconds, advice):
    for upstream in "AB":
        deployment.script(upstream, Reply(429, {"Retry-After": str(seconds), "X-Should-Retry": "true"}))
    answer = deployment.turn(MESSAGES)
    assert (answer.headers["Retry-After"], answer.headers["X-Should-Retry"]) == (str(seconds), advice)


def test_an_upstream_that_will_have_room_helps_more_than_a_broken_account(deployment):
    spent = {"x-ratelimit-remaining-requests": "0", "x-ratelimit-limit-requests": "1"}
    deployment.script("A", Reply(headers=spent))
    deployment.script("B", refusal(402), refusal(402))
    deployment.turn(CHAT)
    answer = deployment.turn(CHAT, system="Another.")
    assert (answer.status_code, 50 < int(answer.headers.get("Retry-After", 0)) <= 60) == (429, True)


def test_an_error_whose_body_never_ends_does_not_hold_up_the_failover(deployment):
    deployment.script("A", Reply(503, stream=[b"{", NEVER]))
    assert (deployment.turn(CHAT).status_code, deployment.trail) == (200, "AB")


@pytest.mark.parametrize(
    ("interface", "event"),
    [
        (MESSAGES, sse({"error": {"type": "overloaded_error"}}, named=False)),
        (CHAT, sse({"type": "error", "code": "rate_limit_exceeded"})),
        (CHAT, sse({"object": "error", "type": "InternalServerError", "code": 503}, named=False)),
    ],
)
def test_an_error_in_a_stream_is_judged_however_it_is_wrapped(deployment, interface, event):
    deployment.script("A", Reply(stream=[event]))
    row = deployment.gateway.row_of(deployment.turn(interface, stream=True))
    assert (deployment.trail, row["attempt_log"][0]["error_type"] != "") == ("AB", True)


def test_an_error_without_an_envelope_in_a_chat_stream_is_the_requests_own(deployment):
    event = sse({"object": "error", "message": "Too long.", "type": "BadRequestError", "code": 400}, named=False)
    deployment.script("A", Reply(stream=[event]))
    assert (deployment.turn(CHAT, stream=True).content, deployment.trail) == (event, "A")


def test_azures_throttling_inside_a_stream_is_passed_over(deployment):
    failed = sse({"type": "response.failed", "response": {"id": "resp_no", "error": None}})
    reason = sse({"type": "error", "error": {"type": "too_many_requests", "code": "rate_limit_exceeded"}})
    deployment.script("A", Reply(stream=[events(RESPONSES)[0], failed, 0.05, reason]))
    assert (b"resp_no" in deployment.turn(RESPONSES, stream=True).content, deployment.trail) == (False, "AB")


@pytest.mark.parametrize("reply", [Reply(after=NEVER), Reply(stream=[events(CHAT)[0], NEVER])])
def test_a_request_that_its_client_twice_gave_up_on_goes_elsewhere(deployment, reply):
    body = deployment.request(CHAT, conversation(CHAT, stream=True)).content
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: a\r\napi-key: {KEY}\r\nContent-Length: {len(body)}\r\n\r\n"
    deployment.script("A", reply, reply)
    for number in range(2):
        with socket.create_connection(("127.0.0.1", deployment.gateway.port)) as connection:
            connection.sendall(head.encode() + body)
            wait_for(lambda number=number: len(deployment.visits) > number)
            time.sleep(0.6)
        wait_for(lambda: deployment.visits[-1].was_hung_up_on)
    strangers(deployment, 1)
    assert (deployment.send(CHAT, body).headers["X-Warmgate-Route"], deployment.trail) == ("failover", "AAAB")


def test_a_request_whose_stream_twice_broke_goes_elsewhere(deployment):
    deployment.script("A", *[Reply(stream=events(CHAT)[:2], drop=True)] * 2)
    for _ in range(3):
        deployment.gateway.row_of(deployment.turn(CHAT, stream=True))
    assert deployment.trail == "AAB"


@pytest.mark.deployment(maxRetryAttempts=1)
@pytest.mark.parametrize("reply", [Reply(503), refusal(402)])
def test_with_one_attempt_the_clients_third_try_goes_elsewhere(deployment, reply):
    deployment.script("A", *[reply] * 9)
    for _ in range(3):
        deployment.gateway.row_of(answer := deployment.turn(CHAT))
    assert (answer.status_code, deployment.trail) == (200, "AAB")


@pytest.mark.deployment(maxRetryAttempts=2, cachePolicy="cache-priority")
def test_cache_priority_does_not_hold_a_conversation_on_a_broken_upstream_for_good(deployment):
    deployment.script("A", Reply(), *[Reply(503)] * 9)
    for number in (1, 2, 2, 2):
        deployment.gateway.row_of(answer := deployment.turn(CHAT, number))
    assert (answer.status_code, deployment.trail) == (200, "AAAAAB")


@pytest.mark.deployment(timeouts={"firstOutput": 1.5})
@pytest.mark.parametrize("reply", [Reply(after=NEVER), Reply(stream=[events(MESSAGES)[0], NEVER])])
def test_first_output_fails_over_by_itself(deployment, reply):
    deployment.script("A", reply)
    answer = deployment.turn(MESSAGES, stream=True)
    assert (answer.content.count(b"event: message_start"), b"message_stop" in answer.content, deployment.trail) == (
        1,
        True,
        "AB",
    )


@pytest.mark.parametrize("content_type", ["application/json", "text/plain"])
def test_a_stream_is_known_by_its_content(deployment, content_type):
    stream = b"\n" + b"".join(events(CHAT, usage(CHAT, 777)))
    deployment.script("A", Reply(headers={"Content-Type": content_type}, stream=[stream[:3], 0.05, stream[3:]]))
    answer = deployment.turn(CHAT, stream=True, stream_options={"include_usage": True})
    assert (answer.content, deployment.gateway.row_of(answer)["input_tokens"]) == (stream, 777)
    assert (answer.headers["Content-Type"], answer.headers["X-Accel-Buffering"]) == ("text/event-stream", "no")


def test_json_that_claims_to_be_a_stream_is_charged(deployment):
    deployment.script("A", Reply(stream=[json.dumps(whole(CHAT, usage(CHAT, 777))).encode()]))
    assert deployment.gateway.row_of(deployment.turn(CHAT))["input_tokens"] == 777


def test_a_silent_stream_gets_a_comment_line(deployment):
    sent, go_on = events(MESSAGES), threading.Event()
    deployment.script("A", Reply(stream=[*sent[:3], go_on, *sent[3:]]))
    received = b""
    with deployment.open_stream(MESSAGES) as answer:
        for chunk in answer.iter_raw():
            received += chunk
            if chunk.startswith(b":"):
                go_on.set()
    assert received == b"".join([*sent[:3], b": keep-alive\n\n", *sent[3:]])


@pytest.mark.deployment(defaultHeaders={"anthropic-beta": "ours,both", "X-Amzn-Bedrock-GuardrailIdentifier": "strict"})
def test_what_a_browser_an_edge_or_a_sign_in_proxy_adds_stays_here(deployment):
    names = (
        "Origin Referer Sec-Fetch-Mode Forwarded X-Forwarded-For X_Forwarded_Email X-Real-IP CF-Connecting-IP CDN-Loop"
    )
    names += " X-Amzn-Oidc-Data X-Goog-IAP-JWT-Assertion X-MS-Client-Principal X-Auth-Request-User Remote-User"
    names += " x-ms-spillover-deployment X-Vertex-AI-LLM-Request-Type X-Amzn-Bedrock-GuardrailIdentifier X-Team"
    deployment.turn(MESSAGES, headers=dict.fromkeys(names.split(), "client") | {"anthropic-beta": "both, theirs"})
    headers = deployment.visits[0].headers
    assert [name for name, value in headers.items() if "client" in value] == ["x-team"]
    assert (headers["anthropic-beta"], headers["x-amzn-bedrock-guardrailidentifier"]) == ("ours,both,theirs", "strict")


@pytest.mark.deployment(upstreams={"A": {"key": "a/secret+with=signs"}})
def test_a_secret_is_masked_however_an_error_spells_it(deployment):
    body = rb'{"error": {"message": "a\/secret+with=signs or a%2Fsecret%2Bwith%3Dsigns"}}'
    deployment.script("A", Reply(400, {"X-Debug": "a/secret+with=signs"}, body))
    answer = deployment.turn(CHAT)
    assert (answer.json()["error"]["message"], answer.headers["X-Debug"]) == ("[key] or [key]", "[key]")
