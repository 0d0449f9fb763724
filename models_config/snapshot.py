"""The configuration as the request path sees it: frozen, resolved for each interface, and free of the database."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from models_config.interfaces import Interface, Node
from models_config.prices import Prices

Measure = Literal["requests", "tokens", "cost"]
Period = Literal["minute", "hour", "day", "week", "month"]


@dataclass(frozen=True, slots=True, eq=False)
class Target:
    """An upstream as one interface calls it."""

    id: str
    weight: int = 1
    tier: int = 0
    draining: bool = False
    url: str = field(default="", repr=False)
    key: str = field(default="", repr=False)
    auth_header: str = ""
    extra_data: str = field(default="", repr=False)
    extra_secrets: tuple[str, ...] = field(default=(), repr=False)  # The texts in `secretExtraData`.
    account: str = ""  # A digest; equal for upstreams that share stored responses.

    @property
    def enabled(self) -> bool:
        return self.weight > 0


@dataclass(frozen=True, slots=True)
class Adapter:
    """Either a base URL, to which routes are added, or the complete URL of the interface."""

    base_url: str
    endpoint: str
    override_paths: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class BodyRules:
    """All that is needed to key and rewrite a request body. It holds no credential."""

    model: str | None = None  # What the body's `model` must be; None leaves it as it came.
    defaults: Mapping[str, Any] = field(default_factory=dict)
    request_stream_usage: bool = False
    node_order: tuple[Node, ...] = ()
    cache_supported: bool = True
    auto_caching_supported: bool = True


@dataclass(frozen=True, slots=True)
class Timeouts:
    connect: float = 5
    headers: float = 600
    idle: float = 300


@dataclass(frozen=True, slots=True)
class Service:
    """A deployment on one interface."""

    deployment: str
    interface: Interface
    targets: tuple[Target, ...]
    override_name: str = ""
    adapter: Adapter | None = None
    body_rules: BodyRules = field(default_factory=BodyRules)
    default_headers: Mapping[bytes, bytes] = field(default_factory=dict)  # Names in lower case.
    pin_seconds: int = 600
    max_attempts: int = 5
    retriable_statuses: frozenset[int] = frozenset()
    timeouts: Timeouts = field(default_factory=Timeouts)
    prices: Prices | None = None

    def target(self, upstream_id: str) -> Target | None:
        return next((target for target in self.targets if target.id == upstream_id), None)


class Limit(NamedTuple):
    measure: Measure
    period: Period
    amount: int | Decimal


@dataclass(frozen=True, slots=True)
class Caller:
    """The holder of a client key."""

    project: str
    roles: frozenset[str]
    expires_at: float | None
    revoked: bool
    cost_limits: tuple[Limit, ...]
    deployment_limits: Mapping[str, tuple[Limit, ...]]


@dataclass(frozen=True, slots=True)
class Snapshot:
    revision: int
    pepper: bytes = field(repr=False)
    allowed_roles: Mapping[str, frozenset[str] | None]  # For every deployment; None lets everyone in.
    services: Mapping[Interface, Mapping[str, Service]]
    body_rules: Mapping[Interface, Mapping[str, BodyRules]]
    callers: Mapping[str, Caller]  # By the digest of their key.

    def may_call(self, caller: Caller, deployment: str) -> bool:
        allowed = self.allowed_roles[deployment]
        return allowed is None or not allowed.isdisjoint(caller.roles)
