"""The page on which support pastes one or two request bodies."""

import time
from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.cache import patch_cache_control

from cachecore.admin.pages import VIEW_ENTRIES, PagesAdmin
from cachecore.store.catalog import Catalog
from gateway.site.preview.comparison import compare
from gateway.site.preview.forms import PreviewForm
from gateway.site.preview.models import Preview
from gateway.site.preview.rehearsal import report


@admin.register(Preview)
class PreviewAdmin(PagesAdmin):
    permission = VIEW_ENTRIES

    def get_urls(self) -> list[URLPattern]:
        return [self.route("", self.preview_view, "changelist", cacheable=True)]

    def preview_view(self, request: HttpRequest) -> HttpResponse:
        form = PreviewForm(request)
        context: dict[str, Any] = {"title": "Check a request body", "form": form}
        if form.is_valid() and form.bodies:
            catalog, comparison = Catalog(), compare(*form.bodies) if len(form.bodies) == 2 else {}
            reports = [report(body, form.resources.router, catalog, comparison.get("parting")) for body in form.bodies]
            context |= {"comparison": comparison, "reports": reports, "trouble": catalog.trouble, "now": time.time()}
        page = self.show(request, "preview", context)
        # The server keeps no body, so Back can return to a result only if the user's own browser may keep the page.
        patch_cache_control(page, private=True, no_cache=True)
        return page
