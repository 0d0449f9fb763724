"""Every change in one list, where deleted things can still be found."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.html import format_html

from models_config.admin.base import ConfigAdmin, for_nobody
from models_config.models import HistoryEntry


@admin.register(HistoryEntry)
class HistoryAdmin(ConfigAdmin[HistoryEntry]):
    list_display = ["time", "user", "kind", "name", "change"]
    list_display_links = None
    list_select_related = ["user", "content_type"]
    search_fields = ["object_repr", "change_message", "user__username"]
    actions: Any = None
    lacks_pages = ("add", "change", "delete", "history")
    has_add_permission = has_change_permission = for_nobody

    def get_queryset(self, request: HttpRequest) -> QuerySet[HistoryEntry]:
        """Changes to users and groups are shown only to those who manage them."""
        labels = [self.opts.app_label, *["auth"] * request.user.has_perm("auth.change_user")]
        return super().get_queryset(request).filter(content_type__app_label__in=labels).prefetch_related("subject")

    @admin.display(description="time (UTC)", ordering="action_time")
    def time(self, entry: HistoryEntry) -> str:
        return format_html('<span class="nowrap">{}</span>', f"{entry.action_time:%Y-%m-%d %H:%M:%S}")

    @admin.display(description="kind")
    def kind(self, entry: HistoryEntry) -> str:
        return entry.content_type.name.capitalize() if entry.content_type else ""

    @admin.display(description="name")
    def name(self, entry: HistoryEntry) -> str:
        url = entry.get_admin_url() if entry.subject and not entry.is_deletion() else None
        return format_html('<a href="{}">{}</a>', url, entry.object_repr) if url else entry.object_repr

    @admin.display(description="change")
    def change(self, entry: HistoryEntry) -> str:
        return "Deleted. " * entry.is_deletion() + entry.get_change_message()
