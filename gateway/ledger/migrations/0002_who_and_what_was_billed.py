"""Rows and totals gain the key and more of what was billed, and limits gain a holder. Stored ones get empty values."""

from typing import Any

from django.db import migrations, models

from gateway.ledger.models import RecordsField
from gateway.ledger.money import MoneyField


class AddColumn(migrations.AddField):
    """On SQLite, AddField copies the whole table for each column, and a ledger may have millions of rows."""

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        model = to_state.apps.get_model(app_label, self.model_name)
        definition, parameters = schema_editor.column_sql(model, model._meta.get_field(self.name), include_default=True)
        schema_editor.execute(f'ALTER TABLE {model._meta.db_table} ADD COLUMN "{self.name}" {definition}', parameters)


def text(max_length: int) -> "models.CharField[str, str]":
    return models.CharField(blank=True, max_length=max_length)


class Migration(migrations.Migration):
    dependencies = [("ledger", "0001_initial")]

    operations = [
        AddColumn("request", "key_id", models.BigIntegerField(null=True)),
        AddColumn("request", "key_label", text(200)),
        AddColumn("request", "user", text(200)),
        AddColumn("request", "web_searches", models.BigIntegerField(null=True)),
        AddColumn("request", "routing_saved", MoneyField(null=True)),
        AddColumn("request", "estimate_reason", models.TextField(blank=True)),
        AddColumn("request", "unconfirmed_cost", MoneyField(null=True)),
        AddColumn("request", "waited_ms", models.BigIntegerField(null=True)),
        AddColumn("request", "waits", RecordsField(default=list)),
        AddColumn("request", "markers", RecordsField(default=list)),
        AddColumn("request", "conversation", text(32)),
        AddColumn("request", "session_key", text(64)),
        migrations.SeparateDatabaseAndState(
            state_operations=[migrations.AlterField("request", "attempt_log", RecordsField(default=list))]
        ),
        migrations.AlterModelOptions("hourlytotal", {"default_permissions": (), "verbose_name_plural": "usage"}),
        migrations.RemoveConstraint("hourlytotal", "one_total_per_group"),
        AddColumn("hourlytotal", "key_id", models.BigIntegerField(default=0)),
        AddColumn("hourlytotal", "key_label", text(200)),
        AddColumn("hourlytotal", "web_searches", models.BigIntegerField(default=0)),
        AddColumn("hourlytotal", "routing_saved", MoneyField(default=0)),
        AddColumn("hourlytotal", "estimated_requests", models.BigIntegerField(default=0)),
        AddColumn("hourlytotal", "estimated_cost", MoneyField(default=0)),
        AddColumn("hourlytotal", "unconfirmed_cost", MoneyField(default=0)),
        AddColumn("hourlytotal", "failed_attempts", models.BigIntegerField(default=0)),
        migrations.AddConstraint(
            "hourlytotal",
            models.UniqueConstraint(
                fields=("hour", "project", "key_id", "deployment", "upstream", "outcome", "cause"),
                name="one_total_per_group",
            ),
        ),
        migrations.RemoveConstraint("spend", "one_spend_per_bucket"),
        AddColumn("spend", "holder", text(208)),
        migrations.AddConstraint(
            "spend",
            models.UniqueConstraint(
                fields=("project", "holder", "deployment", "measure", "span", "start", "worker"),
                name="one_spend_per_bucket",
            ),
        ),
        AddColumn("unsettledresponse", "holders", RecordsField(default=list)),
        AddColumn("unsettledresponse", "user", text(200)),
    ]
