"""What happens once before the workers start: migrations, the first user and the configuration file."""

import contextlib
import fcntl
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import CommandError, call_command
from django.db import connection

from models_config.file import ConfigError, import_file_if_changed
from models_config.loading import load_snapshot

ADMIN_NAME = "admin"
LOCK_ID = int.from_bytes(b"warmgate")


def prepare(config_file: Path | None) -> None:
    with _alone():
        call_command("migrate", interactive=False, verbosity=0, skip_checks=True)
        load_snapshot()  # A secret key that cannot open what is stored stops the start here.
        if config_file:
            _import(config_file)
        if settings.ADMIN_ENABLED and not User.objects.exists():
            _create_first_user()


@contextlib.contextmanager
def _alone() -> Iterator[None]:
    """Nodes that start together take turns."""
    with contextlib.closing(connection), contextlib.ExitStack() as held:
        if connection.vendor == "postgresql":
            with connection.cursor() as cursor:
                cursor.execute("SELECT pg_advisory_lock(%s)", [LOCK_ID])  # It is held until the connection closes.
        else:
            lock = held.enter_context(Path(f"{connection.settings_dict['NAME']}.lock").open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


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
    User.objects.create_superuser(ADMIN_NAME, password=password)
    if not given:
        print(f"Admin login: {ADMIN_NAME} / {password}  (shown only this once)", flush=True)
