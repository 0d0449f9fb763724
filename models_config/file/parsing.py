"""Turns a JSON or YAML file into dicts, lists and scalars, and fills in its variables."""

import json
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NoReturn

import yaml

from models_config.schema.report import ConfigError, Problem, Problems, child_place, refuse
from models_config.schema.values import Number

MAX_FILE_BYTES = 8 << 20
MAX_DEPTH = 128
MAX_VALUES = 500_000  # YAML's aliases can make a small file stand for billions.

_YAML_TAG = "tag:yaml.org,2002:"
_VARIABLE = re.compile(r"\$\$\{|\$\{(?:(?P<name>[A-Za-z_][A-Za-z0-9_]*)(?::-(?P<fallback>[^{}]*))?\})?")


class Members(dict[str, Any]):
    """An object that remembers a name that it had twice."""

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
        refuse(str(path), f"{error.strerror}.")
    if len(data) > MAX_FILE_BYTES:
        refuse(str(path), f"a configuration file may have {MAX_FILE_BYTES >> 20} MiB.")
    try:
        if path.suffix.lower() in (".yaml", ".yml"):
            return _parse_yaml(data)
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
    raise ConfigError(Problem(str(path), f"{problem}."))


def _parse_yaml(data: bytes) -> object:
    try:
        return yaml.load(data, _QuickLoader)
    except yaml.MarkedYAMLError as error:
        if error.problem != "found unexpected ':'":
            raise
    return yaml.load(data, _Loader)  # libyaml refuses {name:}, which is valid.


def _describe(error: yaml.MarkedYAMLError) -> str:
    """PyYAML's own message shows the line and quotes aliases and tags, any of which may be a key."""
    problem = re.sub(r"(alias|anchor|handle) '.*'", r"\1", ", ".join(filter(None, [error.context, error.problem])))
    problem = problem.replace("found character that cannot", "found a tab, or another character that cannot")
    mark = error.problem_mark
    return (f"line {mark.line + 1}, column {mark.column + 1}: " if mark else "") + f"not valid YAML: {problem}"


class _Loader(yaml.BaseLoader):
    """YAML 1.2's scalars. Under PyYAML's own 1.1, a region `no` is false and a key 0123 is 83."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        pairs = []
        for name, value in node.value:
            if not isinstance(name, yaml.ScalarNode):
                _invalid("a name must be text; put quotes around it", name)
            pairs.append((name.value, self.construct_object(value)))
        members = Members(pairs)
        merged = members.pop("<<", [])
        for defaults in merged if isinstance(merged, list) else [merged]:
            if not isinstance(defaults, dict):
                _invalid("<< takes a mapping or a list of them", node)
            members.update({name: value for name, value in defaults.items() if name not in members})
        return members


class _QuickLoader(_Loader):
    """libyaml parses, and Python composes: with an older libyaml, deep nesting would overflow the stack in C."""

    def __init__(self, data: bytes) -> None:
        super().__init__(b"")
        parser: Any = yaml.CBaseLoader(data)
        vars(self).update(check_event=parser.check_event, peek_event=parser.peek_event, get_event=parser.get_event)


def _invalid(problem: str, node: yaml.Node) -> NoReturn:
    raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def _add_scalar(tag: str, pattern: str, convert: Callable[[str], object]) -> None:
    _Loader.add_implicit_resolver(_YAML_TAG + tag, re.compile(f"(?:{pattern})$"), None)
    _Loader.add_constructor(_YAML_TAG + tag, lambda _, node: convert(node.value))


_add_scalar("null", "~|null|Null|NULL|", lambda _: None)
_add_scalar("bool", "true|True|TRUE|false|False|FALSE", lambda text: text.lower() == "true")
_add_scalar("int", "[-+]?[0-9]+", Number)
_add_scalar("float", r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?", Number)
_Loader.add_multi_constructor("!", lambda _, __, node: _invalid("tags are not supported; use ${NAME} or quotes", node))


class Variables:
    """Fills in ${NAME} from the environment. It works on parsed values, so a variable's text cannot add structure."""

    def __init__(self, problems: Problems) -> None:
        self._problems, self._values = problems, 0

    def fill(self, value: Any, place: str = "", depth: int = 0) -> Any:
        """Returns a copy. It also reports the names that were repeated."""
        self._values += 1
        if self._values > MAX_VALUES:
            refuse("", f"The file may hold {MAX_VALUES:,} values, counting each use of a YAML alias.")
        if depth > MAX_DEPTH:
            refuse(f"{place[:100]}...", f"nested more than {MAX_DEPTH} levels deep.")
        if isinstance(value, dict):
            return self._object(value, place, depth)
        if isinstance(value, list):
            return [self.fill(each, child_place(place, index), depth + 1) for index, each in enumerate(value)]
        return self._text(value, place) if isinstance(value, str) else value

    def _object(self, members: dict[str, Any], place: str, depth: int) -> dict[str, Any]:
        result, within_keys = dict[str, Any](), place.startswith("keys")
        for index, (written, value) in enumerate(members.items()):
            # In the keys section a name is a secret, so an entry goes by its position.
            inner = child_place(place, written)
            if within_keys:
                inner = child_place(place, index) if place == "keys" else place
            name = self._text(written, inner)
            if name in result or written == getattr(members, "repeated", None):
                self._problems.append(Problem(inner, f"{'this key or a field of it ' * within_keys}is given twice."))
            result[name] = self.fill(value, inner, depth + 1)
        return result

    def _text(self, text: str, place: str) -> str:
        if "${" in text:
            with self._problems.collect():
                return _VARIABLE.sub(lambda match: _value_of(match, place), text)
        return text


def _value_of(match: re.Match[str], place: str) -> str:
    name, fallback = match["name"], match["fallback"]
    if match[0] == "$${":
        return "${"
    if name is None:
        refuse(place, "write a variable as ${NAME} or ${NAME:-fallback}, and a literal ${ as $${.")
    # Container tools pass an unset variable on as an empty one, which would clear a stored key.
    value = os.environ.get(name) or fallback
    if value is None:
        state = f"is empty; write ${{{name}:-}} to allow that" if name in os.environ else "is not set"
        refuse(place, f"the environment variable {name} {state}.")
    return value


def escape(value: Any) -> Any:
    """Makes a document that `Variables.fill` turns back into this one."""
    if isinstance(value, dict):
        return {escape(name): escape(each) for name, each in value.items()}
    if isinstance(value, list):
        return [escape(each) for each in value]
    return value.replace("${", "$${") if isinstance(value, str) and "${" in value else value
