from django.core.management import CommandError, call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from models_config.models import Installation


def require_current_tables() -> None:
    """Lets a command run before the first `serve`. It never upgrades a database that may be in use."""
    if Installation._meta.db_table not in connection.introspection.table_names():
        call_command("migrate", verbosity=0, interactive=False)
    executor = MigrationExecutor(connection)
    if executor.migration_plan(executor.loader.graph.leaf_nodes()):
        raise CommandError("The database is from an older version. Back it up, then start `warmgate serve` once.")
