"""The groups that ship. Each permission is granted once, as it is created, so an administrator's changes last."""

from typing import Any

from django.apps import AppConfig
from django.contrib.auth.management import create_permissions
from django.contrib.auth.models import Group, Permission
from django.db import connections, transaction
from django.db.models import Q

_SUPPORT = Q(content_type__app_label="cachecore", codename__in=["view_cacheentry", "flush_cacheentry"]) | Q(
    content_type__app_label="ledger", codename="view_request"
)
GROUPS = {"Operator": Q(content_type__app_label="models_config") | _SUPPORT, "Support": _SUPPORT}


def grant_new_permissions(app_config: AppConfig, using: str, **options: Any) -> None:
    """Runs before Django's own receiver, which would create the permissions without saying which are new."""
    if Permission._meta.db_table not in connections[using].introspection.table_names():
        return  # `migrate` was asked for one app alone.
    with transaction.atomic(using):
        known = list(Permission.objects.values_list("pk", flat=True))
        create_permissions(app_config, using=using, **options)
        for name, wanted in GROUPS.items():
            if new := Permission.objects.filter(wanted).exclude(pk__in=known):
                Group.objects.get_or_create(name=name)[0].permissions.add(*new)
