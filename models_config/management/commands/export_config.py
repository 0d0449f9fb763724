import json
from typing import Any

from django.core.management.base import BaseCommand

from models_config.file import export_document
from models_config.management.database import require_current_tables


class Command(BaseCommand):
    help = "Prints the models and roles as a JSON configuration file, without provider keys or client keys."
    requires_system_checks = []

    def handle(self, *_: Any, **__: Any) -> None:
        require_current_tables()
        self.stdout.write(json.dumps(export_document(), indent=2))
