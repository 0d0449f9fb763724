"""Prices as they are written. They are stored in one spelling: rates as plain decimal text, and nothing unset."""

import re
from typing import Annotated, Any, Self

from pydantic import Field, PlainValidator, ValidationInfo, field_validator, model_validator

from models_config.prices import FACT_NAMES, MAX_RATE, ORDERINGS, as_text
from models_config.schema.base import Section
from models_config.schema.values import Text, read_number

MAX_TREE_DEPTH = 32

_MAX_PLACES = 40
_OPERATORS = ("==", "!=", *ORDERINGS)
_ANSWER_PATH = re.compile(r"\$\.(service_tier|usage(\.\w+)+)")


def _rate(value: object, info: ValidationInfo[Any]) -> "str | RateTree":
    if isinstance(value, dict):
        return RateTree.model_validate(value, context=info.context)
    rate = read_number(value)
    if not 0 <= rate <= MAX_RATE:
        raise ValueError(f"{rate} is not between 0 and {MAX_RATE} USD per token.")
    text = f"{rate:f}" if rate.adjusted() > -_MAX_PLACES else str(rate)
    return text.rstrip("0").rstrip(".") if "." in text and "E" not in text else text


Rate = Annotated[Any, PlainValidator(_rate, json_schema_input_type=str | float | dict[str, Any])]


class RateTest(Section):
    field: Text
    operator: Text
    value: Any

    def stored(self) -> dict[str, Any]:
        return self.model_dump()

    @field_validator("field")
    @classmethod
    def _check_field(cls, field: str) -> str:
        if field not in FACT_NAMES and not _ANSWER_PATH.fullmatch(field):
            raise ValueError(f"{field!r} is none of {', '.join(FACT_NAMES)}, $.service_tier or $.usage.NAME.")
        return field

    @field_validator("operator")
    @classmethod
    def _check_operator(cls, operator: str) -> str:
        if operator not in _OPERATORS:
            raise ValueError(f"{operator!r} is none of {' '.join(_OPERATORS)}.")
        return operator

    @field_validator("value")
    @classmethod
    def _check_value(cls, value: object, info: ValidationInfo[Any]) -> str:
        if isinstance(value, dict | list):
            raise ValueError("expected text or a number.")
        if info.data.get("operator") in ORDERINGS:
            read_number(value)
        return as_text(value)


class RateTree(Section):
    test: RateTest
    if_true: Rate = None
    if_false: Rate = None

    def depth(self) -> int:
        return 1 + max(each.depth() if isinstance(each, RateTree) else 0 for each in (self.if_true, self.if_false))

    @model_validator(mode="after")
    def _check_depth(self) -> Self:
        if self.depth() > MAX_TREE_DEPTH:
            raise ValueError(f"a price tree may be {MAX_TREE_DEPTH} levels deep.")
        return self


class Pricing(Section):
    """USD for one token, and for one web search. The unit `none` means free."""

    unit: Text = Field("token", exclude=True)
    prompt: Rate = None
    completion: Rate = None
    cache_read: Rate = None
    cache_write: Rate = None
    cache_write_long: Rate = None
    web_search: Rate = None

    def stored(self) -> dict[str, Any]:
        if self.unit == "none":
            return {"unit": "none"}
        return {"unit": "token"} | rates if (rates := super().stored()) else {}

    @field_validator("unit")
    @classmethod
    def _check_unit(cls, unit: str) -> str:
        if unit.lower() not in ("token", "none"):
            raise ValueError(f"Warmgate prices by token, not by {unit!r}. Use token or none.")
        return unit.lower()
