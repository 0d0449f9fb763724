"""Saving many client keys at once, and finding and ending one that has leaked."""

import re
from typing import Any

from django.contrib.admin.models import CHANGE
from django.db.models import QuerySet

from models_config import revision
from models_config.encryption import digest_client_key
from models_config.models import ClientKey, Installation, Role
from models_config.writing import history

MAX_CANDIDATES = 500
BATCH_SIZE = 500


def create_all(drafts: list[tuple[ClientKey, list[Role]]]) -> None:
    """One by one, the keys of a large file would hold the write lock several times as long."""
    if drafts:
        link = ClientKey.roles.through
        ClientKey.objects.bulk_create([row for row, _ in drafts], BATCH_SIZE)
        links = [link(clientkey_id=row.pk, role_id=role.pk) for row, roles in drafts for role in roles]
        link.objects.bulk_create(links, BATCH_SIZE)
        revision.bump()


def candidates_in(text: str) -> list[str]:
    """What may be a key in some text: it may stand alone, in quotes, in a header or in a line of a file."""
    patterns = (r"[!-~]+", r"""[^\s"'`]+""", r"""[^\s"'`=:,;]+=*""", r"[A-Za-z0-9_-]+")
    found = dict.fromkeys(word for pattern in patterns for word in re.findall(pattern, text) if word.isascii())
    return list(found)[:MAX_CANDIDATES]


def client_keys_in(text: str) -> QuerySet[ClientKey]:
    pepper = Installation.objects.get().pepper.encode()
    return ClientKey.objects.filter(digest__in=[digest_client_key(pepper, each) for each in candidates_in(text)])


def revoke(user: Any, row: ClientKey) -> None:
    """No import undoes this."""
    if user and not row.revoked:
        history.record(user, row, CHANGE, "Revoked.")
    row.revoked, row.file_state = True, ""
    row.save(update_fields=["revoked", "file_state"])
