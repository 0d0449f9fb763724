"""Saves models, roles and client keys that come in the file's form, whether from a file or from the API."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from django.conf import settings
from django.contrib.admin.models import ADDITION, CHANGE, DELETION
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Model

from models_config import revision
from models_config.loading.callers import DEFAULT_ROLE, has_limits
from models_config.loading.targets import quote_for
from models_config.models import ClientKey, Deployment, Installation, Role, RoleLimit, Upstream
from models_config.providers.endpoints import first_url
from models_config.schema import hiding
from models_config.schema.base import Section
from models_config.schema.errors import Problem, Problems, child_place, refuse
from models_config.schema.report import Change, Report
from models_config.schema.sections import KeySection, ModelSection, RoleSection, UpstreamSection
from models_config.snapshot import AuthType, name_table
from models_config.writing import checks, history, keys, mistakes
from models_config.writing.upstream_ids import assign_ids

_OTHER_FIELD_NAMES = {"restricted": "userRoles", "interface_secrets": "the secrets of interfaces"}


@contextmanager
def writing(user: Any = None, report: Report | None = None) -> Iterator["Writer"]:
    """One transaction under the lock. With a user, each change goes into the history under that name."""
    with revision.locked() as installation:
        writer = Writer(installation, user, report or Report())
        yield writer
        writer.check_fallbacks()
        transaction.set_rollback(writer.report.dry_run)


class Writer:
    """Each `put_` method replaces `stored`, which must have been read under the lock, or adds a row if that is None.

    It raises ConfigError with every problem, each under `place`. Let that end the transaction.
    """

    def __init__(self, installation: Installation, user: Any, report: Report) -> None:
        self.installation, self.report, self._user = installation, report, user
        self._roles = {row.name: row for row in Role.objects.all()}
        self.aliases = checks.stored_aliases()  # An import first drops those that it is about to replace.
        self.defined_roles: dict[str, Any] = {}  # A file's, so that one that was deleted comes back with its limits.
        self._written: list[tuple[Deployment, Deployment | None, str]] = []

    def put_model(self, name: str, data: object, stored: Deployment | None, place: str = "") -> Deployment:
        problems = Problems(_name_problems(name, place or "name"))
        given = ModelSection.parse_what_is_sound(data, place, self.report, problems)
        row = Deployment(name=name, restricted=given.user_roles is not None, **given.columns())
        flags = given.features.columns()
        for flag in given.features.paths():
            setattr(row, flag, flags.get(flag, not row.uses_adapter))
        kept: list[str] = []
        with problems.collect():
            kept = hiding.restore(row, stored, place)
        problems.add_within(place, checks.deployment_problems(row))
        problems.add_within(place, checks.alias_problems(name, row.aliases, self.aliases))
        self.aliases[name] = row.aliases
        if given.upstreams is None and not row.uses_adapter:
            problems.append(Problem(place, "a model needs upstreams, or the URL of an adapter."))
        before = {each.name: each for each in stored.upstreams.all()} if stored else {}
        upstreams = self._upstreams(row, given.upstreams or [], before, child_place(place, "upstreams"), problems)
        self._weigh(mistakes.in_deployment(row, stored, upstreams), place, problems)
        if kept and stored:
            old, new = [Upstream(deployment=stored), *before.values()], [Upstream(deployment=row), *upstreams]
            problems += _hidden_problems(kept, old, new)
        problems.raise_any()

        self._written.append((row, stored, place))
        quotes = (quote_for(each) for each in upstreams or [Upstream(deployment=row)])
        if self._user and not (stored or row.is_pattern or all(quote.prices or quote.assumed for quote in quotes)):
            self.report.notes.append("it has no prices, so budgets and savings will not count it")
        with self._history(row, stored):
            changed = _save(row, stored, given)
            # The admin may hold roles for a model that is open to all. They mean nothing there, and no export has them.
            if row.restricted or (stored and stored.restricted):
                changed += self._assign_roles(row, stored, given.user_roles or [], place, "userRoles")
            self._report(place, stored, changed)
            for each in upstreams:
                previous = before.pop(each.name, None)
                changed = _save(each, previous, UpstreamSection)
                if stored:
                    self._report(child_place(place, "upstreams", each.name), previous, changed)
            for each in before.values():
                each.delete()
                self.report.changes.append(Change("removed", child_place(place, "upstreams", each.name)))
        return row

    def check_fallbacks(self) -> None:
        """A model may fall back on one that is written after it."""
        problems, names = Problems(), name_table(self.aliases)
        for row, stored, place in self._written:
            problems.add_within(place, checks.fallback_problems(row, stored, self.aliases, names))
        problems.raise_any()

    def put_role(self, name: str, data: object, stored: Role | None, place: str = "") -> Role:
        problems = Problems(_name_problems(name, place or "name"))
        with problems.collect():
            given = RoleSection.parse(data, place, self.report)
            for model in given.limits:
                problems += _name_problems(model, child_place(place, "limits", model))
        problems.raise_any()
        if stored and stored.name == DEFAULT_ROLE != name:
            _keep_limits(stored, place or "name")
        row = Role(name=name, **given.columns())
        before = {limit.deployment: limit for limit in stored.limits.all()} if stored else {}
        with self._history(row, stored):
            changed = _save(row, stored, given)
            for model, limit in given.limits.items():
                previous = before.pop(model, None)
                if _save(RoleLimit(role=row, deployment=model, **limit.columns()), previous, limit) or not previous:
                    changed.append(f"limits.{model}")
            for model, previous in before.items():
                previous.delete()
                changed.append(f"limits.{model}")
        self._report(place, stored, changed)
        self._roles[name] = row
        return row

    def put_key(self, data: object, row: ClientKey, place: str = "") -> ClientKey:
        """`row` is a stored one, or a new one with its digest. A label or an expiry that is not given stays."""
        given = read_key_entry(data, row.digest, place, self.report)
        stored = copy.copy(row) if row.pk else None
        vars(row).update(given.columns())
        if self._user and not stored and row.has_expired:
            refuse("expiresAt", "this is in the past, so the key would never work.")
        for role in stored.roles.exclude(name__in=given.role_names) if stored else ():
            if has_limits(role):
                self.report.notes.append(f"{place} no longer has the limits of the role {role.name!r}")
        with self._history(row, stored):
            changed = _save(row, stored, given)
            changed += self._assign_roles(row, stored, given.role_names, place, "roles")
        self._report(f"{place} (project {row.project})", stored, changed)
        if row.revoked:
            self.report.notes.append(f"{place} (project {row.project}) was revoked by an operator, and stays revoked")
        return row

    def put_statuses(self, statuses: list[int]) -> None:
        with self._history(self.installation, self.installation):
            Installation.objects.update(retriable_error_codes=statuses)
            revision.bump()
        self.report.changes.append(Change("changed", "retriableErrorCodes"))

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

    def _upstreams(
        self, model: Deployment, given: list[UpstreamSection], stored: dict[str, Upstream], at: str, problems: Problems
    ) -> list[Upstream]:
        """Builds the rows, fills in what the data leaves to the stored ones, and adds what is wrong to `problems`."""
        rows = [Upstream(deployment=model, **each.columns()) for each in given]
        assign_ids(rows, [row for row, each in zip(rows, given, strict=True) if each.key is None], stored.values())
        for index, (row, each) in enumerate(zip(rows, given, strict=True)):
            place, before, entered = child_place(at, index), stored.get(row.name), each.secrets()
            if any(other.name == row.name for other in rows[:index]):
                problems.append(Problem(f"{place}.id", f"another upstream of this model is also {row.name!r}."))
            secrets = before.get_secrets() if before else {}
            still_used = {key: value for key, value in secrets.items() if key.interface in (None, *row.interfaces)}
            row.set_secrets(still_used | entered)
            with problems.collect():
                kept = hiding.restore(row, before, place)
                problems.add_within(place, checks.upstream_problems(row, before, entered))
                self._weigh(mistakes.in_upstream(row, before), place, problems)
                problems += _hidden_problems(kept, [before], [row]) if before else []
            if (row.extra_data or row.secret_extra_data) and not model.uses_adapter:
                self.report.notes.append(f"{place} has extra data, which only an adapter is sent")
            is_keyless = row.auth_type == AuthType.KEY and not (before or entered or model.uses_adapter)
            if is_keyless and first_url(row).startswith("https:"):
                self.report.notes.append(f"{place} has no key")
            if row.auth_type == AuthType.FILE and not settings.KEY_DIR:
                self.report.notes.append(f"{place} reads its key from WARMGATE_KEY_DIR, which is not set here")
        return rows

    def _assign_roles(self, row: Any, stored: Any, names: list[str], place: str, field: str) -> list[str]:
        """Returns the field's name if the row's roles changed."""
        if set(names) == ({role.name for role in stored.roles.all()} if stored else set()):
            return []
        row.roles.set(self.roles_named(names, child_place(place, field)))
        return [field]

    def roles_named(self, names: list[str], place: str) -> list[Role]:
        """As in DIAL, a file may name a role that it lacks."""
        for name in names:
            if name not in self._roles:
                if self._user:
                    refuse(place, f"there is no role {name!r}. Create it first.")
                Problems(_name_problems(name, place)).raise_any()
                self.put_role(name, self.defined_roles.get(name, {}), None, child_place("roles", name))
                if name not in self.defined_roles:
                    self.report.notes.append(f"{place} names the role {name!r}, which is not defined and has no limits")
        return [self._roles[name] for name in dict.fromkeys(names)]

    def _weigh(self, found: Iterable[mistakes.Mistake], place: str, problems: Problems) -> None:
        """A person is there to correct a mistake. A file may be an old one, which must still import if it worked."""
        for mistake in found:
            (problem := Problems()).add_within(place, [mistake.problem])
            if self._user or mistake.in_a_file == "refused":
                problems += problem
            elif mistake.in_a_file == "noted":
                self.report.notes.append(str(problem[0]).removesuffix("."))

    def _report(self, place: str, stored: Model | None, changed: Sequence[str]) -> None:
        if stored is None:
            self.report.changes.append(Change("added", place))
        elif changed:
            self.report.changes.append(Change("changed", place, tuple(dict.fromkeys(changed))))

    @contextmanager
    def _history(self, row: Model, stored: Model | None) -> Iterator[None]:
        before = history.as_stored(stored) if stored and self._user else None
        yield
        if self._user:
            history.record(self._user, row, CHANGE if stored else ADDITION, history.describe_change(before, row))


def read_key_entry(data: object, digest: str, place: str, report: Report) -> KeySection:
    given = KeySection.parse(data, place, report, masks_names=True)
    if given.project is None:
        refuse(place, "a key needs a project.")
    if given.key and Installation.digest_of(given.key) != digest:
        refuse(child_place(place, "key"), "the name of an entry is the key itself. Use label to describe it.")
    return given


def _keep_limits(role: Role, place: str) -> None:
    if count := keys.dependents(role).count():
        advice = "First take it from those keys, or empty its limits"
        refuse(place, f"the role {role.name!r} sets the limits of client keys in use: {count}. {advice}.")


def _save(row: Model, stored: Model | None, section: Section | type[Section]) -> list[str]:
    """Puts the row in the stored one's place, and returns the file's names of the fields that differed."""
    if stored is None:
        row.save()
        return []
    row.pk, row._state.adding = stored.pk, False
    changed = [column.name for column in history.changed_columns(stored, row)]
    row.save(update_fields=changed)
    return [_OTHER_FIELD_NAMES.get(column) or ".".join(section.paths().get(column, [column])) for column in changed]


def _name_problems(name: str, place: str) -> list[Problem]:
    try:
        Role._meta.get_field("name").clean(name, None)  # Models and roles have the same rules for a name.
    except ValidationError as error:
        return [Problem(place, message) for message in error.messages]
    return []


def _hidden_problems(places: list[str], before: list[Upstream], after: list[Upstream]) -> list[Problem]:
    advice = f"the stored credential would go to a new host. Write it in place of {hiding.MARK}."
    return [Problem(place, advice) for place in places if checks.origins_of(after) - checks.origins_of(before)]
