"""The lock that every edit takes, and a counter that rises with each, so that workers can poll one number.

The counter follows Django's signals. After `QuerySet.update` or a bulk write, call `bump` yourself.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connection, transaction
from django.db.models.signals import m2m_changed, post_delete, post_save

from models_config.models import ClientKey, Deployment, Installation, Role, RoleLimit, Upstream


@contextmanager
def locked() -> Iterator[Installation]:
    """A transaction that begins by locking one row, so that writers neither interleave nor deadlock."""
    with transaction.atomic():
        yield Installation.objects.select_for_update().get()


@contextmanager
def consistent_read() -> Iterator[None]:
    """Its queries all see one state of the database, and neither wait for a writer nor hold one up."""
    if connection.in_atomic_block:
        yield
        return
    # Django's own transactions take SQLite's write lock, and on PostgreSQL they see each new commit.
    is_postgresql = connection.vendor == "postgresql"
    with connection.cursor() as cursor:
        cursor.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY" if is_postgresql else "BEGIN DEFERRED")
    try:
        yield
    finally:
        connection.rollback()


def track_edits() -> None:
    for model in (ClientKey, Deployment, Installation, Role, RoleLimit, Upstream):
        post_save.connect(bump, model)
        post_delete.connect(bump, model)
    for link in (ClientKey.roles.through, Deployment.roles.through):
        m2m_changed.connect(bump, link)


def bump(**_: object) -> None:
    # Plain SQL, because an import may run this three times for each client key.
    with connection.cursor() as cursor:
        cursor.execute(f"UPDATE {Installation._meta.db_table} SET revision = revision + 1")


def current() -> int:
    # Plain SQL, because every idle worker runs this twice a second.
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT revision FROM {Installation._meta.db_table}")
        return int(cursor.fetchone()[0])
