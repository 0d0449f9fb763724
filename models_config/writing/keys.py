"""Saving many client keys at once, and finding one that has leaked."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from django.db import connection
from django.db.models import QuerySet
from django.utils import timezone

from models_config import revision
from models_config.encryption import digest_client_key
from models_config.loading.callers import DEFAULT_ROLE, has_limits, role_names
from models_config.models import ClientKey, Installation, Role

MAX_CANDIDATES = 500
BATCH_SIZE = 500

# A key's columns, and the sorted names of its `roles`. Model instances would hold the lock many times as long.
KeyFields = dict[str, Any]

_COLUMNS = ("project", "label", "revoked", "file_state", "expires_at")
_KEYS, _LINKS = ClientKey._meta.db_table, ClientKey.roles.through._meta.db_table
_UNLINK = f"DELETE FROM {_LINKS} WHERE clientkey_id = (SELECT id FROM {_KEYS} WHERE digest = %s)"


def read_all() -> dict[str, KeyFields]:
    """By digest."""
    roles = role_names(ClientKey)
    rows: Any = ClientKey.objects.order_by("pk").values("pk", "digest", *_COLUMNS)
    return {row["digest"]: row | {"roles": sorted(roles[row["pk"]])} for row in rows}


def save_all(keys: Mapping[str, KeyFields]) -> None:
    """Adds or replaces them, and writes no history."""
    if not keys:
        return
    role_ids, as_stored = dict(Role.objects.values_list("name", "pk")), connection.ops.adapt_datetimefield_value
    now = as_stored(timezone.now())
    with connection.cursor() as cursor:
        cursor.executemany(
            f"INSERT INTO {_KEYS} (digest, created_at, {', '.join(_COLUMNS)}) VALUES (%s, %s, %s, %s, %s, %s, %s) "
            f"ON CONFLICT (digest) DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in _COLUMNS)}",
            [
                (digest, now, *(key[name] for name in _COLUMNS[:-1]), as_stored(key["expires_at"]))
                for digest, key in keys.items()
            ],
        )
        cursor.executemany(_UNLINK, [(digest,) for digest, key in keys.items() if "pk" in key])
        cursor.executemany(
            f"INSERT INTO {_LINKS} (clientkey_id, role_id) SELECT id, %s FROM {_KEYS} WHERE digest = %s",
            [(role_ids[name], digest) for digest, key in keys.items() for name in key["roles"]],
        )
    revision.bump()


def mark_as_listed(digests: list[str]) -> None:
    """These are in the file of `serve --config`, so a later start revokes each that has left it."""
    unmarked = ClientKey.objects.filter(file_state="", revoked=False)
    for start in range(0, len(digests), BATCH_SIZE):
        unmarked.filter(digest__in=digests[start : start + BATCH_SIZE]).update(file_state="listed")


def delete_all(digests: Collection[str]) -> None:
    with connection.cursor() as cursor:
        for statement in (_UNLINK, f"DELETE FROM {_KEYS} WHERE digest = %s"):
            cursor.executemany(statement, [(digest,) for digest in digests])
    revision.bump()


def dependents(role: Role) -> QuerySet[ClientKey]:
    """The keys in use that get limits from this role."""
    in_use = ClientKey.objects.filter(revoked=False).exclude(expires_at__lte=timezone.now())
    if not has_limits(role):
        return in_use.none()
    return in_use if role.name == DEFAULT_ROLE else in_use.filter(roles=role)


def candidates_in(text: str) -> list[str]:
    """What may be a key in some text: it may stand alone, in quotes, in a header or in a line of a file."""
    patterns = (r"[!-~]+", r"""[^\s"'`]+""", r"""[^\s"'`=:,;]+=*""", r"[A-Za-z0-9_-]+")
    found = dict.fromkeys(word for pattern in patterns for word in re.findall(pattern, text) if word.isascii())
    return list(found)[:MAX_CANDIDATES]


def client_keys_in(text: str) -> QuerySet[ClientKey]:
    pepper = Installation.objects.get().pepper.encode()
    return ClientKey.objects.filter(digest__in=[digest_client_key(pepper, each) for each in candidates_in(text)])
