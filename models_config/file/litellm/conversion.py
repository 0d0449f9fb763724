"""Rewrites LiteLLM's config.yaml as a file of Warmgate's, which is then imported like any other."""

import copy
import os
from typing import Any

from models_config.file.litellm.destinations import NotServedError
from models_config.file.litellm.entries import Entry, model_of, read_entry
from models_config.file.litellm.fields import Fields, Source
from models_config.file.parsing import Variables, escape
from models_config.schema.report import Problem, Problems, Report, child_place
from models_config.schema.values import MIN_KEY_LENGTH, read_list, read_text
from models_config.snapshot import name_table, resolve_alias

_SECTIONS = {"model_list", "litellm_settings", "router_settings", "general_settings", "include"}
_SHARED_PARAMETERS = "router_settings.default_litellm_params"
_SOURCES = {"endpoint": "api_base", "responsesEndpoint": "api_base", "baseUrl": "api_base", "key": "api_key"}


def is_litellm(document: dict[str, Any]) -> bool:
    return "models" not in document and not _SECTIONS.isdisjoint(document)


class Conversion:
    def __init__(self, document: dict[str, Any], report: Report) -> None:
        Variables(Problems()).fill(document)  # This holds the whole file to the limits of size, skipped parts too.
        self._source, self._report = Source(report), report
        self.problems = self._source.problems
        top = Fields(self._source, document, "")
        own = top.inner("environment_variables")
        self._source.environment = os.environ | {name: own.text(name) for name in own.raw if not own.is_unset(name)}
        self._router, self._settings = top.inner("router_settings"), top.inner("litellm_settings")
        sections = top, self._router, self._settings, (general := top.inner("general_settings"))
        self._refuse_shared_address()
        self._groups = groups = self._read_groups(top)
        self._places: dict[str, str] = {}  # From the place of an upstream to that of its entry.
        models = {name: self._model(name) for name in groups}
        entries = [entry for each in groups.values() for entry in each]
        self._note_gaps(models, entries, general)
        self._add_aliases(models)
        self._add_fallbacks(models)
        named = {self._own_name(name): model for name, model in models.items()}
        self.document = escape({"models": named} | self._master_key(general))
        for fields in (*(each for entry in entries for each in (entry.params, entry.info)), *sections):
            fields.skip_the_rest()

    def relocated(self, found: list[Problem]) -> Problems:
        """Moves the rewritten file's problems to their entries. In an entry that was misread they only follow suit."""
        misread = {problem.place.partition(".")[0] for problem in self.problems}
        moved = []
        for place, message in found:
            upstream, bracket, field = place.rpartition("].")
            if not (entry := self._places.get(f"{upstream}]" if bracket else place)):
                moved.append(Problem(place, message))
            elif entry not in misread:
                source = _SOURCES.get(field) if "auth.type" not in message else None
                own = f"{entry}.litellm_params.{source}" if source else f"{entry} (as {place})"
                moved.append(Problem(own, message))
        return Problems(dict.fromkeys(moved))

    def _refuse_shared_address(self) -> None:
        """To skip it would send prompts and keys to the provider's public host."""
        shared = Fields(self._source, self._router.raw.get("default_litellm_params"), _SHARED_PARAMETERS)
        for fields in (self._settings, shared):
            for name in sorted(fields.raw.keys() & {"api_base", "base_url"}):
                fields.fail(name, "Warmgate has no address for all models. Move this into each entry's litellm_params.")

    def _read_groups(self, top: Fields) -> dict[str, list[Entry]]:
        """The entries that can be served, by their model_name."""
        credentials = {
            each.text("credential_name"): each.inner("credential_values") for each in top.entries("credential_list")
        }
        groups, skipped = dict[str, list[Entry]](), []
        for entry in top.entries("model_list"):
            params, info = entry.inner("litellm_params"), entry.inner("model_info")
            self._complete(params, entry, credentials)
            if (name := entry.required("model_name", "an entry")) and params.required("model", "an entry"):
                try:
                    groups[name] = [*groups.get(name, ()), read_entry(name, entry.place, params, info)]
                    entry.skip_the_rest()
                except NotServedError as reason:
                    self._report.skip(f"{entry.place} itself", f"{entry.place}, {name!r}: {reason}")
                    skipped.append(Problem(entry.place, f"this is {reason}, and no other entry can be imported."))
        self.problems += [] if groups else skipped
        return groups

    def _complete(self, params: Fields, entry: Fields, credentials: dict[str, Fields]) -> None:
        """Adds the parameters that LiteLLM also takes from elsewhere, or under another name."""
        if (credential := params.text("litellm_credential_name")) and credential in credentials:
            params.raw |= credentials[credential].raw
        elif credential:
            params.fail("litellm_credential_name", "credential_list has none of this name.")
        if "base_url" in params.raw:  # LiteLLM prefers it to api_base.
            params.raw["api_base"] = params.raw.pop("base_url")
        params.raw |= {key: entry.raw.pop(key) for key in ("rpm", "tpm") if key in entry.raw}
        is_vertex = params.text("model").lower().startswith("vertex_ai")
        for key in ("vertex_project", "vertex_location") if is_vertex else ():
            if key not in params.raw and (shared := self._settings.text(key)):
                params.raw[key] = shared

    def _own_name(self, name: str) -> str:
        """A wildcard for fixed models is only an alias, so that all its names share one cache."""
        passes_on = any("*" in entry.destination["overrideName"] for entry in self._groups[name])
        return name if passes_on else name.replace("*", "any")

    def _model(self, name: str) -> dict[str, Any]:
        own_name, entries = self._own_name(name), self._groups[name]
        for index, entry in enumerate(entries):
            self._places[child_place("models", own_name, "upstreams", index)] = entry.place
        model = model_of(own_name, entries, self._router, self._settings, self._report.notes)
        return model | {"aliases": [] if own_name == name else [name]}

    def _note_gaps(self, models: dict[str, dict[str, Any]], entries: list[Entry], general: Fields) -> None:
        notes = self._report.notes
        if implied := sorted(self._source.implied_variables):
            notes.append(f"as in LiteLLM, what entries leave out was taken from {', '.join(implied)}")
        if any(entry.params.raw.keys() & {"rpm", "tpm"} for entry in entries):
            notes.append("rpm and tpm can share the load, but limit nothing: Warmgate learns each upstream's room")
        retried = (name for name, model in models.items() if model.get("maxRetryAttempts", 1) > 1)
        if alone := [self._own_name(name) for name in retried if len(self._groups[name]) == 1]:
            notes.append(
                f"num_retries tries other upstreams, and these models have none: {', '.join(alone)}."
                " A 429 is waited out, but a server's error goes to the fallbacks or the client"
            )
        if general.raw.keys() & {"database_url", "store_model_in_db"}:
            notes.append("the keys, teams, budgets and models in LiteLLM's database are not imported")

    def _add_aliases(self, models: dict[str, dict[str, Any]]) -> None:
        for aliases in (self._router.inner("model_group_alias"), self._settings.inner("model_alias_map")):
            for alias in aliases.raw:
                target = aliases.get(alias, lambda to: read_text(to.get("model") if isinstance(to, dict) else to))
                if target in models and alias != target and "*" not in target:
                    models[target]["aliases"].append(alias)
                else:
                    self._report.skip("alias", child_place(aliases.place, alias))

    def _add_fallbacks(self, models: dict[str, dict[str, Any]]) -> None:
        """A model takes the first of these that it has: an entry's own list, the one under its name, the default."""
        groups, lists = self._groups, dict[str, list[Any]]()
        for fields in (self._settings, self._router):
            if default := fields.get("default_fallbacks", read_list):
                lists["*"] = default
            for each in reversed(fields.entries("fallbacks")):
                lists |= {name: each.get(name, read_list) or [] for name in each.raw}
        names = name_table({name: model["aliases"] for name, model in models.items()})
        for name in sorted(lists.keys() - {"*", *models}):
            if (pattern := resolve_alias(names, name)) in models and pattern.endswith("*") and "*" not in name:
                models[name], groups[name] = _for_one_name(models[pattern], name[len(pattern) - 1 :]), groups[pattern]
                names[name] = name
            else:
                self._report.skip("fallback", f"the fallbacks of {name!r}, which is no imported model_name")
        for name, model in models.items():
            own = next(filter(None, [entry.params.get("fallbacks", read_list) for entry in groups[name]]), None)
            model["fallbacks"] = []
            for each in own or lists.get(name, [] if "type" in model else lists.get("*", [])):
                found = resolve_alias(names, each) if isinstance(each, str) and "*" not in each else None
                if found not in models:
                    self._report.skip("fallback", f"a fallback of {name!r}, which names no imported model")
                elif each not in model["fallbacks"] and (found != name or self._own_name(name).endswith("*")):
                    model["fallbacks"].append(each)

    def _master_key(self, general: Fields) -> dict[str, Any]:
        """Many clients call LiteLLM with it, so it becomes a client key. It administers nothing."""
        key = "" if general.is_unset("master_key") else general.text("master_key")
        if len(key) >= MIN_KEY_LENGTH:
            return {"keys": {key: {"project": "litellm", "label": "LiteLLM's master key"}}}
        if "master_key" in general.raw:
            advice = "so create a client key in the admin"
            self._report.notes.append(f"master_key is unset or too short to be safe, {advice}")
        return {}


def _for_one_name(pattern: dict[str, Any], matched: str) -> dict[str, Any]:
    """Fallbacks belong to a model, so a name that has its own becomes a model beside its pattern."""
    model: dict[str, Any] = copy.deepcopy(pattern) | {"aliases": []}
    for fields in (model, *model["upstreams"]):
        if fields.get("overrideName"):
            fields["overrideName"] = fields["overrideName"].replace("*", matched)
    return model
