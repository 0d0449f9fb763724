"""Rules for single columns, whose types the schema has checked. No message quotes a URL or a secret."""

import json
import math
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import httpx
from django.core.exceptions import ValidationError

from models_config.interfaces import Interface, Node
from models_config.snapshot import CachePolicy

MAX_JSON_DEPTH = 100
MAX_NAMES = 100
NAME_LENGTH = 200

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_CREDENTIAL_HEADERS = ("authorization", "api-key", "x-api-key")
_CONNECTION_HEADERS = (
    *("host", "connection", "keep-alive", "upgrade", "expect", "te", "trailer", "transfer-encoding", "http2-settings"),
    *("content-length", "content-encoding", "accept-encoding"),
    *("proxy-connection", "proxy-authorization", "proxy-authenticate"),
)
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")


def validate_name(name: str) -> None:
    if not name.isprintable() or name != name.strip():
        raise ValidationError("A name cannot hold control characters, or start or end with a space.")


def validate_aliases(aliases: list[str]) -> None:
    _validate_names(aliases, "An alias")
    for alias in aliases:
        if "*" in alias[:-1]:
            raise ValidationError(f"{alias!r}: an alias may have a * only at its end.")


def validate_fallbacks(fallbacks: list[str]) -> None:
    _validate_names(fallbacks, "A fallback")
    for name in fallbacks:
        if name.endswith("*"):
            raise ValidationError(f"{name!r} is a pattern. Give a name that it matches, as a client would.")


def _validate_names(names: list[str], one: str) -> None:
    if len(names) > MAX_NAMES:
        raise ValidationError(f"Expected a list of up to {MAX_NAMES} names.")
    for name in names:
        if not 0 < len(name) <= NAME_LENGTH:
            raise ValidationError(f"{one} has 1 to {NAME_LENGTH} characters.")
        validate_name(name)
        if names.count(name) > 1:
            raise ValidationError(f"{name!r} is given twice.")


def validate_identifier(text: str) -> None:
    """A region or an id at a cloud, which may become part of a URL or of a signature."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", text):
        raise ValidationError("Use only letters, digits, dots, dashes and underscores.")


def validate_storable(value: object, depth: int = 0) -> None:
    """Text or JSON that every database can hold."""
    if isinstance(value, str) and _UNSTORABLE.search(value):
        raise ValidationError("Text cannot hold a NUL character or half of a surrogate pair.")
    if isinstance(value, float) and not math.isfinite(value):
        raise ValidationError("A number must be finite.")
    if isinstance(value, dict | list):
        if depth == MAX_JSON_DEPTH:
            raise ValidationError(f"JSON may be {MAX_JSON_DEPTH} levels deep.")
        for part in [*value, *value.values()] if isinstance(value, dict) else value:
            validate_storable(part, depth + 1)


def validate_header_name(name: str) -> None:
    if not _HEADER_NAME.fullmatch(name):
        raise ValidationError("A header name is one word without a colon or a value, such as api-key.")


def validate_auth_header(name: str) -> None:
    validate_header_name(name)
    if name.lower() in _CONNECTION_HEADERS:
        raise ValidationError(f"{name} cannot carry a key.")


def validate_header_value(value: str) -> None:
    if not (value.isascii() and value.isprintable()):
        raise ValidationError("This is sent in an HTTP header, so it must be one line of printable ASCII text.")


def validate_headers(headers: dict[str, str]) -> None:
    for name, value in headers.items():
        validate_header_name(name)
        validate_header_value(value)
        if name.lower() in _CREDENTIAL_HEADERS:
            raise ValidationError(f"{name} would not be sent: put the credential in the upstream's key.")
        if name.lower() in _CONNECTION_HEADERS:
            raise ValidationError(f"{name} would not be sent: it belongs to the connection, which Warmgate manages.")
        if name.lower() == "x-dial-cache-policy" and value not in list(CachePolicy):
            raise ValidationError(f"{name} is one of {', '.join(CachePolicy)}, not {value!r}.")
    if len({name.lower() for name in headers}) < len(headers):
        raise ValidationError("Two header names differ only in case.")


def validate_url(url: str) -> None:
    try:
        parts, _ = urlsplit(url), httpx.URL(url)
        is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except (ValueError, httpx.InvalidURL):
        is_sound = False
    if not (is_sound and url.isprintable()) or " " in url:
        example = "such as https://api.openai.com"
        raise ValidationError(f"Enter a URL that starts with http:// or https:// and has a host, {example}.")
    if parts.username is not None:
        raise ValidationError("A URL is stored and exported as plain text: put the credential in the key field.")


def validate_statuses(statuses: list[int]) -> None:
    if not all(400 <= each <= 599 for each in statuses):
        raise ValidationError("Expected a list of HTTP statuses from 400 to 599, such as [408].")


def validate_hashing_order(designators: list[str]) -> None:
    allowed = [node.designator for node in Interface.CHAT.node_order]
    for designator in designators:
        if designator not in allowed:
            raise ValidationError(f"{designator!r} is no node of a chat request: use {' or '.join(allowed)}.")
        if designators.count(designator) > 1:
            raise ValidationError(f"The {Node.from_designator(designator)} node is named twice.")


validate_object = validate_pricing = validate_storable  # Migrations name these. The schema checks the shapes.


def parsed_json(text: str) -> Any:
    """None if it is no JSON that could be stored."""
    try:
        value = json.loads(text)
        validate_storable(value)
    except (ValueError, RecursionError, ValidationError):
        return None
    return value


def map_values(value: Any, convert: Callable[[Any, str], Any], name: str = "") -> Any:
    """A copy of some JSON with each single value converted. `convert` also gets the name under which it stands."""
    if isinstance(value, dict):
        return {key: map_values(each, convert, key) for key, each in value.items()}
    if isinstance(value, list):
        return [map_values(each, convert, name) for each in value]
    return convert(value, name)
