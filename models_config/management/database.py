from django.core.management import call_command
from django.db import connection

from models_config.models import Installation


def create_tables_if_missing() -> None:
    """Lets a command run before the first `serve`. It never upgrades a database that may be in use."""
    if Installation._meta.db_table not in connection.introspection.table_names():
        call_command("migrate", verbosity=0, interactive=False)
