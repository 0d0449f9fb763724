from itertools import takewhile

from hypothesis import given
from hypothesis import strategies as st

from tests.simulation.traces import request_line, shared_tokens, traffic


def test_positions_end_where_a_request_ends_or_two_part():
    prompts = [1, 2, 3, 4, 5, 6], [1, 2, 3, 4], [1, 2, 9, 20]
    requests = list(traffic([request_line(0, ids) for ids in prompts]))
    blocks = [[size // 2048 for size in request.prompt.keys.sizes] for request in requests]
    assert blocks == [[2, 4, 6], [2, 4], [2, 4]]


@given(st.lists(st.lists(st.integers(0, 4), min_size=1, max_size=8), min_size=2, max_size=8))
def test_two_requests_share_positions_exactly_as_far_as_their_blocks_agree(prompts):
    requests = list(traffic([request_line(0, ids) for ids in prompts]))
    for ids, request in zip(prompts, requests, strict=True):
        for other_ids, other in zip(prompts, requests, strict=True):
            agreeing = list(takewhile(lambda pair: pair[0] == pair[1], zip(ids, other_ids, strict=False)))
            assert shared_tokens(request, other) == len(agreeing) * 512
