"""An upstream's secrets as one mapping, wherever each is stored, and the rules that let them travel in headers."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from django.core.exceptions import ValidationError

from models_config import validators
from models_config.interface_options import clean_options, errors_at, validate_text
from models_config.interfaces import Interface

if TYPE_CHECKING:
    from models_config.models import Upstream

SECRET_NAMES = ("key", "secretExtraData")


class Secret(NamedTuple):
    """Which secret, not its value. Without an interface it is the upstream's own."""

    name: str
    interface: Interface | None = None

    def __str__(self) -> str:
        return f"interfaces.{self.interface}.{self.name}" if self.interface else self.name


def read(upstream: "Upstream") -> dict[Secret, str]:
    """Those that are set."""
    secrets = {Secret("key"): upstream.key, Secret("secretExtraData"): upstream.secret_extra_data}
    for interface, options in json.loads(upstream.interface_secrets or "{}").items():
        secrets |= {Secret(name, Interface(interface)): value for name, value in options.items()}
    return {secret: value for secret, value in secrets.items() if value}


def write(upstream: "Upstream", secrets: Mapping[Secret, str]) -> None:
    """Replaces them all."""
    upstream.key = secrets.get(Secret("key"), "")
    upstream.secret_extra_data = secrets.get(Secret("secretExtraData"), "")
    by_interface: dict[str, dict[str, str]] = {}
    for secret, value in secrets.items():
        if secret.interface and value:
            by_interface.setdefault(secret.interface, {})[secret.name] = value
    upstream.interface_secrets = json.dumps(by_interface, sort_keys=True) if by_interface else ""


def validate(upstream: "Upstream") -> None:
    """Expects `upstream.interfaces` to be valid."""
    rules = {"key": validators.validate_header_value, "secretExtraData": validate_text}
    by_interface = clean_options(parsed_json(upstream.interface_secrets or "{}"), rules)
    upstream.interface_secrets = json.dumps(by_interface, sort_keys=True) if by_interface else ""
    _validate_extra_data(upstream.extra_data, upstream.secret_extra_data, may_overlap=False)
    for interface in Interface:
        if interface in by_interface and interface not in upstream.interfaces:
            raise ValidationError(f"interfaces.{interface}: it has a secret of its own, so it must be listed.")
        plain = upstream.interfaces.get(interface, {}).get("extraData")
        secret = by_interface.get(interface, {}).get("secretExtraData")
        with errors_at(f"interfaces.{interface}"):
            # As in DIAL, one half of an interface may override keys in the other half of the upstream.
            inherits = not (plain and secret)
            _validate_extra_data(plain or upstream.extra_data, secret or upstream.secret_extra_data, inherits)


def _validate_extra_data(plain: str, secret: str, may_overlap: bool) -> None:
    for name, text in (("extraData", plain), ("secretExtraData", secret)):
        with errors_at(name):
            validate_text(text)
            if not (text.isascii() and text.isprintable()) and not isinstance(parsed_json(text), dict | list):
                raise ValidationError("This is sent in a header, so it must be JSON or one line of printable ASCII.")
    if plain and secret:
        first, second = parsed_json(plain), parsed_json(secret)
        if not (isinstance(first, dict) and isinstance(second, dict)):
            raise ValidationError("When extraData and secretExtraData are both set, both must be JSON objects.")
        if not may_overlap and (shared := first.keys() & second.keys()):
            raise ValidationError(f"extraData and secretExtraData both have {min(shared)!r}.")


def parsed_json(text: str) -> Any:
    """None if it is no JSON that could be stored."""
    try:
        value = json.loads(text)
        validators.validate_storable(value)
    except (ValueError, RecursionError, ValidationError):
        return None
    return value
