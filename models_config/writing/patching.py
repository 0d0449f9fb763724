"""Partial edits, as JSON merge patches (RFC 7386): what is named changes, and `null` restores a default.

A list is replaced as a whole, but upstreams are merged by id: replacing them would delete the others and their keys.
As in a file, a secret that is left out stays, and an empty one is cleared.
"""

from typing import Any

from django.db.models import Model

from models_config.file.exporting import export
from models_config.models import ClientKey, Deployment, Role, Upstream
from models_config.schema.errors import ConfigError, Problem, refuse
from models_config.schema.kinds import fold
from models_config.schema.values import kind_of
from models_config.writing.service import Writer

_HOLD_DATA = ("limits", "defaults", "responsesdefaults", "extradata")  # The names inside these keep their spelling.
_HOLD_HEADERS = ("headers", "defaultheaders")


def patch(writer: Writer, row: Deployment | Upstream | Role | ClientKey, data: object) -> Model:
    stored = export(row)
    patched = _patched(stored, data)
    match row:
        case Deployment():
            given = patched.setdefault("upstreams", stored["upstreams"])
            if isinstance(given, list) and given is not stored["upstreams"]:
                patched["upstreams"] = _merged_upstreams(stored["upstreams"], given)
            return writer.put_model(row.name, patched, row)
        case Upstream():
            return put_upstream(writer, row.deployment, row.name, patched)
        case Role():
            return writer.put_role(row.name, patched, row)
    if "role" in patched and patched.get("roles") is stored["roles"]:  # The file's way to give one role.
        del patched["roles"]
    return replace_key(writer, row, patched)


def replace_key(writer: Writer, row: ClientKey, data: dict[str, Any]) -> Model:
    """Unlike a file, this clears a label or an expiry that is not given."""
    given = {name: value for name, value in data.items() if value is not None}
    return writer.put_key(_patched({"label": "", "expiresAt": ""}, given), row)


def put_upstream(writer: Writer, deployment: Deployment, upstream_id: str, data: object) -> Model:
    """Adds or replaces one upstream, and numbers one without an id. The paths of its problems start at it."""
    model, upstream = export(deployment), _patched({"id": upstream_id}, data)
    if upstream.get("id") != upstream_id:
        refuse("id", "an upstream's id cannot be changed.")
    others = {each["id"]: each for each in model["upstreams"] if each["id"] != upstream_id}
    model["upstreams"] = [upstream, *others.values()]
    try:
        writer.put_model(deployment.name, model, deployment)
    except ConfigError as error:
        own = (Problem(place.removeprefix("upstreams[0]").lstrip("."), message) for place, message in error.problems)
        raise ConfigError(*own) from None
    return deployment.upstreams.exclude(name__in=others).get()


def _patched(current: dict[str, Any], patch: object) -> dict[str, Any]:
    if not isinstance(patch, dict):
        refuse("", f"expected an object, not {kind_of(patch)}.")
    return _merged(current, patch, fold)


def _merged_upstreams(stored: list[dict[str, Any]], patches: list[Any]) -> list[dict[str, Any]]:
    by_id, named = {each["id"]: each for each in stored}, []
    for index, patch in enumerate(patches):
        if not isinstance(patch, dict) or not isinstance(patch.get("id"), str):
            refuse(f"upstreams[{index}].id", "a patch names each upstream by its id, as text.")
        named.append(_patched(by_id.pop(patch["id"], {}), patch))
    return [*named, *by_id.values()]  # In this order, a problem's index is the one in the patch.


def _merged(current: dict[str, Any], patch: dict[str, Any], spelling: Any) -> dict[str, Any]:
    result, names = dict(current), {spelling(name): name for name in current}
    for written, value in patch.items():
        name = names.get(spelling(written), written)
        if value is None and spelling is fold and name not in result:
            result[name] = None  # The schema checks the name, and then drops it.
        elif value is None:
            result.pop(name, None)
        elif isinstance(value, dict) and isinstance(result.get(name), dict):
            inner = str if fold(name) in _HOLD_DATA else str.lower if fold(name) in _HOLD_HEADERS else spelling
            result[name] = _merged(result[name], value, inner)
        else:
            result[name] = value
    return result
