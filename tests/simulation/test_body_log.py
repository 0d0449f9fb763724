import gc
import json
import re
import tracemalloc
from random import Random

import pytest

from cachecore.simulation.traffic import TraceError, interface_of, read_traffic
from tests.harness.samples import CHAT, MESSAGES, RESPONSES, conversation, prose
from tests.simulation.traces import scores, traffic

START = 1_798_761_600  # 2027-01-01T00:00:00Z


def line(seconds, interface=CHAT, turns=1, subject="kelp", model="m", **more):
    body = conversation(interface, turns, subject, system=prose(2000, subject), model=model, **more)
    return {"time": START + seconds, "body": body}


@pytest.mark.parametrize("interface", [CHAT, RESPONSES, MESSAGES])
def test_conversations_in_any_order_of_lines_keep_their_hits(interface):
    lines = [line(10 * turn + n, interface, turn, f"subject {n}") for n in range(8) for turn in (1, 2, 3, 4)]
    in_order = scores(sorted(lines, key=lambda each: each["time"]))
    Random(1).shuffle(lines)
    warmgate, scattered, _, ideal = found = scores(lines)
    assert found == in_order
    assert ideal.hit_rate == pytest.approx(3 / 4, abs=0.01)
    assert (warmgate.of_ideal_hits, scattered.of_ideal_hits < 0.6) == (1, True)


def test_models_share_no_cache():
    assert scores([line(0, model="large"), line(1, model="small")])[-1].hit_rate == 0


def test_a_marker_for_an_hour_is_honoured():
    hour = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    assert scores([line(0, MESSAGES, **hour), line(3000, MESSAGES, **hour)])[0].hit_rate == 0.5


@pytest.mark.parametrize(
    "time",
    [
        START + 0.5,
        f"{START}.5",
        "2027-01-01T00:00:00.5Z",
        "2027-01-01t00:00:00.500000000z",
        "2027-01-01 00:00:00,500",
        "2027-01-01T02:00:00.5+0200",
    ],
)
def test_each_spelling_of_a_time_gives_the_same_moment(time):
    assert [request.seconds for request in traffic([line(0) | {"time": time}])] == [START + 0.5]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"time": "01/02/2027"}, "`time` is '01/02/2027'. Write ISO 8601"),
        ({"time": START * 1000}, "If it counts milliseconds"),
        ({"time": "nan"}, "not between the years"),
        ({"time": None}, "`$.time`"),
        ({"body": "{}"}, "`$.body`"),
        ({"body": {"prompt": "Once"}}, "The body has no prompt"),
    ],
)
def test_a_malformed_line_is_named(change, cause):
    with pytest.raises(TraceError, match=f"line 2: .*{re.escape(cause)}"):
        traffic([line(0), line(1) | change])


def test_half_of_a_surrogate_pair_is_part_of_a_prompt():
    assert scores([line(0, subject="\ud83d"), line(1, subject="\ud83d")])[-1].hit_rate == 0.5


@pytest.mark.parametrize("interface", [CHAT, RESPONSES, MESSAGES])
def test_a_body_tells_its_interface(interface):
    assert interface_of(conversation(interface)) is interface


def test_reading_keeps_nothing_of_a_line_in_memory():
    lines = (json.dumps(line(number, turns=20, subject=str(number))) for number in range(100))
    traffic([line(0)])  # What is made once does not count.
    tracemalloc.start()
    try:
        log = read_traffic(lines, Random(0))
        gc.collect()  # It empties the free lists too.
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (len(log), held < 50_000) == (100, True)


@pytest.mark.parametrize(("interface", "hit_rate"), [(CHAT, 0.75), (MESSAGES, 0)])
def test_a_document_is_found_inside_a_message_where_the_provider_matches_by_token(interface, hit_rate):
    texts = [f"{prose(10_000)} Question {number}." for number in range(4)]
    lines = [{"time": n, "body": {"messages": [{"role": "user", "content": text}]}} for n, text in enumerate(texts)]
    assert scores(lines, interface)[0].hit_rate == pytest.approx(hit_rate, abs=0.03)
