"""Remembers and finds the owners of stored state: in this worker, in Redis, and for good in the database."""

import asyncio
import contextlib
import time
from collections import OrderedDict
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import msgspec
from django.db.models import QuerySet
from django.utils import timezone
from msgspec.structs import asdict, replace

from cachecore.store.entries import OwnerCache
from cachecore.store.layout import Link
from gateway.bindings.models import Binding
from gateway.bindings.ownership import Owner, owners_of
from gateway.db.journal import Journal, Section
from gateway.db.sql import insert
from gateway.db.thread import DatabaseThread, DatabaseUnavailableError
from gateway.interfaces.references import OWNER_SECONDS, Reference
from models_config.snapshot import Target

MAX_IN_MEMORY = 20_000
DIGESTS_PER_QUERY = 900
DATABASE_SECONDS = 3
WRITE_THROUGH_SECONDS = 0.5
_RENEW = (
    "(digest) DO UPDATE SET expires_at = excluded.expires_at "
    "WHERE excluded.expires_at > old.expires_at AND excluded.project = old.project"
)


class OwnedState(msgspec.Struct, frozen=True):
    digest: str
    owner: Owner


def store_owners(records: list[OwnedState]) -> None:
    owners = {record.digest: record.owner for record in reversed(records)}  # The first owner stays.
    # They are sorted, so that two workers lock rows in the same order.
    insert(Binding, [{"digest": digest, **asdict(owners[digest])} for digest in sorted(owners)], _RENEW)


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


class Owners:
    def __init__(self, redis: Link, database: DatabaseThread, journal: Journal) -> None:
        self._cache = OwnerCache(redis, Owner)
        self._database = database
        self._journal = journal
        self._recent: OrderedDict[str, Owner] = OrderedDict()

    async def remember(self, digests: Collection[str], project: str, deployment: str, target: Target) -> None:
        """When this returns, every worker can find them. State that has an owner keeps it, whoever shows it again."""
        new = Owner(project, deployment, target.id, target.account, time.time() + OWNER_SECONDS)
        unknown = [digest for digest in digests if digest not in self._recent]
        cached = await self._cache.read(unknown) if unknown else {}
        first = {digest: self._recent.get(digest) or cached.get(digest, new) for digest in digests}
        owners = {
            digest: replace(old, expires_at=new.expires_at) for digest, old in first.items() if old.project == project
        }
        self._keep_in_memory(owners)
        self._journal.add(OWNERS, *(OwnedState(digest, owner) for digest, owner in owners.items()))
        if owners and not await self._cache.write(owners):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._journal.flush(), WRITE_THROUGH_SECONDS)

    async def of(self, references: Sequence[Reference], project: str) -> dict[Reference, Owner]:
        known, is_certain = await self._find(list(dict.fromkeys(reference.digest for reference in references)))
        return owners_of(references, known, project, time.time(), is_certain=is_certain)

    async def _find(self, digests: list[str]) -> tuple[dict[str, Owner], bool]:
        known = {digest: self._recent[digest] for digest in digests if digest in self._recent}
        missing = [digest for digest in digests if digest not in known]
        is_certain = True
        for start in range(0, len(missing), DIGESTS_PER_QUERY):
            wanted = missing[start : start + DIGESTS_PER_QUERY]
            found = await self._cache.read(wanted)
            if is_certain and (uncached := [digest for digest in wanted if digest not in found]):
                try:
                    stored = await self._database.run(partial(load_owners, uncached), DATABASE_SECONDS)
                except DatabaseUnavailableError:
                    stored, is_certain = {}, False
                if stored:
                    await self._cache.write(stored)
                found |= stored
            self._keep_in_memory(found)
            known |= found
        return known, is_certain

    def _keep_in_memory(self, owners: Mapping[str, Owner]) -> None:
        self._recent.update(owners)
        while len(self._recent) > MAX_IN_MEMORY:
            self._recent.popitem(last=False)
