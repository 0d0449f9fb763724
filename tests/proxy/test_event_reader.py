"""Streams under any split and any line ending."""

import itertools
import json

from hypothesis import given
from hypothesis import strategies as st

from gateway.interfaces import DIALECTS
from gateway.interfaces.base import EventReader
from gateway.interfaces.errors import ProxyError
from gateway.interfaces.sse import Framer, parse_event
from models_config.interfaces import Interface
from tests.harness.samples import CHAT, RESPONSES, events, sse, usage

interfaces = st.sampled_from(Interface.conversational())
line_ends = st.sampled_from([b"\n", b"\r\n", b"\r"])
cuts = st.lists(st.integers(0, 3000), max_size=30) | st.just(range(3000))
words = st.lists(
    st.sampled_from(["a", "潮\u2028", "\n\n", "[DONE]", '"usage":{"a":1}', '"error"', "message_stop"]),
    min_size=1,
    max_size=4,
)


def split(data, at):
    edges = sorted({0, len(data), *(each for each in at if each < len(data))})
    return [data[start:end] for start, end in itertools.pairwise(edges)]


def reader_for(interface, framer=None, **options):
    answer = DIALECTS[interface].reader(interface.main_operation, **options)
    return answer, EventReader(answer, framer)


def parsed(stream):
    framer = Framer()
    found = [parse_event(frame.data) for frame in [*framer.feed(stream), framer.rest()]]
    return [event for event in found if event[1] is not None]


@given(interfaces, words, line_ends, cuts)
def test_bytes_pass_unchanged_and_usage_is_read(interface, said, line_end, at):
    stream = b": hello\n\n" + b"".join(events(interface, usage(interface, 90, 40, 6), said))
    stream = stream.replace(b"\n", line_end)
    answer, reader = reader_for(interface)
    assert b"".join(map(reader.feed, split(stream, at))) + reader.end() == stream
    assert (answer.has_ended, answer.error, answer.usage_is_final) == (True, None, True)
    assert (answer.usage.input, answer.usage.cache_read, answer.usage.output) == (90, 40, 6)


@given(words, line_ends, cuts)
def test_the_unasked_usage_chunk_alone_is_withheld(said, line_end, at):
    sent = [event.replace(b"\n", line_end) for event in events(CHAT, words=said)]
    answer, reader = reader_for(CHAT, hides_usage=True)
    assert b"".join(map(reader.feed, split(b"".join(sent), at))) + reader.end() == b"".join(sent[:-2] + sent[-1:])
    assert answer.usage.input == 100


@given(interfaces, words, line_ends, cuts, st.floats(0, 1))
def test_a_stream_cut_at_any_byte_yields_whole_events_and_then_a_failure(interface, said, line_end, at, share):
    sent = [event.replace(b"\n", line_end) for event in events(interface, words=said)]
    stream = b"".join(sent)
    answer, reader = reader_for(interface)
    passed = b"".join(map(reader.feed, split(stream[: int(share * (len(stream) - 3))], at)))
    assert not answer.has_ended
    assert passed in itertools.accumulate(sent, initial=b"")
    *earlier, (_, last) = parsed(passed + reader.failure_event(ProxyError(502, "code", "It broke.")))
    assert earlier == parsed(passed)
    assert b"It broke." in last
    if interface is RESPONSES:
        assert json.loads(last)["sequence_number"] == len(earlier)


@given(cuts)
def test_an_event_too_large_to_hold_still_gives_its_usage_and_id(at):
    stream = b"".join(events(RESPONSES, usage(RESPONSES, 90), ["x" * 300], id="resp_large"))
    answer, reader = reader_for(RESPONSES, Framer(max_held=100))
    assert b"".join(map(reader.feed, split(stream, at))) + reader.end() == stream
    assert (answer.has_ended, answer.usage.input, answer.response_id) == (True, 90, "resp_large")


def test_data_may_span_lines_and_lack_its_space():
    assert parse_event(b'\xef\xbb\xbfevent:ping\r\n: note\ndata:{"a":\rdata: 1}\n\n') == (b"ping", b'{"a":\n1}')


def test_a_chat_stream_may_end_after_its_finish_reason_but_not_before():
    for kept, has_ended in ((-2, True), (-3, False)):
        answer, reader = reader_for(CHAT)
        reader.feed(b"".join(events(CHAT)[:kept]))
        reader.end()
        assert answer.has_ended is has_ended


def chat_chunk(index, finish_reason=None, **more):
    return sse(
        {"choices": [{"index": index, "delta": {"content": "a"}, "finish_reason": finish_reason}], **more}, False
    )


def test_a_chat_stream_may_end_only_when_every_choice_has_finished():
    answer, reader = reader_for(CHAT)
    for chunk in (chat_chunk(0), chat_chunk(1), chat_chunk(0, "stop")):
        reader.feed(chunk)
        assert not answer.may_end
    reader.feed(chat_chunk(1, "stop"))
    assert answer.may_end


def test_running_counts_are_final_only_at_the_end():
    for end in (chat_chunk(0, "stop"), b"data: [DONE]\n\n"):
        answer, reader = reader_for(CHAT)
        reader.feed(chat_chunk(0, usage=usage(CHAT)))
        assert (answer.usage.input, answer.usage_is_final) == (100, False)
        reader.feed(end)
        assert answer.usage_is_final
