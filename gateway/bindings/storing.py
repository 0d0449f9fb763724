"""Owners in the database."""

from collections.abc import Mapping

from msgspec.structs import asdict

from gateway.bindings.models import Binding
from gateway.bindings.references import Owner
from gateway.db.sql import insert

_REPLACE_OLDER = "(digest) DO UPDATE SET {} WHERE excluded.expires_at > old.expires_at".format(
    ", ".join(f"{name} = excluded.{name}" for name in Owner.__struct_fields__)
)


def store_owners(owners: Mapping[str, Owner]) -> None:
    # Sorted, so that two workers lock rows in the same order.
    insert(Binding, [{"digest": digest, **asdict(owners[digest])} for digest in sorted(owners)], _REPLACE_OLDER)


def load_owners(digests: list[str]) -> dict[str, Owner]:
    return {
        row.digest: Owner(row.project, row.deployment, row.upstream, row.account, row.expires_at.timestamp())
        for row in Binding.objects.filter(digest__in=digests)
    }
