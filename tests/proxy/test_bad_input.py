import gzip
import json
import socket

import pytest

from gateway.providers.compression import zstd
from models_config.interfaces import Interface
from tests.harness.gateway import KEY
from tests.harness.samples import CHAT, MESSAGES, RESPONSES, conversation

OVER_LIMIT = (128 << 20) + 1


def raw_exchange(gateway, data):
    """The first bytes of the answer, or none if the gateway just closes."""
    with socket.create_connection(("127.0.0.1", gateway.port), timeout=30) as connection:
        connection.sendall(data)
        return connection.recv(4096)


def head(key, length):
    return f"POST /v1/messages HTTP/1.1\r\nHost: a\r\nx-api-key: {key}\r\nContent-Length: {length}\r\n\r\n".encode()


@pytest.mark.parametrize("interface", Interface.conversational())
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not valid JSON"),
        (b'{"confidential": ', "not valid JSON"),
        (b'{"a": NaN}', "NaN"),
        (b'{"a": "\xff"}', "UTF-8"),
        (b"\xef\xbb\xbf{}", "byte-order mark"),
        (b'["confidential"]', "JSON object"),
        (b'{"model": ["confidential"]}', "'model'"),
        pytest.param(b'{"a":' + b"[" * 256 + b"]" * 256 + b"}", "256 levels", id="deep"),
        pytest.param(b'{"a":"\\ud800","b":' + b"[" * 99_999, "256 levels", id="very deep"),
    ],
)
def test_a_malformed_body_gets_a_400_that_names_the_cause(gateway, interface, body, cause):
    answer = gateway.http.post(interface.route, content=body)
    assert (answer.status_code, "confidential" in answer.text) == (400, False)
    assert cause in answer.json()["error"]["message"]


@pytest.mark.parametrize("interface", Interface.conversational())
@pytest.mark.parametrize("odd", [7, "text", [None, 7, [[]], {"content": 7, "type": [], "source": 1}], {"content": {}}])
def test_a_strange_but_valid_body_is_the_upstreams_to_judge(deployment, interface, odd):
    fields = [
        "tools",
        "system",
        "messages",
        "input",
        "instructions",
        "cache_control",
        "stream_options",
        "prompt_cache_key",
    ]
    assert deployment.send(interface, dict.fromkeys(fields, odd) | {"stream": True}).status_code == 200


def test_the_deepest_allowed_body_passes(deployment):
    part = "end"
    for _ in range(254):
        part = {"content": part}
    assert deployment.send(CHAT, {"messages": [part]}).status_code == 200


@pytest.mark.parametrize(("coding", "pack"), [("gzip", gzip.compress), ("ZSTD", zstd.compress)])
def test_a_compressed_body_is_decoded_within_the_limit(deployment, coding, pack):
    body, headers = (
        json.dumps({"model": deployment.name, "input": "x" * 1_000_000}).encode(),
        {"Content-Encoding": coding},
    )
    bodies = [pack(body[:9]) + pack(body[9:]), pack(body)[:-4], b"plain", pack(b" " * (1 << 20)) * 129]
    assert [deployment.send(RESPONSES, each, headers).status_code for each in bodies] == [200, 400, 400, 413]
    assert [(visit.body == body, visit.headers.get("content-encoding")) for visit in deployment.visits] == [
        (True, None)
    ]


def test_an_unknown_coding_gets_a_415(deployment):
    answer = deployment.turn(CHAT, headers={"Content-Encoding": "br"})
    assert (answer.status_code, "'br'" in answer.text) == (415, True)


@pytest.mark.parametrize(("key", "length", "status"), [("guess", 100, b"401"), (KEY, OVER_LIMIT, b"413")])
def test_a_refusal_does_not_wait_for_the_body(gateway, key, length, status):
    assert raw_exchange(gateway, head(key, length)).split()[1] == status


def test_a_chunked_body_is_limited_too(gateway):
    assert gateway.http.post(MESSAGES.route, content=(b" " * (1 << 20) for _ in range(129))).status_code == 413


def test_a_form_for_the_admin_is_limited_before_django_reads_it(gateway):
    request = f"POST /admin/login/ HTTP/1.1\r\nHost: localhost\r\nContent-Length: {OVER_LIMIT}\r\n\r\n"
    assert raw_exchange(gateway, request.encode()).split()[1] == b"413"


def test_a_heavy_body_is_keyed_like_a_light_one(deployment):
    deployment.turn(MESSAGES, 2, force="B")
    assert deployment.turn(MESSAGES, 20_000).status_code == 200
    assert deployment.trail == "BB"


def test_too_many_positions_get_a_413(deployment):
    answer = deployment.send(RESPONSES, {"input": [0] * 200_001})
    assert (answer.status_code, "200,000 positions" in answer.text) == (413, True)


def test_a_client_that_stops_sending_is_dropped(own_gateway):
    deployment = own_gateway(WARMGATE_CLIENT_TIMEOUT_SECONDS=0.3)
    assert raw_exchange(deployment.gateway, head(KEY, 100) + b"{").split()[1] == b"408"
    assert raw_exchange(deployment.gateway, b"POST /v1/messages HTTP/1.1\r\nHo") == b""
    assert deployment.send(CHAT, conversation(CHAT)).status_code == 200


def test_a_key_in_the_wrong_field_is_not_quoted(deployment):
    for answer in (deployment.send(CHAT, {"model": KEY}), deployment.turn(CHAT, force=KEY)):
        assert "'[key]'" in answer.text
        assert "'[key]'" in deployment.gateway.row_of(answer)["error"]


def test_a_request_about_the_whole_server_gets_a_404(gateway):
    assert raw_exchange(gateway, b"OPTIONS * HTTP/1.1\r\nHost: a\r\n\r\n").startswith(b"HTTP/1.1 404")
