"""Runs uvicorn, in this process or in several."""

import contextlib
import os
import resource
import socket
import tempfile

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from uvicorn import Config, Server
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from gateway.server.protocol import GuardedProtocol

BACKLOG = 4096
KEEP_ALIVE_SECONDS = 75  # Clients and load balancers keep theirs for less, so they are the ones to close.
MAX_OPEN_FILES = 1 << 20
WORKER_PING_SECONDS = 60
SHARED_MEMORY = "/dev/shm"


def bind(host: str, port: int) -> socket.socket:
    """Takes the port without listening yet, so that a clash is reported before anything is changed."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        raise ImproperlyConfigured(f"cannot listen on {host} port {port}: {error.strerror}.") from None
    return listener


def run(listener: socket.socket, workers: int) -> None:
    _allow_many_streams()
    config = Config(
        "gateway.asgi:application",
        loop="uvloop",
        http=GuardedProtocol,
        ws="none",
        lifespan="on",
        workers=workers,
        backlog=BACKLOG,
        log_config=None,
        access_log=False,
        server_header=False,
        forwarded_allow_ips=settings.TRUSTED_PROXIES,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_lame_duck=settings.DRAIN_SECONDS,
        timeout_graceful_shutdown=settings.GRACE_SECONDS,
        timeout_worker_healthcheck=WORKER_PING_SECONDS,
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


def _allow_many_streams() -> None:
    """A stream takes two sockets, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, MAX_OPEN_FILES)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
