"""The Redis that `serve` runs when it is given none."""

import contextlib
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from django.core.exceptions import ImproperlyConfigured

from gateway.server import redis_keeper

START_SECONDS = 30


@contextlib.contextmanager
def private_redis() -> Iterator[str]:
    """Yields its URL: a socket in a folder that only this user can enter."""
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    if not program:
        print("No redis-server or valkey-server on PATH: using fakeredis, a slower Redis in pure Python.", flush=True)
    # Not in the data folder, whose path may be too long for a socket.
    folder = Path(tempfile.mkdtemp(prefix="warmgate-"))
    path = folder / redis_keeper.SOCKET_NAME
    command = [sys.executable, "-P", redis_keeper.__file__, str(folder), *filter(None, [program])]
    # In a session of its own, so that Ctrl-C leaves it to the requests that are still draining.
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as keeper:
        until = time.monotonic() + START_SECONDS
        while not path.exists():
            if keeper.poll() is not None or time.monotonic() > until:
                raise ImproperlyConfigured(f"{program or 'fakeredis'} did not start. Set REDIS_URL to use another.")
            time.sleep(0.01)
        yield f"unix://{path}"
