"""What happens once before the workers start: migrations, the first user and the configuration file."""

import contextlib
import fcntl
import itertools
import os
import secrets
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import CommandError, call_command
from django.db import connection, connections

from gateway.data_dir import naming_failure
from gateway.providers.http import UpstreamClient
from models_config.file import ConfigError, import_file_if_changed
from models_config.loading import load_snapshot

LOCK_ID = int.from_bytes(b"warmgate")
LOCK_POLL_SECONDS = 0.2


def prepare(config_file: Path | None) -> None:
    """Nodes that start together take turns."""
    UpstreamClient()  # A bad CA file or proxy URL is reported here, in one line.
    with naming_failure(f"WARMGATE_DATA_DIR: cannot write to {settings.DATA_DIR}"):
        tempfile.TemporaryFile(dir=settings.DATA_DIR).close()
    with _postgres_lock() if connection.vendor == "postgresql" else _file_lock(), contextlib.closing(connection):
        call_command("migrate", interactive=False, verbosity=0, skip_checks=True)
        load_snapshot()  # A secret key that cannot open what is stored stops the start here.
        if config_file:
            _import(config_file)
        if settings.ADMIN_ENABLED and not User.objects.exists():
            _create_first_user()


@contextlib.contextmanager
def _file_lock() -> Iterator[None]:
    path = Path(f"{connection.settings_dict['NAME']}.lock")
    with naming_failure(f"cannot write {path}"):
        lock = path.open("w")
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextlib.contextmanager
def _postgres_lock() -> Iterator[None]:
    """Holds the lock in a transaction on a connection of its own, since PgBouncer keeps no session for us.

    A node that waits keeps no transaction open, so that waiting nodes cannot use up PgBouncer's pool.
    """
    with contextlib.closing(connections.create_connection("default")) as holder, holder.cursor() as cursor:
        for attempt in itertools.count():
            cursor.execute("BEGIN; SET LOCAL idle_in_transaction_session_timeout = 0")
            cursor.execute("SELECT pg_try_advisory_xact_lock(%s)", [LOCK_ID])
            if cursor.fetchone()[0]:
                break
            cursor.execute("ROLLBACK")
            if not attempt:
                print("Waiting for another node to finish preparing the database.", flush=True)
            time.sleep(LOCK_POLL_SECONDS)
        yield
        cursor.execute("ROLLBACK")


def _import(config_file: Path) -> None:
    try:
        report = import_file_if_changed(config_file)
    except ConfigError as error:
        raise CommandError(f"nothing was imported from {config_file}.\n{error}") from None
    if report:
        print(*report.lines(), sep="\n", flush=True)


def _create_first_user() -> None:
    given = os.environ.get("WARMGATE_ADMIN_PASSWORD")
    password = given or secrets.token_urlsafe(15)
    User.objects.create_superuser("admin", password=password)
    if not given:
        print(f"Admin login: admin / {password}  (shown only this once)", flush=True)
