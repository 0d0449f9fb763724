"""`warmgate serve`. It is no management command, because it decides parts of the settings before Django reads them."""

import argparse
import contextlib
import os
import signal
import sys
from pathlib import Path

import django

from gateway.server.demo.launch import isolated_demo
from gateway.server.private_redis import private_redis

WILDCARD_HOSTS = ("0.0.0.0", "::")


def serve(arguments: list[str]) -> None:
    options = _parse(arguments)
    # uvicorn raises the signal again after it has drained. That must unwind, so that what we started is stopped.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    host = "127.0.0.1" if options.host in WILDCARD_HOSTS else options.host
    host = f"[{host}]" if ":" in host else host
    os.environ["WARMGATE_ALLOWED_HOSTS"] = f"{host},{os.environ.get('WARMGATE_ALLOWED_HOSTS', '')}"

    with contextlib.ExitStack() as running, contextlib.suppress(KeyboardInterrupt):
        demo = running.enter_context(isolated_demo()) if options.demo else None
        if not os.environ.get("REDIS_URL"):
            os.environ["REDIS_URL"] = running.enter_context(private_redis())
        django.setup()
        from django.conf import settings

        from gateway.providers.http import UpstreamClient
        from gateway.server import listening, preparation

        UpstreamClient()  # A bad CA file or proxy URL is reported here, in one line.
        listener = running.enter_context(listening.bind(options.host, options.port))
        url = f"http://{host}:{listener.getsockname()[1]}"
        preparation.prepare(options.config)
        if demo:
            demo.begin(url)
        print(f"Warmgate serves {url}" + (f", with its admin at {url}/admin/" * settings.ADMIN_ENABLED), flush=True)
        listening.run(listener, options.workers)


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("warmgate serve", description="Migrate, then serve the proxy and the admin.")
    parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    parser.add_argument("--port", type=int, default=8000, help="default: %(default)s")
    parser.add_argument("--workers", type=int, default=1, help="processes; default: %(default)s")
    parser.add_argument("--config", type=Path, metavar="FILE", help="import this file if it is new or has changed")
    parser.add_argument("--demo", action="store_true", help="use simulated upstreams and a throwaway data folder")
    options = parser.parse_args(arguments)
    if options.workers < 1:
        parser.error("--workers must be at least 1")
    if not 0 <= options.port <= 65535:
        parser.error("--port must be from 0 to 65535")
    return options
