from django.db import migrations, models

import gateway.ledger.money


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Request",
            fields=[
                ("request_id", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("time", models.DateTimeField(db_index=True)),
                ("project", models.CharField(blank=True, max_length=200)),
                ("interface", models.CharField(blank=True, max_length=32)),
                ("operation", models.CharField(blank=True, max_length=32)),
                ("deployment", models.CharField(blank=True, max_length=200)),
                ("upstream", models.CharField(blank=True, max_length=200)),
                ("status", models.PositiveSmallIntegerField()),
                ("outcome", models.CharField(blank=True, max_length=32)),
                ("route", models.CharField(blank=True, max_length=32)),
                ("attempts", models.PositiveSmallIntegerField(default=0)),
                ("input_tokens", models.BigIntegerField(null=True)),
                ("cache_read_tokens", models.BigIntegerField(null=True)),
                ("cache_write_tokens", models.BigIntegerField(null=True)),
                ("output_tokens", models.BigIntegerField(null=True)),
                ("cost", gateway.ledger.money.MoneyField(null=True)),
                ("saved", gateway.ledger.money.MoneyField(null=True)),
                ("estimated", models.BooleanField(default=False)),
                ("estimated_tokens", models.BigIntegerField(null=True)),
                ("estimated_cost", gateway.ledger.money.MoneyField(null=True)),
                ("cause", models.CharField(blank=True, max_length=32)),
                ("changed_node", models.CharField(blank=True, max_length=32)),
                ("matched_path", models.CharField(blank=True, max_length=64)),
                ("entry", models.CharField(blank=True, max_length=64)),
                ("request_bytes", models.BigIntegerField(default=0)),
                ("first_byte_ms", models.BigIntegerField(null=True)),
                ("duration_ms", models.BigIntegerField(default=0)),
                ("error", models.TextField(blank=True)),
                ("attempt_log", models.JSONField(default=list)),
            ],
            options={
                "ordering": ["-time"],
                "default_permissions": ("view",),
            },
        ),
        migrations.CreateModel(
            name="UnsettledResponse",
            fields=[
                ("digest", models.CharField(max_length=40, primary_key=True, serialize=False)),
                ("request_id", models.CharField(blank=True, max_length=32)),
                ("time", models.DateTimeField()),
                ("tokens", models.BigIntegerField()),
                ("cost", gateway.ledger.money.MoneyField()),
                ("expires_at", models.DateTimeField(db_index=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="HourlyTotal",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("hour", models.DateTimeField()),
                ("project", models.CharField(blank=True, max_length=200)),
                ("deployment", models.CharField(blank=True, max_length=200)),
                ("upstream", models.CharField(blank=True, max_length=200)),
                ("outcome", models.CharField(blank=True, max_length=32)),
                ("cause", models.CharField(blank=True, max_length=32)),
                ("requests", models.BigIntegerField(default=0)),
                ("input_tokens", models.BigIntegerField(default=0)),
                ("cache_read_tokens", models.BigIntegerField(default=0)),
                ("cache_write_tokens", models.BigIntegerField(default=0)),
                ("output_tokens", models.BigIntegerField(default=0)),
                ("cost", gateway.ledger.money.MoneyField(default=0)),
                ("saved", gateway.ledger.money.MoneyField(default=0)),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(
                        fields=("hour", "project", "deployment", "upstream", "outcome", "cause"),
                        name="one_total_per_group",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Spend",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("project", models.CharField(blank=True, max_length=200)),
                ("deployment", models.CharField(blank=True, max_length=200)),
                ("measure", models.CharField(blank=True, max_length=32)),
                ("span", models.IntegerField()),
                ("start", models.BigIntegerField()),
                ("worker", models.CharField(blank=True, max_length=32)),
                ("amount", gateway.ledger.money.MoneyField()),
                ("version", models.BigIntegerField()),
                ("written_at", models.FloatField(db_index=True)),
                ("expires_at", models.DateTimeField(db_index=True)),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(
                        fields=("project", "deployment", "measure", "span", "start", "worker"),
                        name="one_spend_per_bucket",
                    )
                ],
            },
        ),
    ]
