"""Forms that put what was typed into the file's form, and leave checking and saving it to the write service."""

from collections.abc import Iterator
from typing import Any

from django import forms
from django.contrib import messages
from django.contrib.admin.utils import unquote
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.text import capfirst

from models_config.admin import rebasing
from models_config.admin.base import ConfigAdmin, Row, sole_writer
from models_config.schema.kinds import Section
from models_config.schema.report import ConfigError, Problem, Report
from models_config.writing import history
from models_config.writing.service import Writer, writing

_URLS = {"base_url", "endpoint", "responses_endpoint", "interfaces", "interface_options"}


class SectionForm(forms.ModelForm[Row]):
    """One object of the configuration. Its instance stays as it is stored."""

    section: Section
    other_places: dict[str, str] = {}  # The field for each path in the section that is not named after a column.

    def _post_clean(self) -> None:
        for field in self:
            if conflict := self.data.get(field.html_name + rebasing.CONFLICT):
                self.add_error(field.name, conflict)

    def is_edited(self, name: str) -> bool:
        """A field with an error counts as left alone, so that the others can still be checked."""
        # The admin's `has_changed` is false for a user who may not change the row.
        return name in self.cleaned_data and (
            not self.instance.pk or (name in self.changed_data and self.has_changed())
        )

    def value(self, name: str) -> Any:
        if self.is_edited(name):
            return self.cleaned_data[name]
        return self.initial[name] if name in self.initial else getattr(self.instance, name, None)

    def document(self) -> dict[str, Any]:
        document: dict[str, Any] = {}
        for column, (*group, last) in self.section.paths.items():
            (document.setdefault(group[0], {}) if group else document)[last] = self.value(column)
        return document

    def fields_by_place(self) -> dict[str, str]:
        paths = {"name": ("name",)} | self.section.paths
        return self.other_places | {".".join(path): name for name, path in paths.items() if name in self.fields}


class RowsFormSet(forms.BaseInlineFormSet[Any, Any, Any]):
    identity: str  # The field that names a row, and that cannot be changed later.

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.instance.formset = self  # The admin gives a form and its formset nothing else in common.
        self.extra = 0 if self.get_queryset() else 1
        for row in self.get_queryset():
            setattr(row, self.fk.name, self.instance)  # Each row would read it again.

    def add_fields(self, form: Any, index: int | None) -> None:
        super().add_fields(form, index)
        form.fields[self.identity].disabled = bool(form.instance.pk)
        # Django's own field looks each row up once more.
        form.fields["id"] = forms.IntegerField(required=False, initial=form.instance.pk, widget=forms.HiddenInput)

    def kept_forms(self) -> list[Any]:
        """Those that are neither deleted nor left empty."""
        filled = (form for form in self.forms if form.instance.pk or form.has_changed())
        return [form for form in filled if not form.cleaned_data.get("DELETE")]


class PageForm(SectionForm[Row]):
    """The main form of a page. It is valid if a write that is then rolled back succeeds."""

    UNNAMED = "(no name yet)"  # It stands in for a faulty name while the other fields are checked.

    user: Any
    tried: Row | None = None  # The row as it would be saved, with those that it owns.

    def put(self, writer: Writer, stored: Any) -> Row:
        raise NotImplementedError

    def row_forms(self) -> Iterator[tuple[str, SectionForm[Any]]]:
        """The forms of the rows that it owns, each with its path in the document."""
        yield from ()

    @property
    def formset(self) -> Any:
        return getattr(self.instance, "formset", None)

    def clean_name(self) -> str:
        name: str = self.cleaned_data["name"]
        if type(self.instance)._default_manager.filter(name=name).exclude(pk=self.instance.pk).exists():
            raise forms.ValidationError(f"Another {self.instance._meta.verbose_name} has this name.")
        return name

    def is_valid(self) -> bool:
        """The service stops at a field that the others depend on. It runs again without that, to find every error."""
        is_sound = all([super().is_valid(), not self.formset or self.formset.is_valid()])
        while self.is_bound:
            try:
                with writing(self.user, Report(dry_run=True)) as writer:
                    tried = history.as_stored(self.put(writer, history.as_stored(self.instance)))
            except ConfigError as error:
                is_sound = False
                if not self._show(error.problems):
                    break
            else:
                self.tried = tried if is_sound else None
                break
        return is_sound

    def write(self) -> Report:
        with writing(self.user) as writer:
            self.instance.pk = self.put(writer, history.as_stored(self.instance)).pk
        self.instance.refresh_from_db()
        return writer.report

    def _show(self, problems: tuple[Problem, ...]) -> bool:
        """Puts each beside its field, and says whether any is new. Those that follow from an earlier one are not."""
        places: dict[str, tuple[Any, str | None]] = {}  # The form and the field for each path in the document.
        for own, form in [("", self), *self.row_forms()]:
            places[own] = form, None
            places |= {f"{own}.{place}".lstrip("."): (form, name) for place, name in form.fields_by_place().items()}
        faulty = {(form, name) for form, name in places.values() if (name or "__all__") in form.errors}
        lacks_a_url = any(name in _URLS for _, name in faulty)
        is_new = False
        for place, message in problems:
            known = max(
                (each for each in places if f"{place}.".startswith((f"{each}.", f"{each}["))), key=len, default=""
            )
            form, name = places[known]
            is_about_a_url = name is None or (name in _URLS and not form.value(name))
            if (form, name) not in faulty and not (lacks_a_url and is_about_a_url):
                inner = place.removeprefix(known).lstrip(".")
                form.add_error(name, str(Problem(inner, message) if inner[:1].isalpha() else capfirst(message)))
                is_new = True
        return is_new


class EditingAdmin(ConfigAdmin[Row]):
    """The pages of a `PageForm`. The write service saves, deletes and writes the history."""

    def get_form(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        form: Any = super().get_form(request, *args, **kwargs)  # It is a new class each time.
        form.user = request.user
        return form

    def changeform_view(self, request: HttpRequest, object_id: str | None = None, *args: Any, **kwargs: Any) -> Any:
        with sole_writer(request):
            row = self.get_object(request, unquote(object_id)) if object_id and request.method == "POST" else None
            if row and self.has_change_permission(request, row):
                formset = None
                for make, inline in self.get_formsets_with_inlines(request, row):
                    options = self.get_formset_kwargs(request, row, inline, make.get_default_prefix())
                    formset = make(**options | {"data": None, "files": None})
                form = self.get_form(request, row, change=True)(instance=row)
                request.POST = rebasing.rebased(request.POST, form, formset)  # type: ignore[assignment]
            return super().changeform_view(request, object_id, *args, **kwargs)

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if context["original"] and self.has_change_permission(request, context["original"]):
            form = context["adminform"].form
            context["version"] = rebasing.version_of(form, form.formset)
        return super().render_change_form(request, context, *args, **kwargs)

    def save_model(self, request: HttpRequest, obj: Row, form: Any, change: bool) -> None:
        for note in form.write().notes:
            for place, each in form.row_forms():
                note = note.replace(place, f"“{each.value(form.formset.identity)}”")
            self.message_user(request, f"{capfirst(note)}.", messages.WARNING)

    def delete_model(self, request: HttpRequest, obj: Row) -> None:
        self.delete_queryset(request, self.model._default_manager.filter(pk=obj.pk))

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Row]) -> None:
        with writing(request.user) as writer:
            for row in queryset:
                writer.remove(row)

    def _left_to_the_service(self, *args: Any, **kwargs: Any) -> Any:
        return None

    save_related = construct_change_message = log_addition = log_change = log_deletions = _left_to_the_service
