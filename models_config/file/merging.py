"""A start applies only what changed in the file, so that other edits since the last start stay.

It is a three-way merge of the last file, this file and what is stored. Of the last file, only keyed digests are
kept: `last` is that start's `record`. Both have an entry for each place in the file, and each key.
"""

import hmac
import json
from collections.abc import Callable
from typing import Any

from models_config.file.exporting import document_of
from models_config.models import SECRET_NAMES, Secret, Upstream
from models_config.schema import hiding
from models_config.schema.report import ConfigError, Problem, refuse
from models_config.schema.sections import Whole
from models_config.writing import checks
from models_config.writing.keys import KeyFields

_ABSENT = object()
_ADVICE = "Undo that edit, or run `warmgate import_config` to take the file's version."


class Merge:
    def __init__(self, pepper: bytes, last: dict[str, Any]) -> None:
        self._pepper, self.last = pepper, last
        self.record: dict[str, Any] = {}

    def fingerprint(self, value: Any) -> str:
        content = b"imported file\0" + json.dumps(value, sort_keys=True, default=str).encode()
        return hmac.digest(self._pepper, content, "sha256").hex()

    def entry(self, place: str, data: object, stored: Any, read: Callable[[object], Whole]) -> Whole | None:
        """The rows to save for one of the file's models or roles. None if the file has not changed it."""
        last, text = self.last.get(place), self.fingerprint(data)
        if last and last["text"] == text:
            self.record[place] = last
            return None
        theirs = _state(meant := read(data))
        self.record[place] = {"text": text, "fields": self._tree(theirs)}
        if not (stored and last) or self._tree(ours := _state(old := Whole.of(stored))) == last["fields"]:
            return meant
        merged = self._merged(last["fields"], theirs, ours)
        if "upstreams" in merged:
            merged["upstreams"] = list(merged["upstreams"].values())
        try:
            new = read(merged)
        except ConfigError as error:
            conflict = Problem(place, f"the file's change does not fit an edit that was made since. {_ADVICE}")
            raise ConfigError(conflict, *error.problems) from None
        hosts_before, hosts_meant = _hosts_of_secrets(old), _hosts_of_secrets(meant)
        for secret, hosts in _hosts_of_secrets(new).items():
            if secret not in hosts_before and hosts - hosts_meant.get(secret, set()):
                refuse(place, f"the file's new secret would go to a host that an edit has set. {_ADVICE}")
        return new

    def changed_in(self, name: str, given: KeyFields) -> KeyFields:
        """What the file has changed of a key's fields or of the settings. They are no secret, and are kept as text."""
        last, self.record[name] = self.last.get(name, {}), {field: str(value) for field, value in given.items()}
        return {field: value for field, value in given.items() if str(value) != last.get(field)}

    def _tree(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._tree(each) for name, each in value.items()}
        return None if value is _ABSENT else self.fingerprint(value)[:16]

    def _merged(self, last: Any, theirs: Any, ours: Any) -> Any:
        if self._tree(theirs) == last:
            return ours
        if not (isinstance(theirs, dict) and isinstance(ours, dict)):
            return theirs
        last = last if isinstance(last, dict) else {}
        parts = {
            name: self._merged(last.get(name), theirs.get(name, _ABSENT), ours.get(name, _ABSENT))
            for name in theirs | ours
        }
        return {name: value for name, value in parts.items() if value is not _ABSENT}


def _state(whole: Whole) -> Any:
    """An export with all secrets, and with a model's upstreams by id."""
    state = document_of(whole, hides=False)
    if "upstreams" in state:
        state["upstreams"] = {each["id"]: each for each in state["upstreams"]}
    for name, upstream in state.get("upstreams", {}).items():
        secrets = whole.parts[name].get_secrets()
        for interface, fields in ((None, upstream), *upstream.get("interfaces", {}).items()):
            fields |= {secret: secrets.get(Secret(secret, interface), "") for secret in SECRET_NAMES}
    return state


def _hosts_of_secrets(whole: Whole) -> dict[tuple[str, str], set[Any]]:
    return {
        (name, secret): checks.origins_of([upstream])
        for name, upstream in whole.parts.items()
        if isinstance(upstream, Upstream)
        for secret in (*upstream.get_secrets().values(), *hiding.credentials_in(upstream.headers))
    }
