"""The stored configuration in the file's form, without secrets. Importing it changes nothing."""

import json
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from django.db import transaction
from django.db.models import Model

from models_config.file import columns, hiding
from models_config.file.columns import Column
from models_config.file.variables import escape
from models_config.models import Deployment, Installation, Role, Upstream
from models_config.upstream_secrets import parsed_json


def export_document() -> dict[str, Any]:
    """It has no keys section: only digests are stored, and an empty section would let --prune remove them all."""
    with transaction.atomic():
        installation = Installation.objects.select_for_update().get()  # Every edit takes this lock.
        document = {
            "retriableErrorCodes": installation.retriable_error_codes,
            "models": {row.name: _model(row) for row in Deployment.objects.prefetch_related("upstreams", "roles")},
            "roles": {row.name: _role(row) for row in Role.objects.prefetch_related("limits")},
        }
    return dict(escape(document))


def _model(row: Deployment) -> dict[str, Any]:
    model = _set_columns(row, columns.MODEL)
    if row.interfaces is not None:
        model["interfaces"] = hiding.hidden(row.interfaces)
    if row.restricted:
        model["userRoles"] = [role.name for role in row.roles.all()]
    model["features"] = {name: getattr(row, column.name) for name, column in columns.FEATURES.items()}
    model |= _unless_empty(timeouts=_set_columns(row, columns.TIMEOUTS), pricing=row.pricing)
    return model | {"upstreams": [_upstream(each) for each in row.upstreams.all()]}


def _upstream(row: Upstream) -> dict[str, Any]:
    upstream = _set_columns(row, columns.UPSTREAM) | _unless_empty(interfaces=hiding.hidden(row.interfaces))
    for fields in (upstream, *upstream.get("interfaces", {}).values()):
        members = parsed_json(fields.get("extraData", ""))
        if isinstance(members, dict) and json.dumps(members) == fields["extraData"]:
            fields["extraData"] = members
    return upstream


def _role(row: Role) -> dict[str, Any]:
    limits = {limit.deployment: _set_columns(limit, columns.LIMIT) for limit in row.limits.all()}
    return _unless_empty(limits=limits, costLimit=_set_columns(row, columns.COST_LIMIT))


def _set_columns(row: Model, group: Mapping[str, Column]) -> dict[str, Any]:
    """Those that differ from their defaults."""
    defaults = {field.name: field.get_default() for field in row._meta.fields}
    fields = {}
    for name, column in group.items():
        value = getattr(row, column.name)
        if value != defaults[column.name]:
            value = hiding.hidden(value) if column.name in hiding.COLUMNS else value
            fields[name] = f"{value.normalize():f}" if isinstance(value, Decimal) else value
    return fields


def _unless_empty(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
