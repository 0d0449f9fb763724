import pytest

from cachecore.simulation.traffic import START_WINDOW_SECONDS
from tests.simulation.traces import request_line, shared_tokens, step, traffic


def test_requests_come_in_order_of_time_in_seconds():
    assert [request.seconds for request in traffic([request_line(9, [1]), request_line(2.5, [2])])] == [2.5, 9]


def test_a_partial_last_block_is_input_but_no_prefix():
    long, short = traffic([request_line(0, [1, 2, 3], tokens=1100), request_line(1, [4], tokens=30)])
    assert (long.tokens, shared_tokens(long, long)) == (1100, 1024)
    assert (short.tokens, short.prefixes) == (30, {})


def test_blocks_can_have_another_size():
    (request,) = traffic([request_line(0, [1, 2, 3], tokens=48)], block_tokens=16)
    assert shared_tokens(request, request) == 48


def test_a_conversation_starts_at_random_and_keeps_its_pace():
    first, second = traffic([{"requests": [step(0, (1, 4)), step(19, (1, 6))]}])
    assert 0 < first.seconds < START_WINDOW_SECONDS
    assert second.seconds - first.seconds == pytest.approx(19)
    assert shared_tokens(first, second) == 4 * 64


def test_listed_ids_mean_the_same_as_runs():
    listed = {"t": 1, "in": 5 * 64, "hash_ids": [1, 2, 3, 7, 8]}
    first, second = traffic([{"requests": [step(0, (1, 3), (7, 2)), listed]}])
    assert first.prefixes == second.prefixes


@pytest.mark.parametrize(
    ("one", "other", "blocks"),
    [
        ({}, {}, 0),
        ({"tool_tokens": 200}, {"tool_tokens": 200}, 3),
        ({"tool_tokens": 200}, {"tool_tokens": 201}, 0),
        ({"hash_id_scope": "global"}, {"hash_id_scope": "global"}, 10),
    ],
)
def test_conversations_share_only_tool_lists_of_one_size_unless_ids_are_global(one, other, blocks):
    requests = traffic([{"requests": [step(0, (1, 10))], **fields} for fields in (one, other)])
    assert shared_tokens(*requests) == blocks * 64


def test_a_request_that_begins_otherwise_does_not_share_the_tool_list():
    requests = traffic([{"tool_tokens": 200, "requests": [step(0, (1, 10)), step(1, (11, 10))]}])
    assert shared_tokens(*requests) == 0


@pytest.mark.parametrize("inner_start", [0, 100])
def test_a_subagent_starts_at_its_own_time_whichever_clock_its_requests_use(inner_start):
    subagent = {"t": 100, "type": "subagent", "requests": [step(inner_start, (9, 2)), step(inner_start + 6, (9, 3))]}
    requests = list(traffic([{"requests": [step(0, (1, 4)), subagent]}]))
    assert [request.seconds - requests[0].seconds for request in requests] == pytest.approx([0, 100, 106])
