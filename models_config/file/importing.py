"""An import from start to end: all of it is saved, or none."""

import hmac
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from django.db.models import Model

from models_config import revision
from models_config.encryption import digest_client_key
from models_config.errors import Problem, Problems, child_place, refuse
from models_config.file import litellm
from models_config.file.parsing import Variables, parse_file
from models_config.loading import services_of
from models_config.models import ClientKey, Deployment, Installation, Role, RoleLimit
from models_config.report import Change, Report
from models_config.schema.base import Context
from models_config.schema.sections import FileSection
from models_config.schema.values import MIN_KEY_LENGTH, read_key
from models_config.writing import keys
from models_config.writing.service import Writer, writing

_ADVISED_KEY_LENGTH = 16
_DIGESTED = ("models", "roles", "keys", "retriableErrorCodes")


def import_file(path: Path, *, prune: bool = False, dry_run: bool = False) -> Report:
    return import_document(parse_file(path), prune=prune, dry_run=dry_run)


def import_document(document: object, *, prune: bool = False, dry_run: bool = False) -> Report:
    job = _Import(document, Report(dry_run))
    with writing(report=job.report) as writer:
        job.run(writer, prune)
    return job.report


def import_file_if_changed(path: Path) -> Report | None:
    """None if this file, with these variables, is the one last imported here: edits in the admin then stay."""
    job = _Import(parse_file(path), Report())
    with writing(report=job.report) as writer:
        digest = job.digest(writer.installation)
        if is_changed := digest != writer.installation.imported_digest:
            job.revoke_departed_keys(writer)
            job.run(writer, prune=False)
            Installation.objects.update(imported_digest=digest)
        job.problems.raise_any()
        job.mark_listed_keys(writer)
    return job.report if is_changed else None


class _Import:
    def __init__(self, document: object, report: Report) -> None:
        if not isinstance(document, dict):
            refuse("", "The file must hold an object with any of models, roles and keys.")
        self.report, self.problems = report, Problems()
        self._conversion = litellm.Conversion(document, report) if litellm.is_litellm(document) else None
        if self._conversion:
            document, self.problems = self._conversion.document, self._conversion.problems
        if repeated := getattr(document, "repeated", None):
            refuse(repeated if repeated.isalpha() else "A section", "is given twice.")
        # As in Compose files, "x-" sections are a home for YAML anchors.
        for name in (name for name in document if name.startswith("x-")):
            report.skip(name, child_place("", name))
        own = {name: value for name, value in document.items() if not name.startswith("x-")}
        # Skipped sections go first, since they may hold text that looks like a variable.
        self._sections = Variables(self.problems).fill(FileSection.with_proper_names(own, Context(report)))
        self._unfilled = {problem.place for problem in self.problems}
        self._statuses: list[int] | None = None
        with self.problems.collect():
            self._statuses = FileSection.parse(self._sections).retriable_error_codes

    def digest(self, installation: Installation) -> str:
        read = {name: value for name, value in self._sections.items() if name in _DIGESTED}
        content = b"imported file\0" + json.dumps(read, sort_keys=True, default=str).encode()
        return hmac.digest(installation.pepper.encode(), content, "sha256").hex()

    def revoke_departed_keys(self, writer: Writer) -> None:
        """Revokes the keys that an earlier start took from its file, and that this file lacks."""
        listed = self._key_digests(writer)
        for row in ClientKey.objects.filter(file_state="listed", revoked=False):
            if row.digest not in listed:
                row.revoked, row.file_state = True, "removed"
                row.save(update_fields=["revoked", "file_state"])
                self.report.changes.append(Change("revoked", f"{_described(row)}, which has left the file"))

    def mark_listed_keys(self, writer: Writer) -> None:
        unmarked = ClientKey.objects.filter(file_state="", revoked=False)
        digests = list(self._key_digests(writer))
        for start in range(0, len(digests), keys.BATCH_SIZE):
            unmarked.filter(digest__in=digests[start : start + keys.BATCH_SIZE]).update(file_state="listed")

    def _key_digests(self, writer: Writer) -> set[str]:
        pepper = writer.installation.pepper.encode()
        return {digest_client_key(pepper, key.strip()) for key in self._entries("keys") if key.isascii()}

    def run(self, writer: Writer, prune: bool) -> None:
        found = Problems()
        self._put_roles(writer, found)
        unlisted = {"models": self._put_models(writer, found, prune), "keys": self._put_keys(writer, found)}
        if self._conversion:
            found = self._conversion.relocated(found)
            del unlisted["keys"]  # LiteLLM keeps client keys in its database, so its file cannot list them all.
        # A variable that could not be filled in has been reported, and the text in its place means nothing.
        self.problems += [problem for problem in found if problem.place not in self._unfilled]
        self.problems.raise_any()
        if self._statuses not in (None, writer.installation.retriable_error_codes):
            Installation.objects.update(retriable_error_codes=self._statuses)
            self.report.changes.append(Change("changed", "retriableErrorCodes"))
            revision.bump()
        for section, rows in unlisted.items():
            if rows and section in self._sections and prune:
                for place, row in rows.items():
                    writer.remove(row, place)
            elif rows and section in self._sections:
                note = f"stored {section} that the file does not list stay in use: {len(rows)} (see --prune)"
                self.report.notes.append(note)
        if prune and "roles" in self._sections:
            self._prune_roles(writer)
        self._note_idle_limits()
        self._note_weak_models(writer.installation)

    def _entries(self, section: str) -> dict[str, Any]:
        entries = self._sections.get(section)
        return entries if isinstance(entries, dict) else {}

    def _put_roles(self, writer: Writer, problems: Problems) -> None:
        stored = {row.name: row for row in Role.objects.prefetch_related("limits")}
        for name, data in self._entries("roles").items():
            with problems.collect():
                writer.put_role(name, data, stored.get(name), child_place("roles", name))

    def _put_models(self, writer: Writer, problems: Problems, prune: bool) -> Mapping[str, Model]:
        """Returns the stored models that the file does not list, by place."""
        stored = {row.name: row for row in Deployment.objects.prefetch_related("upstreams", "roles")}
        # A name may move from one model to another in a single import.
        for name in stored.keys() if prune else stored.keys() & self._entries("models"):
            del writer.aliases[name]
        for name, data in self._entries("models").items():
            with problems.collect():
                writer.put_model(name, data, stored.pop(name, None), child_place("models", name))
        return {child_place("models", name): row for name, row in stored.items()}

    def _put_keys(self, writer: Writer, problems: Problems) -> Mapping[str, Model]:
        """Returns the unlisted keys but for revoked ones, whose rows stay so that no older file can bring them back."""
        stored = {row.digest: row for row in ClientKey.objects.prefetch_related("roles")}
        short, drafts = [], []
        listed, pepper = set(), writer.installation.pepper.encode()
        for index, (written, data) in enumerate(self._entries("keys").items()):
            with problems.collect():
                key = _client_key(written, place := child_place("keys", index))
                if (digest := digest_client_key(pepper, key)) in listed:
                    refuse(place, "this key is given twice.")
                listed.add(digest)
                row = stored.pop(digest, None) or ClientKey(digest=digest)
                if len(key) < MIN_KEY_LENGTH and not row.pk:
                    problems.append(Problem(place, f"this key is too short: under {MIN_KEY_LENGTH} characters."))
                short += [place] if len(key) < _ADVISED_KEY_LENGTH and not row.revoked else []
                if row.file_state == "removed":
                    row.revoked, row.file_state = False, ""
                    row.save(update_fields=["revoked", "file_state"])
                    self.report.changes.append(Change("restored", f"{_described(row)}, which is back in the file"))
                if row.pk:
                    writer.put_key(data, row, place)
                else:
                    drafts.append((row, writer.draft_key(data, row, place)))
        keys.create_all(drafts)
        if short:
            advice = f"use {_ADVISED_KEY_LENGTH} random characters or more"
            self.report.notes.append(f"these keys are short enough to be guessed ({advice}): {', '.join(short)}")
        return {_described(row): row for row in stored.values() if not row.revoked}

    def _prune_roles(self, writer: Writer) -> None:
        """A role that a model or a key still names loses only its limits, or who may call would change too."""
        for row in (row for row in Role.objects.all() if row.name not in self._entries("roles")):
            if row.deployments.exists() or row.keys.exists():
                writer.put_role(row.name, {}, row, child_place("roles", row.name))
            else:
                writer.remove(row, child_place("roles", row.name))

    def _note_idle_limits(self) -> None:
        """DIAL's roles also limit applications and routes, so this is no error; but it may be a misspelt name."""
        idle = RoleLimit.objects.exclude(deployment__in=Deployment.objects.values("name"))
        for role, model in idle.values_list("role__name", "deployment"):
            if role in self._entries("roles"):
                place = child_place("roles", role, "limits", model)
                self.report.notes.append(f"{place} limits nothing, since there is no such model")

    def _note_weak_models(self, installation: Installation) -> None:
        unpinned, unpriced = [], []
        for row in Deployment.objects.prefetch_related("upstreams"):
            services = services_of(row, installation).values() if row.name in self._entries("models") else ()
            prompted = [each for each in services if each.interface.node_order]  # Embeddings have no cache or output.
            off = [
                each
                for each in prompted
                if not (each.body_rules.cache_supported or each.body_rules.auto_caching_supported)
            ]
            if off:
                unpinned.append(
                    row.name
                    + ("" if off == prompted else f" (on {' and '.join(each.interface.label for each in off)})")
                )
            prices = [target.prices or each.prices for each in services for target in each.targets]
            if any(not each or each.prompt is None or (prompted and each.completion is None) for each in prices):
                unpriced.append(row.name)
        if unpinned:
            advice = "To turn it on, set features.autoCachingSupported"
            self.report.notes.append(f"pinning is off for {', '.join(unpinned)}. {advice}")
        if unpriced:
            advice = "Give input and output prices, or pricing.unit none for a free model"
            self.report.notes.append(
                f"budgets will not count {', '.join(unpriced)} in full, for want of prices. {advice}"
            )


def _described(key: ClientKey) -> str:
    return f"client key number {key.pk} (project {key.project})"


def _client_key(written: str, place: str) -> str:
    try:
        key = read_key(written)
    except ValueError as error:
        refuse(place, str(error))
    if not re.fullmatch("[!-~]+", key):
        refuse(place, "a client key must be printable ASCII text without spaces.")
    return key
