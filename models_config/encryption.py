"""Secrets at rest: sealed with the secret key, opened with it or with one that it replaced."""

import base64
import hmac
from functools import cache
from typing import Any

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import models


class WrongSecretKeyError(ImproperlyConfigured):
    def __init__(self) -> None:
        super().__init__(
            "WARMGATE_SECRET_KEY cannot open the keys stored in this database. Set it to the key that they were "
            "stored with, or name that key in WARMGATE_OLD_SECRET_KEYS."
        )


class EncryptedTextField(models.TextField[str, str]):
    """Plain text in Python, a Fernet token in the database. It cannot be searched."""

    def get_prep_value(self, value: Any) -> Any:
        return _cipher().encrypt(value.encode()).decode() if value else value

    def from_db_value(self, value: str | None, *_: object) -> str | None:
        try:
            return _cipher().decrypt(value).decode() if value else value
        except InvalidToken:
            raise WrongSecretKeyError from None


def digest_client_key(pepper: bytes, key: str) -> str:
    """Peppered, so that a copy of the database does not give away short imported keys."""
    return hmac.digest(pepper, b"client key\0" + key.encode(), "sha256").hex()


def _cipher() -> MultiFernet:
    return _cipher_for(settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS)


@cache
def _cipher_for(*secret_keys: str) -> MultiFernet:
    derived = (hmac.digest(secret.encode(), b"warmgate stored secrets", "sha256") for secret in secret_keys)
    return MultiFernet(Fernet(base64.urlsafe_b64encode(key)) for key in derived)
