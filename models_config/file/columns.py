"""Which field of the file each column holds, and how it is read. Import, export and messages all follow these."""

import json
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from models_config.file.values import Value

_UNLIMITED_COUNT = 2**63 - 1  # Java's Long.MAX_VALUE, which is how DIAL writes "no limit".
_UNLIMITED_COST = 10**9


class Column(NamedTuple):
    name: str
    read: Callable[[Value], Any]


def read_columns(fields: Mapping[str, Value], columns: Mapping[str, Column]) -> dict[str, Any]:
    return {column.name: column.read(fields[name]) for name, column in columns.items() if name in fields}


def read_headers(value: Value) -> dict[str, str]:
    given = {name: each for name, each in value.entries().items() if each.raw is not None}
    return {name: json.dumps(each.raw) if isinstance(each.raw, bool) else each.text() for name, each in given.items()}


def read_object(value: Value) -> dict[str, Any]:
    return {name: each.data() for name, each in value.entries().items()}


def read_extra_data(value: Value) -> str:
    return value.text() if isinstance(value.raw, str) else json.dumps(value.data())


def _read_count_limit(value: Value) -> int | None:
    return None if value.number() >= _UNLIMITED_COUNT else max(value.integer(), 0)


def _read_cost_limit(value: Value) -> Decimal | None:
    amount = value.number()
    return None if amount >= _UNLIMITED_COST else max(Decimal(0), amount.normalize())


MODEL = {
    "overrideName": Column("override_name", Value.text),
    "baseUrl": Column("base_url", Value.text),
    "endpoint": Column("endpoint", Value.text),
    "responsesEndpoint": Column("responses_endpoint", Value.text),
    "fieldsHashingOrder": Column("fields_hashing_order", Value.texts),
    "pinSeconds": Column("pin_seconds", Value.integer),
    "defaults": Column("defaults", read_object),
    "responsesDefaults": Column("responses_defaults", read_object),
    "defaultHeaders": Column("default_headers", read_headers),
    "requestStreamUsage": Column("request_stream_usage", Value.flag),
    "maxRetryAttempts": Column("max_retry_attempts", Value.integer),
    "retriableErrorCodes": Column("retriable_error_codes", Value.integers),
}
FEATURES = {
    "cacheSupported": Column("cache_supported", Value.flag),
    "autoCachingSupported": Column("auto_caching_supported", Value.flag),
}
TIMEOUTS = {
    "connect": Column("connect_timeout", Value.seconds),
    "headers": Column("header_timeout", Value.seconds),
    "idle": Column("idle_timeout", Value.seconds),
}
UPSTREAM = {
    "id": Column("name", Value.text),
    "baseUrl": Column("base_url", Value.text),
    "endpoint": Column("endpoint", Value.text),
    "responsesEndpoint": Column("responses_endpoint", Value.text),
    "authHeader": Column("auth_header", Value.text),
    "extraData": Column("extra_data", read_extra_data),
    "weight": Column("weight", Value.integer),
    "tier": Column("tier", Value.integer),
    "draining": Column("draining", Value.flag),
    "account": Column("account", Value.text),
}
_PERIODS = ("minute", "day", "week", "month")
COST_LIMIT = {period: Column(f"cost_{period}", _read_cost_limit) for period in _PERIODS}
LIMIT = {period: Column(f"tokens_{period}", _read_count_limit) for period in _PERIODS} | {
    "requestHour": Column("requests_hour", _read_count_limit),
    "requestDay": Column("requests_day", _read_count_limit),
}

_GROUPS = {"features.": FEATURES, "timeouts.": TIMEOUTS, "costLimit.": COST_LIMIT, "": MODEL | UPSTREAM | LIMIT}
_FILE_NAMES = {column.name: prefix + name for prefix, group in _GROUPS.items() for name, column in group.items()} | {
    "restricted": "userRoles",
    "secret_extra_data": "secretExtraData",
    "interface_secrets": "the secrets of interfaces",
    "expires_at": "expiresAt",
}


def file_name_of(column: str) -> str:
    return _FILE_NAMES.get(column, column)
