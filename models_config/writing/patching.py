"""Partial edits, as JSON merge patches (RFC 7386): what is named changes, and `null` restores a default.

A list is replaced as a whole. As in a file, a secret that is left out stays, and an empty one is cleared.
"""

from typing import Any

from models_config.errors import ConfigError, Problem, refuse
from models_config.file.exporting import export_key, export_model, export_role, export_upstream
from models_config.models import ClientKey, Deployment, Role, Upstream
from models_config.schema.base import fold
from models_config.schema.values import kind_of
from models_config.writing.service import Writer

_HOLD_DATA = ("limits", "defaults", "responsesdefaults", "extradata")  # The names inside these keep their spelling.
_HOLD_HEADERS = ("headers", "defaultheaders")


def patch_model(writer: Writer, row: Deployment, patch: object) -> Deployment:
    return writer.put_model(row.name, _patched(export_model(row), patch), row)


def patch_role(writer: Writer, row: Role, patch: object) -> Role:
    return writer.put_role(row.name, _patched(export_role(row), patch), row)


def patch_key(writer: Writer, row: ClientKey, patch: object) -> ClientKey:
    return writer.put_key({"label": "", "expiresAt": ""} | _patched(export_key(row), patch), row)


def patch_upstream(writer: Writer, row: Upstream, patch: object) -> Upstream:
    return put_upstream(writer, row.deployment, row.name, _patched(export_upstream(row), patch))


def put_upstream(writer: Writer, deployment: Deployment, upstream_id: str, data: object) -> Upstream:
    """Adds or replaces one upstream. The paths of its own problems start at the upstream."""
    model, upstream = export_model(deployment), _patched({"id": upstream_id}, data)
    if upstream.get("id") != upstream_id:
        refuse("id", "an upstream's id cannot be changed.")
    model["upstreams"] = [upstream, *(each for each in model["upstreams"] if each["id"] != upstream_id)]
    try:
        return writer.put_model(deployment.name, model, deployment).upstreams.get(name=upstream_id)
    except ConfigError as error:
        own = (Problem(place.removeprefix("upstreams[0]").lstrip("."), message) for place, message in error.problems)
        raise ConfigError(*own) from None


def remove_upstream(writer: Writer, row: Upstream) -> None:
    """The history has this under the deployment."""
    model = export_model(row.deployment)
    model["upstreams"] = [each for each in model["upstreams"] if each["id"] != row.name]
    writer.put_model(row.deployment.name, model, row.deployment)


def _patched(current: dict[str, Any], patch: object) -> dict[str, Any]:
    if not isinstance(patch, dict):
        refuse("", f"expected an object, not {kind_of(patch)}.")
    return _merged(current, patch, fold)


def _merged(current: dict[str, Any], patch: dict[str, Any], spelling: Any) -> dict[str, Any]:
    result, names = dict(current), {spelling(name): name for name in current}
    for written, value in patch.items():
        name = names.get(spelling(written), written)
        if value is None:
            result.pop(name, None)
        elif isinstance(value, dict) and isinstance(result.get(name), dict):
            inner = str if fold(name) in _HOLD_DATA else str.lower if fold(name) in _HOLD_HEADERS else spelling
            result[name] = _merged(result[name], value, inner)
        else:
            result[name] = value
    return result
