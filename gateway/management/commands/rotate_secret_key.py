from typing import Any

from django.core.management.base import BaseCommand
from django.db import transaction

from models_config.encryption import EncryptedTextField
from models_config.management.database import require_current_tables
from models_config.models import Installation, Upstream


class Command(BaseCommand):
    help = "Encrypt all stored secrets with WARMGATE_SECRET_KEY. Name the former key in WARMGATE_OLD_SECRET_KEYS."
    requires_system_checks = ()

    def handle(self, **_: Any) -> None:
        require_current_tables()
        with transaction.atomic():
            for model in (Installation, Upstream):
                sealed = [field.name for field in model._meta.fields if isinstance(field, EncryptedTextField)]
                for row in model._default_manager.select_for_update():
                    row.save(update_fields=sealed)
        self.stdout.write("All stored secrets are under the current key. WARMGATE_OLD_SECRET_KEYS can be removed.")
