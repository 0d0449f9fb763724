"""The parts that the schema is made of. Each reads what was written into its one stored spelling.

Django's columns hold the types, defaults and limits, so a setting is declared in `models.py` alone. Reading goes on
after a fault, to name them all with their places, and no message quotes what may be a secret.
"""

import difflib
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from django.core.exceptions import ValidationError
from django.db import models

from models_config.schema import values
from models_config.schema.report import Problem, Problems, Report, child_place, refuse


class Context(NamedTuple):
    report: Report | None = None  # It lists the fields that are skipped. Without one, they count as unknown.
    masks_names: bool = False  # Set where one wrong indent would turn a secret into the name of a field.
    tolerated: Problems | None = None  # It takes the faults that need not end the reading. Their fields are left out.


class Kind:
    """Reads a value in steps, each of which is another kind or a function. `schema` describes it in OpenAPI 3.0."""

    def __init__(self, *steps: "Kind | Callable[[Any], Any]", **schema: Any) -> None:
        self._steps = steps
        self.schema: dict[str, Any] = next((each.schema for each in steps if isinstance(each, Kind)), {}) | schema

    def parse(self, data: object, place: str = "", **context: Any) -> Any:
        """Raises ConfigError. An entry with nothing in it counts as an empty object."""
        return self.read({} if data is None else data, place, Context(**context))

    def read(self, value: Any, place: str, context: Context) -> Any:
        try:
            return self._converted(value, place, context)
        except ValidationError as error:
            refuse(place, " ".join(error.messages))
        except ValueError as error:
            refuse(place, str(error))
        except RecursionError:
            refuse(place, "this is nested too deeply.")

    def _converted(self, value: Any, place: str, context: Context) -> Any:
        for step in self._steps:
            value = step.read(value, place, context) if isinstance(step, Kind) else step(value)
        return value


class Each(Kind):
    """A list of one kind of value, or with `by_name` an object of them under any names."""

    def __init__(self, item: Kind, *, by_name: bool = False) -> None:
        self._item, self._by_name = item, by_name
        kind, inner = ("object", "additionalProperties") if by_name else ("array", "items")
        self.schema = {"type": kind, inner: item.schema}

    def _converted(self, value: Any, place: str, context: Context) -> Any:
        found, problems = {}, Problems()
        for step, each in values.read_object(value).items() if self._by_name else enumerate(values.read_list(value)):
            with problems.collect():
                found[step] = self._item.read(each, child_place(place, step), context)
        problems.raise_any()
        return found if self._by_name else list(found.values())


class Column(Kind):
    """A value that is stored in this column, and checked by it. Without a `kind`, the column's type gives one."""

    def __init__(self, model: type[models.Model], name: str, kind: Kind | None = None) -> None:
        self.name, column = name, model._meta.get_field(name)
        assert isinstance(column, models.Field)
        kind = kind or (one_of(*filter(None, dict(column.choices))) if column.choices else _BY_TYPE[type(column)])
        super().__init__(kind, lambda value: value if value is None else column.clean(value, None))


class Section(Kind):
    """An object with known fields, whose names may be written in any case. One that is null counts as left out."""

    def __init__(
        self,
        fields: Mapping[str, Kind],
        skipped: Collection[str] = (),
        refused: Mapping[str, str] = {},  # Why each is an error, unless it is empty or false.
        required: Collection[str] = (),
        deciding: Collection[str] = (),  # If there are such fields, a fault in any other is tolerated.
    ) -> None:
        self._fields, self._refused, self._required, self._deciding = fields, refused, required, deciding
        self._names = {fold(name): name for name in (*refused, *fields)}
        self._all_names = {fold(name): name for name in skipped} | self._names
        properties = {name: _nullable(kind.schema) for name, kind in fields.items() if kind.schema}
        self.schema = {"type": "object", "properties": properties}
        self.paths: dict[str, tuple[str, ...]] = {}  # Where each column stands, also in a group such as `timeouts`.
        for name, kind in fields.items():
            if isinstance(kind, Column):
                self.paths[kind.name] = (name,)
            elif isinstance(kind, Section):
                self.paths |= {column: (name, *path) for column, path in kind.paths.items()}

    def columns(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The values of the columns that are in what it has read."""
        found = {}
        for column, (*group, name) in self.paths.items():
            if name in (holder := given.get(group[0], {}) if group else given):
                found[column] = holder[name]
        return found

    def _converted(self, value: Any, place: str, context: Context) -> dict[str, Any]:
        found, problems = {}, Problems()
        lesser = context.tolerated if self._deciding and context.tolerated is not None else problems
        given = self.by_proper_name(values.read_object(value), place, context, lesser)
        for name in (name for name in self._required if name not in given):
            problems.append(Problem(child_place(place, name), "Field required."))
        for name, each in given.items():
            with (problems if name in self._deciding else lesser).collect():
                found[name] = self._fields[name].read(each, child_place(place, name), context)
        problems.raise_any()
        return found

    def by_proper_name(self, data: dict[str, Any], place: str, context: Context, problems: Problems) -> dict[str, Any]:
        """The fields that are to be read. Those whose names are at fault go to `problems`."""
        names, seen, found = self._all_names if context.report else self._names, set(), {}
        for number, (written, value) in enumerate(data.items(), 1):
            if (name := names.get(fold(written))) is None:
                problems.append(self._unknown(written, number, place, names, context.masks_names))
            elif name in seen:
                problems.append(Problem(child_place(place, written), "is given twice, in two spellings."))
            elif name in self._refused and values.is_switched_on(value):
                problems.append(Problem(child_place(place, written), self._refused[name]))
            elif value is not None and name in self._fields:
                found[name] = value
            elif value is not None and context.report:
                context.report.skip(name, child_place(place, written))
            seen.add(name)
        return found

    def _unknown(self, written: str, number: int, place: str, names: Mapping[str, str], is_masked: bool) -> Problem:
        close = next((names[each] for each in difflib.get_close_matches(fold(written), names, n=1, cutoff=0.7)), "")
        advice = f"Did you mean {close}?" if close else f"Expected one of {', '.join(self._fields)}."
        # One wrong indent or a missing space turns a key into the name of a field, so only a likely name is quoted.
        is_plain_word = re.fullmatch(r"[A-Za-z_]{1,40}[0-9]?", written) and not is_masked
        if is_plain_word or (close and len(written) <= len(close) + 3):
            return Problem(child_place(place, written), f"unknown field. {advice}")
        return Problem(place, f"field number {number} is unknown. {advice}")


def fold(name: str) -> str:
    """Equal for camelCase, snake_case and kebab-case."""
    return name.replace("_", "").replace("-", "").lower()


def one_of(*choices: str, otherwise: str = "", may_be_empty: bool = True) -> Kind:
    """One of the words, in any case. A column judges by itself whether it may be empty."""
    proper = {choice.lower(): str(choice) for choice in choices} | ({"": ""} if may_be_empty else {})
    message = otherwise or f"expected {' or '.join(choices)}, not {{}}."

    def read(value: object) -> str:
        if value is False and "off" in choices:  # A YAML 1.1 tool writes it so.
            return "off"
        if isinstance(value, bool) or (choice := proper.get(values.read_text(value).lower())) is None:
            raise ValueError(message.format(values.shown(value)))
        return choice

    return Kind(read, type="string", enum=list(map(str, choices)))


def checked(kind: Kind, validator: Callable[[Any], None]) -> Kind:
    """Applies one of Django's validators to a value that is not empty, as a column does."""

    def check(value: Any) -> Any:
        if value:
            validator(value)
        return value

    return Kind(kind, check)


def _nullable(schema: dict[str, Any]) -> dict[str, Any]:
    """Any field may be null, and a choice may be empty."""
    if "anyOf" in schema:
        return schema | {"anyOf": list(map(_nullable, schema["anyOf"]))}
    return schema | {"nullable": True} | ({"enum": [*schema["enum"], "", None]} if "enum" in schema else {})


TEXT = Kind(values.read_text, type="string")
INTEGER = Kind(values.read_integer, type="integer")
_BY_TYPE: dict[type, Kind] = {
    models.CharField: TEXT,
    models.BooleanField: Kind(values.read_flag, type="boolean"),
    models.FloatField: Kind(values.read_number, float, type="number"),
    models.DateTimeField: Kind(values.read_time, type="string", format="date-time"),
    models.PositiveBigIntegerField: Kind(values.read_count_limit, type="integer"),
    models.DecimalField: Kind(values.read_cost_limit, anyOf=[{"type": "number"}, {"type": "string"}]),
    **dict.fromkeys((models.IntegerField, models.PositiveIntegerField, models.PositiveSmallIntegerField), INTEGER),
}
