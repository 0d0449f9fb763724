import anthropic
import pytest

from tests.clients.turns import HELLO, ON_SPARE, streamed_and_not, three_turns
from tests.harness.gateway import KEY, OTHER_KEY
from tests.harness.provider import KEY_PREFIX, Reply
from tests.harness.samples import MARKER, MESSAGES, events


def send(claude, stream=False, **request):
    if not stream:
        return claude.messages.create(max_tokens=32, **request)
    with claude.messages.stream(max_tokens=32, **request) as updates:
        return updates.get_final_message()


@streamed_and_not
@pytest.mark.deployment(features={"cacheSupported": True})
def test_a_conversation_with_a_top_level_marker_stays_on_its_upstream(claude, deployment, stream):
    history = []
    for question, headers in three_turns():
        history.append(question)
        message = send(claude, stream, model=deployment.name, messages=history, extra_headers=headers, **MARKER)
        assert (message.content[0].text, message.usage.output_tokens) == ("Fine.", 7)
        history.append({"role": "assistant", "content": [block.model_dump() for block in message.content]})
    send(claude, stream, model=deployment.name, messages=HELLO, **MARKER)
    assert deployment.trail == "BBBA"


def test_history_that_was_saved_and_loaded_matches_in_full(claude, deployment):
    content = send(claude, model=deployment.name, messages=HELLO).content
    send(claude, model=deployment.name, messages=[*HELLO, {"role": "assistant", "content": content}, *HELLO])
    saved = [block.model_dump() for block in content]
    assert None in saved[0].values()
    messages = [*HELLO, {"role": "assistant", "content": saved}, *HELLO, *HELLO]
    again = claude.messages.with_raw_response.create(model=deployment.name, max_tokens=32, messages=messages)
    assert deployment.gateway.row_of(again)["matched_path"] == "prefix.body.messages[2].content[0]"


def test_the_upstream_gets_the_version_the_betas_and_its_own_key(claude, deployment):
    as_claude_code = {"betas": ["one", "two"], "extra_query": {"beta": "true"}}
    claude.beta.messages.create(model=deployment.name, max_tokens=32, messages=HELLO, **as_claude_code)
    (visit,) = deployment.visits
    assert (visit.path, visit.headers["anthropic-beta"]) == ("/v1/messages?beta=true", "one,two")
    assert visit.headers["anthropic-version"] == claude.default_headers["anthropic-version"]
    assert (visit.headers["x-api-key"], visit.headers.get("authorization")) == (KEY_PREFIX + "A", None)


def test_counting_tokens_pins_nothing(claude, deployment):
    counted = claude.messages.count_tokens(model=deployment.name, messages=HELLO, extra_headers=ON_SPARE)
    send(claude, model=deployment.name, messages=HELLO)
    assert (counted.input_tokens, deployment.trail) == (11, "BA")


@pytest.mark.deployment(userRoles=["engineer"])
def test_the_model_list_pages_through_what_the_key_may_call(claude, deployment):
    paged = list(claude.models.list(limit=3))
    assert paged == claude.models.list().data
    assert claude.models.retrieve(deployment.name) in paged
    assert deployment.name not in [model.id for model in claude.with_options(api_key=OTHER_KEY).models.list()]


@pytest.mark.deployment(userRoles=["engineer"])
@pytest.mark.parametrize(
    ("key", "change", "exception", "kind"),
    [
        (KEY, {"extra_headers": {"X-UPSTREAM-ID": "Z"}}, anthropic.BadRequestError, "invalid_request_error"),
        ("unknown", {}, anthropic.AuthenticationError, "authentication_error"),
        (OTHER_KEY, {}, anthropic.PermissionDeniedError, "permission_error"),
        (KEY, {"model": "absent"}, anthropic.NotFoundError, "not_found_error"),
    ],
)
def test_a_refusal_raises_its_own_exception(claude, deployment, key, change, exception, kind):
    with pytest.raises(exception) as raised:
        send(claude.with_options(api_key=key), **{"model": deployment.name, "messages": HELLO} | change)
    assert raised.value.type == kind


@pytest.mark.parametrize(
    ("reply", "exception", "status"),
    [
        (Reply(429), anthropic.RateLimitError, 429),
        (Reply(529), anthropic.OverloadedError, 529),
        (Reply(drop=True), anthropic.InternalServerError, 502),
    ],
)
def test_an_upstreams_failure_raises_its_own_exception(claude, deployment, reply, exception, status):
    deployment.script("B", reply)
    with pytest.raises(exception) as raised:
        send(claude, model=deployment.name, messages=HELLO, extra_headers=ON_SPARE)
    assert raised.value.status_code == status


def test_a_cut_stream_raises_after_the_text_that_came(claude, deployment):
    deployment.script("A", Reply(stream=events(MESSAGES)[:3], drop=True))
    with claude.messages.stream(model=deployment.name, max_tokens=32, messages=HELLO) as updates:
        assert next(updates.text_stream) == "Fi"
        with pytest.raises(anthropic.APIStatusError, match="broke off"):
            updates.get_final_message()
