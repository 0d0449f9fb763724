"""The ASGI application: Django's own handler for pages, and the lean one for everything else."""

import asyncio
import gc
import logging
import multiprocessing
import os
import signal
from importlib import import_module
from types import FrameType
from typing import Any

from django.core.asgi import get_asgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "gateway.settings")
_pages: Any = get_asgi_application()

from django.conf import settings  # noqa: E402

from gateway import logs  # noqa: E402
from gateway.proxy.client import Client, Receive, Scope, Send  # noqa: E402
from gateway.proxy.handler import send_response  # noqa: E402
from gateway.server.worker import Worker  # noqa: E402
from gateway.site import errors  # noqa: E402

PAGE_ROOTS = frozenset({"admin", "manage", "static", "docs", "openapi.json"})


async def application(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "lifespan":
        await _live(scope, receive, send)
    elif scope["path"] == "/" or scope["path"][1:].partition("/")[0] in PAGE_ROOTS:
        await _serve_page(scope, receive, send)
    else:
        await scope["state"]["worker"].serve(Client(scope, receive, send))


async def _serve_page(scope: Scope, receive: Receive, send: Send) -> None:
    # Django spools any body to disk before it looks at it, or at who sent it.
    client = Client(scope, receive, send)
    length = int(client.headers.get(b"content-length", 0))
    if length > settings.DATA_UPLOAD_MAX_MEMORY_SIZE or b"transfer-encoding" in client.headers:
        await send_response(client, await asyncio.to_thread(errors.too_large, scope["path"]))
    else:
        # The first page loads the whole admin, which would stall the streams if the event loop did it.
        await asyncio.to_thread(import_module, settings.ROOT_URLCONF)
        await _pages(scope, receive, send)


async def _live(scope: Scope, receive: Receive, send: Send) -> None:
    await receive()
    logging.captureWarnings(True)  # Python would write them to standard error itself, and could block.
    async with Worker() as worker:
        scope["state"]["worker"] = worker
        _drain_on_sigterm(worker)
        _stop_with_supervisor()
        gc.freeze()  # Or every full collection would walk all of Django, and stall the streams.
        await send({"type": "lifespan.startup.complete"})
        await receive()
    logs.stdout.flush()  # A worker that ends by its signal runs no exit handlers.
    logs.stderr.flush()
    await send({"type": "lifespan.shutdown.complete"})


def _drain_on_sigterm(worker: Worker) -> None:
    """ASGI tells of a stop only when it is over, which is too late for /health."""
    servers_handler = signal.getsignal(signal.SIGTERM)

    def drain(number: int, frame: FrameType | None) -> None:
        worker.router.is_stopping = True
        if callable(servers_handler):
            servers_handler(number, frame)

    signal.signal(signal.SIGTERM, drain)


def _stop_with_supervisor() -> None:
    """uvicorn's workers would outlive a supervisor that was killed, and keep its port."""
    if supervisor := multiprocessing.parent_process():
        loop = asyncio.get_running_loop()

        def stop() -> None:
            loop.remove_reader(supervisor.sentinel)
            signal.raise_signal(signal.SIGTERM)

        loop.add_reader(supervisor.sentinel, stop)
