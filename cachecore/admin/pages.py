"""An admin that consists of its own pages, each behind a permission. None of the stock views is reachable."""

from collections.abc import Callable
from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import URLPattern, re_path

VIEW_ENTRIES = "cachecore.view_cacheentry"
FLUSH_ENTRIES = "cachecore.flush_cacheentry"


class PagesAdmin(admin.ModelAdmin[Any]):
    permission: str  # A user needs this permission for every page.

    def has_view_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return request.user.has_perm(self.permission)

    def has_change_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    has_module_permission = has_view_permission
    has_add_permission = has_delete_permission = has_change_permission

    def route(
        self,
        pattern: str,
        view: Callable[..., HttpResponse],
        name: str,
        *more_permissions: str,
        cacheable: bool = False,
    ) -> URLPattern:
        def guarded(request: HttpRequest, **arguments: str) -> HttpResponse:
            if not request.user.has_perms([self.permission, *more_permissions]):
                raise PermissionDenied
            return view(request, **arguments)

        full_name = f"{self.opts.app_label}_{self.opts.model_name}_{name}"
        return re_path(f"^{pattern}$", self.admin_site.admin_view(guarded, cacheable), name=full_name)

    def show(self, request: HttpRequest, template: str, context: dict[str, Any], status: int = 200) -> HttpResponse:
        request.current_app = self.admin_site.name
        context = self.admin_site.each_context(request) | {"opts": self.opts} | context
        return render(request, f"admin/{self.opts.app_label}/{template}.html", context, status=status)
