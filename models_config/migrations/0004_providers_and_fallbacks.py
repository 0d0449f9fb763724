from django.db import migrations, models

import models_config.encryption
import models_config.providers
import models_config.validators


class Migration(migrations.Migration):
    dependencies = [
        ("models_config", "0003_clouds_waiting_and_aliases"),
    ]

    operations = [
        migrations.CreateModel(
            name="ImportedFile",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("fingerprints", models.JSONField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="deployment",
            name="cache_rules",
            field=models.JSONField(blank=True, default=dict),
        ),
        migrations.AddField(
            model_name="deployment",
            name="fallbacks",
            field=models.JSONField(blank=True, default=list, validators=[models_config.validators.validate_fallbacks]),
        ),
        migrations.AddField(
            model_name="deployment",
            name="keep_warm",
            field=models.CharField(
                choices=[("off", "Off"), ("auto", "Auto: refresh a cache while that saves money")],
                default="off",
                help_text="For Messages. Refreshes cost money, and their prompts stay in the gateway's memory.",
                max_length=30,
                verbose_name="keep caches warm",
            ),
        ),
        migrations.AddField(
            model_name="upstream",
            name="cache_rules",
            field=models.JSONField(blank=True, default=dict),
        ),
        migrations.AddField(
            model_name="upstream",
            name="provider",
            field=models.CharField(blank=True, choices=models_config.providers.choices, max_length=30),
        ),
        migrations.AddField(
            model_name="upstream",
            name="speaks",
            field=models.JSONField(blank=True, default=list),
        ),
        migrations.AlterField(
            model_name="deployment",
            name="fields_hashing_order",
            field=models.JSONField(
                blank=True,
                default=list,
                validators=[models_config.validators.validate_hashing_order],
                verbose_name="chat hashing order",
            ),
        ),
        migrations.AlterField(
            model_name="deployment",
            name="name",
            field=models.CharField(
                help_text="What clients send as “model”. One like claude-* serves all names that begin so. It cannot be changed later.",
                max_length=200,
                unique=True,
                validators=[models_config.validators.validate_name],
                verbose_name="name",
            ),
        ),
        migrations.AlterField(
            model_name="deployment",
            name="override_name",
            field=models.CharField(
                blank=True,
                help_text="Sent upstream as “model”, if it differs. A * stands for what the name's * matched.",
                max_length=200,
                validators=[models_config.validators.validate_header_value],
                verbose_name="provider's model name",
            ),
        ),
        migrations.AlterField(
            model_name="deployment",
            name="restricted",
            field=models.BooleanField(
                default=False, help_text="Otherwise every client key may call it.", verbose_name="only for some roles"
            ),
        ),
        migrations.AlterField(
            model_name="deployment",
            name="roles",
            field=models.ManyToManyField(
                blank=True,
                help_text="A client key needs one of these.",
                related_name="deployments",
                to="models_config.role",
            ),
        ),
        migrations.AlterField(
            model_name="upstream",
            name="auth_header",
            field=models.CharField(
                blank=True,
                help_text="By default x-api-key on Messages, api-key on Azure, and otherwise Authorization: Bearer.",
                max_length=100,
                validators=[models_config.validators.validate_auth_header],
                verbose_name="key header",
            ),
        ),
        migrations.AlterField(
            model_name="upstream",
            name="auth_type",
            field=models.CharField(
                choices=[
                    ("key", "The API key"),
                    ("file", "A key in a file"),
                    ("aws", "AWS signature"),
                    ("google", "Google service account"),
                    ("entra", "Microsoft Entra"),
                ],
                default="key",
                max_length=30,
                verbose_name="sign-in",
            ),
        ),
        migrations.AlterField(
            model_name="upstream",
            name="base_url",
            field=models.CharField(
                blank=True,
                help_text="As in the provider's manual, with or without /v1.",
                max_length=2000,
                validators=[models_config.validators.validate_url],
                verbose_name="base URL",
            ),
        ),
        migrations.AlterField(
            model_name="upstream",
            name="format",
            field=models.CharField(
                choices=[("standard", "Standard"), ("vertex", "Vertex AI"), ("bedrock-invoke", "Bedrock InvokeModel")],
                default="standard",
                max_length=30,
                verbose_name="format",
            ),
        ),
        migrations.AlterField(
            model_name="upstream",
            name="name",
            field=models.CharField(
                help_text="Optional, such as “east”. Clients and support staff see it, and it cannot be changed later.",
                max_length=200,
                validators=[models_config.validators.validate_name],
                verbose_name="id",
            ),
        ),
        migrations.AlterField(
            model_name="upstream",
            name="secret_extra_data",
            field=models_config.encryption.EncryptedTextField(blank=True),
        ),
    ]
