"""A provider that costs little: python -m bench.provider PORT... It serves every port alike.

POST /pace with {"events": N, "pause": SECONDS} sets how it streams. With no events it answers at once, unstreamed.
"""

import asyncio
import json
import sys

import uvloop
from aiohttp import web

from tests.harness import samples

pace = {"events": 0, "pause": 0}


async def serve(request):
    body = await request.content.read()
    if request.path == "/pace":
        pace.update(json.loads(body))
    if not request.path.endswith(("/chat/completions", "/messages")):
        return web.json_response({})
    interface = samples.MESSAGES if request.path.endswith("/messages") else samples.CHAT
    counts = samples.usage(interface, total=len(body) // 4, cached=len(body) // 5)
    count, pause, body = pace["events"], pace["pause"], None
    if not count:
        return web.json_response(samples.whole(interface, counts))
    events = samples.events(interface, counts, [f"token{number} " for number in range(count)])
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for event in events:
        await response.write(event)
        if b"token" in event and b"usage" not in event:
            await asyncio.sleep(pause)
    return response


async def main(ports):
    runner = web.ServerRunner(web.Server(serve, handler_cancellation=True, access_log=None))
    await runner.setup()
    for port in ports:
        await web.TCPSite(runner, "127.0.0.1", int(port), backlog=4096).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1:]))
