import pytest

from cachecore.routing import writes
from cachecore.routing.entries import Entry, Match, Warmth
from cachecore.shapes import read_prompt
from models_config.snapshot import BodyRules
from tests.harness.samples import MARKER, MESSAGES, block, conversation, prose


@pytest.mark.parametrize(("idle_seconds", "ttl", "cold"), [(290, 0, []), (310, 0, [0]), (310, 3600, [])])
def test_a_prefix_that_the_provider_has_dropped_is_cold_while_its_pin_lasts(idle_seconds, ttl, cold):
    body = conversation(MESSAGES, system=[block(prose(5000), **MARKER)])
    rules = BodyRules(node_order=MESSAGES.node_order, auto_caching_supported=True)
    prompt = read_prompt(body, MESSAGES, rules, b"secret", "model", "search")
    entry = Entry("", "", "", "", warm=(Warmth("A", 1600, used_at=1000, ttl=ttl, is_marked=True),))
    found = writes.cold_prefixes(prompt, [Match(0, prompt.keys.sizes[0], entry)], "A", (), 1000 + idle_seconds)
    assert [prefix.position for prefix in found] == cold
