"""Child processes that a test starts, signals and always ends."""

import contextlib
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import psycopg
import redis


def unused_port():
    """A closed connection lingers on it for a minute, so the system gives it to no other test meanwhile."""
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return listener.getsockname()[1]


def wait_for(condition, seconds=20):
    """Returns the condition's first true value. The limit only ends a test that hangs; it measures nothing."""
    until = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < until, f"still false after {seconds} s: {condition}"
        time.sleep(0.03)
    return value


class Process:
    """Runs in a process group of its own, with its output in a file. It can be stopped and started again."""

    def __init__(self, command, log_path, **popen_options):
        self.command, self.log_path, self.popen_options = [str(word) for word in command], log_path, popen_options
        self.child = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def is_ready(self):
        return True

    def launch(self):
        with self.log_path.open("ab") as log:
            self.child = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0, **self.popen_options
            )

    def await_ready(self):
        try:
            wait_for(lambda: self.child.poll() is not None or self.is_ready(), 90)
            assert self.child.poll() is None, self.log[-3000:]
        except BaseException:
            self.kill()
            raise
        return self

    def start(self):
        self.launch()
        return self.await_ready()

    def send_signal(self, number):
        self.child.send_signal(number)

    def stop(self, number=signal.SIGTERM):
        self.send_signal(number)
        return self.child.wait(90)

    def kill(self):
        if self.child:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.child.pid, signal.SIGKILL)
            self.child.wait()


class RedisServer(Process):
    def __init__(self, folder, *options):
        self.port = unused_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url, socket_timeout=5, retry=None)
        command = ["redis-server", "--bind", "127.0.0.1", "--port", self.port, "--save", "", "--dir", folder, *options]
        super().__init__(command, folder / f"redis-{self.port}.log")

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


def postgres_programs():
    """The folder with initdb and postgres, or None. Debian keeps them off PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return Path(found).resolve().parent if found else None


class PostgresServer(Process):
    def __init__(self, folder):
        self.port = unused_port()
        self.data = Path(tempfile.mkdtemp(prefix="warmgate-postgres-"))
        as_user = {"cwd": self.data}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(self.data, nobody.pw_uid, nobody.pw_gid)
            as_user |= {"user": nobody.pw_uid, "group": nobody.pw_gid}
        programs = postgres_programs()
        initdb = [programs / "initdb", "-D", self.data, "-U", "warmgate", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(initdb, check=True, capture_output=True, **as_user)
        command = [programs / "postgres", "-D", self.data, "-h", "127.0.0.1", "-p", self.port, "-k", ""]
        super().__init__(command, folder / f"postgres-{self.port}.log", **as_user)

    def __exit__(self, *_):
        if self.child.poll() is None:
            self.stop(signal.SIGQUIT)
        shutil.rmtree(self.data, ignore_errors=True)

    def url(self, database="postgres"):
        return f"postgresql://warmgate@127.0.0.1:{self.port}/{database}"

    def is_ready(self):
        with contextlib.suppress(psycopg.OperationalError), psycopg.connect(self.url()):
            return True

    def stop(self, number=signal.SIGINT):
        return super().stop(number)

    def new_database(self, template="template1"):
        name = f"warmgate_{uuid.uuid4().hex}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return self.url(name)
