"""The link to Redis, against a server whose connections behave as a test says."""

import asyncio
import contextlib

import redis

from cachecore.store import link
from cachecore.store.link import RedisLink, RedisState, ServerConnection
from tests.proxy.test_upstream_client import on_a_loop


@contextlib.asynccontextmanager
async def linked(url):
    made = RedisLink(url)
    running = asyncio.create_task(made.run())
    await made.first_tried.wait()
    try:
        yield made
    finally:
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)


@on_a_loop
async def test_each_caller_gets_its_own_replies_whoever_else_leaves(redis_server):
    async with linked(redis_server.url) as made:
        calls = [asyncio.create_task(made.read(("ECHO", number))) for number in range(30)]
        await asyncio.sleep(0)
        for call in calls[::3]:
            call.cancel()
        replies = await asyncio.gather(*(call for at, call in enumerate(calls) if at % 3))
        assert replies == [b"%d" % number for number in range(30) if number % 3]


@on_a_loop
async def test_a_connection_that_fails_to_close_troubles_no_request(redis_server, monkeypatch):
    close = ServerConnection.close

    async def close_badly(connection):
        """redis-py does so after a second, if a cluster's node no longer answers over TLS."""
        await close(connection)
        raise redis.TimeoutError("Timed out closing connection")

    monkeypatch.setattr(link, "RECONNECT_SECONDS", 0.01)
    monkeypatch.setattr(ServerConnection, "close", close_badly)
    async with linked(redis_server.url) as made:
        await made.read(("QUIT",))
        assert (await made.read(("PING",)), made.state) == (None, RedisState.DOWN)
        while await made.read(("PING",)) is None:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        assert made.state is RedisState.UP
