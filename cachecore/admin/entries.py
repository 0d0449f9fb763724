"""The pages that list, show and flush entries."""

import time
from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern

from cachecore.admin import flushing
from cachecore.admin.forms import ScopeForm
from cachecore.admin.pages import FLUSH_ENTRIES, VIEW_ENTRIES, PagesAdmin
from cachecore.admin.wording import amount, describe
from cachecore.models import CacheEntry
from cachecore.routing.entries import Match
from cachecore.store.catalog import HASH_PATTERN, Catalog, Walk

SEARCH_SECONDS = 0.7
FLUSHES_SHOWN = 10


@admin.register(CacheEntry)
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
        context: dict[str, Any] = {"title": "Cache entries", "form": form, "now": time.time()}
        if form.errors:
            return self.show(request, "list", context, status=400)
        scope, cursor = form.scope_and_cursor()
        with Walk(scope, SEARCH_SECONDS, cursor) as walk:
            latest_first = sorted(walk.page().items(), key=lambda found: -found[1].expires)
            context |= {"entries": latest_first, "all_keys": walk.redis.dbsize(), "walk": walk}
        context |= {"scope": scope, "began_at": cursor, "flushes": flushing.past_flushes()[:FLUSHES_SHOWN]}
        return self.show(request, "list", context | {"trouble": walk.trouble})

    def entry_view(self, request: HttpRequest, digest: str) -> HttpResponse:
        context: dict[str, Any] = {"title": f"Entry {digest[:12]}", "digest": digest, "now": time.time()}
        with Catalog() as catalog:
            if not (entry := catalog.entry(digest)):
                return self.show(request, "entry", context, status=404)
            context |= {"entry": entry, "is_shared": Match(0, 0, entry).is_shared()}
        return self.show(request, "entry", context | {"trouble": catalog.trouble})

    def flush_view(self, request: HttpRequest) -> HttpResponse:
        form = ScopeForm(request.GET)
        scope, cursor = form.scope_and_cursor()
        if request.POST.get("post") == "yes":
            if request.GET.keys() - form.fields.keys():  # Ignoring a filter would make the flush wider than was asked.
                raise BadRequest("Unknown filter.")
            done = flushing.flush(request.user, scope, cursor)
            if not (done.trouble or done.cursor):
                messages.success(request, done.message)
                return redirect("admin:cachecore_cacheentry_changelist")
            messages.add_message(request, messages.ERROR if done.trouble else messages.WARNING, done.message)
            return redirect(f"{request.path}?{scope.query}" + ("" if done.trouble else f"&cursor={done.cursor}"))
        context: dict[str, Any] = {"title": f"Flush {describe(scope)}?", "scope": scope}
        with Walk(scope, SEARCH_SECONDS) as walk:
            if scope.conversation:
                context["warning"] = flushing.warning(walk)
            elif not cursor:  # After a pause the first keys are flushed already, and would be no fair sample.
                walk.count()
                context["amount"] = amount(walk.entries, walk.sessions)
        return self.show(request, "flush", context | {"walk": walk, "trouble": walk.trouble})
