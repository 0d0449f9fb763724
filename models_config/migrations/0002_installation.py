import secrets
from typing import Any

from django.db import migrations


def create_installation(apps: Any, _: Any) -> None:
    apps.get_model("models_config", "Installation").objects.create(pk=1, pepper=secrets.token_hex(32))


class Migration(migrations.Migration):
    dependencies = [("models_config", "0001_initial")]
    operations = [migrations.RunPython(create_installation, migrations.RunPython.noop)]
