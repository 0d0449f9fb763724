"""The HTTP client alone, against servers that send exactly the bytes that a test gives them."""

import asyncio
import contextlib
import functools
import gc
import gzip
import itertools
import socket
import ssl
import struct
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme
import uvloop

from cachecore.routing.verdicts import Fault
from gateway.providers import http
from gateway.providers.http import HttpCall, UpstreamClient, UpstreamError

EVENT = b"data: last words\n\n"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n"
CLOSE = object()


def whole(body, headers=b""):
    return b"HTTP/1.1 200 OK\r\n%bContent-Length: %d\r\n\r\n%b" % (headers, len(body), body)


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def on_a_loop(test):
    @functools.wraps(test)
    def run(**fixtures):
        with ThreadPoolExecutor(1) as thread:  # Playwright may have a loop running in this one.
            thread.submit(uvloop.run, asyncio.wait_for(test(**fixtures), 60)).result()

    return run


class Server:
    """Each request gets the next reply: a list of bytes to send, events to wait for, and CLOSE."""

    def __init__(self, replies, client):
        self.replies, self.client = list(replies), client
        self.heads, self.connections, self.closed = [], 0, asyncio.Event()

    async def serve(self, reader, writer):
        self.connections, self.writer = self.connections + 1, writer
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                self.heads.append(await reader.readuntil(b"\r\n\r\n"))
                for step in self.replies.pop(0):
                    if step is CLOSE:
                        return
                    if isinstance(step, asyncio.Event):
                        await step.wait()
                    else:
                        writer.write(step)
                        await writer.drain()
        self.closed.set()

    async def send(self, body=b"", headers=()):
        return await self.client.send(HttpCall("POST", f"{self.url}/v1/messages?a=%2F", list(headers), body), 5)

    async def answer(self):
        response, body = await self.send(), b""
        with contextlib.closing(response):
            while part := await response.read():
                body += part
        return response.status, body


@contextlib.asynccontextmanager
async def serving(*replies, tls=None):
    server = Server(replies, UpstreamClient())
    listener = await asyncio.start_server(server.serve, "127.0.0.1", 0, ssl=tls)
    server.port = listener.sockets[0].getsockname()[1]
    server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.port}"
    try:
        yield server
    finally:
        await server.client.close()
        listener.close()


@pytest.mark.parametrize(
    "reply",
    [
        [whole(EVENT)],
        [bytes([each]) for each in whole(EVENT)],
        [
            b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 199 Unknown\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </>\r\n\r\n",
            whole(EVENT),
        ],
        [CHUNKED, b"\r\n", chunk(EVENT[:3]) + chunk(EVENT[3:]), b"0\r\nX-Trailer: 1\r\n\r\n"],
        [CHUNKED + b"\r\n12 \r\n" + EVENT + b"\r\n0\r\n\r\n"],
        [b"HTTP/1.0 200 OK\r\n\r\n", EVENT, CLOSE],
        [b"HTTP/1.1 200 OK\nContent-Length: 18\n\n" + EVENT],
        [whole(EVENT, b"Connection: close\r\n") + b"left over"],
        [whole(EVENT) + whole(b"nobody asked for this")],
    ],
    ids=["plain", "bytewise", "interim", "trailer", "padded", "until-close", "bare-lf", "left-over", "two-answers"],
)
@on_a_loop
async def test_an_answer_is_read_however_it_is_framed_and_never_reaches_the_next_call(reply):
    async with serving(reply, [whole(b"next")]) as server:
        assert [await server.answer(), await server.answer()] == [(200, EVENT), (200, b"next")]


@on_a_loop
async def test_a_request_has_only_the_given_headers_and_its_host_and_length():
    async with serving([whole(b"")]) as server:
        await server.send(headers=[(b"x-name", "café".encode())])
        head = f"POST /v1/messages?a=%2F HTTP/1.1\r\nHost: 127.0.0.1:{server.port}\r\nx-name: café\r\ncontent-length: 0"
        assert server.heads == [head.encode() + b"\r\n\r\n"]


@pytest.mark.parametrize("value", [b"a\r\nx-other: b", b"a\nb", b"a\rb"])
@on_a_loop
async def test_a_header_with_a_line_break_is_never_sent(value):
    async with serving() as server:
        with pytest.raises(UpstreamError) as refusal:
            await server.send(headers=[(b"x-name", value)])
        assert (refusal.value.failure.was_sent, server.connections) == (False, 0)


@on_a_loop
async def test_a_connection_is_used_again_only_after_a_whole_answer():
    async with serving([whole(b"1")], [CHUNKED + b"\r\n" + chunk(b"2")], [whole(b"3")]) as server:
        await server.answer()
        (await server.send()).close()
        assert server.connections == 1
        assert (await server.answer(), server.connections) == ((200, b"3"), 2)


@on_a_loop
async def test_an_idle_connection_is_closed(monkeypatch):
    monkeypatch.setattr(http, "KEEP_ALIVE_SECONDS", 0.05)
    async with serving([whole(b"1")], [whole(b"2")]) as server:
        await server.answer()
        await server.closed.wait()
        assert (await server.answer(), server.connections) == ((200, b"2"), 2)


@on_a_loop
async def test_a_cancelled_call_closes_its_connection():
    async with serving([]) as server:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(server.send(), 0.2)
        await server.closed.wait()


@pytest.mark.parametrize(
    ("replies", "fault"),
    [
        ([[CLOSE]], Fault.DROPPED),
        ([[whole(b""), CLOSE], [CLOSE]], Fault.DROPPED),
        ([[whole(b"")], [CLOSE]], Fault.STALE),
        ([[whole(b"")], [b"SSH-2.0\r\n"]], Fault.DROPPED),
        ([[b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n"]], Fault.DROPPED),
        ([[b"HTTP/1.1 099 Low\r\nContent-Length: 1\r\n\r\n1"]], Fault.DROPPED),
        ([[b"HTTP/1.1 200 OK\r\n", *[b"X-More: %b\r\n" % (b"x" * 9000)] * 200]], Fault.DROPPED),
    ],
    ids=["closed", "closed-in-time", "stale", "not-http", "upgraded", "low-status", "endless-headers"],
)
@on_a_loop
async def test_only_a_reused_connection_that_closes_is_stale(replies, fault):
    async with serving(*replies) as server:
        for _ in replies[1:]:
            await server.answer()
            await asyncio.sleep(0.05)
        with pytest.raises(UpstreamError) as error:
            await server.send()
        assert error.value.failure.fault is fault


@pytest.mark.parametrize(
    "sent",
    [
        CHUNKED + b"\r\n" + chunk(EVENT),
        CHUNKED + b"\r\n" + chunk(EVENT) + b"no size\r\n",
        CHUNKED + b"Content-Encoding: gzip\r\n\r\n" + chunk(gzip.compress(EVENT, mtime=0)),
        whole(EVENT + b"more")[:-4],
    ],
    ids=["chunked", "corrupt", "gzip", "short"],
)
@on_a_loop
async def test_what_came_before_a_break_is_read_however_late(sent):
    async with serving([sent, CLOSE]) as server:
        response = await server.send()
        await asyncio.sleep(0.05)
        assert await response.read() == EVENT
        with pytest.raises(UpstreamError, match="broke off"):
            await response.read()


@on_a_loop
async def test_an_early_refusal_of_a_large_body_is_heard():
    async with serving([b"HTTP/1.1 413 Large\r\nContent-Length: 0\r\n\r\n", asyncio.Event()], [whole(b"2")]) as server:
        assert (await server.send(b"x" * (40 << 20))).status == 413
        assert await server.answer() == (200, b"2")


@pytest.mark.parametrize("is_tls", [False, True])
@on_a_loop
async def test_an_answer_that_nobody_reads_stays_with_its_sender(is_tls, tls):
    async with serving([whole(b"x" * (40 << 20)), CLOSE], tls=tls if is_tls else None) as server:
        response = await server.send()
        await asyncio.sleep(0.2)
        sizes = []
        while part := await response.read():
            sizes.append(len(part))
        assert (sum(sizes), max(sizes) < 1 << 20) == (40 << 20, True)


@pytest.mark.parametrize("refused", [(), (0,), (1,), (2,), (0, 1, 2)])
@on_a_loop
async def test_passing_on_gives_each_part_once_and_stops_at_each_that_is_refused(refused):
    taken, stops, gates = [], [], [asyncio.Event() for _ in range(3)]
    steps = itertools.chain.from_iterable((chunk(b"%d" % n), gate) for n, gate in enumerate(gates))

    def take(part):
        taken.append(int(part))
        gates[int(part)].set()
        return int(part) not in refused

    async with serving([CHUNKED + b"\r\n", *steps, b"0\r\n\r\n"]) as server:
        response = await server.send()
        while await response.pass_to(take):
            stops.append(taken[-1])
        assert (taken, stops) == ([0, 1, 2], list(refused))


@pytest.fixture
def tls(settings, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    settings.UPSTREAM_CA_FILE = str(tmp_path / "ca.pem")
    return context


@pytest.mark.parametrize("is_tls", [False, True])
@on_a_loop
async def test_a_slow_reader_gets_all_that_was_sent_before_the_upstream_closed(is_tls, tls):
    first, rest, is_full = b"x" * (http.MAX_UNREAD_BYTES + 1), b"y" * 20_000, asyncio.Event()
    reply = [whole(first + rest).removesuffix(rest), is_full, rest]
    async with serving(reply, tls=tls if is_tls else None) as server:
        response, body = await server.send(), b""
        await asyncio.sleep(0.1)
        is_full.set()
        await asyncio.sleep(0.1)
        server.writer.transport.abort()  # Most servers do not wait for the other side to end TLS.
        await asyncio.sleep(0.1)
        while part := await response.read():
            body += part
        assert body == first + rest


@pytest.mark.parametrize("is_tls", [False, True])
@pytest.mark.parametrize("turns", range(4))
@on_a_loop
async def test_an_idle_connection_may_be_reset_at_any_moment(turns, is_tls, tls):
    async with serving([whole(b"1")], [whole(b"2")], tls=tls if is_tls else None) as server:
        await server.answer()
        server.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        server.writer.transport.abort()
        for _ in range(turns):
            await asyncio.sleep(0)
        try:
            outcome = await server.answer()
        except UpstreamError as error:
            outcome = error.failure.fault
        assert outcome in ((200, b"2"), Fault.STALE)


@pytest.mark.parametrize("reply", [[CLOSE], [whole(b"")], [b"SSH-2.0\r\n"]], ids=["closed", "answered", "not-http"])
@on_a_loop
async def test_a_body_is_freed_without_the_garbage_collector(reply):
    body = bytes(1000)
    holders = sys.getrefcount(body)
    async with serving(reply) as server:
        gc.disable()
        try:
            with contextlib.suppress(UpstreamError):
                await server.send(body)
            await asyncio.sleep(0)
            assert sys.getrefcount(body) == holders
        finally:
            gc.enable()


@pytest.mark.parametrize(
    "head", [b"204 No Content", b"304 Same\r\nContent-Length: 7", b"204 \r\nX-Empty:\r\nX-Next: 1"]
)
@on_a_loop
async def test_a_status_that_has_no_body_ends_with_its_head(head):
    async with serving([b"HTTP/1.1 %b\r\n\r\n" % head], [whole(b"next")]) as server:
        assert [await server.answer(), await server.answer()] == [(int(head[:3]), b""), (200, b"next")]
        assert server.connections == 1


@pytest.mark.parametrize(
    ("url", "host"), [("http://bücher.example", b"xn--bcher-kva.example"), ("http://[::1]:81", b"[::1]:81")]
)
@on_a_loop
async def test_a_proxy_is_told_the_whole_address_of_a_plain_call(url, host, settings):
    async with serving([whole(b"1")]) as proxy:
        settings.UPSTREAM_PROXY, settings.NO_PROXY = proxy.url, ""
        proxy.client, proxy.url = UpstreamClient(), url
        assert await proxy.answer() == (200, b"1")
        assert proxy.heads[0].startswith(b"POST http://%b/v1/messages?a=%%2F HTTP/1.1\r\nHost: %b\r\n" % (host, host))


@pytest.mark.parametrize("turns", range(0, 30, 3))
@on_a_loop
async def test_a_call_that_is_cancelled_at_any_turn_of_the_loop_leaves_no_socket(turns, tls):
    async with serving([CHUNKED + b"\r\n"], tls=tls) as server:
        call = asyncio.create_task(server.answer())
        for _ in range(turns):
            await asyncio.sleep(0)
        call.cancel()
        await asyncio.wait([call])
        await asyncio.sleep(0.02)
        if server.connections:
            await server.closed.wait()
        assert call.cancelled()


@pytest.mark.parametrize("scheme", ["", "http", "https"], ids=["direct", "proxy", "tls-proxy"])
@on_a_loop
async def test_tls_carries_several_calls_also_through_a_proxys_tunnel(scheme, settings, tls):
    tunnels, is_proxied = [], bool(scheme)

    async def copy(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while data := await reader.read(65536):
                writer.write(data)

    async def tunnel(reader, writer):
        tunnels.append((await reader.readuntil(b"\r\n\r\n")).lower())
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", server.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    with contextlib.closing(
        await asyncio.start_server(tunnel, "127.0.0.1", 0, ssl=tls if scheme == "https" else None)
    ) as proxy:
        settings.NO_PROXY = ""
        settings.UPSTREAM_PROXY = f"{scheme}://ann:pw@127.0.0.1:{proxy.sockets[0].getsockname()[1]}" * is_proxied
        large = b"x" * (3 << 20)
        async with serving([whole(large)], [b"HTTP/1.1 200 OK\r\n\r\n2", CLOSE], tls=tls) as server:
            assert [await server.answer(), await server.answer()] == [(200, large), (200, b"2")]
    assert (server.connections, b"proxy-authorization" in b"".join(server.heads).lower()) == (1, False)
    assert [b"proxy-authorization: basic yw5uonb3" in each for each in tunnels] == [True] * is_proxied
