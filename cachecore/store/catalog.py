"""The entries in Redis, as the admin reads and flushes them: in small batches, and for a bounded time."""

import re
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
from django.core.cache import caches
from django_redis import get_redis_connection
from msgspec.structs import replace
from redis.exceptions import RedisError, ResponseError

from cachecore.routing.entries import Entry, Session
from cachecore.routing.fleet import Observation
from cachecore.store.fleet import observations_in
from cachecore.store.layout import CACHE_ALIAS, ENTRY_PREFIX, FLEET_KEY, KEY_PREFIX, SESSION_PREFIX, T, metadata_key
from cachecore.store.scope import Scope

HASH_PATTERN = "[0-9a-f]{64}"
PAGE_SIZE = 50
MIN_BATCH = 20
MAX_BATCH = 400

StoreError = RedisError
_ENTRY_KEY = re.compile(f"{KEY_PREFIX}{ENTRY_PREFIX}({HASH_PATTERN})".encode())


class Count(NamedTuple):
    entries: int
    is_exact: bool


def trouble_in(error: StoreError) -> str:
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
        self._redis: Any = get_redis_connection(CACHE_ALIAS)

    def read(self, hashes: Sequence[str]) -> dict[str, Entry]:
        stored: dict[str, Any] = {}
        for start in range(0, len(hashes), MAX_BATCH):
            stored |= self._cache.get_many([ENTRY_PREFIX + each for each in hashes[start : start + MAX_BATCH]])
        return {key.removeprefix(ENTRY_PREFIX): entry for key, value in stored.items() if (entry := _as(Entry, value))}

    def session(self, key: str) -> Session | None:
        return _as(Session, self._cache.get(SESSION_PREFIX + key))

    def observations(self) -> list[Observation]:
        return observations_in(self._redis.hvals(KEY_PREFIX + FLEET_KEY))

    def count_keys(self) -> int:
        return int(self._redis.dbsize())

    def scan(self, cursor: int, size: int) -> tuple[int, list[str], int]:
        """Returns the next cursor, the hashes of the entries, and the number of keys of any kind."""
        cursor, keys = self._redis.scan(cursor, count=size)  # MATCH would hide how far the scan has come.
        return cursor, [found[1].decode() for found in map(_ENTRY_KEY.fullmatch, keys) if found], len(keys)

    def remove(self, hashes: Sequence[str]) -> int:
        self._remove_metadata(self.read(hashes))
        return int(self._cache.delete_many([ENTRY_PREFIX + each for each in hashes]))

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


class Walk:
    """One stretch of a SCAN over a scope. Afterwards `cursor` says where to go on, or is 0 at the end."""

    def __init__(self, scope: Scope, seconds: float, cursor: int = 0) -> None:
        self.cursor = cursor
        self.keys_seen = 0
        self.flushed = 0  # Kept here, so that it is known when Redis fails halfway.
        self._scope = scope
        self._deadline = time.monotonic() + seconds
        self._catalog = Catalog()

    def page(self) -> dict[str, Entry]:
        """A cursor cannot stop inside a batch, so a page may be a little longer than PAGE_SIZE."""
        found: dict[str, Entry] = {}
        for hashes in self._batches():
            found |= self._within_scope(hashes)
            if len(found) >= PAGE_SIZE:
                break
        return found

    def count(self) -> Count:
        """Hashes are random, so the keys seen in time are a fair sample of the rest."""
        found = sum(len(self._hashes_within_scope(hashes)) for hashes in self._batches())
        if not self.cursor:
            return Count(found, is_exact=True)
        estimate = found * self._catalog.count_keys() / max(self.keys_seen, 1)
        return Count(round(float(f"{estimate:.2g}")), is_exact=False)

    def flush(self) -> None:
        for hashes in self._batches():
            if self._scope.upstream:
                self.flushed += self._catalog.remove_upstream(self._within_scope(hashes), self._scope.upstream)
            else:
                self.flushed += self._catalog.remove(self._hashes_within_scope(hashes))

    def _within_scope(self, hashes: list[str]) -> dict[str, Entry]:
        return {digest: entry for digest, entry in self._catalog.read(hashes).items() if self._scope.holds(entry)}

    def _hashes_within_scope(self, hashes: list[str]) -> list[str]:
        return hashes if self._scope.is_everything else list(self._within_scope(hashes))

    def _batches(self) -> Iterator[list[str]]:
        if self._scope.entry:
            self.cursor = 0
            yield [self._scope.entry]
            return
        while True:
            began = time.thread_time()
            size = min(MIN_BATCH + self.keys_seen // 4, MAX_BATCH)
            self.cursor, hashes, keys = self._catalog.scan(self.cursor, size)
            self.keys_seen += keys
            yield hashes
            if not self.cursor or time.monotonic() > self._deadline:
                return
            time.sleep(time.thread_time() - began)  # Leaves the GIL to the proxy for at least half of the time.
