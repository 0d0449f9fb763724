"""Turns a JSON or YAML file into dicts, lists and scalars, losing neither a repeated name nor a number's digits."""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NoReturn

import yaml

from models_config.file.errors import ConfigError

MAX_FILE_BYTES = 8 << 20

_YAML_TAG = "tag:yaml.org,2002:"


class Number(str):
    """A number as it was written, so that a price stays exact and an id such as 1.10 keeps its zero."""

    __slots__ = ()


class Members(dict[str, Any]):
    """An object that remembers a name which it had twice, to be reported once its place is known."""

    repeated: str | None = None

    def __init__(self, pairs: Iterable[tuple[str, Any]]) -> None:
        for name, value in pairs:
            if name in self:
                self.repeated = name
            self[name] = value


def parse_file(path: Path) -> object:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(f"{path}: a configuration file may have {MAX_FILE_BYTES >> 20} MiB.")
    try:
        if path.suffix.lower() in (".yaml", ".yml"):
            return yaml.load(data, _Loader)
        return json.loads(data, object_pairs_hook=Members, parse_int=Number, parse_float=Number, parse_constant=Number)
    except json.JSONDecodeError as error:
        hint = "JSON allows no comments or trailing commas, and a YAML file's name must end in .yaml"
        problem = f"line {error.lineno}, column {error.colno}: not valid JSON: {error.msg}. {hint}"
    except yaml.MarkedYAMLError as error:
        problem = _describe(error)
    except (UnicodeDecodeError, yaml.YAMLError):
        problem = "not UTF-8 text, or it holds a control character. Save it as UTF-8"
    except RecursionError:
        problem = "nested too deeply"
    raise ConfigError(f"{path}: {problem}.")


def _describe(error: yaml.MarkedYAMLError) -> str:
    """PyYAML's own message shows the line and quotes aliases and tags, any of which may be a key."""
    problem = re.sub(r"(alias|anchor|handle) '.*'", r"\1", ", ".join(filter(None, [error.context, error.problem])))
    mark = error.problem_mark
    return (f"line {mark.line + 1}, column {mark.column + 1}: " if mark else "") + f"not valid YAML: {problem}"


class _Loader(yaml.BaseLoader):
    """YAML 1.2's scalars. Under PyYAML's own 1.1, a region `no` is false and a key 0123 is 83."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        pairs = []
        for name, value in node.value:
            if not isinstance(name, yaml.ScalarNode):
                _refuse("a name must be text; put quotes around it", name)
            pairs.append((name.value, self.construct_object(value)))
        members = Members(pairs)
        merged = members.pop("<<", [])
        for defaults in merged if isinstance(merged, list) else [merged]:
            if not isinstance(defaults, dict):
                _refuse("<< takes a mapping or a list of them", node)
            members.update({name: value for name, value in defaults.items() if name not in members})
        return members


def _refuse(problem: str, node: yaml.Node) -> NoReturn:
    raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def _add_scalar(tag: str, pattern: str, convert: Callable[[str], object]) -> None:
    _Loader.add_implicit_resolver(_YAML_TAG + tag, re.compile(f"(?:{pattern})$"), None)
    _Loader.add_constructor(_YAML_TAG + tag, lambda _, node: convert(node.value))


_add_scalar("null", "~|null|Null|NULL|", lambda _: None)
_add_scalar("bool", "true|True|TRUE|false|False|FALSE", lambda text: text.lower() == "true")
_add_scalar("int", "[-+]?[0-9]+", Number)
_add_scalar("float", r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?", Number)
_Loader.add_multi_constructor("!", lambda _, __, node: _refuse("tags are not supported; use ${NAME} or quotes", node))
