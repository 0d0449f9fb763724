from typing import Any

from axes import apps as axes_apps
from django.apps import AppConfig
from django.contrib.admin import AdminSite
from django.contrib.admin import apps as admin_apps
from django.db.models.signals import post_migrate
from django.http import HttpRequest
from django.template.response import TemplateResponse

APP_ORDER = ("models_config", "ledger", "cachecore", "preview", "auth", "management_api", "axes")
APP_NAMES = {"auth": "People", "preview": "Troubleshooting"}
MODEL_ORDER = ("Deployment", "Upstream", "ClientKey", "Role", "User")


class SiteConfig(AppConfig):
    name = "gateway.site"
    default = True

    def ready(self) -> None:
        from gateway.site.groups import grant_new_permissions

        post_migrate.connect(grant_new_permissions)


class AdminConfig(admin_apps.SimpleAdminConfig):
    default = False
    default_site = "gateway.site.apps.WarmgateSite"


class LoginsConfig(axes_apps.AppConfig):
    default = False
    verbose_name = "Logins"


class WarmgateSite(AdminSite):
    site_header = site_title = "Warmgate"
    index_title = "Home"
    index_template = "site/home.html"
    site_url = None

    def index(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> TemplateResponse:
        # The page imports admin modules, which need this site to exist before they can register with it.
        from gateway.site.home.page import home_context

        return super().index(request, home_context(request) | (extra_context or {}))

    def get_app_list(self, request: HttpRequest, app_label: str | None = None) -> list[Any]:
        """Sorts the menu so that the pages in daily use come first."""
        apps = super().get_app_list(request, app_label)
        for app in apps:
            app["name"] = APP_NAMES.get(app["app_label"], app["name"])
            app["models"].sort(key=lambda model: _rank(model["object_name"], MODEL_ORDER))
        return sorted(apps, key=lambda app: _rank(app["app_label"], APP_ORDER))


def _rank(name: str, order: tuple[str, ...]) -> int:
    return order.index(name) if name in order else len(order)
