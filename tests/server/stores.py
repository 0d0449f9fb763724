"""The ways in which managed Redis and PostgreSQL are run, made of real servers on loopback."""

import contextlib
import os
import shutil
import socket
import subprocess
import threading

import pytest
import redis

from tests.harness.processes import Process, RedisServer, unused_port, wait_for


def program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or pytest.skip(f"{name} is not installed")


class Listener(Process):
    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Sentinel(Listener):
    def __init__(self, folder, primary, password):
        self.port = unused_port()
        self.client = redis.Redis("127.0.0.1", self.port, password=f"sentinel-{password}", protocol=2)
        path = folder / f"sentinel-{self.port}.conf"
        path.write_text(
            f"bind 127.0.0.1\nport {self.port}\ndir {folder}\nrequirepass sentinel-{password}\n"
            f"sentinel monitor Pins 127.0.0.1 {primary.port} 1\nsentinel auth-pass Pins {password}\n"
            "sentinel down-after-milliseconds Pins 1500\n"
        )
        super().__init__([program("redis-sentinel"), path], folder / f"sentinel-{self.port}.log")

    @property
    def primary_port(self):
        return self.client.sentinel_master("Pins")["port"]


@contextlib.contextmanager
def replicated(folder, password=None):
    """Yields a primary and its replica."""
    options = [
        "--repl-diskless-sync-delay",
        0,
        *(["--requirepass", password, "--masterauth", password] * bool(password)),
    ]
    with (
        RedisServer(folder, *options, "--dbfilename", "primary.rdb") as primary,
        RedisServer(folder, *options, "--replicaof", "127.0.0.1", primary.port) as replica,
    ):
        for server in (primary, replica):
            server.client = redis.Redis("127.0.0.1", server.port, password=password)
        wait_for(lambda: replica.client.info()["master_link_status"] == "up")
        yield primary, replica


@contextlib.contextmanager
def cluster(folder):
    """Yields three primaries."""
    with contextlib.ExitStack() as running:
        nodes = []
        for number in range(3):
            options = ["--cluster-config-file", f"nodes-{number}.conf", "--cluster-port", unused_port()]
            nodes.append(running.enter_context(RedisServer(folder, "--cluster-enabled", "yes", *options)))
        create = [program("redis-cli"), "--cluster", "create", *(f"127.0.0.1:{node.port}" for node in nodes)]
        subprocess.run([*create, "--cluster-yes"], check=True, capture_output=True)
        wait_for(lambda: all(node.client.cluster("info")["cluster_state"] == "ok" for node in nodes))
        yield nodes


class Endpoint:
    """A managed service's primary address: new connections go to `target`, and old ones stay where they are."""

    def __init__(self, target):
        self.target = target
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}/0"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self.target.port))
                for source, sink in (ends, ends[::-1]):
                    threading.Thread(target=self._copy, args=(source, sink), daemon=True).start()

    def _copy(self, source, sink):
        with source, contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


class PgBouncer(Listener):
    """Transaction mode, with a small pool in which consecutive transactions get different sessions."""

    def __init__(self, folder, postgres):
        self.port = unused_port()
        path = postgres.data / f"pgbouncer-{self.port}.ini"
        path.write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port} user=warmgate\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
        )
        super().__init__([program("pgbouncer"), path], folder / "pgbouncer.log", **postgres.popen_options)
