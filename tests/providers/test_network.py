"""The HTTP client: awkward answers, the outbound proxy and its exemptions, and addresses that are never called."""

import asyncio
import contextlib
import gzip
import ipaddress
import json
import socket
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import brotli
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.providers import network
from gateway.providers.compression import PIECE_BYTES, CorruptDataError, decompressor_for
from gateway.providers.credentials.token_http import TokenSession
from gateway.providers.http import HttpCall, UpstreamClient, UpstreamError
from tests.harness.processes import unused_port
from tests.harness.provider import Reply
from tests.harness.samples import CHAT, events, prose, whole

CODINGS = {
    "br": brotli.compress,
    "BR, identity": brotli.compress,
    "deflate": zlib.compress,
    "Deflate": lambda data: zlib.compress(data, wbits=-15),
    "gzip, br": lambda data: brotli.compress(gzip.compress(data)),
}


@pytest.mark.parametrize("coding", [*CODINGS, "utf-8"])
@pytest.mark.parametrize("stream", [False, True])
def test_an_answer_in_any_usual_coding_is_relayed_from_one_call(cloud, coding, stream):
    plain = b"".join(events(CHAT)) if stream else json.dumps(whole(CHAT)).encode()
    data = CODINGS.get(coding, bytes)(plain)
    cloud.script("A", Reply(headers={"Content-Encoding": coding}, **{"stream": [data]} if stream else {"body": data}))
    answer = cloud.turn(CHAT, stream=stream, stream_options={"include_usage": True})
    assert (answer.content, cloud.trail, cloud.gateway.row_of(answer)["input_tokens"]) == (plain, "A", 100)


@given(st.sampled_from(list(CODINGS)), st.binary(min_size=1), st.sampled_from([1, 30_000]), st.integers(1, 500))
def test_a_coding_is_undone_in_small_pieces_however_it_is_cut(coding, text, repeats, size):
    data = CODINGS[coding](text * repeats)
    whole_one, cut_short = (decompressor_for([(b"content-encoding", coding.encode())]) for _ in range(2))
    pieces = [piece for at in range(0, len(data), size) for piece in whole_one.feed(data[at : at + size])]
    whole_one.finish()
    assert (b"".join(pieces), max(map(len, pieces)) <= 4 * PIECE_BYTES) == (text * repeats, True)
    list(cut_short.feed(data[:-1]))
    with pytest.raises(CorruptDataError):
        cut_short.finish()


@pytest.mark.parametrize(
    "headers", [{"X-Trace": "t" * 9000}, {"X-Trace": "t" * 60_000}, {f"X-{n}": "t" for n in range(300)}], ids=len
)
def test_an_answer_with_large_or_many_headers_is_relayed_from_one_call(cloud, headers):
    cloud.script("A", Reply(headers=headers))
    answer = cloud.turn(CHAT)
    assert (answer.status_code, cloud.trail, {name: answer.headers[name] for name in headers}) == (200, "A", headers)


def status_of(url):
    async def call():
        async with contextlib.AsyncExitStack() as stack:
            client = UpstreamClient()
            stack.push_async_callback(client.close)
            response = await client.send(HttpCall("GET", url, []), 5)
            response.close()
            return response.status

    with ThreadPoolExecutor(1) as thread:  # Playwright may have a loop running in this one.
        return thread.submit(asyncio.run, call()).result()


@contextlib.contextmanager
def one_answer(data):
    """A server that sends these bytes once. Yields its port, and a list that gets the request."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        requests = []

        def answer():
            with server.accept()[0] as connection:
                requests.append(connection.recv(65536))
                connection.sendall(data)

        threading.Thread(target=answer, daemon=True).start()
        yield server.getsockname()[1], requests


def test_a_reason_phrase_need_not_be_utf_8():
    with one_answer(b"HTTP/1.1 200 Tr\xe8s bien\r\nContent-Length: 0\r\n\r\n") as (port, _):
        assert status_of(f"http://127.0.0.1:{port}/") == 200


def test_no_proxy_exempts_a_host(provider, settings):
    settings.UPSTREAM_PROXY, settings.NO_PROXY = f"http://127.0.0.1:{unused_port()}", "localhost"
    url = f"{provider.url}/exempt/A/v1/models"
    assert status_of(url.replace("127.0.0.1", "localhost")) == 200
    with pytest.raises(UpstreamError, match="outbound proxy"):
        status_of(url)


def test_a_token_is_fetched_through_the_proxy(settings):
    with one_answer(b"HTTP/1.1 403 No\r\n\r\n") as (port, requests), TokenSession() as session:
        settings.UPSTREAM_PROXY, settings.NO_PROXY = f"http://127.0.0.1:{port}", ""
        with pytest.raises(OSError, match="403"):
            session.post(f"https://localhost:{unused_port()}/token")
    assert requests[0].startswith(b"CONNECT localhost:")


@pytest.mark.parametrize(
    ("no_proxy", "exempt", "proxied"),
    [
        ("other.example, Corp.Example", "https://gpu.CORP.example/v1", "https://notcorp.example"),
        (".corp.example,", "https://corp.example", "https://corp.example.net"),
        ("*.corp.example", "https://a.b.corp.example", "https://example"),
        ("gpu:8000 gpu:443", "https://gpu", "http://gpu:8001"),
        ("10.0.0.0/8", "http://10.1.2.3:8000", "http://11.1.2.3"),
        ("::1,[fd00::5]:8000", "http://[fd00::5]:8000", "http://[fd00::6]:8000"),
    ],
)
def test_the_forms_of_no_proxy(no_proxy, exempt, proxied):
    assert [network.is_exempt(url, no_proxy) for url in (exempt, proxied)] == [True, False]
    assert [network.is_exempt(proxied, each) for each in ("*", "")] == [True, False]


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"])
def test_a_metadata_address_is_not_called_under_any_name(provider, monkeypatch, host):
    """The mock's own address stands in for one."""
    monkeypatch.setattr(network, "METADATA_ADDRESSES", set(map(ipaddress.ip_address, ("127.0.0.1", "::1"))))
    with pytest.raises(UpstreamError, match="metadata address"):
        status_of(f"{provider.url}/metadata/A/token".replace("127.0.0.1", host))
    assert provider.visits["metadata"] == []


@pytest.mark.deployment(upstreams={"A": {"overrideName": "first"}, "B": {"tier": 1, "overrideName": "second"}})
def test_a_large_body_arrives_whole_and_with_its_length_in_every_attempt(cloud):
    body = b'{"before": "%s", "model": "%%s", "after": "%s"}' % (
        prose(400_000).encode(),
        prose(500_000, "tide").encode(),
    )
    cloud.script("A", Reply(503))
    cloud.send(CHAT, body % cloud.name.encode()).raise_for_status()
    for visit, name in zip(cloud.visits, (b"first", b"second"), strict=True):
        assert (visit.json() == json.loads(body % name), int(visit.headers["content-length"])) == (
            True,
            len(visit.body),
        )
        assert "transfer-encoding" not in visit.headers
