"""Builds the snapshot's callers, with the limits that their roles give them."""

from collections import defaultdict
from functools import cache
from itertools import product
from typing import cast, get_args

from models_config.models import ClientKey, Deployment, Role, RoleLimit
from models_config.snapshot import ANY_DEPLOYMENT, Allowance, Caller, Limit, Measure, Per, Period

DEFAULT_ROLE = "default"

# The column of a limit is named for its measure and its period, as in `cost_day`.
_KINDS = {"_".join(kind): kind for kind in product(get_args(Measure), get_args(Period))}


class RoleLimits:
    """Reads every role once, and says what any set of them allows. docs/configuration.md has the rules."""

    def __init__(self) -> None:
        roles = Role.objects.prefetch_related("limits")
        self._per = {role.name: role.per for role in roles}
        self._budgets = {role.name: _limits(role, role) for role in roles}
        self._entries = {role.name: {row.deployment: _limits(role, row) for row in role.limits.all()} for role in roles}

    def allowances(self, roles: frozenset[str]) -> dict[str, tuple[Allowance, ...]]:
        """For each deployment that has an entry, and for ANY_DEPLOYMENT, the ways to be admitted."""
        own = sorted(roles & self._entries.keys())
        named = {deployment for role in (*own, DEFAULT_ROLE) for deployment in self._entries.get(role, ())}
        return {deployment: self._allowances_on(deployment, own) for deployment in (ANY_DEPLOYMENT, *named)}

    def _allowances_on(self, deployment: str, roles: list[str]) -> tuple[Allowance, ...]:
        default_budget = self._budgets.get(DEFAULT_ROLE, ())
        default_counts = self._entries.get(DEFAULT_ROLE, {}).get(deployment, ())
        has_budget = any(self._budgets[role] for role in roles)
        ways_per: defaultdict[str, list[Allowance]] = defaultdict(list)
        for role in roles:
            budget, counts, per = self._budgets[role], self._entries[role].get(deployment), self._per[role]
            if budget or counts:
                ways_per[per].append((budget or default_budget) + (default_counts if counts is None else counts))
            elif counts is not None:  # An empty entry lifts the limits on tokens and requests, and no budget.
                budgets = [self._budgets[each] for each in roles if self._budgets[each] and self._per[each] == per]
                ways_per[per] += budgets or [() if has_budget else default_budget]
        # A request needs one way for each `per`, so an allowance joins the limits of one way of each.
        choices = product(*ways_per.values()) if ways_per else [(default_budget, default_counts)]
        found = [tuple(dict.fromkeys(limit for way in ways for limit in way)) for ways in choices]
        return tuple(dict.fromkeys(found)) if all(found) else ()


def has_limits(role: Role) -> bool:
    return bool(_limits(role, role)) or any(_limits(role, row) for row in role.limits.all())


def role_names(model: type[ClientKey | Deployment]) -> defaultdict[int, list[str]]:
    """The roles of each of its rows, by the row's id."""
    found = defaultdict(list)
    for pk, name in model.roles.through.objects.values_list(f"{model._meta.model_name}", "role__name"):
        found[pk].append(name)
    return found


def load_callers() -> dict[str, Caller]:
    """By the digest of their key."""
    role_limits = RoleLimits()

    @cache
    def limits_of(roles: frozenset[str]) -> tuple[dict[str, tuple[Allowance, ...]], frozenset[Per]]:
        allowances = role_limits.allowances(roles)
        return allowances, frozenset(limit.per for each in allowances.values() for limits in each for limit in limits)

    # Every edit reloads every key, and plain tuples are read many times faster than model instances.
    roles = role_names(ClientKey)
    keys = ClientKey.objects.order_by().values_list("pk", "digest", "project", "label", "expires_at", "revoked")
    callers = {}
    for pk, digest, project, label, expiry, revoked in keys:
        names, expires_at = frozenset(roles[pk]), expiry.timestamp() if expiry else None
        callers[digest] = Caller(project, names, expires_at, revoked, *limits_of(names), pk, label)
    return callers


def _limits(role: Role, row: Role | RoleLimit) -> Allowance:
    amounts = ((kind, getattr(row, column, None)) for column, kind in _KINDS.items())
    return tuple(
        Limit(*kind, amount, cast("Per", role.per), role.name) for kind, amount in amounts if amount is not None
    )
