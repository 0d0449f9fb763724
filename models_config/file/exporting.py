"""Stored rows in the file's form, without secrets. Writing one back changes nothing."""

import copy
import json
from datetime import datetime
from decimal import Decimal
from typing import Any

from django.db.models import Model

from models_config import revision
from models_config.file.parsing import escape
from models_config.models import SECRET_NAMES, ClientKey, Deployment, Installation, Role, Upstream
from models_config.schema import hiding
from models_config.schema.sections import FEATURES, OF_TABLE, Whole
from models_config.validators import parsed_json


def export_document() -> dict[str, Any]:
    """It has no keys section: only digests are stored, and an empty section would let --prune remove them all."""
    with revision.consistent_read():
        document = {
            "retriableErrorCodes": Installation.objects.get().retriable_error_codes,
            "models": {row.name: export(row) for row in Deployment.objects.prefetch_related("upstreams", "roles")},
            "roles": {row.name: export(row) for row in Role.objects.prefetch_related("limits")},
        }
    return dict(escape(document))


def export(row: Model, with_defaults: bool = False) -> dict[str, Any]:
    """A model, an upstream, a role or a client key. What is at its default is left out, unless it is asked for."""
    return document_of(Whole.of(row), with_defaults)


def document_of(whole: Whole, with_defaults: bool = False, hides: bool = True) -> dict[str, Any]:
    """Without `hides`, it shows the credentials that stand outside the secret fields."""
    row, fields = whole.row, dict[str, Any]()
    for column, (*group, name) in OF_TABLE[type(row)].paths.items():
        value = getattr(row, column)
        # The cache flags' defaults depend on the other fields, so both are always written.
        is_wanted = with_defaults or column in FEATURES.paths or value != row._meta.get_field(column).get_default()
        if is_wanted and name not in SECRET_NAMES:
            holder = fields.setdefault(group[0], {}) if group else fields
            holder[name] = hiding.hidden(value) if hides and column in hiding.COLUMNS else _as_json(value)
    parts = {name: document_of(Whole(part), with_defaults, hides) for name, part in whole.parts.items()}
    match row:
        case Deployment():
            if row.restricted or with_defaults:
                fields["userRoles"] = whole.roles if row.restricted else None
            fields["upstreams"] = list(parts.values())
        case Upstream():
            for options in (fields, *fields.get("interfaces", {}).values()):
                members = parsed_json(options.get("extraData", ""))
                if isinstance(members, dict) and json.dumps(members) == options["extraData"]:
                    options["extraData"] = members
        case Role() if parts or with_defaults:
            fields["limits"] = parts
        case ClientKey():
            fields["roles"] = whole.roles
    return fields


def _as_json(value: object) -> object:
    if isinstance(value, Decimal):
        return f"{value.normalize():f}"
    return value.isoformat().replace("+00:00", "Z") if isinstance(value, datetime) else copy.deepcopy(value)
