"""What all configuration pages share: one writer at a time, and a plain account of what a deletion does."""

from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from typing import Any, TypeVar

from django import forms
from django.contrib import admin
from django.db import models
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.decorators import method_decorator
from django.utils.html import format_html
from django.views.decorators.debug import sensitive_post_parameters

from models_config import revision
from models_config.admin.fields import number_fields

Row = TypeVar("Row", bound=models.Model)


def sole_writer(request: HttpRequest) -> AbstractContextManager[object]:
    return revision.locked() if request.method == "POST" else nullcontext()


def moment(time: datetime | None) -> str:
    """A narrow column may break it between the date and the time, and nowhere else."""
    parts = '<span class="nowrap">{}</span> <span class="nowrap">{} UTC</span>'
    return format_html(parts, f"{time:%Y-%m-%d}", f"{time:%H:%M}") if time else "Never"


def fieldset(title: str, *fields: Any, description: str = "", is_folded: bool = True) -> Any:
    """The fields in a tuple stand side by side."""
    classes = ["collapse"] * is_folded + ["config-columns"] * isinstance(fields[0], tuple)
    return title, {"classes": classes, "fields": fields, "description": description}


def for_nobody(*_: object, **__: object) -> bool:
    """In place of a method such as `has_add_permission`, which a superuser would always pass."""
    return False


class LockingAdmin(admin.ModelAdmin[Row]):
    """Checks and saves under one lock, so that what was checked still holds."""

    class Media:
        css = {"all": ["models_config/config.css", "models_config/forms.css"]}
        js = ["models_config/forms.js", "models_config/stack_tables.js"]

    @method_decorator(sensitive_post_parameters())
    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        with sole_writer(request):
            return super().changeform_view(request, *args, **kwargs)

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        title = str(self.opts.verbose_name_plural).capitalize()
        with sole_writer(request):
            return super().changelist_view(request, {"title": title} | (extra_context or {}))

    def delete_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        with sole_writer(request):
            return super().delete_view(request, *args, **kwargs)


class ConfigAdmin(LockingAdmin[Row]):
    formfield_overrides = number_fields()
    lacks_pages: tuple[str, ...] = ()  # Of Django's stock ones, by the end of their URLs' names.

    def get_urls(self) -> list[URLPattern]:
        """The one without a name redirects to the change page."""
        return [each for each in super().get_urls() if not (each.name or "change").endswith(self.lacks_pages)]

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        """Roles are checkboxes, without Django's "add" pop-up, which cannot add a box."""
        if db_field.many_to_many:
            field = db_field.formfield(widget=forms.CheckboxSelectMultiple, **kwargs)
            if not field.queryset.exists():
                field.help_text = f"There are no roles yet. {field.help_text}"
            return field
        return super().formfield_for_dbfield(db_field, request, **kwargs)

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest) -> bool:
        """Django would let a URL filter by any column, and so read out a digest letter by letter."""
        return lookup.partition("__")[0] in ("id", *self.list_filter) and super().lookup_allowed(lookup, value, request)

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """In place of Django's list, which names every row of the link tables."""
        lines = [line for row in objs for line in (str(row), self.consequences_of_deleting(row)) if line]
        return lines, {self.opts.verbose_name_plural: len(objs)}, set(), []

    def consequences_of_deleting(self, row: Row) -> list[str]:
        return []
