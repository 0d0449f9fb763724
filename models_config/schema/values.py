"""Reads single values as people really write them, such as quoted numbers or `yes`. A fault is a ValueError."""

import json
import math
import re
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from typing import Any

from models_config.validators import map_values, parsed_json

MAX_EXPONENT = 400
MIN_KEY_LENGTH = 8  # Of a client key.

_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_UNLIMITED_COUNT = 2**63 - 1  # DIAL writes "no limit" as Java's Long.MAX_VALUE.
_UNLIMITED_COST = 10**9
_LONGEST_LIFETIME = 7 * 86_400
_SURROGATE = re.compile("[\ud800-\udfff]")
_THOUSANDS_DOT = re.compile(r"[0-9]{1,3}\.[0-9]{3}")
_FOREIGN_VARIABLE = re.compile(r"\$[A-Z_][A-Z0-9_]*|%\w+%|\$\(\w+\)|(\$env:|os\.environ/)\w+")


class Number(str):
    """A number as it was written, so that a price stays exact and an id such as 1.10 keeps its zero."""

    __slots__ = ()


def kind_of(value: object) -> str:
    kinds = {bool: "true or false", Number | int | float: "a number", str: "text", list: "a list", dict: "an object"}
    return next((name for kind, name in kinds.items() if isinstance(value, kind)), "an empty value")


def shown(value: object) -> str:
    return repr(str(value)[:40]) if kind_of(value) in ("text", "a number") else kind_of(value)


def camel_case(column: str) -> str:
    return re.sub("_(.)", lambda step: step[1].upper(), column)


def is_switched_on(value: object) -> bool:
    return _FLAGS.get(value.lower(), bool(value)) if isinstance(value, str) else bool(value)


def read_object(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"expected an object, not {kind_of(value)}.")
    return value


def read_list(value: object) -> list[Any]:
    if not isinstance(value, list):
        raise ValueError(f"expected a list, not {kind_of(value)}.")
    return value


def read_text(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float | Decimal):
        raise ValueError(f"expected text, not {kind_of(value)}.")
    if _SURROGATE.search(text := str(value).strip()):
        raise ValueError("text cannot hold half of a surrogate pair.")
    return text


def read_key(value: object) -> str:
    """Another tool's way to name a variable would be a key that anybody can guess."""
    if _FOREIGN_VARIABLE.fullmatch(key := read_text(value)):
        raise ValueError("this looks like the name of a variable. Write it as ${NAME}.")
    return key


def read_provider_key(value: object) -> str:
    """A key that is a JSON object, such as a Google service account's, may be given as it was downloaded."""
    if isinstance(value, dict) and "private_key" in value:
        return json.dumps(read_json(value))
    key = read_key(value)
    members = None if key.isascii() and key.isprintable() else parsed_json(key)
    return json.dumps(members) if isinstance(members, dict) else key


def read_number(value: object) -> Decimal:
    try:
        number = Decimal(read_text(value))
    except (ValueError, InvalidOperation):
        number = Decimal("NaN")
    if not number.is_finite() or abs(number.adjusted()) > MAX_EXPONENT:
        raise ValueError(f"expected a number such as 1500 or 0.25, not {shown(value)}.")
    return number


def read_integer(value: object) -> int:
    number = read_number(value)
    if _THOUSANDS_DOT.fullmatch(str(value)):
        raise ValueError(f"write {shown(value)} without a dot, which may separate thousands or decimals.")
    if number != int(number):
        raise ValueError(f"expected a whole number, not {shown(value)}.")
    return int(number)


def read_lifetime(value: object) -> float:
    if not 0 < (seconds := float(read_number(value))) <= _LONGEST_LIFETIME:
        raise ValueError(f"expected seconds greater than 0, up to {_LONGEST_LIFETIME}, not {shown(value)}.")
    return seconds


def read_token_count(value: object) -> int:
    if not 0 <= (count := read_number(value)) < 2**31:
        raise ValueError(f"expected a number of tokens, not {shown(value)}.")
    return math.ceil(count)


def read_flag(value: object) -> bool:
    if (flag := _FLAGS.get(str(value).strip().lower())) is None:
        raise ValueError(f"expected true or false, not {shown(value)}.")
    return flag


def read_time(value: object) -> datetime | None:
    text = read_text(value)
    try:
        time = datetime.fromisoformat(text) if text else None
        return time and (time if time.tzinfo else time.replace(tzinfo=UTC)).astimezone(UTC)
    except (ValueError, OverflowError):
        raise ValueError("expected a date or a time such as 2030-01-31 or 2030-01-31T18:00:00Z.") from None


def read_count_limit(value: object) -> int | None:
    return None if read_number(value) >= _UNLIMITED_COUNT else max(read_integer(value), 0)


def read_cost_limit(value: object) -> Decimal | None:
    amount = read_number(value)
    return None if amount >= _UNLIMITED_COST else max(Decimal(0), amount.normalize())


def read_json(value: Any) -> Any:
    """JSON that is passed on as it is. Only its numbers need converting."""
    return map_values(value, lambda each, _: _json_number(each) if isinstance(each, Number) else each)


def _json_number(text: Number) -> float:
    return int(read_number(text)) if text.lstrip("+-").isdigit() else float(read_number(text))


def read_extra_data(value: object) -> str:
    text = json.dumps(read_json(value)) if isinstance(value, dict | list | bool) else read_text(value)
    if not (text.isascii() and text.isprintable()) and not isinstance(parsed_json(text), dict | list):
        raise ValueError("This is sent in a header, so it must be JSON or one line of printable ASCII.")
    return text
