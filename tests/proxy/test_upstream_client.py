"""The HTTP client alone, for what depends on when the gateway gets round to reading."""

import asyncio
import gzip
from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway.providers.http import HttpCall, UpstreamClient, UpstreamError
from tests.harness.provider import Reply

EVENT = b"data: last words\n\n"


@pytest.mark.parametrize(
    ("headers", "sent"),
    [({}, EVENT), ({"Content-Encoding": "gzip"}, gzip.compress(EVENT, mtime=0))],
    ids=["plain", "gzip"],
)
def test_what_came_before_a_break_is_read_however_late(provider, headers, sent):
    provider.scripts["late-reader", "A"].append(Reply(headers=headers, stream=[sent], drop=True))
    url = provider.upstream("late-reader", "A")["baseUrl"] + "/v1/messages"

    async def read_late():
        client = UpstreamClient()
        response = await client.send(HttpCall("POST", url, [], b"{}"), 5)
        try:
            await asyncio.sleep(0.2)
            assert await response.read() == EVENT
            with pytest.raises(UpstreamError, match="broke off"):
                await response.read()
        finally:
            response.close()
            await client.close()

    with ThreadPoolExecutor(1) as thread:  # Playwright may have a loop running in this one.
        thread.submit(asyncio.run, read_late()).result()
