"""Every key in Redis, and how its value is read. Values are JSON.

warmgate:VERSION:prefix:HASH     an Entry
warmgate:VERSION:session:HASH    a Session
warmgate:VERSION:owner:DIGEST    the owner of some stored state
warmgate:VERSION:fleet           a hash with each worker's report on the upstreams
"""

from typing import TypeVar

import msgspec

CACHE_ALIAS = "entries"
NAMESPACE = "warmgate"
VERSION = 1  # Raise it when older workers would misread a value. Each version then has its own keys in an upgrade.
KEY_PREFIX = f"{NAMESPACE}:{VERSION}:"  # Django's cache framework builds the same prefix for the admin.

ENTRY_PREFIX = "prefix:"
SESSION_PREFIX = "session:"
OWNER_PREFIX = "owner:"
FLEET_KEY = "fleet"

T = TypeVar("T")


def decode_stored(decoder: "msgspec.json.Decoder[T]", stored: bytes | None) -> T | None:
    """A value that this version cannot read counts as absent, since Redis is only a cache."""
    try:
        return decoder.decode(stored) if stored else None
    except ValueError:
        return None
