"""The pages that list, show and flush entries."""

import time
from typing import Any

from django.contrib import messages
from django.contrib.admin.models import DELETION, LogEntry
from django.contrib.contenttypes.models import ContentType
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern, reverse

from cachecore.admin.forms import ScopeForm
from cachecore.admin.pages import FLUSH_ENTRIES, VIEW_ENTRIES, PagesAdmin
from cachecore.admin.wording import ShownEntry, describe
from cachecore.models import CacheEntry
from cachecore.store.catalog import HASH_PATTERN, Catalog, StoreError, Walk, trouble_in
from cachecore.store.scope import Scope

SEARCH_SECONDS = 0.7
FLUSH_SECONDS = 25  # This is below the default timeouts of reverse proxies.
FLUSHES_SHOWN = 10


class CacheEntryAdmin(PagesAdmin):
    permission = VIEW_ENTRIES

    def get_urls(self) -> list[URLPattern]:
        return [
            self.route("", self.list_view, "changelist"),
            self.route("flush/", self.flush_view, "flush", FLUSH_ENTRIES),
            self.route(f"(?P<digest>{HASH_PATTERN})/", self.entry_view, "change"),
        ]

    def list_view(self, request: HttpRequest) -> HttpResponse:
        form = ScopeForm(request.GET)
        if form.errors:
            return self.show(request, "list", {"title": "Cache entries", "form": form}, status=400)
        scope, cursor = form.scope_and_cursor()
        walk = Walk(scope, SEARCH_SECONDS, cursor)
        flushes = LogEntry.objects.filter(content_type=_entry_type()).select_related("user")[:FLUSHES_SHOWN]
        context = {"title": "Cache entries", "form": form, "scope": scope, "began_at": cursor, "flushes": flushes}
        try:
            found = walk.page()
            all_keys = Catalog().count_keys()
        except StoreError as error:
            return self.show(request, "list", context | {"trouble": trouble_in(error)})
        now = time.time()
        latest_first = sorted(found, key=lambda digest: -found[digest].expires)
        entries = [ShownEntry.of(digest, found[digest], now) for digest in latest_first]
        return self.show(request, "list", context | {"entries": entries, "walk": walk, "all_keys": all_keys})

    def entry_view(self, request: HttpRequest, digest: str) -> HttpResponse:
        context: dict[str, Any] = {"title": f"Entry {digest[:12]}"}
        try:
            entry = Catalog().read([digest]).get(digest)
        except StoreError as error:
            return self.show(request, "entry", context | {"trouble": trouble_in(error)})
        if entry is None:
            return self.show(request, "entry", context, status=404)
        return self.show(request, "entry", context | {"entry": ShownEntry.of(digest, entry, time.time())})

    def flush_view(self, request: HttpRequest) -> HttpResponse:
        scope, cursor = ScopeForm(request.GET).scope_and_cursor()
        if request.POST.get("post") == "yes":
            return self._flush(request, scope, cursor)
        walk = Walk(scope, SEARCH_SECONDS)
        context = {"title": f"Flush {describe(scope)}?", "scope": scope, "walk": walk}
        try:
            # After a pause the first keys are flushed already, and would be no fair sample.
            context["count"] = None if cursor else walk.count()
        except StoreError as error:
            context["trouble"] = trouble_in(error)
        return self.show(request, "flush", context)

    def _flush(self, request: HttpRequest, scope: Scope, cursor: int) -> HttpResponse:
        what = describe(scope)
        # The record is written first, so that it exists even if the worker is killed during the flush.
        record = LogEntry.objects.create(
            user_id=request.user.pk or 0,
            content_type=_entry_type(),
            object_id=scope.entry or None,
            object_repr=f"Flush of {what}"[:200],
            action_flag=DELETION,
            change_message=f"Began to flush {what}.",
        )
        walk = Walk(scope, FLUSH_SECONDS, cursor)
        level, ending, next_page = messages.SUCCESS, "", reverse("admin:cachecore_cacheentry_changelist")
        try:
            walk.flush()
        except StoreError as error:
            level, ending, next_page = messages.ERROR, trouble_in(error), f"{request.path}?{scope.query}"
        else:
            if walk.cursor:
                level, ending = messages.WARNING, f"It paused after {FLUSH_SECONDS} s and needs another confirmation."
                next_page = f"{request.path}?{scope.query}&cursor={walk.cursor}"
        amount = f"{walk.flushed:,} {'more ' if cursor else ''}{'entry' if walk.flushed == 1 else 'entries'}"
        record.change_message = (
            f"The flush of {what} stopped at {amount}. {ending}" if ending else f"Flushed {what}: {amount}."
        )
        record.save()
        self.message_user(request, record.change_message, level)
        return redirect(next_page)


def _entry_type() -> ContentType:
    return ContentType.objects.get_for_model(CacheEntry)
