from django.db import models


class CacheEntry(models.Model):
    """Gives the entries in Redis their permissions, their place in the admin and a history. It has no table."""

    class Meta:
        managed = False
        default_permissions = ("view",)
        permissions = [("flush_cacheentry", "Can flush cache entries")]
        verbose_name_plural = "cache entries"

    def __str__(self) -> str:
        return "cache entry"
