"""Bodies and times as people paste them."""

import json
import shlex
from datetime import UTC, datetime

import pytest
from django.template.defaultfilters import date
from hypothesis import given
from hypothesis import strategies as st

from gateway.site.preview.pasted import UnreadableError, read_pasted
from models_config.admin.typed_times import parse_time
from models_config.interfaces import Interface
from tests.harness.samples import CHAT, MESSAGES, RESPONSES, conversation

NOW = datetime(2026, 9, 3, 16, 35, 41, tzinfo=UTC)


def in_double_quotes(text):
    return '"' + "".join(f"\\{each}" if each in '"\\$`' else each for each in text) + '"'


def as_a_browser_copies(text):
    return "$'" + text.replace("\\", "\\\\").replace("'", "\\'").replace("!", "\\u0021") + "'"


def spelled(body):
    return json.dumps(body, ensure_ascii=False)


WRAPPINGS = {
    "bare": spelled,
    "byte-order mark": lambda body: "\ufeff" + spelled(body),
    "fence": lambda body: f"It's this {{one}}:\r\n```json\r\n{json.dumps(body, indent=2)}\r\n```",
    "curl": lambda body: f"curl https://x/v1/messages \\\n  -H 'a: b' \\\n  -d {shlex.quote(spelled(body))} | jq",
    "curl with double quotes": lambda body: f"curl --data {in_double_quotes(spelled(body))} https://x",
    "curl from a browser": lambda body: f"curl 'https://x' --data-raw {as_a_browser_copies(spelled(body))}",
    "curl with a here-document": lambda body: f"curl https://x -d @- <<'END'\n{spelled(body)}\nEND",
    "log line": lambda body: f'2026-01-01 INFO {{"user": 1}} sent body={spelled(body)} in 3 ms',
    "quoted in a log line": lambda body: f"level=info body={json.dumps(spelled(body))} ms=3",
    "JSON log": lambda body: json.dumps({"level": "info", "request": {"body": spelled(body)}}),
    "repr": repr,
    "repr of bytes": lambda body: repr(spelled(body).encode()),
    "SDK's debug log": lambda body: f"Request options: {{'timeout': Timeout(5.0), 'json_data': {body!r}}}",
}


@pytest.mark.parametrize("wrap", WRAPPINGS.values(), ids=WRAPPINGS)
@given(text=st.text(st.sampled_from([*"'\"\\{}$`! \n\té😀a", "d", "-"]), max_size=12))
def test_a_body_is_the_same_however_it_is_wrapped(wrap, text):
    body = {"model": "m", "stream": True, "user": None, "messages": [{"role": "user", "content": text}]}
    pasted = read_pasted(wrap(body))
    assert pasted.document == json.loads(pasted.body) == body


@pytest.mark.parametrize(
    "text",
    [
        '{"model": "m", "messages": [{"content": [{"type": "tool_use", "input": "ls"}]}, {"ro',
        "{'model': __import__('os').getpid(), 'messages': []}",
        "{" * 100_000,
        '{"a":' * 100_000,
        "curl -d " + "'" * 100_001,
        '{"messages": [], "seed": ' + "9" * 5000 + "}",
    ],
    ids=["cut short", "code", "braces", "deep", "quotes", "digits"],
)
def test_text_without_a_whole_request_is_refused(text):
    with pytest.raises(UnreadableError):
        read_pasted(text)


@pytest.mark.parametrize(
    ("text", "interface"),
    [
        *((json.dumps(conversation(each)), each) for each in (CHAT, MESSAGES, RESPONSES)),
        ('{"messages": [{"role": "user", "content": [{"type": "tool_result"}]}]}', MESSAGES),
        ('{"messages": [{"role": "user", "content": "POST /v1/messages"}], "stream_options": {}}', CHAT),
        ("""curl https://x/anthropic/v1/messages -d '{"messages": []}'""", MESSAGES),
        ("{'url': '/v1/messages', 'json_data': {'messages': []}}", MESSAGES),
    ],
)
def test_the_interface_is_told_from_the_url_or_the_body(text, interface):
    assert max(Interface, key=read_pasted(text).fit) is interface


@given(st.datetimes(datetime(2025, 9, 5), datetime(2026, 9, 3), timezones=st.just(UTC)), st.booleans())
def test_each_form_that_the_admin_prints_is_read_back(moment, on_the_hour):
    moment = moment.replace(minute=0 if on_the_hour else moment.minute, second=0, microsecond=0)
    for text in (f"{date(moment, 'Y-m-d H:i:s')} UTC", date(moment, "DATETIME_FORMAT"), f"{moment:%b %d, %H:%M}"):
        assert parse_time(text, NOW) == moment
