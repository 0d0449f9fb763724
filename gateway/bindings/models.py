from django.db import models

from models_config.models import NAME_LENGTH


class Binding(models.Model):
    """Who owns a response, an output item or a piece of encrypted content."""

    digest = models.CharField(primary_key=True, max_length=40)
    project = models.CharField(max_length=NAME_LENGTH)
    deployment = models.CharField(max_length=NAME_LENGTH)
    upstream = models.CharField(max_length=NAME_LENGTH)
    account = models.CharField(max_length=32)
    expires_at = models.DateTimeField(db_index=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.digest
