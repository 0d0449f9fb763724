"""What the stores share: every key in Redis, how its value is read, and what they need of a connection.

All values but the metadata are JSON.

warmgate:VERSION:prefix:HASH               an Entry
warmgate:VERSION:metadata:HASH:UPSTREAM    an adapter's metadata for that entry, which expires by itself
warmgate:VERSION:session:HASH              a Session
warmgate:VERSION:flushed:CONVERSATION      when it was flushed; with no name, when the latest one was
warmgate:VERSION:lock:HASH                 the request that is writing this prefix to a provider's cache
warmgate:VERSION:unanswered:FINGERPRINT    the upstreams that have left this request without an answer
warmgate:VERSION:owner:DIGEST              the owner of some stored state
warmgate:VERSION:reserved:HASH   a hash with what each worker has under way towards one payer's limits
warmgate:VERSION:returns:SCOPE             how often one kind of silent prefix has come back
warmgate:VERSION:fleet                     a hash with each worker's report on the upstreams
"""

from typing import Any, Protocol, TypeVar

import msgspec

CACHE_ALIAS = "entries"
NAMESPACE = "warmgate"
VERSION = 1  # Raise it when older workers would misread a value. Each version then has its own keys in an upgrade.
KEY_PREFIX = f"{NAMESPACE}:{VERSION}:"

ENTRY_PREFIX = "prefix:"
FLUSHED_PREFIX = "flushed:"
METADATA_PREFIX = "metadata:"
SESSION_PREFIX = "session:"
UNANSWERED_PREFIX = "unanswered:"
LOCK_PREFIX = "lock:"
OWNER_PREFIX = "owner:"
RESERVED_PREFIX = "reserved:"
RETURNS_PREFIX = "returns:"
FLEET_KEY = "fleet"
STORED_APART = ""  # An entry has this in place of metadata that is under a key of its own.

T = TypeVar("T")
Command = tuple[bytes | str | int, ...]


class Link(Protocol):
    """A command names one key, or is an MGET."""

    async def read(self, command: Command) -> Any:
        """Returns the reply, or None if Redis did not answer."""

    async def write(self, commands: list[Command]) -> bool:
        """Says whether every command took effect."""


def metadata_key(digest: str, upstream: str) -> str:
    return f"{METADATA_PREFIX}{digest}:{upstream}"


def decode_stored(decoder: "msgspec.json.Decoder[T]", stored: bytes | None) -> T | None:
    """A value that this version cannot read counts as absent, since Redis is only a cache."""
    try:
        return decoder.decode(stored) if stored else None
    except ValueError:
        return None
