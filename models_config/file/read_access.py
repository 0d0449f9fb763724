"""Reads one entry of the `roles` or the `keys` section."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from models_config.file import columns, dial_fields
from models_config.file.columns import read_columns
from models_config.file.values import Value
from models_config.models import Role, RoleLimit

_KEY_FIELDS = ("project", "role", "roles", "label", "expiresAt", "key", "allowedIpAddressRanges")


@dataclass
class RoleDraft:
    place: str
    row: Role
    limits: dict[str, RoleLimit]  # By place.


@dataclass
class KeyDraft:
    place: str
    key: str = field(repr=False)
    columns: dict[str, Any]  # Only what the file gives: a label or an expiry from the admin stays.
    roles: list[str]


def read_role(name: str, value: Value) -> RoleDraft:
    fields = value.fields(("limits", "costLimit"), dial_fields.SKIPPED_ON_ROLE)
    costs = fields["costLimit"].fields(columns.COST_LIMIT) if "costLimit" in fields else {}
    limits = {
        each.place: RoleLimit(deployment=model, **read_columns(each.fields(columns.LIMIT), columns.LIMIT))
        for model, each in (fields["limits"].entries() if "limits" in fields else {}).items()
    }
    return RoleDraft(value.place, Role(name=name, **read_columns(costs, columns.COST_LIMIT)), limits)


def read_key(written: str, value: Value) -> KeyDraft:
    key = Value(written.strip(), value.place, value.report).key()
    if not re.fullmatch("[!-~]+", key):
        value.fail("a client key must be printable ASCII text without spaces.")
    fields = value.fields(_KEY_FIELDS, dial_fields.SKIPPED_ON_KEY)
    if "allowedIpAddressRanges" in fields:
        fields["allowedIpAddressRanges"].fail("Warmgate does not check addresses. Remove this, and use a firewall.")
    if "key" in fields and fields["key"].text() != key:
        fields["key"].fail("the name of an entry is the key itself. Use label to describe it.")
    if "project" not in fields:
        value.fail("a key needs a project.")
    given: dict[str, Any] = {name: fields[name].text() for name in ("project", "label") if name in fields}
    if "expiresAt" in fields:
        given["expires_at"] = _read_time(fields["expiresAt"])
    roles = fields["roles"].texts() if "roles" in fields else []
    if "role" in fields and fields["role"].text():
        roles.append(fields["role"].text())
    return KeyDraft(value.place, key, given, roles)


def _read_time(value: Value) -> datetime | None:
    if not value.text():
        return None
    try:
        time = datetime.fromisoformat(value.text())
        return (time if time.tzinfo else time.replace(tzinfo=UTC)).astimezone(UTC)
    except (ValueError, OverflowError):
        value.fail("expected a date or a time such as 2030-01-31 or 2030-01-31T18:00:00Z.")
