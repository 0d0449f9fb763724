from decimal import Decimal
from typing import TYPE_CHECKING, Any

import msgspec
from django.db import models

from gateway.ledger.money import MoneyField
from gateway.ledger.rows import Digest, Name, Row, Word
from models_config.models import NAME_LENGTH

GROUP = ("hour", "project", "key_id", "deployment", "upstream", "outcome", "cause")  # What sets totals apart.
# Programs may read the CSV by position, so a new column goes at the end.
SUM_COLUMNS = (
    *("requests", "input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens", "cost", "saved"),
    *("routing_saved", "web_searches", "estimated_requests", "estimated_cost", "unconfirmed_cost"),
    *("unpriced_requests", "lost", "refreshes", "refresh_cost", "refresh_saved", "markers_saved", "unread_writes"),
    *("keep_warm_would_save", "long_ttl_would_save", "markers_would_save"),
)
MONEY_COLUMNS = ("refresh_cost", *(name for name, kind in Row.__annotations__.items() if kind == Decimal | None))


class RecordsField(models.JSONField):
    """A list that may hold msgspec's records. It is saved in a fraction of the time that JSONField takes."""

    def get_db_prep_save(self, value: Any, connection: Any) -> str:
        return msgspec.json.encode(value).decode() if value else "[]"


def _text(max_length: int = NAME_LENGTH) -> models.CharField[str, str]:
    return models.CharField(max_length=max_length, blank=True)


_FIELD_FOR_TYPE: dict[object, models.Field[Any, Any]] = {
    Name: _text(),
    Word: _text(32),
    Digest: _text(64),
    str: models.TextField(blank=True),
    bool: models.BooleanField(default=False),
    int: models.BigIntegerField(default=0),
    int | None: models.BigIntegerField(null=True),
    Decimal | None: MoneyField(null=True),
}


class Request(models.Model):
    """A stored `Row`, from which it gets its other fields. Its key is no foreign key, since a row outlives that."""

    request_id = models.CharField(primary_key=True, max_length=32)
    time = models.DateTimeField(db_index=True)
    status = models.PositiveSmallIntegerField()
    attempts = models.PositiveSmallIntegerField(default=0)

    class Meta:
        default_permissions = ("view",)
        ordering = ["-time"]

    def __str__(self) -> str:
        return self.request_id

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class HourlyTotal(models.Model):
    """Sums of the rows, written with them and never pruned. It has the SUM_COLUMNS too."""

    hour = models.DateTimeField()
    project = _text()
    deployment = _text()
    upstream = _text()
    outcome = _text(32)
    cause = _text(32)
    key_id = models.BigIntegerField(default=0)  # Zero stands for no key, since nulls would never conflict.
    key_label = _text()
    failed_attempts = models.BigIntegerField(default=0)  # They count for the upstream that failed.

    class Meta:
        default_permissions = ()
        verbose_name_plural = "usage"
        constraints = [models.UniqueConstraint(fields=GROUP, name="one_total_per_group")]

    def __str__(self) -> str:
        return f"{self.deployment} at {self.hour}"


for column in msgspec.structs.fields(Row):
    if column.name not in vars(Request):
        _FIELD_FOR_TYPE.get(column.type, RecordsField(default=list)).clone().contribute_to_class(Request, column.name)
for name in SUM_COLUMNS:
    (MoneyField if name in MONEY_COLUMNS else models.BigIntegerField)(default=0).contribute_to_class(HourlyTotal, name)


class Spend(models.Model):
    """One worker's count towards a limit. `limits.Bucket` explains the fields."""

    project = _text()
    holder = _text(NAME_LENGTH + 8)
    deployment = _text()
    measure = _text(32)
    span = models.IntegerField()
    start = models.BigIntegerField()
    worker = _text(32)
    amount = MoneyField()
    version = models.BigIntegerField()
    written_at = models.FloatField(db_index=True)
    expires_at = models.DateTimeField(db_index=True)

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(
                fields=["project", "holder", "deployment", "measure", "span", "start", "worker"],
                name="one_spend_per_bucket",
            )
        ]

    def __str__(self) -> str:
        return f"{self.measure} of {self.project}"


class UnsettledResponse(models.Model):
    """A stored response that was charged an estimate. Whoever deletes this row charges the real usage."""

    digest = models.CharField(primary_key=True, max_length=40)
    request_id = _text(32)
    time = models.DateTimeField()
    tokens = models.BigIntegerField()
    cost = MoneyField()
    holders = RecordsField(default=list)
    user = _text()
    key_id = models.BigIntegerField(null=True)
    key_label = _text()
    expires_at = models.DateTimeField(db_index=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.request_id
