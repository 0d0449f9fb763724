"""The entries and sessions in Redis, as the admin reads and flushes them: in small batches, and for a bounded time."""

import re
import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import urlencode

import msgspec
from django.core.cache import caches
from django_redis import get_redis_connection
from msgspec.structs import replace
from redis.exceptions import RedisClusterException, RedisError, ResponseError

from cachecore.routing.entries import Entry, Session
from cachecore.routing.fleet import Observation
from cachecore.store.fleet import observations_in
from cachecore.store.layout import CACHE_ALIAS, ENTRY_PREFIX, FLEET_KEY, KEY_PREFIX, SESSION_PREFIX, T, metadata_key

HASH_PATTERN = "[0-9a-f]{64}"
PAGE_SIZE = 50
MIN_BATCH = 20
MAX_BATCH = 400

StoreError = (RedisError, RedisClusterException)
_KEY = re.compile(f"{KEY_PREFIX}({ENTRY_PREFIX}|{SESSION_PREFIX})({HASH_PATTERN})".encode())


class Scope(NamedTuple):
    """Which entries and sessions a list or a flush is about. An empty field lets everything through."""

    deployment: str = ""
    project: str = ""
    interface: str = ""
    upstream: str = ""
    entry: str = ""  # This is one entry's hash.
    conversation: str = ""  # The entries that other conversations have pinned too are not part of it.
    session: str = ""  # This is the key of that conversation's session, which a subagent may have used since.

    @property
    def query(self) -> str:
        return urlencode({name: value for name, value in self._asdict().items() if value})

    @property
    def is_everything(self) -> bool:
        return not any(self)

    @property
    def is_conversation(self) -> bool:
        return bool(self.conversation or self.session)

    def holds(self, digest: str, stored: Entry | Session) -> bool:
        upstreams = [stored.upstream] if isinstance(stored, Session) else [each.upstream for each in stored.warm]
        is_own = digest == self.session or (bool(self.conversation) and stored.conversation == self.conversation)
        return (
            self.deployment in ("", stored.deployment)
            and self.project in ("", stored.project)
            and self.interface in ("", stored.interface)
            and self.upstream in ("", *upstreams)
            and (is_own or not self.is_conversation)
        )


class Batch(NamedTuple):
    """The hashes that one step of a scan found."""

    entries: list[str]
    sessions: list[str]


class Count(NamedTuple):
    entries: int
    sessions: int
    is_exact: bool


def trouble_in(error: Exception) -> str:
    """The library's own messages are not shown, because they hold the address."""
    if isinstance(error, ResponseError):
        return "Redis refused the command. It may be full or read-only."
    return "Redis is down or does not answer."


def _as(kind: type[T], value: object) -> T | None:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError:
        return None


class Catalog:
    """Every method may raise StoreError. The raw client runs only what the cache API has no call for."""

    def __init__(self) -> None:
        self._cache: Any = caches[CACHE_ALIAS]

    @cached_property
    def _redis(self) -> Any:
        return get_redis_connection(CACHE_ALIAS)

    def read(self, hashes: Sequence[str]) -> dict[str, Entry]:
        return self._read(Entry, ENTRY_PREFIX, hashes)

    def sessions(self, keys: Sequence[str]) -> dict[str, Session]:
        return self._read(Session, SESSION_PREFIX, keys)

    def session(self, key: str) -> Session | None:
        return self.sessions([key]).get(key)

    def observations(self) -> list[Observation]:
        return observations_in(self._redis.hvals(KEY_PREFIX + FLEET_KEY))

    def count_keys(self) -> int:
        return int(self._redis.dbsize())

    def scan(self, cursor: int, size: int) -> tuple[int, Batch, int]:
        """Returns the next cursor, what was found, and the number of keys of any kind."""
        cursor, keys = self._redis.scan(cursor, count=size)  # MATCH would hide how far the scan has come.
        batch = Batch([], [])
        for found in filter(None, map(_KEY.fullmatch, keys)):
            (batch.entries if found[1].decode() == ENTRY_PREFIX else batch.sessions).append(found[2].decode())
        return cursor, batch, len(keys)

    def remove(self, hashes: Sequence[str]) -> int:
        self._remove_metadata(self.read(hashes))
        return int(self._cache.delete_many([ENTRY_PREFIX + each for each in hashes]))

    def remove_sessions(self, keys: Sequence[str]) -> int:
        return int(self._cache.delete_many([SESSION_PREFIX + each for each in keys]))

    def remove_upstream(self, entries: dict[str, Entry], upstream: str) -> int:
        """Like a pin, this takes no lock: a race may lose a hint."""
        self._remove_metadata(entries, upstream)
        pipeline = self._redis.pipeline(transaction=False)
        for digest, entry in entries.items():
            rest = replace(entry, warm=tuple(warmth for warmth in entry.warm if warmth.upstream != upstream))
            key, value = KEY_PREFIX + ENTRY_PREFIX + digest, msgspec.json.encode(rest)
            if not rest.warm:
                self._cache.delete(ENTRY_PREFIX + digest, client=pipeline)
            else:
                pipeline.set(key, value, xx=True, keepttl=True)
        return sum(map(bool, pipeline.execute()))

    def _remove_metadata(self, entries: dict[str, Entry], upstream: str | None = None) -> None:
        self._cache.delete_many(
            metadata_key(digest, warmth.upstream)
            for digest, entry in entries.items()
            for warmth in entry.warm
            if warmth.metadata is not None and upstream in (None, warmth.upstream)
        )

    def _read(self, kind: type[T], prefix: str, hashes: Sequence[str]) -> dict[str, T]:
        stored: dict[str, Any] = {}
        for start in range(0, len(hashes), MAX_BATCH):
            stored |= self._cache.get_many([prefix + each for each in hashes[start : start + MAX_BATCH]])
        return {key.removeprefix(prefix): found for key, value in stored.items() if (found := _as(kind, value))}


class Walk:
    """One stretch of a SCAN over a scope. Afterwards `cursor` says where to go on, or is 0 at the end."""

    def __init__(self, scope: Scope, seconds: float, cursor: int = 0) -> None:
        self.cursor = cursor
        self.keys_seen = 0
        self.flushed_entries = self.flushed_sessions = 0  # They are kept here, since Redis may fail halfway.
        self._scope = scope
        self._deadline = time.monotonic() + seconds
        self._catalog = Catalog()

    def page(self) -> dict[str, Entry]:
        """A cursor cannot stop inside a batch, so a page may be a little longer than PAGE_SIZE."""
        found: dict[str, Entry] = {}
        for batch in self._batches():
            found |= self._entries_in_scope(batch)
            if len(found) >= PAGE_SIZE:
                break
        return found

    def count(self) -> Count:
        """Hashes are random, so the keys seen in time are a fair sample of the rest."""
        entries = sessions = 0
        for batch in map(self._in_scope, self._batches()):
            entries, sessions = entries + len(batch.entries), sessions + len(batch.sessions)
        if not self.cursor:
            return Count(entries, sessions, is_exact=True)
        scale = self._catalog.count_keys() / max(self.keys_seen, 1)
        entries, sessions = (round(float(f"{found * scale:.2g}")) for found in (entries, sessions))
        return Count(entries, sessions, is_exact=False)

    def flush(self) -> None:
        catalog, upstream = self._catalog, self._scope.upstream
        for batch in map(self._in_scope, self._batches()):
            if upstream:
                self.flushed_entries += catalog.remove_upstream(catalog.read(batch.entries), upstream)
            else:
                self.flushed_entries += catalog.remove(batch.entries)
            self.flushed_sessions += catalog.remove_sessions(batch.sessions)

    def _entries_in_scope(self, batch: Batch) -> dict[str, Entry]:
        stored = self._catalog.read(batch.entries)
        return {digest: entry for digest, entry in stored.items() if self._scope.holds(digest, entry)}

    def _in_scope(self, batch: Batch) -> Batch:
        if self._scope.is_everything:  # Nothing is read, so values that this version cannot read are flushed too.
            return batch
        sessions = self._catalog.sessions(batch.sessions)
        keys = [key for key, session in sessions.items() if self._scope.holds(key, session)]
        return Batch(list(self._entries_in_scope(batch)), keys)

    def _batches(self) -> Iterator[Batch]:
        if self._scope.entry:
            self.cursor = 0
            yield Batch([self._scope.entry], [])
            return
        while True:
            began = time.thread_time()
            size = min(MIN_BATCH + self.keys_seen // 4, MAX_BATCH)
            self.cursor, batch, keys = self._catalog.scan(self.cursor, size)
            self.keys_seen += keys
            yield batch
            if not self.cursor or time.monotonic() > self._deadline:
                return
            time.sleep(time.thread_time() - began)  # Leaves the GIL to the proxy for at least half of the time.
