"""Makes the stored deployments and upstreams match their drafts."""

from models_config import upstream_secrets
from models_config.file import hiding, rows
from models_config.file.errors import ConfigError, Problems, child_place
from models_config.file.read_models import ModelDraft, UpstreamDraft
from models_config.file.report import ImportReport
from models_config.file.store_access import RoleStore
from models_config.file.upstream_ids import assign_ids
from models_config.hosts import Origin, origins_of, secrets_to_enter_again
from models_config.interfaces import Interface
from models_config.models import Deployment, Upstream


class ModelStore:
    def __init__(self, report: ImportReport, roles: RoleStore) -> None:
        self._report, self._roles = report, roles
        self._stored = {row.name: row for row in Deployment.objects.prefetch_related("upstreams", "roles")}

    def put(self, draft: ModelDraft) -> None:
        stored = self._stored.pop(draft.row.name, None)
        upstreams = {row.name: row for row in stored.upstreams.all()} if stored else {}
        _complete(draft, stored, upstreams)
        changed = rows.save(draft.row, stored)
        # The admin may hold roles for a model that is open to all. They mean nothing there, and no export has them.
        if (draft.row.restricted or (stored and stored.restricted)) and self._assign_roles(draft, stored):
            changed.append("userRoles")
        rows.record(self._report, draft.place, stored, changed)
        for each in draft.upstreams:
            if (each.row.extra_data or each.row.secret_extra_data) and not draft.row.uses_adapter:
                self._report.notes.append(f"{each.place} has extra data, which only an adapter is sent")
            before = upstreams.pop(each.row.name, None)
            if not (before or each.secrets or draft.row.uses_adapter) and each.row.base_url.startswith("https:"):
                self._report.notes.append(f"{each.place} has no key")
            changed = rows.save(each.row, before)
            if stored:
                rows.record(self._report, _upstream_place(draft, each.row), before, changed)
        for row in upstreams.values():
            rows.remove(self._report, _upstream_place(draft, row), row)

    def unlisted(self) -> dict[str, Deployment]:
        """By place."""
        return {child_place("models", name): row for name, row in self._stored.items()}

    def _assign_roles(self, draft: ModelDraft, stored: Deployment | None) -> bool:
        return self._roles.assign(draft.row, stored, draft.roles, f"{draft.place}.userRoles")


def _complete(draft: ModelDraft, stored: Deployment | None, upstreams: dict[str, Upstream]) -> None:
    """Fills in what the file leaves to the stored rows, and validates the result."""
    kept = hiding.restore(draft.row, stored, draft.place)
    rows.validate(draft.row, draft.place)
    assign_ids(draft.upstreams, upstreams.values())
    problems = Problems()
    for each in draft.upstreams:
        each.row.deployment = draft.row
        with problems.collect():
            _complete_upstream(each, upstreams.get(each.row.name))
    problems.raise_any()
    if kept and stored:
        before = [Upstream(deployment=stored), *upstreams.values()]
        after = [Upstream(deployment=draft.row), *(each.row for each in draft.upstreams)]
        _refuse_new_hosts(kept, before, after)


def _complete_upstream(draft: UpstreamDraft, stored: Upstream | None) -> None:
    kept = hiding.restore(draft.row, stored, draft.place)
    secrets = upstream_secrets.read(stored) if stored else {}
    still_used = {each: value for each, value in secrets.items() if each.interface in (None, *draft.row.interfaces)}
    upstream_secrets.write(draft.row, still_used | draft.secrets)
    rows.validate(draft.row, draft.place)
    if stored is None:
        return
    if omitted := [secret for secret in secrets_to_enter_again(stored, draft.row) if secret not in draft.secrets]:
        advice = 'the stored value would go to a new host. Give it again, or write "" to clear it.'
        raise ConfigError(*(f"{draft.place}.{secret}: {advice}" for secret in omitted))
    if kept:
        _refuse_new_hosts(kept, [stored], [draft.row])


def _refuse_new_hosts(places: list[str], before: list[Upstream], after: list[Upstream]) -> None:
    if _origins(after) - _origins(before):
        advice = f"the stored credential would go to a new host. Write it in place of {hiding.MARK}."
        raise ConfigError(*(f"{place}: {advice}" for place in places))


def _origins(upstreams: list[Upstream]) -> set[Origin]:
    return {origin for row in upstreams for interface in Interface for origin in origins_of(row, interface)}


def _upstream_place(draft: ModelDraft, row: Upstream) -> str:
    return f"{draft.place}.upstreams.{row.name}"
