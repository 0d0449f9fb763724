"""The Redis that `serve` runs when it is given none.

A keeper process, `python private_redis.py FOLDER PROGRAM`, runs it until its standard input closes, which happens
however the parent ends. With an empty program it serves fakeredis.
"""

import contextlib
import itertools
import select
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from django.core.exceptions import ImproperlyConfigured

SOCKET_NAME = "redis.sock"
MAX_MEMORY = "512mb"
MAX_FAKE_BYTES = 128 << 20
FAKE_KEY_BYTES = 500  # fakeredis needs about this much for a key, besides its value.
SWEEP_SECONDS = 2
START_SECONDS = 30
RESTART_SECONDS = 0.2


def parent_lives(seconds: float) -> bool:
    """Waits that long for its end."""
    return not select.select([sys.stdin], [], [], seconds)[0]


def keep_program(folder: Path, program: str) -> None:
    place = ["--port", "0", "--unixsocket", str(folder / SOCKET_NAME), "--unixsocketperm", "700", "--dir", str(folder)]
    memory = ["--save", "", "--maxmemory", MAX_MEMORY, "--maxmemory-policy", "allkeys-lru"]
    while parent_lives(0):
        with subprocess.Popen([program, *place, *memory], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as redis:
            while parent_lives(RESTART_SECONDS) and redis.poll() is None:
                pass
            redis.kill()


def keep_fake(folder: Path) -> None:
    from fakeredis import TcpFakeServer

    numbers = itertools.count()

    class PrivateServer(TcpFakeServer):
        address_family = socket.AF_UNIX  # Any local user could reach a TCP port.

        def get_request(self) -> tuple[socket.socket, Any]:
            return self.socket.accept()[0], ("local", next(numbers))  # It tells its clients apart by address.

    server = PrivateServer(str(folder / SOCKET_NAME))  # type: ignore[arg-type]
    threading.Thread(target=server.serve_forever, args=[RESTART_SECONDS], daemon=True).start()
    while parent_lives(SWEEP_SECONDS):
        sweep(server.fake_server, MAX_FAKE_BYTES)
    server.shutdown()


def sweep(server: Any, max_bytes: int) -> None:
    """fakeredis frees an expired key only when it is asked for, and has no memory limit. The oldest keys go first."""
    with server.lock:
        server.remove_expired_keys()
        database = server.dbs[0]
        items = database._dict.copy()  # Reading each key through the public mapping would hold the lock for too long.
    sizes = [FAKE_KEY_BYTES + sys.getsizeof(item.value) for item in items.values()]
    excess = sum(sizes) - max_bytes
    for key, size in zip(items, sizes, strict=True):
        if excess <= 0:
            break
        with server.lock:
            database.pop(key, None)
        excess -= size


@contextlib.contextmanager
def private_redis() -> Iterator[str]:
    """Yields its URL: a socket in a folder that only this user can enter."""
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    if not program:
        print("No redis-server or valkey-server on PATH: using fakeredis, a slower Redis in pure Python.", flush=True)
    # The data folder's path may be too long for a socket.
    folder = Path(tempfile.mkdtemp(prefix="warmgate-"))
    path = folder / SOCKET_NAME
    command = [sys.executable, "-P", __file__, str(folder), program or ""]
    # It gets a session of its own, so that Ctrl-C leaves it to the requests that are still draining.
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as keeper:
        until = time.monotonic() + START_SECONDS
        while not path.exists():
            if keeper.poll() is not None or time.monotonic() > until:
                raise ImproperlyConfigured(f"{program or 'fakeredis'} did not start. Set REDIS_URL to use another.")
            time.sleep(0.01)
        yield f"unix://{path}"


if __name__ == "__main__":
    folder, program = Path(sys.argv[1]), sys.argv[2]
    try:
        if program:
            keep_program(folder, program)
        else:
            keep_fake(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
