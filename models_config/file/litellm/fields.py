"""Reads the objects of a LiteLLM file, and lists each field that nothing asked for as skipped."""

import json
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from models_config.file.parsing import Variables
from models_config.schema.report import Problem, Problems, Report, child_place
from models_config.schema.values import is_switched_on, kind_of, read_text
from models_config.validators import map_values

Value = TypeVar("Value")

_PREFIX = "os.environ/"
_FIELD_NAME = re.compile(r"[a-z0-9]{1,15}(_[a-z0-9]{1,15})*|[a-z]{1,15}([A-Z][a-z]{2,15}){1,2}")
_UNCHECKED = "Warmgate runs no such checks, and requests would pass unchecked. Remove this to accept that."
# To skip one of these would let through requests that LiteLLM stops. They are told by the words in their names, since
# every release of LiteLLM has more.
_REFUSED = {
    "^include$": "Warmgate reads one file at a time. Import each file by itself, or join them.",
    "^allowed ips": "Warmgate does not check addresses. Remove this, and use a firewall.",
    "tag filtering": "Warmgate does not route by tag. Remove this, and give each tag's entries a model_name.",
    "^guardrail config$": "requests would run unguarded. Name the guardrail in extra_headers instead, with "
    "X-Amzn-Bedrock-GuardrailIdentifier and X-Amzn-Bedrock-GuardrailVersion.",
    r"budget|\blimit|upperbound|parallel requests|(request|response) size|in flight|^(itpm|otpm|tpd|rpd)$": (
        "this limit would not hold. Remove it, and give the client keys a role with limits or a costLimit."
    ),
    r"\b(o?auth2?|jwt(auth)?|sso|identity|federation|keycloak|issuer|certificate)\b|token (exchange|refresh)"
    "|key (header|management system)|^azure (username|password)": (
        "Warmgate does not authenticate in this way. Remove this, and use client keys or an upstream's auth."
    ),
    r"guard|moderation|injection params|\b(banned|block(ed)?|allowed|deny|reject|enforced?|required?|policies)\b"
    "|call rules|policy attachments|only routes|access windows|safety settings|^team id$": _UNCHECKED,
}
# These have such a word, but concern LiteLLM's own upkeep, what Warmgate does not serve, or a model's parameters.
_HARMLESS = re.compile(
    r"^(disable|skip|supports?|database|redis|prometheus|mcp|ui|health|log|allowed (fails|openai params))\b"
    r"|budget (tokens|rescheduler)|thinking|alert|\bui\b|\bmetrics\b"
)
# A callback with a dot is the operator's own code, which may well turn requests away.
_GUARDING_HOOK = re.compile(r"presidio|secret|guard|moderation|injection|banned|blocked|lakera|limit|budget|\.", re.I)


class Source:
    """What all objects of one file share."""

    def __init__(self, report: Report) -> None:
        self.report, self.problems = report, Problems()
        self.variables = Variables(self.problems)
        self.environment: Mapping[str, Any] = os.environ
        self.implied_variables: set[str] = set()


class Fields:
    def __init__(self, source: Source, data: object, place: str) -> None:
        self._source, self.place = source, place
        self._asked: set[str] = set()
        if not isinstance(data, dict | None):
            source.problems.append(Problem(place, f"expected an object, not {kind_of(data)}."))
        self.raw = {name: each for name, each in data.items() if each is not None} if isinstance(data, dict) else {}

    def inner(self, name: str) -> "Fields":
        self._asked.add(name)
        return Fields(self._source, self.raw.get(name), child_place(self.place, name))

    def entries(self, name: str) -> list["Fields"]:
        self._asked.add(name)
        if not isinstance(listed := self.raw.get(name, []), list):
            self.fail(name, f"expected a list, not {kind_of(listed)}.")
            return []
        return [Fields(self._source, each, child_place(self.place, name, index)) for index, each in enumerate(listed)]

    def get(self, name: str, read: Callable[[Any], Value]) -> Value | None:
        """None if it is absent or faulty. Variables are filled in only here, so a skipped field needs none."""
        self._asked.add(name)
        if name not in self.raw:
            return None
        try:
            filled = self._source.variables.fill(self.raw[name], child_place(self.place, name))
            return read(map_values(filled, self._resolved))
        except ValueError as error:
            self.fail(name, str(error))
            return None

    def text(self, name: str, *variables: str) -> str:
        """A field, or else the first of the environment variables that is set."""
        if name in self.raw:
            return self.get(name, lambda each: json.dumps(each) if isinstance(each, dict) else read_text(each)) or ""
        for variable in variables:
            if value := self._source.environment.get(variable):
                self._source.implied_variables.add(variable)
                return str(value).strip()
        return ""

    def required(self, name: str, by: str, *variables: str, otherwise: str = "") -> str:
        if not (value := self.text(name, *variables) or otherwise):
            self.fail(name, f"{by} needs this.")
        return value

    def is_unset(self, name: str) -> bool:
        """Whether the field names an environment variable that is not there."""
        written = str(self.raw.get(name))
        return written.startswith(_PREFIX) and not self._source.environment.get(written.removeprefix(_PREFIX))

    def fail(self, name: str, message: str) -> None:
        """Only the first fault of a field is kept, since the others follow from it."""
        place = child_place(self.place, name)
        if all(problem.place != place for problem in self._source.problems):
            self._source.problems.append(Problem(place, message))

    def skip_the_rest(self) -> None:
        for name, value in self.raw.items():
            # One wrong indent or a missing space turns a key into the name of a field.
            shown = name if _FIELD_NAME.fullmatch(name) else "(a field with an odd name)"
            if name not in self._asked and (reason := _reason_to_refuse(name, value)):
                self.fail(shown, reason)
            elif name not in self._asked:
                self._source.report.skip(shown, child_place(self.place, shown))

    def _resolved(self, value: Any, _: str) -> Any:
        if not isinstance(value, str) or not value.startswith(_PREFIX):
            return value
        variable = value.removeprefix(_PREFIX).strip()
        if not self._source.environment.get(variable):
            raise ValueError(f"the environment variable {variable} is not set, or is empty.")
        return self._source.environment[variable]


def _reason_to_refuse(name: str, value: object) -> str | None:
    words = re.sub("(?<=[a-z])(?=[A-Z])|_", " ", name).lower()
    parts = value if isinstance(value, list) else [value]
    is_zero = str(value) == "0"  # As a limit, it lets nothing through.
    if not (is_switched_on(value) or is_zero) or _HARMLESS.search(words):
        return None
    if name in ("callbacks", "optional_pre_call_checks"):
        return _UNCHECKED if any(isinstance(each, str) and _GUARDING_HOOK.search(each) for each in parts) else None
    reasons = [reason for pattern, reason in _REFUSED.items() if re.search(pattern, words)]
    if name.startswith("default_") or name == "metadata":  # These hold further settings, at times for one team.
        inner = (pair for each in parts if isinstance(each, dict) for pair in each.items() if pair[0] != "team_id")
        reasons += filter(None, (_reason_to_refuse(*pair) for pair in inner))
    return next(iter(reasons), None)
