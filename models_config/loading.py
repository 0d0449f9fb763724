"""Builds the snapshot from the database."""

import hmac
import json
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from urllib.parse import urlsplit

from models_config import revision
from models_config.endpoints import adapter_for, provider_url
from models_config.interfaces import Interface
from models_config.models import ClientKey, Deployment, Installation, Role, RoleLimit, Upstream
from models_config.prices import parse_prices
from models_config.snapshot import BodyRules, Caller, Limit, Measure, Period, Service, Snapshot, Target, Timeouts
from models_config.validators import parsed_json

ALWAYS_RETRIED = frozenset({401, 403, 429, 500, 502, 503, 504, 529})
DEFAULT_ROLE = "default"
ADAPTER_OWN_UPSTREAM = Target("adapter")  # For an adapter that is given no upstreams and finds its own.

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


def load_snapshot() -> Snapshot:
    """Reads again if an edit landed between its queries, so that a snapshot is never half of two states."""
    while True:
        snapshot = _read()
        if snapshot.revision == revision.current():
            return snapshot


def services_of(deployment: Deployment, installation: Installation) -> dict[Interface, Service]:
    services = {interface: _service(deployment, interface, installation) for interface in Interface}
    return {interface: service for interface, service in services.items() if service}


def _read() -> Snapshot:
    installation = Installation.objects.get()
    services: dict[Interface, dict[str, Service]] = {interface: {} for interface in Interface}
    allowed_roles = {}
    for deployment in Deployment.objects.prefetch_related("upstreams", "roles"):
        roles = frozenset(role.name for role in deployment.roles.all())
        allowed_roles[deployment.name] = roles if deployment.restricted else None
        for interface, service in services_of(deployment, installation).items():
            services[interface][deployment.name] = service
    body_rules = {
        interface: {name: service.body_rules for name, service in by_name.items()}
        for interface, by_name in services.items()
    }
    pepper = installation.pepper.encode()
    return Snapshot(installation.revision, pepper, allowed_roles, services, body_rules, _callers())


def _service(deployment: Deployment, interface: Interface, installation: Installation) -> Service | None:
    direct = not deployment.uses_adapter
    adapter = adapter_for(deployment, interface)
    offered = deployment.interfaces is None or interface in deployment.interfaces
    if not (offered if direct else adapter):
        return None
    upstreams = deployment.upstreams.all()
    targets = tuple(_target(upstream, interface, installation, direct) for upstream in upstreams)
    if direct:
        targets = tuple(target for target in targets if target.url)
        if upstreams and not targets:
            return None
    options = (deployment.interfaces or {}).get(interface, {})
    headers = deployment.default_headers | options.get("defaultHeaders", {})
    return Service(
        deployment=deployment.name,
        interface=interface,
        override_name=deployment.override_name,
        adapter=adapter,
        targets=targets if targets or direct else (ADAPTER_OWN_UPSTREAM,),
        body_rules=_body_rules(deployment, interface, direct),
        default_headers={name.lower().encode(): value.encode() for name, value in headers.items()},
        pin_seconds=deployment.pin_seconds or interface.default_pin_seconds,
        max_attempts=deployment.max_retry_attempts,
        retriable_statuses=ALWAYS_RETRIED.union(installation.retriable_error_codes, deployment.retriable_error_codes),
        timeouts=Timeouts(deployment.connect_timeout, deployment.header_timeout, deployment.idle_timeout),
        prices=parse_prices(deployment.pricing),
    )


def _body_rules(deployment: Deployment, interface: Interface, direct: bool) -> BodyRules:
    options = (deployment.interfaces or {}).get(interface, {})
    features = options.get("features", {})
    defaults = {Interface.CHAT: deployment.defaults, Interface.RESPONSES: deployment.responses_defaults}
    return BodyRules(
        model=deployment.override_name or (deployment.name if direct else None),
        defaults=options.get("defaults") or defaults.get(interface, {}),
        request_stream_usage=direct and interface is Interface.CHAT and deployment.request_stream_usage,
        node_order=deployment.resolve_fields_hashing_order(interface),
        cache_supported=features.get("cacheSupported", deployment.cache_supported),
        auto_caching_supported=features.get("autoCachingSupported", deployment.auto_caching_supported),
    )


def _target(upstream: Upstream, interface: Interface, installation: Installation, direct: bool) -> Target:
    options = upstream.interfaces.get(interface, {}) | json.loads(upstream.interface_secrets or "{}").get(interface, {})
    url = provider_url(upstream, interface, through_adapter=not direct)
    key = options.get("key") or upstream.key
    secret_data = options.get("secretExtraData") or upstream.secret_extra_data
    # Without a URL or a key, nothing says that two upstreams are the same account.
    default_account = [urlsplit(url)[:3], key] if url or key else [upstream.deployment.name, upstream.name]
    account = json.dumps(upstream.account or default_account).encode()
    return Target(
        id=upstream.name,
        weight=upstream.weight,
        tier=upstream.tier,
        draining=upstream.draining,
        url=url,
        key=key,
        auth_header=upstream.auth_header.lower(),
        extra_data=_merged_extra_data(options.get("extraData") or upstream.extra_data, secret_data),
        extra_secrets=tuple(_texts_in(parsed_json(secret_data) or secret_data)),
        account=hmac.digest(installation.pepper.encode(), b"account\0" + account, "sha256").hex()[:32],
    )


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(each)
    elif value and isinstance(value, str):
        yield value


def _merged_extra_data(plain: str, secret: str) -> str:
    """One line of ASCII where it is JSON, since it travels in a header."""
    if plain and secret:
        return json.dumps(json.loads(plain) | json.loads(secret))
    text = plain or secret
    return text if text.isascii() and text.isprintable() else json.dumps(json.loads(text))


def _callers() -> dict[str, Caller]:
    roles = {role.name: role for role in Role.objects.prefetch_related("limits")}
    fallback = [roles[DEFAULT_ROLE]] if DEFAULT_ROLE in roles else []

    @cache
    def limits_of(names: frozenset[str]) -> tuple[tuple[Limit, ...], dict[str, tuple[Limit, ...]]]:
        own = [roles[name] for name in names if name in roles]
        with_budget = [role for role in own if any(getattr(role, field) is not None for field in _COST_FIELDS)]
        return _most_generous(with_budget or fallback, _COST_FIELDS), _by_deployment(fallback) | _by_deployment(own)

    callers = {}
    for key in ClientKey.objects.prefetch_related("roles"):
        names = frozenset(role.name for role in key.roles.all())
        expires_at = key.expires_at.timestamp() if key.expires_at else None
        callers[key.digest] = Caller(key.project, names, expires_at, key.revoked, *limits_of(names))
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
