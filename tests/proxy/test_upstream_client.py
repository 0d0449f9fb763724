"""The HTTP client alone, against servers that send exactly the bytes that a test gives them."""

import asyncio
import contextlib
import functools
import gzip
import itertools
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme
import uvloop

from cachecore.routing.verdicts import Fault
from gateway.providers import transport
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
        self.connections += 1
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
        [b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </>\r\n\r\n", whole(EVENT)],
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
    monkeypatch.setattr(transport, "KEEP_ALIVE_SECONDS", 0.05)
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
        ([[b"HTTP/1.1 200 OK\r\n", *[b"X-More: %b\r\n" % (b"x" * 9000)] * 200]], Fault.DROPPED),
    ],
    ids=["closed", "closed-in-time", "stale", "not-http", "upgraded", "endless-headers"],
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


@on_a_loop
async def test_an_answer_that_nobody_reads_stays_with_its_sender():
    async with serving([whole(b"x" * (40 << 20))]) as server:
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


@pytest.mark.parametrize("is_proxied", [False, True])
@on_a_loop
async def test_tls_carries_several_calls_also_through_a_proxys_tunnel(is_proxied, settings, tmp_path):
    authority, tls, tunnels = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), []
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    async def copy(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while data := await reader.read(65536):
                writer.write(data)

    async def tunnel(reader, writer):
        tunnels.append((await reader.readuntil(b"\r\n\r\n")).lower())
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", server.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    with contextlib.closing(await asyncio.start_server(tunnel, "127.0.0.1", 0)) as proxy:
        settings.UPSTREAM_CA_FILE, settings.NO_PROXY = str(tmp_path / "ca.pem"), ""
        settings.UPSTREAM_PROXY = f"http://ann:pw@127.0.0.1:{proxy.sockets[0].getsockname()[1]}" * is_proxied
        large = b"x" * (3 << 20)
        async with serving([whole(large)], [b"HTTP/1.1 200 OK\r\n\r\n2", CLOSE], tls=tls) as server:
            assert [await server.answer(), await server.answer()] == [(200, large), (200, b"2")]
    assert (server.connections, b"proxy-authorization" in b"".join(server.heads).lower()) == (1, False)
    assert [b"proxy-authorization: basic yw5uonb3" in each for each in tunnels] == [True] * is_proxied
