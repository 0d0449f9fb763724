"""The settings of the whole gateway: one row, so one page."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from models_config.admin.base import for_nobody
from models_config.admin.editing import EditingAdmin, PageForm
from models_config.admin.fields import ListField
from models_config.models import Installation
from models_config.schema import sections


class InstallationForm(PageForm[Installation]):
    section = sections.FILE

    retriable_error_codes = ListField(
        "More statuses to retry",
        "On every deployment, such as 408, 425. "
        "Rate limits and the faults of an account or a server are always retried.",
    )

    def put(self, writer: Any, stored: Any) -> Any:
        writer.put_statuses(self.section.parse(self.document())["retriableErrorCodes"])
        return stored


@admin.register(Installation)
class InstallationAdmin(EditingAdmin[Installation]):
    form = InstallationForm
    fields = ["retriable_error_codes"]
    has_add_permission = has_delete_permission = for_nobody

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        return redirect("admin:models_config_installation_change", Installation.objects.get().pk)

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        context |= {"title": "Gateway settings", "subtitle": None, "show_save_and_continue": False}
        return super().render_change_form(request, context, *args, **kwargs)
