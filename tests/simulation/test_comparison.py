import pytest

from cachecore.simulation.provider import PromptCache
from models_config.interfaces import Interface
from tests.simulation.traces import chats, request_line, scores


@pytest.mark.parametrize("seed", range(3))
def test_warmgate_keeps_the_hits_that_random_loses_and_avoids_one_pins_hot_spot(seed):
    warmgate, scattered, one_pin, ideal = scores(chats(400, seed=seed, start_within=3600), upstreams=4, seed=seed)
    assert warmgate.of_ideal_hits > 0.99
    assert warmgate.busiest < 1.1
    assert scattered.of_ideal_hits < 0.7
    assert scattered.cost > 1.5
    assert one_pin.busiest == 4
    assert ideal[2:] == (1, 1, None, 0, 0)


@pytest.mark.parametrize(("times", "hit_blocks"), [((0, 300, 600), 2), ((0, 301, 600), 1), ((0, 301, 602), 0)])
def test_a_prefix_lasts_five_minutes_from_its_last_use(times, hit_blocks):
    lines = [request_line(seconds, [1, 10 * (turn + 1)]) for turn, seconds in enumerate(times)]
    assert scores(lines)[-1].hit_rate == pytest.approx(hit_blocks / 6)


def test_cost_and_load_follow_from_where_the_tokens_went():
    lines = [request_line(0, [1, 2, 3]), request_line(1, [1, 2, 3, 4, 5])]
    warmgate, scattered, _, _ = scores(lines, upstreams=200, read_price=0.5, write_price=1)
    assert warmgate[1:5] == (3 / 8, 1, 1, 200)
    assert scattered[1:5] == (0, 0, pytest.approx(8 / (5 + 3 * 0.5)), 200 * 5 / 8)


def test_with_no_possible_hit_there_is_no_share_of_the_ideal():
    found = scores([request_line(0, [1]), request_line(1, [2], tokens=7)])
    assert {(score.hit_rate, score.of_ideal_hits, score.cost) for score in found} == {(0, None, 1)}


def test_one_pin_follows_a_continuation_but_loses_an_edit_that_warmgate_keeps():
    lines = [request_line(0, [1, 2, 3]), request_line(1, [1, 2, 3, 4]), request_line(2, [1, 2, 9])]
    warmgate, _, one_pin, _ = scores(lines, upstreams=200)
    assert (warmgate.hit_rate, one_pin.hit_rate) == (5 / 10, 3 / 10)


def test_pins_expire_on_the_traces_clock():
    found = scores([request_line(0, [1]), request_line(601, [1, 2])], upstreams=200)
    assert [score.busiest for score in found[:3]] == [pytest.approx(200 * 2 / 3)] * 3


def test_a_gap_of_years_keeps_the_clock_exact():
    lines = [request_line(seconds, [1]) for seconds in (0.1, 1e8 + 0.1, 1e8 + 299.7)]
    assert scores(lines)[0].hit_rate == 1 / 3


@pytest.mark.parametrize(("interface", "wait"), [(Interface.MESSAGES, 0), (Interface.CHAT, 20)])
def test_cache_reads_are_free_of_quota_only_on_messages(interface, wait):
    lines = [request_line(0, [1, 2]), request_line(0, [1, 2])]
    for score in scores(lines, interface, upstreams=1, tokens_per_minute=1536)[:3]:
        assert (score.hit_rate, score.failed, 2 * score.mean_wait) == (0.5, 0, pytest.approx(wait, abs=1))


def test_a_client_gives_up_after_three_refusals():
    scattered = scores([request_line(0, [number]) for number in range(4)], upstreams=1, tokens_per_minute=512)[1]
    assert (scattered.failed, scattered.mean_wait) == (1 / 4, (0 + 60 + 120 + 120) / 4)


def test_a_cache_forgets_what_has_expired():
    cache = PromptCache()
    for second in range(10_000):
        cache.keep([str(second)], second, 300)
    assert (len(cache) < 1000, cache.longest(["9698", "9699"], 9999)) == (True, "9699")


def test_where_nothing_can_wait_warmgate_chooses_as_it_does_under_an_ample_quota():
    lines = chats(100, start_within=1200)
    assert scores(lines)[0] == pytest.approx(scores(lines, tokens_per_minute=10**12, max_wait_seconds=0)[0])


@pytest.mark.parametrize("limit_headers", [True, False])
def test_warmgate_waits_for_a_large_warm_prompt_unless_it_may_not_wait(limit_headers):
    lines = [request_line(0, list(range(100))), request_line(1, list(range(101)))]
    quota = {"interface": Interface.CHAT, "upstreams": 2, "tokens_per_minute": 90_000, "limit_headers": limit_headers}
    warmgate, _, one_pin, _ = scores(lines, **quota)
    assert (warmgate.of_ideal_hits, 2 * warmgate.mean_wait) == (1, pytest.approx(7.6, abs=0.5))
    assert (one_pin.hit_rate, one_pin.mean_wait) == (0, 0)
    assert scores(lines, max_wait_seconds=0, **quota)[0].hit_rate == 0


def test_a_burst_writes_its_cold_prefix_once():
    lines = [request_line(0, [*range(20), 100 + number]) for number in range(10)]
    warmgate, scattered, one_pin, _ = scores(lines, first_output_seconds=2)
    assert (warmgate.of_ideal_hits, scattered.hit_rate, one_pin.hit_rate) == (1, 0, 0)
    assert warmgate.mean_wait == pytest.approx(0.9 * 2, abs=0.1)
