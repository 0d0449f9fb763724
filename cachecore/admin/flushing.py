"""A flush with its record in the history, for the admin's page and the management API."""

from typing import NamedTuple

from django.contrib.admin.models import DELETION, LogEntry
from django.contrib.auth.models import AbstractBaseUser, AnonymousUser
from django.contrib.contenttypes.models import ContentType
from django.db.models import QuerySet

from cachecore.admin.wording import amount, describe
from cachecore.models import CacheEntry
from cachecore.store.catalog import Scope, StoreError, Walk, trouble_in

FLUSH_SECONDS = 25  # This is below the default timeouts of reverse proxies.


class Flushed(NamedTuple):
    entries: int
    sessions: int
    cursor: int  # A flush that paused goes on from here. It is 0 after a complete one.
    trouble: str  # This is empty unless Redis failed.
    message: str


def flush(user: AbstractBaseUser | AnonymousUser, scope: Scope, cursor: int = 0) -> Flushed:
    what = describe(scope)
    # The record is written first, so that it exists even if the worker is killed during the flush.
    record = LogEntry.objects.create(
        user_id=user.pk or 0,
        content_type=ContentType.objects.get_for_model(CacheEntry),
        object_id=scope.entry or None,
        object_repr=f"Flush of {what}"[:200],
        action_flag=DELETION,
        change_message=f"Began to flush {what}.",
    )
    walk, trouble = Walk(scope, FLUSH_SECONDS, cursor), ""
    try:
        walk.flush()
    except StoreError as error:
        trouble = trouble_in(error)
    done = amount(walk.flushed_entries, walk.flushed_sessions) + " more" * bool(cursor)
    if trouble or walk.cursor:
        why = trouble or f"It paused after {FLUSH_SECONDS} s and needs another confirmation."
        record.change_message = f"The flush of {what} stopped at {done}. {why}"
    else:
        record.change_message = f"Flushed {what}: {done}."
    record.save()
    return Flushed(walk.flushed_entries, walk.flushed_sessions, walk.cursor, trouble, record.change_message)


def past_flushes() -> QuerySet[LogEntry]:
    """The latest comes first."""
    return LogEntry.objects.filter(content_type=ContentType.objects.get_for_model(CacheEntry)).select_related("user")
