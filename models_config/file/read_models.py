"""Reads one entry of the `models` section into rows that are not yet validated or saved."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from models_config.file import columns, dial_fields
from models_config.file.columns import read_columns
from models_config.file.errors import ConfigError
from models_config.file.values import Value, fold
from models_config.interfaces import Interface, Operation
from models_config.models import Deployment, Upstream
from models_config.prices import RATE_NAMES, PriceError, parse_prices
from models_config.upstream_secrets import SECRET_NAMES, Secret

_HIGHEST_USUAL_RATE = 0.005  # 5,000 USD for a million tokens.
_MODEL_FIELDS = (*columns.MODEL, "type", "interfaces", "features", "timeouts", "pricing", "userRoles", "upstreams")


@dataclass
class UpstreamDraft:
    place: str
    row: Upstream
    secrets: dict[Secret, str]  # Those that the file gives; an empty one clears what is stored.


@dataclass
class ModelDraft:
    place: str
    row: Deployment
    roles: list[str]
    upstreams: list[UpstreamDraft]


def read_model(name: str, value: Value) -> ModelDraft | None:
    """None for an embedding model."""
    if _is_for_embeddings(value):
        value.report.skip("embedding model", f"{value.place} (an embedding model)")
        return None
    fields = value.fields(_MODEL_FIELDS, dial_fields.SKIPPED_ON_MODEL, dial_fields.REFUSED_ON_MODEL)
    if "type" in fields and fields["type"].text().lower() not in ("chat", "completion"):
        fields["type"].fail(f"expected chat or embedding, not {fields['type'].text()!r}.")
    timeouts = fields["timeouts"].fields(columns.TIMEOUTS) if "timeouts" in fields else {}
    given = read_columns(fields, columns.MODEL) | read_columns(timeouts, columns.TIMEOUTS)
    row = Deployment(name=name, restricted="userRoles" in fields, **given)
    if "interfaces" in fields:
        row.interfaces = {str(name): _read_options(each) for name, each in _interfaces(fields["interfaces"]).items()}
    if "pricing" in fields:
        row.pricing = _read_pricing(fields["pricing"])
    flags = _read_features(fields["features"]) if "features" in fields else {}
    for flag, column in columns.FEATURES.items():
        setattr(row, column.name, flags.get(flag, not flags and not row.uses_adapter))
    if "upstreams" not in fields and not row.uses_adapter:
        value.fail("a model needs upstreams, or the URL of an adapter.")
    upstreams = [_read_upstream(each) for each in fields["upstreams"].items()] if "upstreams" in fields else []
    return ModelDraft(value.place, row, fields["userRoles"].texts() if row.restricted else [], upstreams)


def _is_for_embeddings(value: Value) -> bool:
    """Looks before the fields are checked, since nothing else in such a model matters."""
    given = {fold(name): each for name, each in value.entries().items() if each.raw is not None}
    if "type" in given:
        return given["type"].text().lower() == "embedding"
    listed = given["interfaces"].entries() if "interfaces" in given else {}
    served = [fold(name) for name, each in listed.items() if each.raw is not None]
    return served == [fold(dial_fields.EMBEDDINGS_INTERFACE)] and not given.keys() & {"endpoint", "responsesendpoint"}


def _interfaces(value: Value) -> dict[Interface, Value]:
    listed = value.fields(list(Interface), [dial_fields.EMBEDDINGS_INTERFACE])
    return {Interface(name): each for name, each in listed.items()}


def _read_options(value: Value) -> dict[str, Any]:
    readers: dict[str, Callable[[Value], Any]] = {
        "baseUrl": Value.text,
        "features": _read_features,
        "defaults": columns.read_object,
        "defaultHeaders": columns.read_headers,
        "overridePaths": _read_override_paths,
    }
    fields = value.fields((*readers, "mode"), refused=dial_fields.REFUSED_ON_INTERFACE)
    if "mode" in fields and fields["mode"].text().lower() != "passthrough":
        fields["mode"].fail(f"only passthrough is supported. {dial_fields.TRANSLATION}")
    return {name: read(fields[name]) for name, read in readers.items() if name in fields}


def _read_features(value: Value) -> dict[str, bool]:
    return {name: each.flag() for name, each in value.fields(columns.FEATURES, dial_fields.SKIPPED_FEATURES).items()}


def _read_override_paths(value: Value) -> dict[str, str]:
    return {str(name): each.text() for name, each in value.fields(list(Operation)).items()}


def _read_pricing(value: Value) -> dict[str, Any]:
    fields = value.fields(("unit", *RATE_NAMES))
    unit = fields.pop("unit").text().lower() if "unit" in fields else "token"
    if unit == "none":
        return {}
    if unit != "token":
        raise ConfigError(f"{value.place}.unit: Warmgate prices by token, not by {unit!r}. Use token or none.")
    pricing = {"unit": unit} | {name: _read_rate(rate) for name, rate in fields.items()}
    try:
        parse_prices(pricing)
    except PriceError as error:
        raise ConfigError(f"{value.place}.{error}.") from None
    for rate in fields.values():
        if not isinstance(rate.raw, dict) and rate.number() > _HIGHEST_USUAL_RATE:
            value.report.notes.append(f"{rate.place} is very high: a file's prices are per token, not per million")
            break
    return pricing


def _read_rate(value: Value) -> str | dict[str, Any]:
    if not isinstance(value.raw, dict):
        return str(value.number())
    fields = value.fields(("test", "ifTrue", "ifFalse"))
    test = fields.pop("test").fields(("field", "operator", "value")) if "test" in fields else {}
    return {"test": {name: each.raw for name, each in test.items()}} | {
        name: _read_rate(branch) for name, branch in fields.items()
    }


def _read_upstream(value: Value) -> UpstreamDraft:
    if value.raw is None:
        value.fail("expected an object, not an empty value.")
    fields = value.fields((*columns.UPSTREAM, *SECRET_NAMES, "interfaces"), dial_fields.SKIPPED_ON_UPSTREAM)
    draft = UpstreamDraft(value.place, Upstream(**read_columns(fields, columns.UPSTREAM)), _read_secrets(fields, None))
    readers = {"endpoint": Value.text, "extraData": columns.read_extra_data}
    for interface, each in (_interfaces(fields["interfaces"]) if "interfaces" in fields else {}).items():
        own = each.fields((*readers, *SECRET_NAMES))
        draft.row.interfaces[str(interface)] = {name: read(own[name]) for name, read in readers.items() if name in own}
        draft.secrets |= _read_secrets(own, interface)
    return draft


def _read_secrets(fields: dict[str, Value], interface: Interface | None) -> dict[Secret, str]:
    readers = {"key": Value.key, "secretExtraData": columns.read_extra_data}
    return {Secret(name, interface): read(fields[name]) for name, read in readers.items() if name in fields}
