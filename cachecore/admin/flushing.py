"""A flush with its record in the history, for the admin's page and the management API."""

from django.contrib.admin.models import DELETION, LogEntry
from django.contrib.auth.models import AbstractBaseUser, AnonymousUser
from django.contrib.contenttypes.models import ContentType
from django.db.models import QuerySet

from cachecore.admin.wording import amount, describe
from cachecore.models import CacheEntry
from cachecore.store.catalog import Scope, Walk

FLUSH_SECONDS = 25  # This is below the default timeouts of reverse proxies.
NOT_ITS_OWN = (
    "Another conversation, or a repeat of a first turn, has sent this request's prompt too. The turn after it cannot "
    "be told from theirs, and stays where it is. A flush from the page of a later request does move the conversation."
)


class Flush(Walk):
    message = ""  # Its result, in the words of the history.


def flush(user: AbstractBaseUser | AnonymousUser, scope: Scope, cursor: int = 0) -> Flush:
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
    with Flush(scope, FLUSH_SECONDS, cursor) as walk:
        outlook = warning(walk) or "Its next turn is placed anew."
        walk.flush()
    done = amount(walk.entries, walk.sessions) + " more" * bool(cursor)
    if walk.trouble or walk.cursor:
        why = walk.trouble or f"It paused after {FLUSH_SECONDS} s and needs another confirmation."
        walk.message = f"The flush of {what} stopped at {done}. {why}"
    else:
        walk.message = f"Flushed {what}. {outlook}" if scope.conversation else f"Flushed {what}: {done}."
    record.change_message = walk.message
    record.save()
    return walk


def warning(walk: Walk) -> str:
    """It warns if the request by which a conversation is flushed has no entry of its own."""
    entry = walk.entry(walk.scope.entry) if walk.scope.conversation else None
    return NOT_ITS_OWN if entry and entry.conversation != walk.scope.conversation else ""


def past_flushes() -> QuerySet[LogEntry]:
    """The latest comes first."""
    return LogEntry.objects.filter(content_type=ContentType.objects.get_for_model(CacheEntry)).select_related("user")
