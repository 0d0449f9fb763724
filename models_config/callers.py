"""Builds the snapshot's callers, with the limits that their roles give them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache

from models_config.models import ClientKey, Role, RoleLimit
from models_config.snapshot import Caller, Limit, Measure, Period

DEFAULT_ROLE = "default"

_COST_FIELDS: dict[str, tuple[Measure, Period]] = {
    "cost_minute": ("cost", "minute"),
    "cost_day": ("cost", "day"),
    "cost_week": ("cost", "week"),
    "cost_month": ("cost", "month"),
}
_COUNT_FIELDS: dict[str, tuple[Measure, Period]] = {
    "tokens_minute": ("tokens", "minute"),
    "tokens_day": ("tokens", "day"),
    "tokens_week": ("tokens", "week"),
    "tokens_month": ("tokens", "month"),
    "requests_hour": ("requests", "hour"),
    "requests_day": ("requests", "day"),
}


def load_callers() -> dict[str, Caller]:
    """By the digest of their key."""
    roles = {role.name: role for role in Role.objects.prefetch_related("limits")}
    fallback = [roles[DEFAULT_ROLE]] if DEFAULT_ROLE in roles else []

    @cache
    def limits_of(names: frozenset[str]) -> tuple[tuple[Limit, ...], dict[str, tuple[Limit, ...]]]:
        own = [roles[name] for name in names if name in roles]
        with_budget = [role for role in own if any(getattr(role, field) is not None for field in _COST_FIELDS)]
        return _most_generous(with_budget or fallback, _COST_FIELDS), _by_deployment(fallback) | _by_deployment(own)

    # Every edit reloads every key, and plain tuples are read many times faster than model instances.
    role_names = defaultdict(list)
    for key_id, role_name in ClientKey.roles.through.objects.values_list("clientkey", "role__name"):
        role_names[key_id].append(role_name)
    keys = ClientKey.objects.order_by().values_list("pk", "digest", "project", "label", "expires_at", "revoked")
    callers = {}
    for pk, digest, project, label, expiry, revoked in keys:
        names, expires_at = frozenset(role_names[pk]), expiry.timestamp() if expiry else None
        callers[digest] = Caller(project, names, expires_at, revoked, *limits_of(names), str(pk), label)
    return callers


def _by_deployment(roles: Iterable[Role]) -> dict[str, tuple[Limit, ...]]:
    rows: dict[str, list[RoleLimit]] = {}
    for role in roles:
        for row in role.limits.all():
            rows.setdefault(row.deployment, []).append(row)
    return {deployment: _most_generous(each, _COUNT_FIELDS) for deployment, each in rows.items()}


def _most_generous(
    rows: list[Role] | list[RoleLimit], fields: Mapping[str, tuple[Measure, Period]]
) -> tuple[Limit, ...]:
    """Of several roles' limits the highest counts, and an unset one is unlimited."""
    amounts = {kind: [getattr(row, field) for row in rows] for field, kind in fields.items()}
    return tuple(Limit(*kind, max(each)) for kind, each in amounts.items() if each and None not in each)
