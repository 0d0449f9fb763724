"""What the history says of a saved form. It gives values only for kinds of field that cannot hold a credential."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from decimal import Decimal
from typing import Any

from django import forms
from django.db.models import QuerySet

from models_config.admin.fields import PriceField, StatusesField
from models_config.admin.secret_fields import SecretField
from models_config.interfaces import Interface

_PLAIN_KINDS = (
    *(forms.IntegerField, forms.BooleanField, forms.ChoiceField, forms.SplitDateTimeField),
    *(PriceField, StatusesField),
)
_PLAIN_TEXTS = ("name", "override_name", "project", "label")


def describe_change(form: forms.BaseModelForm[Any], formsets: Iterable[Any], *, is_new: bool) -> str:
    sentences = ["Added" if is_new else _edits(form)]
    for formset in formsets:
        sentences += _row_changes(formset)
    return " ".join(f"{each[0].upper()}{each[1:]}." for each in sentences if each) or "Nothing changed."


def _row_changes(formset: Any) -> Iterator[str]:
    kind = formset.model._meta.verbose_name
    changed = [row for row, _ in formset.changed_objects]
    yield from (f"Added {kind} “{row}”" for row in formset.new_objects)
    for form in formset.initial_forms:
        if form.instance.pk and form.instance in changed:
            yield f"{kind} “{form.instance}”: {_edits(form)}"
    yield from (f"Removed {kind} “{row}”" for row in formset.deleted_objects)


def _edits(form: forms.BaseModelForm[Any]) -> str:
    return "; ".join(_edit(form[name], form.cleaned_data[name]) for name in form.changed_data if name != "version")


def _edit(bound: forms.BoundField, value: object) -> str:
    if isinstance(bound.field, SecretField):
        return f"{bound.label} {'entered' if value else 'cleared'}"
    if isinstance(bound.field, _PLAIN_KINDS) or bound.name in _PLAIN_TEXTS:
        return f"{bound.label} from {_shown(bound.initial)} to {_shown(value)}"
    return f"{bound.label} changed"


def _shown(value: object) -> str:
    match value:
        case bool():
            return "on" if value else "off"
        case list() | QuerySet():
            return ", ".join(map(_shown, value)) or "none"
        case None | "":
            return "none"
        case Interface():
            return value.label
        case datetime():
            return f"{value:%Y-%m-%d %H:%M %Z}"
        case Decimal():
            return f"{value.normalize():f}"
    return str(value)
