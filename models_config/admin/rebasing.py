"""Applies a page's edits to what is stored now, so that only two edits of one field conflict.

A page carries the values with which it was opened. The form that Django then sees is the one that the browser would
have sent if the page had been opened just now.
"""

import json
import re
from collections.abc import Iterable
from typing import Any

from django import forms
from django.core.exceptions import BadRequest
from django.http import QueryDict

from models_config.admin.fields import SecretInput
from models_config.validators import parsed_json

CONFLICT = "-conflict"  # After a field's name, it holds the error that the form gives that field.

Values = dict[str, list[str]]


def version_of(form: Any, formset: Any) -> str:
    rows = {str(each.instance.pk): _stored_values(each) for each in formset.initial_forms} if formset else {}
    return json.dumps({"": _stored_values(form), **rows})


def rebased(post: QueryDict, form: Any, formset: Any) -> QueryDict:
    """`form` and `formset` are unbound ones, for what is stored now."""
    opened = _read_version(post)
    merged = post.copy()
    _merge(form, dict(post.lists()), opened.get("", {}), merged)
    if formset is None:
        return merged
    rows: dict[int, Values] = {}
    for name, values in post.lists():
        if found := re.fullmatch(rf"{formset.prefix}-([0-9]{{1,4}})-(.+)", name):
            rows.setdefault(int(found[1]), {})[found[2]] = values
            del merged[name]
    sent = [rows[number] for number in sorted(rows)]
    by_pk = {row["id"][0]: row for row in sent if any(row.get("id", ()))}
    for each in formset.initial_forms:
        row = by_pk.pop(pk := str(each.instance.pk), {})
        _write(merged, each.prefix, row)
        _merge(each, row, opened.get(pk, {}) if row else {}, merged)
    revived = (_revived(formset, row, opened.get(pk, {})) for pk, row in by_pk.items())
    added = [*filter(None, revived), *(row for row in sent if not any(row.get("id", ())))]
    stored = len(formset.initial_forms)
    for number, row in enumerate(added, stored):
        _write(merged, formset.add_prefix(number), row)
    _write(merged, formset.prefix, {"INITIAL_FORMS": [str(stored)], "TOTAL_FORMS": [str(stored + len(added))]})
    return merged


def _merge(form: Any, sent: Values, opened: Values, merged: QueryDict) -> None:
    stored = _stored_values(form)
    for field in form:
        before, now = opened.get(field.name, []), stored.get(field.name, [])
        is_secret = isinstance(field.field.widget, SecretInput)
        is_list = getattr(field.field.widget, "allow_multiple_selected", False)
        if before == now or field.field.disabled:
            continue
        if not _is_edited(field, sent, before):
            merged.setlist(field.html_name, [""] if is_secret or not (now or is_list) else now)
        elif is_secret or _is_edited(field, sent, now):
            is_plain = not (is_secret or hasattr(field.field, "choices"))
            what = "this, or where it is sent," if is_secret else f"this to “{now[0]}”" if is_plain and now else "this"
            message = f"Someone else changed {what} after you opened the page. To use yours, save again."
            merged[field.html_name + CONFLICT] = message


def _revived(formset: Any, sent: Values, opened: Values) -> Values | None:
    """A row that someone else removed stays on the page, as a new one, if it was edited here."""
    fields = (field for field in formset.empty_form if field.name != formset.identity)
    if "DELETE" in sent or not any(_is_edited(field, sent, opened.get(field.name, [])) for field in fields):
        return None
    message = "Someone else removed this after you opened the page. To add it anew, save again."
    return sent | {"id": [], formset.identity: opened.get(formset.identity, []), formset.identity + CONFLICT: [message]}


def _is_edited(field: forms.BoundField, sent: Values, before: list[str]) -> bool:
    if isinstance(field.field.widget, SecretInput):
        return any(any(sent.get(field.name + tail, ())) for tail in ("", "-sealed", "-clear"))
    return _texts(sent.get(field.name, ())) != before


def _stored_values(form: Any) -> Values:
    """As a browser would send them. A secret has a fingerprint in place of its value."""
    found = {}
    for field in form:
        widget, value = field.field.widget, field.field.prepare_value(field.initial)
        if isinstance(widget, SecretInput):
            value = widget.fingerprint
        elif isinstance(widget, forms.CheckboxInput):
            value = "on" if value else None
        found[field.name] = _texts(value if isinstance(value, list) else [value])
    return {name: texts for name, texts in found.items() if texts}


def _texts(values: Iterable[object]) -> list[str]:
    return sorted(filter(None, (str(each).replace("\r\n", "\n").strip() for each in values if each is not None)))


def _read_version(post: QueryDict) -> dict[str, Values]:
    try:
        rows = parsed_json(post.get("version", "")).items()
        return {pk: {name: _texts(texts) for name, texts in row.items()} for pk, row in rows}
    except (AttributeError, TypeError):
        raise BadRequest("The form lacks the values with which it was opened.") from None


def _write(merged: QueryDict, prefix: str, row: Values) -> None:
    for name, values in row.items():
        if values:
            merged.setlist(f"{prefix}-{name}", values)
