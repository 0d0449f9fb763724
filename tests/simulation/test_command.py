"""These tests have no database and no Redis, and the command must need neither."""

import gzip
import re
import subprocess
import sys
from unittest.mock import Mock
from xml.etree import ElementTree

import pytest

from cachecore.simulation import command
from tests.harness.gateway import WARMGATE, environment
from tests.simulation.traces import as_text, chats, request_line, step

TRACE = as_text(chats(10)).encode()
GOOD_LINE = as_text([request_line(0, [1])]).encode()
CONVERSATION = as_text([{"requests": [step(0, (1, 4)), step(5, (1, 6))]}]).encode()
SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture
def simulate(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(command, "gc", Mock())  # Its settings would outlast the test.

    def run(content, *options, name="trace.jsonl"):
        if content is not None:
            (tmp_path / name).write_bytes(content)
        command.simulate([*map(str, (tmp_path / name, *options))])
        return capsys.readouterr()

    return run


def rows_of(output):
    return {name: cells for name, *cells in (re.split(r"\s{2,}", line) for line in output.splitlines()[-4:])}


def test_it_prints_a_row_for_each_strategy_and_nothing_on_stderr(simulate):
    out, err = simulate(CONVERSATION, "--upstreams", "4")
    assert "2 requests with 640 input tokens over 0.1 minutes, on 4 upstreams." in out
    assert list(rows_of(out)) == ["Warmgate", "Random balancing", "One pin, longest match", "One ideal cache"]
    assert rows_of(out)["Warmgate"] == ["40.0%", "100.0%", "1.00x", "4.00x"]
    assert rows_of(out)["One ideal cache"] == ["40.0%", "100.0%", "1.00x", "-"]
    assert err == ""


def test_the_real_command_reads_a_pipe_and_leaves_nothing_behind(tmp_path):
    log = as_text([{"time": seconds, "body": {"input": "Hello"}} for seconds in (1, 2)])
    env = environment(tmp_path, TMPDIR=tmp_path)
    done = subprocess.run(
        [*WARMGATE, "simulate", "/dev/stdin"], input=log, env=env, capture_output=True, text=True, check=True
    )
    assert (done.stderr, rows_of(done.stdout)["Warmgate"][0], list(tmp_path.iterdir())) == ("", "50.0%", [])


def test_a_terminal_gets_a_progress_bar_on_stderr(simulate, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    out, err = simulate(TRACE)
    assert "0/61" in err
    assert "Replaying" not in out


def test_a_seed_gives_one_result(simulate):
    assert simulate(TRACE, "--seed", "2") == simulate(TRACE, "--seed", "2") != simulate(TRACE, "--seed", "3")


def test_a_shorter_lifetime_loses_hits(simulate):
    assert rows_of(simulate(CONVERSATION, "--cache-seconds", "4").out)["Warmgate"][:2] == ["0.0%", "-"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("trace.jsonl.gz", gzip.compress(TRACE)),
        ("bom.jsonl", b"\xef\xbb\xbf" + TRACE),
        ("crlf.jsonl", TRACE.replace(b"\n", b"\r\n")),
        ("blank.jsonl", b"\n" + TRACE.replace(b"\n", b"\n \n")),
        ("unended.jsonl", TRACE.rstrip()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_way_a_file_was_saved_does_not_matter(simulate, name, content):
    assert simulate(content, name=name) == simulate(TRACE)


@pytest.mark.parametrize(
    ("first", "bad", "cause"),
    [
        (GOOD_LINE, b'{"timestamp": 1,', "one whole JSON object"),
        (GOOD_LINE, b"[1]", "Expected `object`"),
        (GOOD_LINE, b'{"timestamp": 1, "hash_ids": []}', "missing required field `input_length`"),
        (GOOD_LINE, b'{"timestamp": "nan", "input_length": 1, "hash_ids": []}', "timestamp"),
        (GOOD_LINE, b'{"timestamp": 1, "input_length": -1, "hash_ids": []}', "input_length"),
        (GOOD_LINE, b'{"timestamp": 1, "input_length": 48, "hash_ids": [1, 2, 3]}', "--block-tokens"),
        (GOOD_LINE, b'{"note": "caf\xe9"}', "not UTF-8"),
        (GOOD_LINE, b"[" * 100_000, "nested too deeply"),
        (GOOD_LINE, CONVERSATION, "missing required field `timestamp`"),
        (CONVERSATION, GOOD_LINE, "missing required field `requests`"),
        (CONVERSATION, b'{"requests": [{"t": 7, "in": 64}]}', "t=7 needs"),
        (CONVERSATION, b'{"requests": [{"t": 0, "in": 64, "hash_runs": [[1, 999999999]]}]}', "999,999,999 blocks"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_line_is_named_by_its_number(simulate, first, bad, cause):
    with pytest.raises(SystemExit, match=rf"trace\.jsonl: line 3: .*{re.escape(cause)}"):
        simulate(first + b"\n" + bad)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("missing.jsonl", None, "No such file"),
        ("empty.jsonl", b"", "holds no requests"),
        ("silent.jsonl", b'{"requests": []}', "holds no requests"),
        ("zero.jsonl", as_text([request_line(0, [])]).encode(), "no input tokens"),
        ("cut.jsonl.gz", gzip.compress(TRACE)[:-100], "cut short"),
        ("plain.jsonl.gz", TRACE, "is not gzip"),
        ("packed.jsonl", gzip.compress(TRACE), "gzip with a name in .gz"),
        ("wide.jsonl", TRACE.decode().encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_used_gets_its_cause(simulate, name, content, cause):
    with pytest.raises(SystemExit, match=f"{name}: .*{cause}"):
        simulate(content, name=name)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--upstreams", "0"], "from 1 to 256, not 0"),
        (["--upstreams", "2.5"], "invalid whole number"),
        (["--read-price", "nan"], "from 0 to 100, not nan"),
        (["--chart", "chart.png"], "must end in .svg"),
        (["--chart", "nowhere/chart.svg"], "no folder 'nowhere'"),
    ],
)
def test_a_bad_option_is_refused(simulate, capsys, options, cause):
    with pytest.raises(SystemExit):
        simulate(TRACE, *options)
    assert cause in capsys.readouterr().err


def test_the_chart_shows_the_printed_figures_and_keeps_a_name_as_text(simulate, tmp_path):
    out, _ = simulate(TRACE, "--chart", tmp_path / "chart.svg", name="<b>&\x01.jsonl")
    chart = ElementTree.parse(tmp_path / "chart.svg").getroot()
    texts = [text.text for text in chart.iter(f"{SVG}text")]
    assert texts[0] == "Simulated routing of <b>&?.jsonl"
    for column in zip(*rows_of(out).values(), strict=True):
        assert any(tuple(texts[at : at + 4]) == column for at in range(len(texts)))
    hit_bar = chart.find(f".//{SVG}rect[@class='ours']")
    assert f"{float(hit_bar.get('width')):.1f}%" == rows_of(out)["Warmgate"][0]


def test_a_chart_that_cannot_be_written_does_not_lose_the_table(simulate, tmp_path, capsys):
    (tmp_path / "taken.svg").mkdir()
    with pytest.raises(SystemExit, match=r"taken\.svg: cannot be written"):
        simulate(TRACE, "--chart", tmp_path / "taken.svg")
    assert "Warmgate" in rows_of(capsys.readouterr().out)


def test_it_says_what_refreshes_and_a_long_lifetime_would_save(simulate):
    """Four blocks come twice, 400 s apart: two writes, or else one, a read and three refreshes, or a long write."""
    trace = as_text([request_line(seconds, [1, 2, 3, 4]) for seconds in (0, 400)]).encode()
    out = simulate(trace).out
    assert f"`keepWarm: auto` would save {1 - 1.65 / 2.5:.1%} of the input bill of Messages, by 3 refreshes." in out
    assert f"`cacheTtl: 1h` would save {1 - 2.1 / 2.5:.1%} of it." in out
    assert "would add 60.0% to it." in simulate(as_text([request_line(0, [1, 2])]).encode()).out
    assert "keepWarm" not in simulate(trace, "--interface", "chat").out
