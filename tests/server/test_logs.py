import os

import pytest

from gateway import logs


@pytest.mark.parametrize("is_blocking", [True, False])
def test_each_line_is_written_whole_and_in_order_or_counted_as_dropped(monkeypatch, is_blocking):
    monkeypatch.setattr(logs, "MAX_QUEUED_BYTES", 200_000)
    reading, writing = os.pipe()
    os.set_blocking(writing, is_blocking)
    stream, lines = logs.LogStream(writing), [b"%05d %s\n" % (n, b"x" * (n * 37 % 9000)) for n in range(1000)]
    stream.count_dropped = (dropped := []).append
    for line in lines:
        stream.write(line)
    kept = len(lines) - sum(dropped)
    assert 0 < kept < 200
    with open(reading, "rb") as pipe:
        received = [pipe.readline() for _ in range(kept)]
        assert received == sorted(set(received) & set(lines))
        stream.flush()
        stream.write(b"after the reader came back\n")
        assert pipe.readline() == b"after the reader came back\n"
    stream.write(b"to a closed pipe\n")
    stream.flush()
    assert sum(dropped) == len(lines) - kept + 1
    os.close(writing)
