"""What an upstream can read of a request, and where a marker pays."""

from dataclasses import replace

import pytest
from msgspec import structs

from cachecore.routing.caching import cold_prefixes, forecast
from cachecore.routing.entries import Entry, Match, Pin
from cachecore.routing.request import Request
from cachecore.shapes import read_prompt
from models_config.snapshot import BodyRules, CacheRules, Service, Target
from tests.harness.samples import CHAT, MARKER, MESSAGES, block, conversation, prose

ANTHROPIC = Target("A", cache_rules=CacheRules(needs_markers=True))
MARKED = [block(prose(5000), **MARKER)]


def request_of(interface, number=1, auto_markers=False, **fields):
    rules = BodyRules(node_order=interface.node_order, auto_markers=auto_markers)
    prompt = read_prompt(conversation(interface, number, **fields), interface, rules, b"secret", "model", "search")
    return Request(Service("model", interface, (), body_rules=rules), 0, prompt)


def seen(request, position, used_at=1000, cached_until=1300, **fields):
    entry = Entry("", "", "", "", warm=(Pin("A", 9999, used_at=used_at, cached_until=cached_until),), **fields)
    return Match(position, request.prompt.keys.sizes[position], entry)


@pytest.mark.parametrize(("now", "cold"), [(1290, []), (1310, [0])])
def test_a_prefix_that_the_provider_has_dropped_is_cold_while_its_pin_lasts(now, cold):
    request = request_of(MESSAGES, system=MARKED)
    cache = forecast(request, [seen(request, 0)], ANTHROPIC, now)
    assert [prefix.position for prefix in cold_prefixes(request.prompt, ANTHROPIC.cache_rules, cache)] == cold


@pytest.mark.parametrize(
    ("system", "target", "is_readable"),
    [
        (MARKED, ANTHROPIC, True),
        (prose(5000), ANTHROPIC, False),
        (prose(5000), Target("A"), True),
        (prose(5000), Target("B"), False),
        (prose(5000), Target("A", cache_rules=CacheRules(minimum_tokens=8000)), False),
    ],
    ids=["marked", "unmarked", "needs no marker", "elsewhere", "too short"],
)
def test_what_is_readable_goes_by_the_upstreams_rules(system, target, is_readable):
    request = request_of(MESSAGES, system=system)
    match = seen(request, 0)
    assert forecast(request, [match], target, 1100).readable == match.size * is_readable


@pytest.mark.parametrize(
    ("asked", "seconds"),
    [
        ({}, 2.5),
        ({"cache_control": {"ttl": "5m"}}, 2.5),
        ({"cache_control": {"ttl": "1h"}}, 30),
        ({"prompt_cache_retention": "24h"}, 1800),
    ],
)
def test_the_lifetime_is_the_upstreams_for_what_the_request_asks(asked, seconds):
    target = Target("A", cache_rules=CacheRules(seconds=2.5, long_seconds=30))
    assert forecast(request_of(CHAT, **asked), [], target, 0).seconds == seconds


@pytest.mark.parametrize(
    ("pauses", "markers"), [((60, 60), (3, 5)), ((400, 60), (3, 5)), ((60, 400), (3, 5)), ((400, 400), ())]
)
def test_a_conversation_is_marked_unless_its_turns_come_more_slowly_than_the_cache_forgets(pauses, markers):
    request = request_of(MESSAGES, 3, auto_markers=True, system=prose(5000))
    own = {"conversation": "one", "ends_turn": True}
    matches = [seen(request, 3, 1000 + pauses[0], **own), seen(request, 1, 1000, **own)]
    assert forecast(request, matches, ANTHROPIC, 1000 + sum(pauses)).added_markers == markers


@pytest.mark.parametrize(
    ("pause", "cached_until", "refreshed_until", "markers"),
    [(700, 0, 0, (3, 5)), (1300, 0, 0, ()), (2000, 1300, 3100, (3, 5)), (700, 1300, 0, ())],
    ids=["a trial", "too slow for one", "refreshed", "was not kept"],
)
def test_with_keep_warm_a_slow_conversation_is_marked_where_refreshes_can_bridge_its_pauses(
    pause, cached_until, refreshed_until, markers
):
    request = request_of(MESSAGES, 3, auto_markers=True, system=prose(5000))
    request = structs.replace(request, service=replace(request.service, keep_warm=True))
    pin = Pin("A", 9999, used_at=1000, cached_until=cached_until, refreshed_until=refreshed_until)
    match = Match(3, request.prompt.keys.sizes[3], Entry("", "", "", "", warm=(pin,), ends_turn=True))
    assert forecast(request, [match], ANTHROPIC, 1000 + pause).added_markers == markers


def test_a_slow_conversation_still_marks_the_system_prompt_that_others_keep_warm():
    request = request_of(MESSAGES, 2, auto_markers=True, system=prose(5000))
    matches = [seen(request, 1, 1000, conversation="one", ends_turn=True), seen(request, 0, 1990)]
    assert forecast(request, matches, ANTHROPIC, 2000).added_markers == (0,)
