"""An import from start to end: all of it is saved, or none."""

import contextlib
import re
from pathlib import Path
from typing import Any, NamedTuple

from models_config import revision
from models_config.encryption import digest_client_key
from models_config.file.litellm.conversion import Conversion, is_litellm
from models_config.file.merging import Merge
from models_config.file.parsing import Variables, parse_file
from models_config.loading.targets import quote_for
from models_config.models import Deployment, ImportedFile, Installation, Role, RoleLimit, Upstream
from models_config.providers.endpoints import served_by
from models_config.schema.kinds import Context, Kind
from models_config.schema.report import Change, ConfigError, Problem, Problems, Report, child_place, refuse
from models_config.schema.sections import FILE, Whole
from models_config.schema.values import MIN_KEY_LENGTH, read_key
from models_config.writing import checks, keys
from models_config.writing.drafts import Draft, read_key_entry
from models_config.writing.keys import KeyFields
from models_config.writing.service import Writer, writing

_ADVISED_KEY_LENGTH = 16
_CLIENT_KEY = Kind(read_key)
_DIGESTED = ("models", "roles", "keys", "retriableErrorCodes")
_NEW_KEY: KeyFields = {"label": "", "expires_at": None, "revoked": False, "file_state": ""}
_KEY_FIELDS = {"project": "project", "label": "label", "expires_at": "expiresAt", "roles": "roles"}
_UNPINNED = "pinning is off for {}. To turn it on, set features.autoCachingSupported"
_ASSUMED = "the catalog has no price for {}, so budgets count those of the provider's flagship. Give them as pricing"
_UNPRICED = "budgets will not count {} in full. Give input and output prices, or pricing.unit none for a free model"


class _ListedKey(NamedTuple):
    place: str
    length: int
    given: KeyFields


def import_file(path: Path, *, prune: bool = False, dry_run: bool = False) -> Report:
    return import_document(parse_file(path), prune=prune, dry_run=dry_run)


def import_document(document: object, *, prune: bool = False, dry_run: bool = False) -> Report:
    job = _Import(document, Report(dry_run))
    job.run(prune=prune)
    return job.report


def import_file_if_changed(path: Path) -> Report | None:
    """Applies what has changed in the file and its variables since the last such import. None if nothing has."""
    job = _Import(parse_file(path), Report())
    digest = Merge(job.pepper, {}).fingerprint({name: job.sections[name] for name in _DIGESTED if name in job.sections})
    with revision.locked() as installation:
        last = ImportedFile.objects.values_list("fingerprints", flat=True).first()
        is_changed = digest != installation.imported_digest
        if is_changed or last is None:
            # An older version kept no record of its file. A dry run makes one, and saves nothing else.
            job.merge, job.report.dry_run = Merge(job.pepper, last or {}), not is_changed
            with contextlib.nullcontext() if is_changed else contextlib.suppress(ConfigError):
                job.run(prune=False)
            ImportedFile.objects.update_or_create(pk=1, defaults={"fingerprints": job.merge.record})
            Installation.objects.update(imported_digest=digest)
        job.problems.raise_any()
        keys.mark_as_listed(list(job.keys))
    return job.report if is_changed else None


class _Import:
    """It reads the file before the lock is taken, which a revocation needs too."""

    merge: Merge | None = None  # With one, only what has changed in the file is applied.

    def __init__(self, document: object, report: Report) -> None:
        if not isinstance(document, dict):
            refuse("", "The file must hold an object with any of models, roles and keys.")
        self.report, self.problems = report, Problems()
        self._conversion = Conversion(document, report) if is_litellm(document) else None
        if self._conversion:
            document, self.problems = self._conversion.document, self._conversion.problems
        if repeated := getattr(document, "repeated", None):
            refuse(repeated if repeated.isalpha() else "A section", "is given twice.")
        # As in Compose files, "x-" sections are a home for YAML anchors.
        for name in (name for name in document if name.startswith("x-")):
            report.skip(name, child_place("", name))
        own = {name: value for name, value in document.items() if not name.startswith("x-")}
        # Skipped sections go first, since they may hold text that looks like a variable.
        self.sections = Variables(self.problems).fill(FILE.by_proper_name(own, "", Context(report), self.problems))
        self._unfilled = {problem.place for problem in self.problems}
        self._settings: dict[str, Any] = {}
        with self.problems.collect():
            self._settings = FILE.columns(FILE.parse(self.sections))
        self.pepper = Installation.objects.get().pepper.encode()
        self._key_problems = Problems()
        self.keys = self._read_keys()

    def run(self, prune: bool) -> None:
        with writing(report=self.report) as writer:
            found = Problems()
            stored_roles = Role.objects.prefetch_related("limits").in_bulk(field_name="name")
            # A faulty role must not be reported again wherever it is named.
            writer.defined_roles = dict.fromkeys(self._entries("roles"))
            for name in self._put_all(writer, "roles", stored_roles, found):
                writer.defined_roles[name] = self._entries("roles")[name]
            stored_models = Deployment.objects.prefetch_related("upstreams", "roles").in_bulk(field_name="name")
            models = self._put_all(writer, "models", stored_models, found)
            faulty = self._entries("models").keys() - models.keys()
            found += checks.among_aliases(writer.written, leaving=[*faulty, *(stored_models if prune else ())])
            unlisted_keys = self._put_keys(writer, found)
            if self._conversion:
                found = self._conversion.relocated(found)
                unlisted_keys = {}  # LiteLLM keeps client keys in its database, so its file cannot list them all.
            # A variable that could not be filled in has been reported, and the text in its place means nothing.
            Problems([*self.problems, *(each for each in found if each.place not in self._unfilled)]).raise_any()
            settings = self.merge.changed_in("settings", self._settings) if self.merge else self._settings
            if settings.get("retriable_error_codes") not in (None, writer.installation.retriable_error_codes):
                writer.put_statuses(settings["retriable_error_codes"])
            unlisted: dict[str, Any] = {"models": stored_models, "keys": unlisted_keys, "roles": stored_roles}
            self._settle_unlisted(writer, {name: unlisted[name] for name in unlisted.keys() & self.sections}, prune)
            self._note_idle_limits()
            self._note_weak_models(list(filter(None, models.values())))

    def _entries(self, section: str) -> dict[str, Any]:
        entries = self.sections.get(section)
        return entries if isinstance(entries, dict) else {}

    def _read_keys(self) -> dict[str, _ListedKey]:
        """By digest."""
        listed = {}
        for index, (written, data) in enumerate(self._entries("keys").items()):
            with self._key_problems.collect():
                key = _CLIENT_KEY.parse(written, place := child_place("keys", index))
                if not re.fullmatch("[!-~]+", key):
                    refuse(place, "a client key must be printable ASCII text without spaces.")
                if (digest := digest_client_key(self.pepper, key)) in listed:
                    refuse(place, "this key is given twice.")
                listed[digest] = _ListedKey(place, len(key), read_key_entry(data, place, self.report, key))
        return listed

    def _put_all(self, writer: Writer, section: str, stored: dict[str, Any], problems: Problems) -> dict[str, Any]:
        """Saves the models or the roles, and takes them out of `stored`. Returns each sound one as it is now."""
        sound = {}
        for name, data in self._entries(section).items():
            place, old = child_place(section, name), stored.pop(name, None)
            draft = Draft(name, old, place, self.report)
            read = draft.model if section == "models" else draft.role
            with problems.collect():
                if new := self.merge.entry(place, data, old, read) if self.merge else read(data):
                    writer.save(new, old, place)
                sound[name] = new or (old and Whole.of(old))
        return sound

    def _put_keys(self, writer: Writer, problems: Problems) -> dict[str, KeyFields]:
        """Returns the unlisted keys but for revoked ones, whose rows stay so that no older file can bring them back."""
        stored, report, merge, to_save, short = keys.read_all(), self.report, self.merge, {}, []
        problems += self._key_problems
        for digest, (place, length, given) in self.keys.items():
            old, named = stored.pop(digest, None), f"{place} (project {given['project']})"
            key = (old or _NEW_KEY) | (merge.changed_in(digest, given) if merge else given)
            if old is None and merge and digest in merge.last:
                report.notes.append(f"{named} was deleted, and stays deleted")
                continue
            if old is None:
                report.changes.append(Change("added", named))
                if length < MIN_KEY_LENGTH:
                    problems.append(Problem(place, f"this key is too short: under {MIN_KEY_LENGTH} characters."))
            elif key["file_state"] == "removed":
                key |= {"revoked": False, "file_state": ""}
                report.changes.append(Change("restored", f"{_described(key)}, which is back in the file"))
            if old and (fields := tuple(shown for name, shown in _KEY_FIELDS.items() if key[name] != old[name])):
                report.changes.append(Change("changed", named, fields))
            if key != old:
                with problems.collect():
                    writer.roles_named(key["roles"], f"{place}.roles")
                    to_save[digest] = key
            if key["revoked"]:
                report.notes.append(f"{named} was revoked by an operator, and stays revoked")
            elif length < _ADVISED_KEY_LENGTH:
                short.append(place)
        for digest, key in stored.items() if merge else ():
            if key["file_state"] == "listed" and not key["revoked"]:  # An earlier start took it from its file.
                to_save[digest] = stored[digest] = key | {"revoked": True, "file_state": "removed"}
                report.changes.append(Change("revoked", f"{_described(key)}, which has left the file"))
        keys.save_all(to_save)
        if short:
            advice = f"use {_ADVISED_KEY_LENGTH} random characters or more"
            report.notes.append(f"these keys are short enough to be guessed ({advice}): {', '.join(short)}")
        return {digest: key for digest, key in stored.items() if not key["revoked"]}

    def _settle_unlisted(self, writer: Writer, unlisted: dict[str, dict[str, Any]], prune: bool) -> None:
        """`unlisted` has what is stored and not in the file, for each section that the file has."""
        if not prune:
            for section in filter(unlisted.get, ("models", "keys")):
                note = f"stored {section} that the file does not list stay in use: {len(unlisted[section])}"
                self.report.notes.append(f"{note} (see --prune)")
            return
        for name, row in unlisted.get("models", {}).items():
            writer.remove(row, child_place("models", name))
        if gone := unlisted.get("keys"):
            keys.delete_all(gone)
            self.report.changes += [Change("removed", _described(key)) for key in gone.values()]
        for name, row in unlisted.get("roles", {}).items():
            place = child_place("roles", name)
            if count := keys.dependents(row).count():
                self.report.notes.append(f"{place} stays, since it sets the limits of client keys in use: {count}")
            elif row.deployments.exists() or row.keys.exists():
                writer.put_role(name, {}, row, place)  # It loses only its limits, or who may call would change too.
            else:
                writer.remove(row, place)

    def _note_idle_limits(self) -> None:
        """DIAL's roles also limit applications and routes, so this is no error; but it may be a misspelt name."""
        idle = RoleLimit.objects.exclude(deployment__in=Deployment.objects.values("name"))
        for role, model in idle.values_list("role__name", "deployment"):
            if role in self._entries("roles"):
                place = child_place("roles", role, "limits", model)
                self.report.notes.append(f"{place} limits nothing, since there is no such model")

    def _note_weak_models(self, models: list[Whole]) -> None:
        unpinned, unpriced, assumed = [], [], []
        for row, upstreams, _ in models:
            prompted = [each for each in served_by(row) if each.node_order]  # Embeddings have no cache or output.
            if off := [each.label for each in prompted if not any(row.cache_flags(each))]:
                unpinned.append(row.name if len(off) == len(prompted) else f"{row.name} (on {' and '.join(off)})")
            called = upstreams.values() or ([Upstream(deployment=row)] if row.uses_adapter else [])
            quotes = [quote_for(each) for each in called]
            if not row.is_pattern and any(quote.assumed for quote in quotes):
                assumed.append(row.name)
            prices = [quote.prices for quote in quotes if not quote.assumed]
            if any(not each or each.prompt is None or (prompted and each.completion is None) for each in prices):
                unpriced.append(row.name)
        for names, note in ((unpinned, _UNPINNED), (assumed, _ASSUMED), (unpriced, _UNPRICED)):
            if names:
                self.report.notes.append(note.format(", ".join(sorted(names))))


def _described(key: KeyFields) -> str:
    return f"client key number {key['pk']} (project {key['project']})"
