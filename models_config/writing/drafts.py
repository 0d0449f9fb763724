"""Turns an entry in the file's form into checked rows that are not saved yet. Nothing here writes to the database."""

import itertools
import re
from collections.abc import Callable, Iterable
from typing import Any

from django.conf import settings

from models_config.interfaces import Interface
from models_config.loading.targets import auth_of, quote_for
from models_config.models import Deployment, Role, RoleLimit, Secret, Upstream
from models_config.providers.endpoints import VERTEX_ROOT, first_url, provider_of
from models_config.schema import hiding
from models_config.schema.report import ConfigError, Problem, Problems, Report, child_place, refuse
from models_config.schema.sections import FEATURES, KEY, LIMIT, MODEL, NAME, ROLE, UPSTREAM, Whole, split_secrets
from models_config.snapshot import AuthType, Format
from models_config.writing import checks

_NUMBERED = re.compile(r"upstream-\d+")


class Draft:
    """Reads one entry, which is to replace `stored`. It raises ConfigError with every problem, each under `place`."""

    def __init__(self, name: str, stored: Any, place: str, report: Report, *, by_person: bool = False) -> None:
        self._name, self._stored, self._place, self._report, self._by_person = name, stored, place, report, by_person
        self._problems = Problems()
        with self._problems.collect():
            NAME.parse(name, place or "name")

    def role(self, data: object) -> Whole:
        with self._problems.collect():
            given = ROLE.parse(data, self._place, report=self._report)
            for model in (limits := given.get("limits", {})):
                with self._problems.collect():
                    NAME.parse(model, child_place(self._place, "limits", model))
        self._problems.raise_any()
        row = Role(name=self._name, **ROLE.columns(given))
        parts = {model: RoleLimit(role=row, deployment=model, **LIMIT.columns(each)) for model, each in limits.items()}
        return Whole(row, parts)

    def model(self, data: object) -> Whole:
        place, problems, stored, given = self._place, self._problems, self._stored, None
        with problems.collect():
            given = MODEL.parse(data, place, report=self._report, tolerated=problems)
        if given is None:
            raise ConfigError(*problems)
        row, old = _deployment(self._name, given), Whole.of(stored) if stored else Whole(None)
        if "upstreams" not in given and not row.uses_adapter:
            problems.append(Problem(place, "a model needs upstreams, or the URL of an adapter."))
        kept = hiding.restore(row, stored, place, problems)
        upstreams = self._upstreams(row, given.get("upstreams", []), old.parts)
        self._weigh(checks.in_deployment(row, stored, upstreams), place)
        if self._by_person:  # An import asks once for all its models, since an alias may move between two.
            problems += checks.among_aliases([(row, stored, place)], leaving=[stored.name] if stored else [])
        if kept:
            before = [Upstream(deployment=stored), *old.parts.values()]
            problems += checks.stray_credentials(kept, before, [Upstream(deployment=row), *upstreams])
        problems.raise_any()
        quotes = (quote_for(each) for each in upstreams or [Upstream(deployment=row)])
        if self._by_person and not (stored or row.is_pattern or all(each.prices or each.assumed for each in quotes)):
            self._report.notes.append("it has no prices, so budgets and savings will not count it")
        # The admin may hold roles for a model that is open to all. They mean nothing there, and no export has them.
        roles = given.get("userRoles", []) if row.restricted or (stored and stored.restricted) else old.roles
        return Whole(row, {each.name: each for each in upstreams}, sorted(set(roles)))

    def _upstreams(self, model: Deployment, given: list[dict[str, Any]], stored: dict[str, Upstream]) -> list[Upstream]:
        """Builds the rows, fills in what the data leaves to the stored ones, and checks them."""
        all_entered, problems = [split_secrets(each) for each in given], self._problems
        rows = [_upstream(model, *each) for each in zip(given, all_entered, strict=True)]
        keyless = [row for row, entered in zip(rows, all_entered, strict=True) if Secret("key") not in entered]
        _assign_ids(rows, keyless, stored.values())
        for index, (row, entered) in enumerate(zip(rows, all_entered, strict=True)):
            place, before = child_place(self._place, "upstreams", index), stored.get(row.name)
            if any(other.name == row.name for other in rows[:index]):
                problems.append(Problem(f"{place}.id", f"another upstream of this model is also {row.name!r}."))
            secrets = before.get_secrets() if before else {}
            still_used = {key: value for key, value in secrets.items() if key.interface in (None, *row.interfaces)}
            row.set_secrets(still_used | entered)
            kept = hiding.restore(row, before, place, problems)
            self._weigh(checks.in_upstream(row, before, entered), place)
            problems += checks.stray_credentials(kept, [before], [row]) if before else []
            if (row.extra_data or row.secret_extra_data) and not model.uses_adapter:
                self._report.notes.append(f"{place} has extra data, which only an adapter is sent")
            is_keyless = row.auth_type == AuthType.KEY and not (before or entered or model.uses_adapter)
            if is_keyless and first_url(row).startswith("https:"):
                self._report.notes.append(f"{place} has no key")
            if row.auth_type == AuthType.FILE and not settings.KEY_DIR:
                self._report.notes.append(f"{place} reads its key from WARMGATE_KEY_DIR, which is not set here")
        return rows

    def _weigh(self, found: Iterable[checks.Fault], place: str) -> None:
        for inner, message, in_a_file in found:
            problem = Problem(".".join(filter(None, [place, inner])), message)
            if self._by_person or in_a_file == "refused":
                self._problems.append(problem)
            elif in_a_file == "noted":
                self._report.notes.append(str(problem).removesuffix("."))


def read_key_entry(data: object, place: str, report: Report, key: str = "") -> dict[str, Any]:
    """The columns that are given, and the sorted names of its `roles`. `key` is the entry's name in a file."""
    given = KEY.parse(data, place, report=report, masks_names=True)
    if "project" not in given:
        refuse(place, "a key needs a project.")
    if given.get("key", "") not in ("", key):
        refuse(child_place(place, "key"), "the name of an entry is the key itself. Use label to describe it.")
    return KEY.columns(given) | {"roles": sorted({*given.get("roles", ()), *filter(None, [given.get("role")])})}


def _deployment(name: str, given: dict[str, Any]) -> Deployment:
    columns = MODEL.columns(given)
    row = Deployment(name=name, restricted="userRoles" in given, **columns)
    if given.get("type") == "embedding":  # The type has no column: such a model is one that lists that interface.
        row.interfaces = {Interface.EMBEDDINGS.value: {}} | (row.interfaces or {})
    for flag in FEATURES.paths:
        setattr(row, flag, columns.get(flag, not row.uses_adapter))
    return row


def _upstream(model: Deployment, given: dict[str, Any], entered: dict[Secret, str]) -> Upstream:
    row = Upstream(deployment=model, **UPSTREAM.columns(given))
    row.set_secrets(entered)
    # A base URL that ends at one of Vertex's locations serves nothing in another format.
    if "format" not in given and VERTEX_ROOT.search(row.base_url) and provider_of(row) == "vertex":
        row.format = Format.VERTEX.value
    return row


def _urls(row: Upstream) -> object:
    return first_url(row), row.base_url, row.endpoint, row.responses_endpoint, row.interfaces


_LIKENESSES: tuple[Callable[[Upstream], object], ...] = (
    lambda row: (_urls(row), row.extra_data, row.key, row.override_name, auth_of(row)),
    lambda row: (_urls(row), row.key),
    lambda row: (_urls(row), row.extra_data),
    _urls,
    lambda row: row.key,
)


def _assign_ids(rows: list[Upstream], keyless: list[Upstream], stored: Iterable[Upstream]) -> None:
    """Numbers the rows that have no id. `keyless` holds those for which no key was given, not even an empty one.

    Clients see ids, so these are only numbers. An upstream keeps its number, and with it its pins, by being matched to
    the stored one that it is most like.
    """
    written = {row.name for row in rows}
    free = [row for row in stored if row.name not in written and _NUMBERED.fullmatch(row.name)]
    taken = written | {row.name for row in free}
    for likeness in _LIKENESSES:
        for row in (row for row in rows if not row.name):
            if match := next((each for each in free if likeness(each) == likeness(row)), None):
                row.name = match.name
                free.remove(match)
    # With no key given it is a stored one that has moved. With a new URL and a new key it is another account.
    for row, match in zip((row for row in keyless if not row.name), free, strict=False):
        row.name = match.name
    unused = (name for number in itertools.count(1) if (name := f"upstream-{number}") not in taken)
    for row in rows:
        row.name = row.name or next(unused)
