import django.contrib.admin.models
import django.core.validators
import django.db.models.deletion
from django.db import migrations, models

import models_config.encryption
import models_config.validators


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("admin", "0003_logentry_add_action_flag_choices"),
    ]

    operations = [
        migrations.CreateModel(
            name="Installation",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("revision", models.BigIntegerField(default=0)),
                ("pepper", models_config.encryption.EncryptedTextField()),
                (
                    "retriable_error_codes",
                    models.JSONField(blank=True, default=list, validators=[models_config.validators.validate_statuses]),
                ),
                ("imported_digest", models.CharField(blank=True, max_length=64)),
            ],
            options={
                "verbose_name": "gateway settings",
                "verbose_name_plural": "gateway settings",
                "default_permissions": ("view", "change"),
            },
        ),
        migrations.CreateModel(
            name="Role",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "name",
                    models.CharField(
                        help_text="A role named “default” gives its limits to every key that has none.",
                        max_length=200,
                        unique=True,
                        validators=[models_config.validators.validate_name],
                        verbose_name="name",
                    ),
                ),
                (
                    "cost_minute",
                    models.DecimalField(
                        blank=True,
                        decimal_places=6,
                        max_digits=15,
                        null=True,
                        validators=[django.core.validators.MinValueValidator(0)],
                        verbose_name="USD per minute",
                    ),
                ),
                (
                    "cost_day",
                    models.DecimalField(
                        blank=True,
                        decimal_places=6,
                        max_digits=15,
                        null=True,
                        validators=[django.core.validators.MinValueValidator(0)],
                        verbose_name="USD per day",
                    ),
                ),
                (
                    "cost_week",
                    models.DecimalField(
                        blank=True,
                        decimal_places=6,
                        max_digits=15,
                        null=True,
                        validators=[django.core.validators.MinValueValidator(0)],
                        verbose_name="USD per week",
                    ),
                ),
                (
                    "cost_month",
                    models.DecimalField(
                        blank=True,
                        decimal_places=6,
                        max_digits=15,
                        null=True,
                        validators=[django.core.validators.MinValueValidator(0)],
                        verbose_name="USD per month",
                    ),
                ),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="HistoryEntry",
            fields=[],
            options={
                "verbose_name_plural": "history entries",
                "proxy": True,
                "default_permissions": ("view",),
                "indexes": [],
                "constraints": [],
            },
            bases=("admin.logentry",),
            managers=[
                ("objects", django.contrib.admin.models.LogEntryManager()),
            ],
        ),
        migrations.CreateModel(
            name="Deployment",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "name",
                    models.CharField(
                        help_text="What clients send as “model”.",
                        max_length=200,
                        unique=True,
                        validators=[models_config.validators.validate_name],
                        verbose_name="name",
                    ),
                ),
                (
                    "override_name",
                    models.CharField(
                        blank=True,
                        help_text="Sent upstream as “model”, if it differs from the name.",
                        max_length=200,
                        validators=[models_config.validators.validate_header_value],
                        verbose_name="provider's model name",
                    ),
                ),
                ("interfaces", models.JSONField(blank=True, null=True)),
                (
                    "base_url",
                    models.CharField(
                        blank=True,
                        help_text="Only to go through a DIAL adapter. Leave empty to call upstreams directly.",
                        max_length=2000,
                        validators=[models_config.validators.validate_url],
                        verbose_name="adapter base URL",
                    ),
                ),
                (
                    "endpoint",
                    models.CharField(
                        blank=True,
                        help_text="The adapter's complete URL for chat completions.",
                        max_length=2000,
                        validators=[models_config.validators.validate_url],
                        verbose_name="adapter chat URL",
                    ),
                ),
                (
                    "responses_endpoint",
                    models.CharField(
                        blank=True,
                        help_text="The adapter's complete URL for Responses.",
                        max_length=2000,
                        validators=[models_config.validators.validate_url],
                        verbose_name="adapter Responses URL",
                    ),
                ),
                (
                    "restricted",
                    models.BooleanField(
                        default=False,
                        help_text="Otherwise every client key may call it.",
                        verbose_name="only for these roles",
                    ),
                ),
                (
                    "cache_supported",
                    models.BooleanField(
                        default=True,
                        help_text="Route by the prefixes that clients mark.",
                        verbose_name="pin at cache markers",
                    ),
                ),
                (
                    "auto_caching_supported",
                    models.BooleanField(
                        default=True, help_text="Route by any prefix, marked or not.", verbose_name="pin every prefix"
                    ),
                ),
                (
                    "fields_hashing_order",
                    models.JSONField(
                        blank=True,
                        default=list,
                        help_text="For chat completions alone. By default tools come before messages.",
                        validators=[models_config.validators.validate_hashing_order],
                        verbose_name="chat hashing order",
                    ),
                ),
                (
                    "pin_seconds",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="Seconds. By default 600 on Messages and 1800 on OpenAI's interfaces. A request can ask for more.",
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(604800),
                        ],
                        verbose_name="pin lifetime",
                    ),
                ),
                (
                    "pricing",
                    models.JSONField(blank=True, default=dict, validators=[models_config.validators.validate_pricing]),
                ),
                (
                    "defaults",
                    models.JSONField(
                        blank=True,
                        default=dict,
                        validators=[models_config.validators.validate_object],
                        verbose_name="chat defaults",
                    ),
                ),
                (
                    "responses_defaults",
                    models.JSONField(
                        blank=True,
                        default=dict,
                        validators=[models_config.validators.validate_object],
                        verbose_name="Responses defaults",
                    ),
                ),
                (
                    "default_headers",
                    models.JSONField(blank=True, default=dict, validators=[models_config.validators.validate_headers]),
                ),
                (
                    "request_stream_usage",
                    models.BooleanField(
                        default=True,
                        help_text="Turn off for a provider that refuses stream_options. Such streams then have no token counts.",
                        verbose_name="ask chat streams for usage",
                    ),
                ),
                (
                    "max_retry_attempts",
                    models.PositiveSmallIntegerField(
                        default=5,
                        help_text="The most upstream calls for one request, the first included.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(100),
                        ],
                        verbose_name="attempts",
                    ),
                ),
                (
                    "retriable_error_codes",
                    models.JSONField(
                        blank=True,
                        default=list,
                        validators=[models_config.validators.validate_statuses],
                        verbose_name="more statuses to retry",
                    ),
                ),
                (
                    "connect_timeout",
                    models.FloatField(
                        default=5,
                        help_text="Seconds to connect to an upstream.",
                        validators=[
                            django.core.validators.MinValueValidator(0.1),
                            django.core.validators.MaxValueValidator(86400),
                        ],
                        verbose_name="connect timeout",
                    ),
                ),
                (
                    "header_timeout",
                    models.FloatField(
                        default=600,
                        help_text="Seconds until an answer begins, over all attempts.",
                        validators=[
                            django.core.validators.MinValueValidator(0.1),
                            django.core.validators.MaxValueValidator(86400),
                        ],
                        verbose_name="answer timeout",
                    ),
                ),
                (
                    "idle_timeout",
                    models.FloatField(
                        default=300,
                        help_text="Seconds that an answer may stay silent.",
                        validators=[
                            django.core.validators.MinValueValidator(0.1),
                            django.core.validators.MaxValueValidator(86400),
                        ],
                        verbose_name="silence timeout",
                    ),
                ),
                ("roles", models.ManyToManyField(blank=True, related_name="deployments", to="models_config.role")),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="ClientKey",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "project",
                    models.CharField(
                        help_text="Keys of one project share pins, stored responses and limits.",
                        max_length=200,
                        validators=[models_config.validators.validate_name],
                        verbose_name="project",
                    ),
                ),
                (
                    "label",
                    models.CharField(
                        blank=True,
                        help_text="Who or what uses this key.",
                        max_length=200,
                        validators=[models_config.validators.validate_name],
                    ),
                ),
                ("digest", models.CharField(editable=False, max_length=64, unique=True)),
                ("created_at", models.DateTimeField(auto_now_add=True, verbose_name="created")),
                ("expires_at", models.DateTimeField(blank=True, null=True, verbose_name="expires")),
                ("revoked", models.BooleanField(default=False)),
                ("roles", models.ManyToManyField(blank=True, related_name="keys", to="models_config.role")),
            ],
            options={
                "ordering": ["project", "pk"],
            },
        ),
        migrations.CreateModel(
            name="RoleLimit",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "deployment",
                    models.CharField(
                        max_length=200, validators=[models_config.validators.validate_name], verbose_name="deployment"
                    ),
                ),
                (
                    "tokens_minute",
                    models.PositiveBigIntegerField(blank=True, null=True, verbose_name="tokens per minute"),
                ),
                ("tokens_day", models.PositiveBigIntegerField(blank=True, null=True, verbose_name="tokens per day")),
                ("tokens_week", models.PositiveBigIntegerField(blank=True, null=True, verbose_name="tokens per week")),
                (
                    "tokens_month",
                    models.PositiveBigIntegerField(blank=True, null=True, verbose_name="tokens per month"),
                ),
                (
                    "requests_hour",
                    models.PositiveBigIntegerField(blank=True, null=True, verbose_name="requests per hour"),
                ),
                (
                    "requests_day",
                    models.PositiveBigIntegerField(blank=True, null=True, verbose_name="requests per day"),
                ),
                (
                    "role",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="limits", to="models_config.role"
                    ),
                ),
            ],
            options={
                "ordering": ["deployment"],
                "constraints": [
                    models.UniqueConstraint(fields=("role", "deployment"), name="one_limit_per_deployment")
                ],
            },
        ),
        migrations.CreateModel(
            name="Upstream",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "name",
                    models.CharField(
                        help_text="Shown to clients and support staff, so keep secrets out of it.",
                        max_length=200,
                        validators=[models_config.validators.validate_name],
                        verbose_name="id",
                    ),
                ),
                (
                    "base_url",
                    models.CharField(
                        blank=True,
                        help_text="Such as https://api.anthropic.com or https://api.openai.com.",
                        max_length=2000,
                        validators=[models_config.validators.validate_url],
                        verbose_name="base URL",
                    ),
                ),
                (
                    "endpoint",
                    models.CharField(
                        blank=True,
                        help_text="For a provider whose path is not the usual one, such as Azure.",
                        max_length=2000,
                        validators=[models_config.validators.validate_url],
                        verbose_name="complete chat or Messages URL",
                    ),
                ),
                (
                    "responses_endpoint",
                    models.CharField(
                        blank=True,
                        max_length=2000,
                        validators=[models_config.validators.validate_url],
                        verbose_name="complete Responses URL",
                    ),
                ),
                (
                    "key",
                    models_config.encryption.EncryptedTextField(
                        blank=True, validators=[models_config.validators.validate_header_value], verbose_name="API key"
                    ),
                ),
                (
                    "auth_header",
                    models.CharField(
                        blank=True,
                        help_text="By default x-api-key on Messages, otherwise Authorization: Bearer. Azure needs api-key.",
                        max_length=100,
                        validators=[models_config.validators.validate_auth_header],
                        verbose_name="key header",
                    ),
                ),
                (
                    "extra_data",
                    models.TextField(blank=True, help_text="For an adapter: sent in X-UPSTREAM-EXTRA-DATA."),
                ),
                (
                    "secret_extra_data",
                    models_config.encryption.EncryptedTextField(
                        blank=True, help_text="Like extra data, but encrypted and never shown."
                    ),
                ),
                ("interfaces", models.JSONField(blank=True, default=dict)),
                ("interface_secrets", models_config.encryption.EncryptedTextField(blank=True)),
                (
                    "weight",
                    models.IntegerField(
                        default=1,
                        help_text="Its share of the load in its tier. 0 disables it.",
                        validators=[
                            django.core.validators.MinValueValidator(-2147483648),
                            django.core.validators.MaxValueValidator(2147483647),
                        ],
                    ),
                ),
                (
                    "tier",
                    models.IntegerField(
                        default=0,
                        help_text="A higher tier is a spare, used when all lower ones are out.",
                        validators=[
                            django.core.validators.MinValueValidator(-2147483648),
                            django.core.validators.MaxValueValidator(2147483647),
                        ],
                    ),
                ),
                (
                    "draining",
                    models.BooleanField(default=False, help_text="Takes no new conversations and keeps those it has."),
                ),
                (
                    "account",
                    models.CharField(
                        blank=True,
                        help_text="Upstreams with the same account share stored responses. By default: the same URL and key.",
                        max_length=200,
                        validators=[models_config.validators.validate_name],
                    ),
                ),
                (
                    "deployment",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="upstreams",
                        to="models_config.deployment",
                    ),
                ),
            ],
            options={
                "ordering": ["tier", "pk"],
                "constraints": [models.UniqueConstraint(fields=("deployment", "name"), name="one_upstream_per_id")],
            },
        ),
    ]
