"""A value of the file together with its place, read as the type that its field expects."""

import difflib
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any, NoReturn

from models_config.file.errors import ConfigError, child_place, is_within_keys
from models_config.file.parsing import Number
from models_config.file.report import ImportReport

_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_MAX_EXPONENT = 400
_THOUSANDS_DOT = re.compile(r"[0-9]{1,3}\.[0-9]{3}")
_FOREIGN_VARIABLE = re.compile(r"\$[A-Z_][A-Z0-9_]*|%\w+%|\$\(\w+\)|(\$env:|os\.environ/)\w+")


def fold(name: str) -> str:
    """Equal for camelCase, snake_case and kebab-case."""
    return name.replace("_", "").replace("-", "").lower()


@dataclass(frozen=True, slots=True)
class Value:
    raw: Any
    place: str
    report: ImportReport

    def fail(self, problem: str) -> NoReturn:
        raise ConfigError(f"{self.place or 'The file'}: {problem}")

    def text(self) -> str:
        if not isinstance(self.raw, str):
            self.fail(f"expected text, not {self._kind()}.")
        return self.raw.strip()

    def flag(self) -> bool:
        flag = _FLAGS.get(str(self.raw).strip().lower()) if isinstance(self.raw, str | bool) else None
        if flag is None:
            self.fail(f"expected true or false, not {self._shown()}.")
        return flag

    def number(self) -> Decimal:
        try:
            number = Decimal(self.raw if isinstance(self.raw, str) else "NaN")
        except InvalidOperation:
            number = Decimal("NaN")
        if not number.is_finite() or abs(number.adjusted()) > _MAX_EXPONENT:
            self.fail(f"expected a number such as 1500 or 0.25, not {self._shown()}.")
        return number

    def integer(self) -> int:
        number = self.number()
        if _THOUSANDS_DOT.fullmatch(self.raw):
            self.fail(f"write {self._shown()} without a dot, which may separate thousands or decimals.")
        if number != int(number):
            self.fail(f"expected a whole number, not {self._shown()}.")
        return int(number)

    def key(self) -> str:
        """Text that is not another tool's way to name a variable, which would be a key that anybody can guess."""
        if _FOREIGN_VARIABLE.fullmatch(self.text()):
            self.fail("this looks like the name of a variable. Write it as ${NAME}.")
        return self.text()

    def seconds(self) -> float:
        return float(self.number())

    def items(self) -> list["Value"]:
        if not isinstance(self.raw, list):
            self.fail(f"expected a list, not {self._kind()}.")
        return [Value(raw, f"{self.place}[{index}]", self.report) for index, raw in enumerate(self.raw)]

    def texts(self) -> list[str]:
        return [item.text() for item in self.items()]

    def integers(self) -> list[int]:
        return [item.integer() for item in self.items()]

    def entries(self) -> dict[str, "Value"]:
        """An object whose names are data, and so stay as they are."""
        if not isinstance(self.raw, dict):
            self.fail(f"expected an object, not {self._kind()}.")
        return {name: Value(raw, child_place(self.place, name), self.report) for name, raw in self.raw.items()}

    def data(self) -> Any:
        """Any JSON that is passed on as it is."""
        if isinstance(self.raw, dict):
            return {name: value.data() for name, value in self.entries().items()}
        if isinstance(self.raw, list):
            return [item.data() for item in self.items()]
        if isinstance(self.raw, Number):
            number = self.number()
            return int(number) if self.raw.lstrip("+-").isdigit() else float(number)
        return self.raw

    def fields(
        self, known: Collection[str], skipped: Collection[str] = (), refused: Mapping[str, str] | None = None
    ) -> dict[str, "Value"]:
        """The known fields that are not null, under their proper names. A null object has none."""
        refused = refused or {}
        proper = {fold(name): name for name in (*skipped, *refused, *known)}
        found: dict[str, Value] = {}
        for written, value in ({} if self.raw is None else self.entries()).items():
            name = proper.get(fold(written)) or self._fail_unknown(written, proper, known)
            if name in found:
                value.fail("is given twice, in two spellings.")
            found[name] = value
            if name in refused and value.is_switched_on():
                value.fail(refused[name])
            if name not in known and value.raw is not None:
                self.report.skip(name, value.place)
        return {name: value for name, value in found.items() if name in known and value.raw is not None}

    def is_switched_on(self) -> bool:
        return _FLAGS.get(self.raw.lower(), bool(self.raw)) if isinstance(self.raw, str) else bool(self.raw)

    def _fail_unknown(self, written: str, proper: Mapping[str, str], known: Collection[str]) -> NoReturn:
        close = difflib.get_close_matches(fold(written), proper, n=1, cutoff=0.7)
        advice = f"Did you mean {proper[close[0]]}?" if close else f"Expected one of {', '.join(known)}."
        # One wrong indent or a missing space turns a key into the name of a field.
        is_plain_word = re.fullmatch(r"[A-Za-z_]{1,40}[0-9]?", written) and not is_within_keys(self.place)
        if is_plain_word or (close and len(written) <= len(proper[close[0]]) + 3):
            raise ConfigError(f"{child_place(self.place, written)}: unknown field. {advice}")
        self.fail(f"field number {list(self.raw).index(written) + 1} is unknown. {advice}")

    def _shown(self) -> str:
        return repr(self.raw[:40]) if isinstance(self.raw, str) and not is_within_keys(self.place) else self._kind()

    def _kind(self) -> str:
        kinds = {Number: "a number", str: "text", bool: "true or false", list: "a list", dict: "an object"}
        return next((name for kind, name in kinds.items() if isinstance(self.raw, kind)), "an empty value")
