"""`warmgate serve`. It is no management command, because it decides parts of the settings before Django reads them."""

import argparse
import contextlib
import os
import resource
import signal
import socket
import sys
import tempfile
from pathlib import Path

from django.conf import settings
from uvicorn import Config, Server
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from gateway.cli import set_up_django
from gateway.data_dir import naming_failure
from gateway.proxy.protocol import GuardedProtocol
from gateway.server.demo.launch import isolated_demo
from gateway.server.private_redis import private_redis

WILDCARD_HOSTS = ("0.0.0.0", "::")
MAX_OPEN_FILES = 1 << 20
SHARED_MEMORY = "/dev/shm"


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
        set_up_django()
        from gateway.server.preparation import prepare

        listener = running.enter_context(_bind(options.host, options.port))
        url = f"http://{host}:{listener.getsockname()[1]}"
        prepare(options.config)
        if demo:
            demo.begin(url)
        print(f"Warmgate serves {url}" + (f", with its admin at {url}/admin/" * settings.ADMIN_ENABLED), flush=True)
        _allow_many_streams()
        _run_uvicorn(listener, options.workers)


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


def _bind(host: str, port: int) -> socket.socket:
    """Takes the port without listening yet, so that a clash is reported before anything is changed."""
    with naming_failure(f"cannot listen on {host} port {port}"):
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    return listener


def _allow_many_streams() -> None:
    """A stream takes two sockets, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, MAX_OPEN_FILES)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _run_uvicorn(listener: socket.socket, workers: int) -> None:
    config = Config(
        "gateway.asgi:application",
        loop="uvloop",
        http=GuardedProtocol,
        ws="none",
        lifespan="on",
        workers=workers,
        backlog=4096,
        log_config=None,
        access_log=False,
        server_header=False,
        forwarded_allow_ips=settings.TRUSTED_PROXIES,
        timeout_keep_alive=75,  # Clients and load balancers keep theirs for less, so they are the ones to close.
        timeout_lame_duck=settings.DRAIN_SECONDS,
        timeout_graceful_shutdown=settings.GRACE_SECONDS,
        timeout_worker_healthcheck=60,
    )
    if workers == 1:
        Server(config).run([listener])
        return
    # The counters are mapped files, and on a full disk a write to one would kill its worker.
    in_memory = SHARED_MEMORY if os.access(SHARED_MEMORY, os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix="warmgate-metrics-", dir=in_memory) as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        supervisor = _Supervisor(config, [listener])
        supervisor.run()
    if any(process.exitcode == STARTUP_FAILURE for process in supervisor.processes):
        raise SystemExit(STARTUP_FAILURE)


class _Supervisor(Multiprocess):
    def terminate_all(self) -> None:
        # While this copy is open, new clients would connect and wait for workers that no longer accept.
        for listener in self.sockets:
            listener.close()
        super().terminate_all()
