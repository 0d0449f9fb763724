from axes import apps as axes_apps
from django.apps import AppConfig
from django.contrib.admin import apps as admin_apps
from django.db.models.signals import post_migrate


class SiteConfig(AppConfig):
    name = "gateway.site"
    default = True

    def ready(self) -> None:
        from gateway.site.groups import grant_new_permissions

        post_migrate.connect(grant_new_permissions)


class AdminConfig(admin_apps.SimpleAdminConfig):
    default = False
    default_site = "gateway.site.admin_site.WarmgateSite"


class LoginsConfig(axes_apps.AppConfig):
    default = False
    verbose_name = "Logins"
