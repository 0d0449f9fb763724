"""The mock accounts judge the gateway's bills, so their own rules are checked here."""

import pytest

from tests.harness import accounts
from tests.harness.accounts import Account, Charge
from tests.harness.samples import CHAT, MARKER, MESSAGES, RESPONSES, block, prose

HOUR = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    class Clock:
        now = 1_800_000_000

        def time(self):
            return self.now

    monkeypatch.setattr(accounts, "time", clock := Clock())
    return clock


def message(*blocks, tokens=2000, marker=MARKER, **more):
    """The system prompt comes to exactly `tokens`, and each `word()` to 2."""
    system = [block(prose(tokens - 2), **marker)]
    return {"system": system, "messages": [{"role": "user", "content": list(blocks or [word()])}], **more}


def word(**marker):
    return block("ab", **marker)


def charge(account, body, interface=MESSAGES):
    assert account.answer(interface, body).status == 200
    return account.charges[-1]


@pytest.mark.parametrize(("marker", "seconds"), [(MARKER, 300), (HOUR, 3600)])
def test_an_entry_lives_from_its_last_use(clock, marker, seconds):
    account, reads = Account(), []
    for pause in (0, seconds - 1, seconds - 1, seconds + 1):
        clock.now += pause
        reads.append(charge(account, message(marker=marker)).read)
    assert reads == [0, 2000, 2000, 0]


def test_writes_are_billed_by_lifetime():
    assert charge(account := Account(), message(word(**MARKER), word(), marker=HOUR)) == Charge(2, 0, 2, 2000)
    assert account.bill == 2 + 2.5 + 4000


@pytest.mark.parametrize("body", [message(tokens=1000), message(marker={})], ids=["short", "unmarked"])
def test_a_short_or_unmarked_prompt_is_not_cached(body):
    account = Account()
    assert {charge(account, body)[1:] for _ in range(2)} == {(0, 0, 0)}


@pytest.mark.parametrize(("blocks", "read"), [(19, 2000), (20, 0)])
def test_a_marker_looks_back_twenty_blocks(blocks, read):
    charge(account := Account(), message())
    assert charge(account, message(*[word()] * (blocks - 1), word(**MARKER), marker={})).read == read


@pytest.mark.parametrize("blocks", [[word(**MARKER)] * 4, [word(**HOUR)]], ids=["five", "an hour after five minutes"])
def test_invalid_markers_are_refused(blocks):
    assert Account().answer(MESSAGES, message(*blocks)).status == 400


@pytest.mark.parametrize(("setting", "read"), [({}, 2002), ({"tool_choice": "any"}, 2000), ({"speed": "fast"}, 0)])
def test_a_setting_splits_the_cache_from_its_section_on(setting, read):
    charge(account := Account(), message(word(**MARKER)))
    assert charge(account, message(word(**MARKER), **setting)).read == read


def test_an_entry_is_readable_once_its_writer_answers(clock):
    account = Account(first_output_seconds=2)
    assert [charge(account, message()).read for _ in range(2)] == [0, 0]
    clock.now += 2
    assert charge(account, message()).read == 2000


@pytest.mark.parametrize(("interface", "field"), [(CHAT, "messages"), (RESPONSES, "input")])
def test_openai_matches_inside_a_message(interface, field):
    account = Account()
    bodies = [{field: [{"role": "user", "content": prose(2000) + question * 200}]} for question in ("Who?", "Why?")]
    assert [charge(account, body, interface).read for body in bodies] == [0, 1920]


def test_cache_reads_are_free_of_quota_only_on_messages(clock):
    anthropic, openai = Account(tokens_a_minute=3000), Account(tokens_a_minute=3000)
    replies = [anthropic.answer(MESSAGES, message()) for _ in range(2)]
    assert [reply.headers["anthropic-ratelimit-input-tokens-remaining"] for reply in replies] == ["1000", "1000"]
    body = {"messages": [{"role": "user", "content": prose(1999)}]}
    first, second = (openai.answer(CHAT, body) for _ in range(2))
    assert (first.headers["x-ratelimit-reset-tokens"], second.headers["retry-after"]) == ("40.000s", "20")
    clock.now += 20
    assert (second.status, openai.answer(CHAT, body).status) == (429, 200)
