from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Binding",
            fields=[
                ("digest", models.CharField(max_length=40, primary_key=True, serialize=False)),
                ("project", models.CharField(max_length=200)),
                ("deployment", models.CharField(max_length=200)),
                ("upstream", models.CharField(max_length=200)),
                ("account", models.CharField(max_length=32)),
                ("expires_at", models.DateTimeField(db_index=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
    ]
