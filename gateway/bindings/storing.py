"""Owners in the database."""

from typing import Any

import msgspec
from django.db.models import QuerySet
from django.utils import timezone
from msgspec.structs import asdict

from gateway.bindings.models import Binding
from gateway.bindings.ownership import Owner
from gateway.db.spool import Section
from gateway.db.sql import insert

_REPLACE_OLDER = "(digest) DO UPDATE SET {} WHERE excluded.expires_at > old.expires_at".format(
    ", ".join(f"{name} = excluded.{name}" for name in Owner.__struct_fields__)
)


class OwnedState(msgspec.Struct, frozen=True):
    digest: str
    owner: Owner


def store_owners(records: list[OwnedState]) -> None:
    owners = {record.digest: record.owner for record in records}
    # They are sorted, so that two workers lock rows in the same order.
    insert(Binding, [{"digest": digest, **asdict(owners[digest])} for digest in sorted(owners)], _REPLACE_OLDER)


def load_owners(digests: list[str]) -> dict[str, Owner]:
    return {
        row.digest: Owner(row.project, row.deployment, row.upstream, row.account, row.expires_at.timestamp())
        for row in Binding.objects.filter(digest__in=digests)
    }


def outdated_bindings() -> QuerySet[Binding]:
    return Binding.objects.filter(expires_at__lt=timezone.now())


def _from_version_1(owners: dict[str, Any]) -> list[dict[str, Any]]:
    return [{"digest": digest, "owner": owner} for digest, owner in dict(owners).items()]


OWNERS = Section("owners", OwnedState, store_owners, from_version_1=_from_version_1)
