"""Runs a private Redis in a folder until standard input closes, which it does however the parent ends.

Usage: python redis_keeper.py FOLDER [PROGRAM]. Without a program it serves fakeredis.
"""

import itertools
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

SOCKET_NAME = "redis.sock"
MAX_MEMORY = "512mb"
RESTART_SECONDS = 0.2


def keep_program(folder: Path, program: str, parent_gone: threading.Event) -> None:
    options = {
        "port": "0",
        "unixsocket": str(folder / SOCKET_NAME),
        "unixsocketperm": "700",
        "dir": str(folder),
        "save": "",
        "maxmemory": MAX_MEMORY,
        "maxmemory-policy": "allkeys-lru",
    }
    command = [program, *(word for name, value in options.items() for word in (f"--{name}", value))]
    while not parent_gone.is_set():
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as server:
            while not parent_gone.wait(RESTART_SECONDS) and server.poll() is None:
                pass
            server.kill()


def keep_fake(folder: Path, parent_gone: threading.Event) -> None:
    from fakeredis import TcpFakeServer

    numbers = itertools.count()

    class PrivateServer(TcpFakeServer):
        address_family = socket.AF_UNIX  # Any local user could reach a TCP port.

        def get_request(self) -> tuple[socket.socket, Any]:
            return self.socket.accept()[0], ("local", next(numbers))  # It tells its clients apart by address.

    server = PrivateServer(str(folder / SOCKET_NAME))  # type: ignore[arg-type]
    threading.Thread(target=server.serve_forever, args=[RESTART_SECONDS], daemon=True).start()
    parent_gone.wait()
    server.shutdown()


def main(folder: Path, program: str | None) -> None:
    parent_gone = threading.Event()

    def watch_parent() -> None:
        sys.stdin.buffer.read()
        parent_gone.set()

    threading.Thread(target=watch_parent, daemon=True).start()
    try:
        if program:
            keep_program(folder, program, parent_gone)
        else:
            keep_fake(folder, parent_gone)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2] if len(sys.argv) > 2 else None)
