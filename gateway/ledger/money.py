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
    """It is zero for no amounts."""

    template = "COALESCE(SUM(%(expressions)s), 0)"

    def as_sqlite(self, compiler: Any, connection: BaseDatabaseWrapper, **_: Any) -> Any:
        """Calls into Python are slow, so amounts that a float holds exactly as a count of 1e-10 are summed as such."""
        amount, parameters = compiler.compile(self.get_source_expressions()[0])
        fits = f"length({amount}) <= 12 AND abs({amount}) < 1000"
        units = f"SUM(CAST(round({amount} * 1e10) AS INTEGER)) FILTER (WHERE {fits})"
        rest = f"money_sum({amount}) FILTER (WHERE NOT ({fits}))"
        return f"money_add(ifnull({units}, 0) || 'e-10', ifnull({rest}, 0))", tuple(parameters) * 6


class _SqliteSum:
    total = Decimal(0)

    def step(self, amount: str) -> None:
        self.total += Decimal(amount)

    def finalize(self) -> str:
        return plain(self.total)


@receiver(connection_created)
def teach_sqlite(connection: BaseDatabaseWrapper, **_: object) -> None:
    if connection.vendor == "sqlite":
        connection.connection.create_aggregate("money_sum", 1, _SqliteSum)
        connection.connection.create_function("money_add", 2, lambda a, b: plain(Decimal(a) + Decimal(b)))
