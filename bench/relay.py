"""The least that a Python proxy can do: python -m bench.relay PORT UPSTREAM_URL. It copies bytes and reads none."""

import sys

import uvicorn
import uvloop
from aiohttp import ClientSession, TCPConnector


async def main(port, upstream):
    async def relay(scope, receive, send):
        body, more = [], True
        while more:
            message = await receive()
            body.append(message.get("body", b""))
            more = message.get("more_body")
        async with session.request(scope["method"], upstream + scope["path"], data=b"".join(body)) as response:
            body.clear()
            await send({"type": "http.response.start", "status": response.status})
            while chunk := await response.content.readany():
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})

    async with ClientSession(connector=TCPConnector(limit=0)) as session:
        config = uvicorn.Config(relay, port=int(port), lifespan="off", log_level="error", backlog=4096)
        await uvicorn.Server(config).serve()


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
