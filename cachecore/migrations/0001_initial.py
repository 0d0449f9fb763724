from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="CacheEntry",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
            ],
            options={
                "verbose_name_plural": "cache entries",
                "permissions": [("flush_cacheentry", "Can flush cache entries")],
                "managed": False,
                "default_permissions": ("view",),
            },
        ),
    ]
