"""Makes both clients' connections from REDIS_URL: django-redis's for the admin, and the request path's."""

from typing import Any

import msgspec
from django.core.exceptions import ImproperlyConfigured
from django_redis.serializers.base import BaseSerializer
from redis.asyncio import ConnectionPool
from redis.asyncio.connection import AbstractConnection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from cachecore.store.layout import NAMESPACE, VERSION, decode_stored

TIMEOUT_SECONDS = 2


def cache_settings(url: str) -> dict[str, Any]:
    try:
        new_connection(url)
    except (ValueError, TypeError, RedisError):  # Their messages can quote a part of the password.
        message = "REDIS_URL must be like redis://:PASSWORD@HOST:6379/0, or rediss:// for TLS."
        raise ImproperlyConfigured(message) from None
    timeouts = {"SOCKET_CONNECT_TIMEOUT": TIMEOUT_SECONDS, "SOCKET_TIMEOUT": TIMEOUT_SECONDS}
    options = {"SERIALIZER": f"{__name__}.Serializer", **timeouts}
    location = {"LOCATION": url, "KEY_PREFIX": NAMESPACE, "VERSION": VERSION}
    return {"BACKEND": "django_redis.cache.RedisCache", "OPTIONS": options, **location}


def new_connection(url: str) -> AbstractConnection:
    pool = ConnectionPool.from_url(url, protocol=2, socket_timeout=None, retry=Retry(NoBackoff(), 0))
    return pool.make_connection()  # type: ignore[no-untyped-call, no-any-return]


class Serializer(BaseSerializer):  # type: ignore[misc]
    """Unlike django-redis's JSON serializer, it does not fail a whole page on one unreadable value."""

    _decoder = msgspec.json.Decoder()

    def dumps(self, value: Any) -> bytes:
        return msgspec.json.encode(value)

    def loads(self, value: bytes) -> Any:
        return decode_stored(self._decoder, value)
