import pytest

from cachecore.simulation.strategies import Setting, compare
from tests.simulation.traces import chats, read, request_line


@pytest.mark.parametrize("seed", range(3))
def test_warmgate_keeps_the_hits_that_random_loses_and_avoids_one_pins_hot_spot(seed):
    an_hour = read(chats(400, seed=seed, start_within=3600))
    warmgate, scattered, one_pin, ideal = compare(an_hour, Setting(upstreams=4, seed=seed))
    assert warmgate.of_ideal_hits > 0.99
    assert warmgate.busiest < 1.1
    assert scattered.of_ideal_hits < 0.7
    assert scattered.cost > 1.5
    assert one_pin.busiest == 4
    assert ideal[2:] == (1, 1, None)


@pytest.mark.parametrize(("times", "hit_blocks"), [((0, 300, 600), 2), ((0, 301, 600), 1), ((0, 301, 602), 0)])
def test_a_prefix_lasts_five_minutes_from_its_last_use(times, hit_blocks):
    requests = read([request_line(seconds, [1, 10 * (turn + 1)]) for turn, seconds in enumerate(times)])
    assert compare(requests, Setting())[-1].hit_rate == pytest.approx(hit_blocks / 6)


def test_cost_and_load_follow_from_where_the_tokens_went():
    requests = read([request_line(0, [1, 2, 3]), request_line(1, [1, 2, 3, 4, 5])])
    warmgate, scattered, _, _ = compare(requests, Setting(upstreams=200, read_price=0.5, write_price=1))
    assert warmgate[1:] == (3 / 8, 1, 1, 200)
    assert scattered[1:] == (0, 0, pytest.approx(8 / (5 + 3 * 0.5)), 200 * 5 / 8)


def test_with_no_possible_hit_there_is_no_share_of_the_ideal():
    scores = compare(read([request_line(0, [1]), request_line(1, [2], tokens=7)]), Setting())
    assert {(score.hit_rate, score.of_ideal_hits, score.cost) for score in scores} == {(0, None, 1)}
