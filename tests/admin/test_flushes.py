"""What a browser shows badly of entries and flushes: the bounds on a page's work, guards and edge cases."""

import pytest
from django.contrib.admin.models import LogEntry

from cachecore.admin import flushing
from cachecore.routing.entries import Pin
from cachecore.store.catalog import Scope, Walk
from cachecore.store.layout import STORED_APART, metadata_key
from tests.admin.support_desk import EAST, ENTRIES, PREFIX, WEST, Desk


@pytest.fixture
def desk(settings, redis_server):
    settings.CACHES = settings.CACHES | {"entries": settings.CACHES["entries"] | {"LOCATION": redis_server.url}}
    return Desk(None, redis_server, None)


def test_a_walk_that_runs_out_of_time_stops_and_estimates(desk):
    for _ in range(500):
        desk.store()
    for seconds, is_estimate in ((60, False), (0, True)):
        (walk := Walk(Scope(), seconds)).count()
        assert (walk.entries, walk.sessions, bool(walk.cursor)) == (500, 0, is_estimate)
    walk = Walk(Scope(deployment="rare"), 0)
    assert (walk.page(), bool(walk.cursor)) == ({}, True)


def test_a_long_flush_pauses_and_goes_on_after_another_confirmation(desk, staff_with, monkeypatch):
    monkeypatch.setattr(flushing, "FLUSH_SECONDS", 0)
    kept = {desk.store(deployment="kept") for _ in range(50)}
    for _ in range(50):
        desk.store(deployment="gone")
    client, url = staff_with("view_cacheentry", "flush_cacheentry"), f"{ENTRIES}flush/?deployment=gone"
    url = client.post(url, {"post": "yes"}).url
    assert "The rest of a paused flush" in client.get(url).text
    while url != ENTRIES:
        url = client.post(url, {"post": "yes"}).url
    assert set(desk.stored()) == kept
    assert "needs another confirmation" in LogEntry.objects.earliest("pk").change_message


def test_a_flush_takes_the_metadata_of_what_it_flushes(desk):
    digest = desk.store(*(Pin(each, 4e9, 4e9, STORED_APART) for each in (EAST, WEST)))
    east, west = (PREFIX + metadata_key(digest, each) for each in (EAST, WEST))
    desk.redis.mset({east: "name", west: "name"})
    Walk(Scope(upstream=EAST), 60).flush()
    assert desk.redis.mget(east, west) == [None, b"name"]
    assert desk.redis.ttl(f"{PREFIX}prefix:{digest}") > 7000
    Walk(Scope(), 60).flush()
    assert desk.redis.dbsize() == 0


def test_an_unreadable_value_is_not_listed_and_goes_with_a_flush_of_all(desk):
    desk.redis.set(f"{PREFIX}prefix:{'a' * 64}", b"\xff")
    assert Walk(Scope(), 60).page() == {}
    Walk(Scope(), 60).flush()
    assert desk.redis.dbsize() == 0


def test_a_flush_needs_its_permission_a_token_a_confirmation_and_a_valid_scope(desk, staff_with):
    digest, url, yes = desk.store(), f"{ENTRIES}flush/", {"post": "yes"}
    viewer, flusher = staff_with("view_cacheentry"), staff_with("view_cacheentry", "flush_cacheentry")
    assert url not in viewer.get(ENTRIES).text
    assert viewer.post(url, yes).status_code == 403
    assert staff_with("flush_cacheentry", "view_cacheentry", enforce_csrf_checks=True).post(url, yes).status_code == 403
    assert flusher.get(url, yes).status_code == flusher.post(url).status_code == 200
    for query in ("entry=*", "conversation=*", "session=a", "interface=chat", "cursor=-1", "project=%00"):
        assert flusher.post(f"{url}?{query}", yes).status_code == 400
    assert (list(desk.stored()), LogEntry.objects.count()) == ([digest], 0)


def test_a_read_only_redis_is_named_as_such(desk, staff_with):
    desk.store()
    desk.redis.config_set("min-replicas-to-write", 1)
    page = staff_with("view_cacheentry", "flush_cacheentry").post(f"{ENTRIES}flush/", {"post": "yes"}, follow=True)
    assert "Redis refused the command." in page.text


def test_a_flush_leaves_an_entry_that_has_its_name_in_another_field(desk):
    kept = {desk.store(deployment="other", project="search"), desk.store(deployment="search-2")}
    desk.store(deployment="search")
    Walk(Scope(deployment="search"), 60).flush()
    assert set(desk.stored()) == kept
