from django.db import models


class Preview(models.Model):
    """Gives the page that checks a request body its place in the admin. It has no table."""

    class Meta:
        managed = False
        default_permissions = ()
        verbose_name_plural = "check a request body"

    def __str__(self) -> str:
        return "preview"
