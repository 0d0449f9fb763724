import sys
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from models_config.file import ConfigError, import_file
from models_config.management.database import require_current_tables


class Command(BaseCommand):
    help = "Imports models, roles and client keys from a JSON or YAML file. Nothing is saved unless all of it is valid."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path, help="read as YAML if its name ends in .yaml or .yml, else as JSON")
        parser.add_argument("--dry-run", action="store_true", help="show the changes and save none")
        parser.add_argument("--prune", action="store_true", help="remove what the file's sections do not list")

    def handle(self, *_: Any, file: Path, dry_run: bool, prune: bool, **__: Any) -> None:
        require_current_tables()
        try:
            report = import_file(file, prune=prune, dry_run=dry_run)
        except ConfigError as error:
            raise CommandError(f"Nothing was imported.\n{error}") from None
        # The import is saved by now, so a name that the terminal cannot show must not make it look like a failure.
        text, encoding = "\n".join(report.lines(limit=None)), sys.stdout.encoding or "utf-8"
        self.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))
