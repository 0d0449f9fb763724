"""Saves models, roles and client keys that come in the file's form, whether from a file, the API or the admin."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.contrib.admin.models import ADDITION, CHANGE, DELETION
from django.db import transaction
from django.db.models import Model

from models_config import revision
from models_config.loading.callers import DEFAULT_ROLE, has_limits
from models_config.models import ClientKey, Deployment, Installation, Role, Upstream
from models_config.schema.report import Change, Problems, Report, child_place, refuse
from models_config.schema.sections import NAME, OF_TABLE, Whole
from models_config.writing import checks, history, keys
from models_config.writing.drafts import Draft, read_key_entry

_OTHER_FIELD_NAMES = {"restricted": "userRoles", "interface_secrets": "the secrets of interfaces"}


@contextmanager
def writing(user: Any = None, report: Report | None = None) -> Iterator["Writer"]:
    """One transaction under the lock. With a user, each change goes into the history under that name."""
    with revision.locked() as installation:
        writer = Writer(installation, user, report or Report())
        yield writer
        if writer.written:
            Problems([*checks.among_aliases(writer.written), *checks.among_fallbacks(writer.written)]).raise_any()
        transaction.set_rollback(writer.report.dry_run)


class Writer:
    """Each `put_` method replaces `stored`, which must have been read under the lock, or adds a row if that is None.

    It raises ConfigError with every problem, each under `place`. Let that end the transaction.
    """

    def __init__(self, installation: Installation, user: Any, report: Report) -> None:
        self.installation, self.report, self._user = installation, report, user
        self._roles = {row.name: row for row in Role.objects.all()}
        self.defined_roles: dict[str, Any] = {}  # A file's, so that one that was deleted comes back with its limits.
        self.written: checks.Written = []

    def put_model(self, name: str, data: object, stored: Deployment | None, place: str = "") -> Model:
        return self.save(Draft(name, stored, place, self.report, by_person=bool(self._user)).model(data), stored, place)

    def put_role(self, name: str, data: object, stored: Role | None, place: str = "") -> Model:
        draft = Draft(name, stored, place, self.report).role(data)
        if stored and stored.name == DEFAULT_ROLE != name:
            _keep_limits(stored, place or "name")
        return self.save(draft, stored, place)

    def put_key(self, data: object, row: ClientKey) -> Model:
        """`row` is a stored one, or a new one with its digest. A label or an expiry that is not given stays."""
        given, stored = read_key_entry(data, "", self.report), copy.copy(row) if row.pk else None
        roles = given.pop("roles")
        vars(row).update(given)
        if self._user and not stored and row.has_expired:
            refuse("expiresAt", "this is in the past, so the key would never work.")
        for role in filter(has_limits, stored.roles.exclude(name__in=roles) if stored else ()):
            self.report.notes.append(f"no longer has the limits of the role {role.name!r}")
        if row.revoked:
            self.report.notes.append("it was revoked by an operator, and stays revoked")
        return self.save(Whole(row, roles=roles), stored, "")

    def put_statuses(self, statuses: list[int]) -> None:
        row, old = self.installation, Whole(copy.copy(self.installation))
        row.retriable_error_codes = statuses
        row.save(update_fields=["retriable_error_codes"])
        history.record(self._user, row, CHANGE, history.describe_change(old, Whole(row)))
        self.report.changes.append(Change("changed", "retriableErrorCodes"))

    def save(self, new: Whole, stored: Any, place: str) -> Model:
        """Saves rows that have been checked, and returns the main one."""
        row: Deployment | Role | ClientKey = new.row
        old = Whole.of(stored) if stored else Whole(None)
        roles_field, parts_field = ("userRoles", "upstreams") if isinstance(row, Deployment) else ("roles", "limits")
        changed = _save(row, stored)
        if new.roles != old.roles:
            new.row.roles.set(self.roles_named(new.roles, child_place(place, roles_field)))
            changed.append(roles_field)
        self._report(place, stored, changed)
        for name, part in new.parts.items():
            changed = _save(part, old.parts.get(name))
            if stored:
                self._report(child_place(place, parts_field, name), old.parts.get(name), changed)
        for name in (name for name in old.parts if name not in new.parts):
            old.parts[name].delete()
            self.report.changes.append(Change("removed", child_place(place, parts_field, name)))
        if self._user:
            history.record(self._user, row, CHANGE if stored else ADDITION, history.describe_change(old, new))
        if isinstance(row, Role):
            self._roles[row.name] = row
        elif isinstance(row, Deployment):
            self.written.append((row, stored, place))
        return row

    def drain(self, row: Upstream, draining: bool) -> None:
        """No check stands in its way, since it is needed when something is wrong."""
        if row.draining != draining:
            row.draining = draining
            row.save(update_fields=["draining"])
            done = "Drained" if draining else "Resumed"
            history.record(self._user, row.deployment, CHANGE, f"{done} upstream “{row}”.")

    def revoke(self, row: ClientKey) -> None:
        """No import undoes this."""
        if not row.revoked:
            history.record(self._user, row, CHANGE, "Revoked.")
        row.revoked, row.file_state = True, ""
        row.save(update_fields=["revoked", "file_state"])

    def remove(self, row: Model, place: str = "") -> None:
        if isinstance(row, Role):
            _keep_limits(row, place)
        if isinstance(row, Upstream):  # It has no history of its own.
            history.record(self._user, row.deployment, CHANGE, f"Removed upstream “{row}”.")
        else:
            history.record(self._user, row, DELETION)
        row.delete()
        self.report.changes.append(Change("removed", place))

    def roles_named(self, names: list[str], place: str) -> list[Role]:
        """As in DIAL, a file may name a role that it lacks."""
        for name in (name for name in names if name not in self._roles):
            if self._user:
                refuse(place, f"there is no role {name!r}. Create it first.")
            self.put_role(NAME.parse(name, place), self.defined_roles.get(name), None, child_place("roles", name))
            if name not in self.defined_roles:
                self.report.notes.append(f"{place} names the role {name!r}, which is not defined and has no limits")
        return [self._roles[name] for name in names]

    def _report(self, place: str, stored: Model | None, changed: list[str]) -> None:
        if stored is None:
            self.report.changes.append(Change("added", place))
        elif changed:
            self.report.changes.append(Change("changed", place, tuple(dict.fromkeys(changed))))


def _keep_limits(role: Role, place: str) -> None:
    if count := keys.dependents(role).count():
        advice = "First take it from those keys, or empty its limits"
        refuse(place, f"the role {role.name!r} sets the limits of client keys in use: {count}. {advice}.")


def _save(row: Model, stored: Model | None) -> list[str]:
    """Puts the row in the stored one's place, and returns the file's names of the fields that differed."""
    if stored is None:
        row.save()
        return []
    row.pk, row._state.adding = stored.pk, False
    changed, paths = [column.name for column in history.changed_columns(stored, row)], OF_TABLE[type(row)].paths
    row.save(update_fields=changed)
    return [_OTHER_FIELD_NAMES.get(column) or ".".join(paths.get(column, [column])) for column in changed]
