"""Validation of the `interfaces` field of a deployment and of an upstream. Each returns the form to store."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from django.core.exceptions import ValidationError

from models_config import validators
from models_config.interfaces import Interface, Operation

CACHE_FLAGS = ("cacheSupported", "autoCachingSupported")

Options = dict[str, dict[str, Any]]


def clean_for_deployment(interfaces: object, base_url: str) -> Options:
    rules: dict[str, Callable[[Any], None]] = {
        "baseUrl": validators.validate_url,
        "features": _validate_features,
        "defaults": validators.validate_object,
        "defaultHeaders": validators.validate_headers,
        "overridePaths": validators.validate_object,
    }
    cleaned = clean_options(interfaces, rules)
    for name, options in cleaned.items():
        for operation, path in options.get("overridePaths", {}).items():
            with errors_at(f"interfaces.{name}.overridePaths"):
                if not (base_url or options.get("baseUrl")):
                    raise ValidationError("These need an adapter's baseUrl. Give a direct upstream its endpoint.")
                _validate_override_path(Interface(name), operation, path)
    return cleaned


def clean_for_upstream(interfaces: object) -> Options:
    return clean_options(interfaces, {"endpoint": validators.validate_url, "extraData": validate_text})


def clean_options(interfaces: object, rules: Mapping[str, Callable[[Any], None]]) -> Options:
    """Leaves out null interfaces and empty options."""
    with errors_at("interfaces"):
        listed = _object_of(interfaces, list(Interface))
    cleaned: Options = {}
    for name, options in listed.items():
        if options is None:
            continue
        with errors_at(f"interfaces.{name}"):
            given = {option: value for option, value in _object_of(options, rules).items() if not _is_empty(value)}
        for option, value in given.items():
            with errors_at(f"interfaces.{name}.{option}"):
                rules[option](value)
        cleaned[name] = given
    return cleaned


def validate_text(value: object) -> None:
    if not isinstance(value, str):
        raise ValidationError("Expected text. Write a JSON object as a string here.")
    validators.validate_storable(value)


@contextmanager
def errors_at(place: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise ValidationError(f"{place}: {' '.join(error.messages)}") from None


def _is_empty(value: object) -> bool:
    return value in (None, "", {})


def _object_of(value: object, known: Collection[str]) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValidationError(f"Expected an object with any of {', '.join(known)}.")
    for name in value:
        if name not in known:
            raise ValidationError(f"{name!r} is none of {', '.join(known)}.")
    return value


def _validate_features(features: object) -> None:
    for name, value in _object_of(features, CACHE_FLAGS).items():
        if not isinstance(value, bool):
            raise ValidationError(f"{name} must be true or false.")


def _validate_override_path(interface: Interface, name: str, path: object) -> None:
    own = [operation for operation in Operation if operation.interface is interface]
    if name not in own:
        raise ValidationError(f"{name!r} is none of this interface's operations: {', '.join(own)}.")
    if not isinstance(path, str) or not re.fullmatch(r"/[!-~]*", path) or "#" in path:
        raise ValidationError(f"The path of {name} must start with / and be ASCII text without a space or #.")
    has_id = name == Operation.CHAT or "{id}" in Operation(name).tail
    placeholders = ("{id}", "{overrideName}") if has_id else ("{overrideName}",)
    if re.search("[{}]", re.sub("|".join(map(re.escape, placeholders)), "", path)):
        raise ValidationError(f"The path of {name} may hold no placeholder but {' and '.join(placeholders)}.")
