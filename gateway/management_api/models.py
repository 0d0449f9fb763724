import hashlib
from typing import Self

from django.contrib.admin.models import CHANGE
from django.contrib.auth.models import User
from django.db import models

from models_config.validators import NAME_LENGTH, validate_name
from models_config.writing import history

TOKEN_PREFIX = "wgm-"


class Token(models.Model):
    """Lets a script act as a staff user. Only its digest is stored, and its story is told in its user's history."""

    user = models.ForeignKey(User, models.CASCADE, related_name="tokens")
    label = models.CharField(
        max_length=NAME_LENGTH, blank=True, validators=[validate_name], help_text="What uses this token."
    )
    digest = models.CharField(max_length=64, unique=True, editable=False)
    created_at = models.DateTimeField("created", auto_now_add=True)
    used_at = models.DateTimeField("last used", null=True, editable=False)
    revoked = models.BooleanField(default=False)

    class Meta:
        ordering = ["-pk"]
        default_permissions = ()  # A token grants nothing that its user lacks, so all staff manage their own.

    def __str__(self) -> str:
        return self.label or f"token {self.pk}"

    @staticmethod
    def digest_of(secret: str) -> str:
        """A token has 256 random bits, so a fast hash without a salt is enough."""
        return hashlib.sha256(secret.encode()).hexdigest()

    @classmethod
    def issue(cls, secret: str, user: User, label: str, by: User) -> Self:
        token = cls.objects.create(user=user, label=label, digest=cls.digest_of(secret))
        history.record(by, user, CHANGE, f"Created the API token “{token}”.")
        return token

    @property
    def state(self) -> str:
        return "revoked" if self.revoked else "active" if self.user.is_active and self.user.is_staff else "suspended"

    def revoke(self, by: User) -> None:
        if not self.revoked:
            self.revoked = True
            self.save(update_fields=["revoked"])
            history.record(by, self.user, CHANGE, f"Revoked the API token “{self}”.")
