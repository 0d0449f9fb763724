"""Credentials that people put outside the secret fields: in a header, a URL's query, extra data or defaults.

An export shows a mark in their place, and an import reads the mark as "keep what is stored".
"""

import json
import re
from typing import Any
from urllib.parse import unquote

from django.db.models import Model

from models_config.schema.report import Problems, child_place, refuse
from models_config.schema.values import camel_case
from models_config.validators import map_values, parsed_json

MARK = "<hidden>"
MIN_MASKED_LENGTH = 4  # Masking a shorter text, such as the 1 of `?code=1`, would only garble an error.
COLUMNS = (
    *("base_url", "endpoint", "responses_endpoint", "interfaces", "headers", "default_headers"),
    *("defaults", "responses_defaults", "extra_data"),
)

_SECRET_NAME = re.compile(r"auth(?!or$)|key|token(?!s|iz)|secret|passw|credential|cookie|signature|^(sig|code)$", re.I)
_SECRET_TEXT = re.compile(r"(Bearer |Basic |sk-)\S+$")
_QUERY_PARAMETER = re.compile(r"(?<=[?&])([^=&#]*)=([^&#]+)")


def hidden(value: Any, name: str = "", found: list[str] | None = None) -> Any:
    """The value with the mark in place of each credential, which is added to `found`."""
    found = [] if found is None else found

    def hide(text: Any, name: str) -> Any:
        if not isinstance(text, str) or not text:
            return text
        if _SECRET_NAME.search(name) or _SECRET_TEXT.match(text):
            found.append(text)
            return MARK
        if text.lower().startswith(("http://", "https://", "/")):
            return _QUERY_PARAMETER.sub(lambda each: f"{each[1]}={hide(each[2], unquote(each[1]))}", text)
        members = parsed_json(text) if text.startswith(("{", "[")) else None
        return text if (shown := map_values(members, hide)) == members else json.dumps(shown)

    return map_values(value, hide, name)


def credentials_in(value: Any) -> set[str]:
    """The texts that `hidden` hides, in each form in which an upstream might quote them."""
    found: list[str] = []
    hidden(value, found=found)
    forms = (form for text in found for form in (text, unquote(text), re.sub("^(Bearer|Basic) +", "", text)))
    return {form for form in forms if len(form) >= MIN_MASKED_LENGTH}


def restore(row: Model, stored: Model | None, place: str, problems: Problems) -> list[str]:
    """Puts the stored values where the row has the mark, and returns the places of those fields."""
    restored = []
    for column in COLUMNS:
        if (value := getattr(row, column, None)) and MARK in str(value):
            with problems.collect():
                inner = child_place(place, camel_case(column))
                setattr(row, column, _restored(value, getattr(stored, column, None), "", inner))
                restored += [inner] if getattr(row, column) != value else []
    return restored


def _restored(value: Any, stored: Any, name: str, place: str) -> Any:
    if isinstance(value, dict):
        old = stored if isinstance(stored, dict) else {}
        return {key: _restored(each, old.get(key), key, child_place(place, key)) for key, each in value.items()}
    if isinstance(value, list):
        olds = dict(enumerate(stored)) if isinstance(stored, list) else {}
        return [_restored(each, olds.get(index), name, f"{place}[{index}]") for index, each in enumerate(value)]
    if not isinstance(value, str) or MARK not in value:
        return value
    if hidden(stored, name) != value:
        refuse(place, f"nothing stored matches this, so write the credential in place of {MARK}.")
    return stored
