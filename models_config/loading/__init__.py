"""Builds the snapshot from the database, and in it each deployment as a service on each interface."""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache, partial
from typing import Any

from models_config import revision
from models_config.interfaces import Interface
from models_config.loading.callers import load_callers, role_names
from models_config.loading.targets import Targets, encoded, filled_in
from models_config.models import Deployment, Installation, Upstream
from models_config.prices import parse_prices
from models_config.providers import PROVIDERS, catalog
from models_config.providers.endpoints import adapter_for, main_interface, served_by
from models_config.snapshot import (
    MAX_MATCHED_LENGTH,
    BodyRules,
    CachePolicy,
    Service,
    Snapshot,
    Target,
    Timeouts,
    name_table,
    resolve_alias,
)

REMEMBERED_NAMES = 1024

# Those of the last load, each by all that it was made from. Most edits change one deployment, or none.
_last_models: dict[str, "_Model"] = {}


def load_snapshot() -> Snapshot:
    day = catalog.today()
    with revision.consistent_read():
        installation, callers, roles = Installation.objects.get(), load_callers(), role_names(Deployment)
        deployments: list[Any] = list(Deployment.objects.values())
        upstream_rows: list[Any] = list(Upstream.objects.values())
    upstreams = defaultdict(list)
    for columns in upstream_rows:
        upstreams[columns.pop("deployment_id")].append(columns)
    models, known = {}, dict(_last_models)
    _last_models.clear()
    for columns in deployments:
        own = upstreams[columns["id"]]
        source = repr((columns, own, installation.pepper, installation.retriable_error_codes, day))
        if source not in known:
            row = Deployment(**columns)
            known[source] = _Model(row, [Upstream(deployment=row, **each) for each in own], installation)
        models[columns["name"]] = _last_models[source] = known[source]
    services = {each: {name: one.own[each] for name, one in models.items() if each in one.own} for each in Interface}
    aliases = name_table({name: model.row.aliases for name, model in models.items()})
    return Snapshot(
        revision=installation.revision,
        pepper=installation.pepper.encode(),
        allowed_roles={row["name"]: frozenset(roles[row["id"]]) if row["restricted"] else None for row in deployments},
        services=services,
        body_rules={each: {name: one.body_rules for name, one in services[each].items()} for each in Interface},
        callers=callers,
        aliases=aliases,
        match=lru_cache(REMEMBERED_NAMES)(partial(_match, models, aliases)),
        day=day,
    )


def is_current(snapshot: Snapshot) -> bool:
    return (snapshot.revision, snapshot.day) == (revision.current(), catalog.today())


def services_of(deployment: Deployment, installation: Installation) -> dict[Interface, Service]:
    return _Model(deployment, deployment.upstreams.all(), installation).own


def _match(models: dict[str, "_Model"], aliases: dict[str, str], interface: Interface, name: str) -> Service | None:
    """It runs on the event loop. The rows are in memory, and loading their own services read the catalog."""
    model = models.get(resolve_alias(aliases, name))
    if not (model and model.row.is_pattern and interface in model.own):
        return model.own.get(interface) if model else None
    service = model.services(name, [interface]).get(interface)
    # With `overrideName: "*"`, the matched part alone becomes a step of some providers' paths.
    sent = [target.model for target in service.targets] if service else []
    return service if all(each.strip("./") and len(each) <= MAX_MATCHED_LENGTH for each in sent) else None


class _Model:
    """Makes a deployment's services, under its own name or one that its pattern matches."""

    def __init__(self, row: Deployment, upstreams: Iterable[Upstream], installation: Installation) -> None:
        self.row, self._statuses = row, frozenset([*installation.retriable_error_codes, *row.retriable_error_codes])
        # An adapter that is given no upstreams finds its own.
        upstreams = list(upstreams) or ([Upstream(deployment=row, name="adapter")] if row.uses_adapter else [])
        self._targets = [Targets(each, installation.pepper) for each in upstreams]
        self.own = self.services(row.name, served_by(row))

    def services(self, name: str, interfaces: list[Interface]) -> dict[Interface, Service]:
        """An interface that none of its upstreams can serve is left out."""
        found = [each.named(name, interfaces) for each in self._targets]
        targets = {interface: tuple(each[interface] for each in found if interface in each) for interface in interfaces}
        return {each: self._service(name, each, targets[each]) for each in interfaces if targets[each] or not found}

    def _service(self, name: str, interface: Interface, targets: tuple[Target, ...]) -> Service:
        row, direct = self.row, not self.row.uses_adapter
        lifetimes = [math.ceil(target.cache_rules.seconds) for target in targets if interface.node_order]
        override_name, is_matched = filled_in(row, row.override_name, name), name != row.name
        return Service(
            deployment=row.name,
            interface=interface,
            override_name=override_name,
            adapter=None if direct else adapter_for(row, interface),
            targets=targets,
            body_rules=self._body_rules(interface, targets, override_name or (name if direct else None)),
            default_headers=encoded(row.default_headers | row.options_on(interface).get("defaultHeaders", {})),
            pin_seconds=row.pin_seconds or max([interface.default_pin_seconds, *lifetimes]),
            max_attempts=row.max_retry_attempts,
            retriable_statuses=self._statuses,
            timeouts=Timeouts(row.connect_timeout, row.header_timeout, row.idle_timeout, row.first_output_timeout),
            prices=parse_prices(row.pricing),
            cache_policy=CachePolicy(row.cache_policy or (CachePolicy.COST if direct else CachePolicy.AVAILABILITY)),
            max_wait_seconds=row.max_wait_seconds,
            matched_name=name if is_matched else "",
            keep_warm=row.keep_warm == "auto",
            fallbacks=tuple(each for each in row.fallbacks if each != name),
            known_names=_known_names(row, targets) if row.is_pattern and not is_matched else (),
        )

    def _body_rules(self, interface: Interface, targets: tuple[Target, ...], model: str | None) -> BodyRules:
        row, (at_markers, at_any_prefix) = self.row, self.row.cache_flags(interface)
        defaults = {main_interface(row): row.defaults, Interface.RESPONSES: row.responses_defaults}
        # A body is parsed by its pattern's rules, and at a cloud the name decides which interface is spoken.
        becomes_messages = any(
            target.translated_to is Interface.MESSAGES or ("*" in target.model and PROVIDERS[target.provider].is_cloud)
            for target in targets
        )
        return BodyRules(
            model=model,
            defaults=row.options_on(interface).get("defaults") or defaults.get(interface, {}),
            request_stream_usage=not row.uses_adapter and interface is Interface.CHAT and row.request_stream_usage,
            node_order=row.resolve_fields_hashing_order(interface),
            cache_supported=at_markers,
            auto_caching_supported=at_any_prefix,
            auto_markers=row.cache_markers == "auto" if interface is Interface.MESSAGES else becomes_messages,
            cache_ttl=row.cache_ttl,
            is_direct=not row.uses_adapter,
        )


def _known_names(deployment: Deployment, targets: tuple[Target, ...]) -> tuple[str, ...]:
    """The catalog is asked only about a provider whose prices come from it anyway."""
    names: dict[str, None] = {}
    for target in targets:
        before, star, after = target.model.partition("*")
        for model in catalog.known_models(target.provider) if star and target.price_source != "configured" else ():
            if model.startswith(before) and model.endswith(after):
                names[deployment.name[:-1] + model.removeprefix(before).removesuffix(after)] = None
    return tuple(names)
