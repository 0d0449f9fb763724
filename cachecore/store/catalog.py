"""The entries and sessions in Redis, as the admin reads and flushes them: in small batches, and for a bounded time."""

import time
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple, Self
from urllib.parse import urlencode

import msgspec
from django_redis import get_redis_connection
from msgspec.structs import replace
from redis.exceptions import RedisClusterException, RedisError, ResponseError

from cachecore.routing.entries import Entry, Session
from cachecore.routing.fleet import Fleet
from cachecore.store import layout
from cachecore.store.fleet import observations_in
from cachecore.store.layout import KEY_PREFIX, decode_stored

HASH_PATTERN = "[0-9a-f]{64}"
PAGE_SIZE = 50
MIN_BATCH = 20
MAX_BATCH = 400
FLUSHED_SECONDS = 2 * 86_400  # It outlasts the longest cache of any provider, and so any pin that is worth having.
DOWN = "Redis is down or does not answer."

StoreError = (RedisError, RedisClusterException)
_ENTRIES, _SESSIONS, _METADATA = (
    (KEY_PREFIX + prefix).encode() for prefix in (layout.ENTRY_PREFIX, layout.SESSION_PREFIX, layout.METADATA_PREFIX)
)
_DECODERS: dict[bytes, "msgspec.json.Decoder[Any]"] = {
    _ENTRIES: msgspec.json.Decoder(Entry),
    _SESSIONS: msgspec.json.Decoder(Session),
}


class Scope(NamedTuple):
    """Which entries and sessions a list or a flush is about. An empty field lets everything through."""

    deployment: str = ""
    project: str = ""
    interface: str = ""
    upstream: str = ""
    entry: str = ""  # This is one entry's hash. With a conversation, it is that of one of its requests.
    conversation: str = ""  # The entries that other conversations have pinned too are not part of it.

    @property
    def query(self) -> str:
        return urlencode({name: value for name, value in self._asdict().items() if value})

    @property
    def is_everything(self) -> bool:
        return not any(self)

    def holds(self, stored: Entry | Session) -> bool:
        pins = [stored] if isinstance(stored, Session) else stored.warm
        return (
            self.deployment in ("", stored.deployment)
            and self.project in ("", stored.project)
            and self.interface in ("", stored.interface)
            and self.conversation in ("", stored.conversation)
            and (not self.upstream or any(pin.upstream == self.upstream for pin in pins))
        )


class Catalog:
    """Every method may raise StoreError, which `with` turns into `trouble`.

    It uses the raw client, since Django's cache API doubles a flush's time.
    """

    def __init__(self) -> None:
        self.redis: Any = get_redis_connection(layout.CACHE_ALIAS)
        self.trouble = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        """The library's own messages are not shown, because they hold the address."""
        if isinstance(error, ResponseError):
            self.trouble = "Redis refused the command. It may be full or read-only."
        elif isinstance(error, StoreError):
            self.trouble = DOWN
        return isinstance(error, StoreError)

    def entry(self, digest: str) -> Entry | None:
        return decode_stored(_DECODERS[_ENTRIES], self.redis.get(_ENTRIES + digest.encode()))

    def fleet(self, now: float) -> Fleet:
        """As the workers report it."""
        fleet, reports = Fleet(), self.redis.hvals(KEY_PREFIX + layout.FLEET_KEY)
        fleet.absorb((seen for seen in observations_in(reports) if not seen.is_stale(now)), now)
        return fleet


class Walk(Catalog):
    """One stretch of a SCAN over a scope. Afterwards `cursor` says where to go on, or is 0 at the end."""

    def __init__(self, scope: Scope, seconds: float, cursor: int = 0) -> None:
        super().__init__()
        self.scope, self.cursor, self._deadline = scope, cursor, time.monotonic() + seconds
        self.keys_seen = 0
        self.entries = self.sessions = 0  # Those counted or flushed. They are kept here, since Redis may fail halfway.

    def page(self) -> dict[str, Entry]:
        """By their hashes. A cursor cannot stop inside a batch, so a page may be a little longer than PAGE_SIZE."""
        found: dict[bytes, Entry] = {}
        for keys in self._batches():
            found |= self._read(_ENTRIES, keys)
            if len(found) >= PAGE_SIZE:
                break
        return {key.removeprefix(_ENTRIES).decode(): entry for key, entry in found.items()}

    def count(self) -> None:
        """It estimates if it stops early. Hashes are random, so the keys seen in time are a fair sample of the rest."""
        for keys in self._batches():
            self.entries += len(self._select(_ENTRIES, keys))
            self.sessions += len(self._select(_SESSIONS, keys))
        if self.cursor:
            scale = self.redis.dbsize() / max(self.keys_seen, 1)
            self.entries, self.sessions = (round(float(f"{n * scale:.2g}")) for n in (self.entries, self.sessions))

    def flush(self) -> None:
        scope = self.scope
        if scope.conversation:
            # No index leads to its entries, so it is marked, and the next turn that finds one of them ignores them all.
            for name in (scope.conversation, ""):
                self.redis.set(KEY_PREFIX + layout.FLUSHED_PREFIX + name, time.time(), ex=FLUSHED_SECONDS)
            self.cursor, self.entries = 0, len(self._select(_ENTRIES, [_ENTRIES + scope.entry.encode()]))
            return
        for keys in self._batches():
            if scope.is_everything:
                self._remove(self._select(_METADATA, keys))
                self.entries += self._remove(self._select(_ENTRIES, keys))
            else:
                self.entries += self._remove_pins(self._read(_ENTRIES, keys))
            self.sessions += self._remove(self._select(_SESSIONS, keys))

    def _remove(self, keys: Collection[bytes | str]) -> int:
        return int(self.redis.unlink(*keys)) if keys else 0

    def _remove_pins(self, entries: dict[bytes, Entry]) -> int:
        """Those of the scope's upstream, or else all. Like a pin, this takes no lock: a race may lose a hint."""
        pipeline, emptied, metadata = self.redis.pipeline(transaction=False), [], []
        for key, entry in entries.items():
            kept = tuple(pin for pin in entry.warm if self.scope.upstream not in ("", pin.upstream))
            for pin in entry.warm:
                if pin.metadata is not None and pin not in kept:
                    metadata.append(KEY_PREFIX + layout.metadata_key(key.removeprefix(_ENTRIES).decode(), pin.upstream))
            if kept:
                pipeline.execute_command("SET", key, msgspec.json.encode(replace(entry, warm=kept)), "XX", "KEEPTTL")
            else:
                emptied.append(key)
        self._remove(metadata)
        return self._remove(emptied) + sum(map(bool, pipeline.execute()))

    def _select(self, kind: bytes, keys: list[bytes]) -> Collection[bytes]:
        """For everything nothing is read, so values that this version cannot read are flushed too."""
        return [key for key in keys if key.startswith(kind)] if self.scope.is_everything else self._read(kind, keys)

    def _read(self, kind: bytes, keys: list[bytes]) -> dict[bytes, Any]:
        """Those of one kind that are in the scope. A search for a name rules out most, and is quicker than decoding."""
        scope, keys = self.scope, [key for key in keys if key.startswith(kind)]
        name = msgspec.json.encode(scope.conversation or scope.project or scope.deployment).strip(b'"')
        stored = zip(keys, self.redis.mget(keys) if keys else (), strict=True)
        likely = ((key, decode_stored(_DECODERS[kind], value)) for key, value in stored if value and name in value)
        return {key: each for key, each in likely if each and scope.holds(each)}

    def _batches(self) -> Iterator[list[bytes]]:
        if self.scope.entry:
            self.cursor = 0
            yield [_ENTRIES + self.scope.entry.encode()]
            return
        while True:
            began = time.thread_time()
            size = min(MIN_BATCH + self.keys_seen // 4, MAX_BATCH)
            self.cursor, keys = self.redis.scan(self.cursor, count=size)  # MATCH would hide its progress.
            self.keys_seen += len(keys)
            yield keys
            if not self.cursor or time.monotonic() > self._deadline:
                return
            time.sleep(time.thread_time() - began)  # Leaves the GIL to the proxy for at least half of the time.
