from django.apps import AppConfig
from django.db.backends.signals import connection_created

from gateway.ledger.money import teach_sqlite


class LedgerConfig(AppConfig):
    name = "gateway.ledger"
    verbose_name = "Ledger"

    def ready(self) -> None:
        connection_created.connect(teach_sqlite)
