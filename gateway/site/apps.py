from typing import Any

from axes import apps as axes_apps
from django.apps import AppConfig
from django.contrib import admin
from django.contrib.admin import apps as admin_apps
from django.db.models.signals import post_migrate, post_save


class SiteConfig(AppConfig):
    name = "gateway.site"
    default = True

    def ready(self) -> None:
        from gateway.site.groups import grant_new_permissions

        post_migrate.connect(grant_new_permissions)
        post_save.connect(_lift_lockouts, "auth.User")


def _lift_lockouts(instance: Any, **_: Any) -> None:
    """A new password lifts a lock-out, however it was set. Django keeps it in `_password` until the save is over."""
    from axes.utils import reset

    if instance._password:
        reset(username=instance.username)


class AdminConfig(admin_apps.AdminConfig):
    default = False
    default_site = "gateway.site.admin_site.WarmgateSite"


class LoginsConfig(axes_apps.AppConfig):
    default = False
    verbose_name = "Logins"

    def ready(self) -> None:
        from axes.models import AccessFailureLog

        super().ready()  # type: ignore[no-untyped-call]
        admin.site.unregister(AccessFailureLog)  # It is off, and would always be empty.
