"""Fills in ${NAME} from the environment. It works on parsed values, so a variable's text cannot add structure."""

import os
import re
from decimal import Decimal
from typing import Any

from models_config.file.errors import ConfigError, Problems, child_place, is_within_keys, key_place
from models_config.file.parsing import Number

MAX_DEPTH = 128
MAX_VALUES = 500_000  # YAML's aliases can make a small file stand for billions.

_VARIABLE = re.compile(r"\$\$\{|\$\{(?:(?P<name>[A-Za-z_][A-Za-z0-9_]*)(?::-(?P<fallback>[^{}]*))?\})?")


def substitute(sections: dict[str, Any]) -> dict[str, Any]:
    """Also refuses repeated names, and turns every number into a `Number`."""
    walk = _Walk()
    result = {name: walk.copy(value, name, depth=0) for name, value in sections.items()}
    walk.problems.raise_any()
    return result


def escape(value: Any) -> Any:
    """Makes a document that `substitute` turns back into this one."""
    if isinstance(value, dict):
        return {escape(name): escape(each) for name, each in value.items()}
    if isinstance(value, list):
        return [escape(each) for each in value]
    return value.replace("${", "$${") if isinstance(value, str) else value


class _Walk:
    def __init__(self) -> None:
        self.problems = Problems()
        self._values = 0

    def copy(self, value: Any, place: str, depth: int) -> Any:
        self._values += 1
        if self._values > MAX_VALUES:
            raise ConfigError(f"The file may hold {MAX_VALUES:,} values, counting each use of a YAML alias.")
        if depth > MAX_DEPTH:
            raise ConfigError(f"{place[:100]}...: nested more than {MAX_DEPTH} levels deep.")
        if isinstance(value, dict):
            return self._object(value, place, depth)
        if isinstance(value, list):
            return [self.copy(each, f"{place}[{index}]", depth + 1) for index, each in enumerate(value)]
        if isinstance(value, Number | int | float | Decimal) and not isinstance(value, bool):
            return Number(value)
        return self._text(value, place) if isinstance(value, str) else value

    def _object(self, members: dict[str, Any], place: str, depth: int) -> dict[str, Any]:
        result: dict[str, Any] = {}
        for index, (written, value) in enumerate(members.items()):
            inner = child_place(place, written)
            if is_within_keys(place):
                inner = key_place(index) if depth == 0 else place
            name = self._text(written, inner)
            with self.problems.collect():
                if name in result or written == getattr(members, "repeated", None):
                    raise ConfigError(f"{inner}: {'this key or a field of it ' * is_within_keys(place)}is given twice.")
            result[name] = self.copy(value, inner, depth + 1)
        return result

    def _text(self, text: str, place: str) -> str:
        if "${" in text:
            with self.problems.collect():
                return _VARIABLE.sub(lambda match: _value_of(match, place), text)
        return text


def _value_of(match: re.Match[str], place: str) -> str:
    name, fallback = match["name"], match["fallback"]
    if match[0] == "$${":
        return "${"
    if name is None:
        raise ConfigError(f"{place}: write a variable as ${{NAME}} or ${{NAME:-fallback}}, and a literal ${{ as $${{.")
    # Container tools pass an unset variable on as an empty one, which would clear a stored key.
    value = os.environ.get(name) or fallback
    if value is None:
        state = f"is empty; write ${{{name}:-}} to allow that" if name in os.environ else "is not set"
        raise ConfigError(f"{place}: the environment variable {name} {state}.")
    return value
