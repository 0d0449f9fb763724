"""Exact decimals in both databases. SQLite would round them to floats, so there they are text, added in Python."""

from decimal import Decimal
from typing import Any

from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.dispatch import receiver


def plain(amount: Decimal) -> str:
    """Without an exponent or trailing zeros."""
    return f"{amount.normalize():f}" if amount else "0"


class MoneyField(models.Field[Decimal | None, Decimal | None]):
    """On SQLite it cannot be compared or ordered without a cast."""

    def db_type(self, connection: BaseDatabaseWrapper) -> str:
        return "text" if connection.vendor == "sqlite" else "numeric"

    def get_db_prep_value(self, value: Any, connection: BaseDatabaseWrapper, prepared: bool = False) -> Any:
        return plain(Decimal(value)) if value is not None and connection.vendor == "sqlite" else value

    def from_db_value(self, value: str | Decimal | None, *_: object) -> Decimal | None:
        return None if value is None else Decimal(value)


class MoneySum(models.Aggregate):
    function = "SUM"
    name = "MoneySum"

    def convert_value(self, value: str | Decimal | None, *_: object) -> Decimal:
        return Decimal(value or 0)

    def as_sqlite(self, compiler: Any, connection: BaseDatabaseWrapper, **extra: Any) -> Any:
        return self.as_sql(compiler, connection, function="money_sum", **extra)


class _SqliteSum:
    total = Decimal(0)

    def step(self, amount: str | None) -> None:
        self.total += Decimal(amount or 0)

    def finalize(self) -> str:
        return plain(self.total)


@receiver(connection_created)
def teach_sqlite(connection: BaseDatabaseWrapper, **_: object) -> None:
    if connection.vendor == "sqlite":
        connection.connection.create_aggregate("money_sum", 1, _SqliteSum)
        connection.connection.create_function("money_add", 2, lambda a, b: plain(Decimal(a) + Decimal(b)))
