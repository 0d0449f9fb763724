"""What all configuration pages share: one writer at a time, no lost update, and a readable history."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from django import forms
from django.contrib import admin
from django.db import models
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, path
from django.utils.crypto import salted_hmac
from django.utils.decorators import method_decorator
from django.utils.html import format_html
from django.views.decorators.debug import sensitive_post_parameters

from models_config import revision
from models_config.models import HistoryEntry
from models_config.writing import history

Row = TypeVar("Row", bound=models.Model)


def sole_writer(request: HttpRequest) -> AbstractContextManager[object]:
    return revision.locked() if request.method == "POST" else nullcontext()


class VersionedForm(forms.ModelForm[Row]):
    """Refuses to save over an edit that was made after its page was opened."""

    version = forms.CharField(required=False, widget=forms.HiddenInput)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.stored = history.as_stored(self.instance)
        self.initial["version"] = _version_of(self.stored) if self.stored else ""

    def clean(self) -> dict[str, Any]:
        super().clean()
        if self.cleaned_data.get("version") not in ("", self.initial["version"]):
            self.add_error(
                None,
                "This was changed elsewhere after you opened it, so nothing was saved. "
                "Open it again in a new tab and repeat your edit there.",
            )
        return self.cleaned_data


def _version_of(row: models.Model) -> str:
    """Keyed, since the state includes secrets."""
    rows = [row, *(child for link in history.owned_links(row) for child in getattr(row, link.name).all())]
    state = [forms.model_to_dict(each, exclude=history.BOOKKEEPING) for each in rows]
    return salted_hmac("form version", repr(state), algorithm="sha256").hexdigest()


class ConfigAdmin(admin.ModelAdmin[Row]):
    class Media:
        css = {"all": ["models_config/config.css", "models_config/forms.css"]}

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
        return lookup.partition("__")[0] in self.list_filter and super().lookup_allowed(lookup, value, request)

    def construct_change_message(self, request: HttpRequest, form: Any, formsets: Any, add: bool = False) -> Any:
        return history.describe_change(form.stored, form.instance)

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """In place of Django's list, which names link tables."""
        _, counts, missing_permissions, protected = super().get_deleted_objects(objs, request)
        lines = [line for row in objs for line in (str(row), self.consequences_of_deleting(row))]
        counts = {name: count for name, count in counts.items() if not str(name).endswith("relationships")}
        return [line for line in lines if line], counts, missing_permissions, protected

    def consequences_of_deleting(self, row: Row) -> list[str]:
        return []


@admin.register(HistoryEntry)
class HistoryAdmin(ConfigAdmin[HistoryEntry]):
    list_display = ["time", "user", "kind", "subject", "change"]
    list_display_links = None
    list_select_related = ["user", "content_type"]
    search_fields = ["object_repr", "change_message", "user__username"]
    actions: Any = None

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.changelist_view)
        return [path("", view, name="models_config_historyentry_changelist")]

    def get_queryset(self, request: HttpRequest) -> QuerySet[HistoryEntry]:
        return super().get_queryset(request).filter(content_type__app_label=self.opts.app_label)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: HistoryEntry | None = None) -> bool:
        return False

    @admin.display(description="time (UTC)", ordering="action_time")
    def time(self, entry: HistoryEntry) -> str:
        return format_html('<span class="nowrap">{}</span>', f"{entry.action_time:%Y-%m-%d %H:%M:%S}")

    @admin.display(description="kind")
    def kind(self, entry: HistoryEntry) -> str:
        return entry.content_type.name.capitalize() if entry.content_type else ""

    @admin.display(description="name")
    def subject(self, entry: HistoryEntry) -> str:
        url = None if entry.is_deletion() else entry.get_admin_url()
        return format_html('<a href="{}">{}</a>', url, entry.object_repr) if url else entry.object_repr

    @admin.display(description="change")
    def change(self, entry: HistoryEntry) -> str:
        return "Deleted." if entry.is_deletion() else entry.get_change_message()
