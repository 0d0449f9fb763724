import pytest
from django.contrib.auth.models import Group, Permission
from django.core.management import call_command

pytestmark = pytest.mark.django_db
SUPPORT = {"cachecore.view_cacheentry", "cachecore.flush_cacheentry", "ledger.view_request"}


def names(permissions):
    return {f"{each.content_type.app_label}.{each.codename}" for each in permissions}


def granted(group):
    return names(Group.objects.get(name=group).permissions.all())


def test_a_fresh_database_has_both_groups():
    configuration = names(Permission.objects.filter(content_type__app_label="models_config"))
    assert "models_config.add_deployment" in configuration
    assert granted("Operator") == configuration | SUPPORT
    assert granted("Support") == SUPPORT


def test_an_administrators_changes_survive_a_restart():
    Group.objects.get(name="Operator").permissions.set(Permission.objects.filter(codename="view_user"))
    Group.objects.filter(name="Support").update(name="Help desk")
    call_command("migrate", verbosity=0)
    assert granted("Operator") == {"auth.view_user"}
    assert not Group.objects.filter(name="Support").exists()


def test_a_permission_that_an_upgrade_brings_is_granted():
    Permission.objects.filter(codename="view_request").delete()
    call_command("migrate", verbosity=0)
    assert granted("Support") == SUPPORT
