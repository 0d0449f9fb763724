"""Makes the stored roles and client keys match their drafts."""

import copy
from collections.abc import Collection

from models_config.encryption import digest_client_key
from models_config.file import rows
from models_config.file.errors import ConfigError, child_place
from models_config.file.read_access import KeyDraft, RoleDraft
from models_config.file.report import ImportReport
from models_config.models import ClientKey, Deployment, Role


class RoleStore:
    def __init__(self, report: ImportReport) -> None:
        self._report = report
        self._stored = {row.name: row for row in Role.objects.prefetch_related("limits")}

    def put(self, draft: RoleDraft) -> None:
        stored = self._stored.get(draft.row.name)
        rows.validate(draft.row, draft.place)
        changed = rows.save(draft.row, stored)
        limits = {row.deployment: row for row in stored.limits.all()} if stored else {}
        for place, row in draft.limits.items():
            row.role = draft.row
            rows.validate(row, place)
            before = limits.pop(row.deployment, None)
            if rows.save(row, before) or before is None:
                changed.append(f"limits.{row.deployment}")
        for name, row in limits.items():
            row.delete()
            changed.append(f"limits.{name}")
        rows.record(self._report, draft.place, stored, changed)
        self._stored[draft.row.name] = draft.row

    def assign(
        self, row: Deployment | ClientKey, stored: Deployment | ClientKey | None, names: list[str], place: str
    ) -> bool:
        """Creates the roles that do not exist yet. Returns whether the row's roles changed."""
        if set(names) == ({role.name for role in stored.roles.all()} if stored else set()):
            return False
        for name in names:
            if name not in self._stored:
                rows.validate(Role(name=name), place)
                self._put_bare(name)
                self._report.notes.append(f"{place} names the role {name!r}, which is not defined and has no limits")
        row.roles.set([self._stored[name] for name in names])
        return True

    def prune(self, keep: Collection[str]) -> None:
        """A role that a model or a key still names loses only its limits, or who may call would change too."""
        for name, row in list(self._stored.items()):
            if name in keep:
                continue
            if row.deployments.exists() or row.keys.exists():
                self._put_bare(name)
            else:
                rows.remove(self._report, child_place("roles", name), row)

    def _put_bare(self, name: str) -> None:
        self.put(RoleDraft(child_place("roles", name), Role(name=name), {}))


class KeyStore:
    def __init__(self, report: ImportReport, roles: RoleStore, pepper: bytes) -> None:
        self._report, self._roles, self._pepper = report, roles, pepper
        self._stored = {row.digest: row for row in ClientKey.objects.prefetch_related("roles")}
        self._listed: set[str] = set()

    def put(self, draft: KeyDraft) -> None:
        digest = digest_client_key(self._pepper, draft.key)
        if digest in self._listed:
            raise ConfigError(f"{draft.place}: this key is given twice.")
        self._listed.add(digest)
        stored = self._stored.get(digest)
        row = copy.copy(stored) if stored else ClientKey(digest=digest)
        for column, value in draft.columns.items():
            setattr(row, column, value)
        rows.validate(row, draft.place)
        changed = rows.save(row, stored)
        if self._roles.assign(row, stored, draft.roles, f"{draft.place}.roles"):
            changed.append("roles")
        place = f"{draft.place} (project {row.project})"
        rows.record(self._report, place, stored, changed)
        if row.revoked:
            self._report.notes.append(f"{place} was revoked in the admin, and stays revoked")

    def unlisted(self) -> dict[str, ClientKey]:
        """By description. Revoked keys are left out: their rows stay, so that an older file cannot bring them back."""
        unlisted = (row for digest, row in self._stored.items() if digest not in self._listed and not row.revoked)
        return {f"client key number {row.pk} (project {row.project})": row for row in unlisted}
