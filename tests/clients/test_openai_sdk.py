import openai
import pytest

from tests.clients.turns import HELLO, ON_SPARE, streamed_and_not, three_turns
from tests.harness.gateway import KEY, OTHER_KEY
from tests.harness.provider import Reply
from tests.harness.samples import CHAT, RESPONSES, events, usage, whole


def complete(gpt, stream, **request):
    if not stream:
        return gpt.chat.completions.create(**request)
    with gpt.chat.completions.stream(**request) as chunks:
        return chunks.get_final_completion()


def respond(gpt, stream, **request):
    if not stream:
        return gpt.responses.create(**request)
    with gpt.responses.stream(**request) as updates:
        return updates.get_final_response()


@streamed_and_not
def test_a_chat_stays_on_its_upstream(gpt, deployment, stream):
    history = []
    for question, headers in three_turns():
        history.append(question)
        completion = complete(gpt, stream, model=deployment.name, messages=history, extra_headers=headers)
        assert completion.choices[0].message.content == "Fine."
        history.append(completion.choices[0].message.model_dump())
    complete(gpt, stream, model=deployment.name, messages=HELLO)
    assert deployment.trail == "BBBA"


@streamed_and_not
def test_responses_with_replayed_history_stay_on_their_upstream(gpt, deployment, stream):
    history = []
    for question, headers in three_turns():
        history.append(question)
        response = respond(gpt, stream, model=deployment.name, input=history, store=False, extra_headers=headers)
        assert response.output_text == "Fine."
        history += [item.model_dump() for item in response.output]
    respond(gpt, stream, model=deployment.name, input=HELLO)
    assert deployment.trail == "BBBA"


def test_history_that_was_saved_and_loaded_matches_in_full(gpt, deployment):
    output = gpt.responses.create(model=deployment.name, input=HELLO).output
    gpt.responses.create(model=deployment.name, input=[*HELLO, *output, *HELLO])
    saved = [item.model_dump() for item in output]
    assert None in saved[0].values()
    again = gpt.responses.with_raw_response.create(model=deployment.name, input=[*HELLO, *saved, *HELLO, *HELLO])
    assert deployment.gateway.row_of(again)["matched_path"] == "prefix.body.input[2]"


@streamed_and_not
def test_previous_response_id_leads_to_its_upstream(gpt, deployment, stream):
    previous = openai.omit
    for question, headers in three_turns():
        request = {"input": [question], "previous_response_id": previous, "extra_headers": headers}
        previous = respond(gpt, stream, model=deployment.name, **request).id
    assert deployment.trail == "BBB"


def test_a_stored_response_is_retrieved_listed_cancelled_and_deleted_where_it_was_made(gpt, deployment):
    made = gpt.responses.create(model=deployment.name, input="Hello.", extra_headers=ON_SPARE).id
    item = {"id": "msg_1", "type": "message", "role": "user", "content": []}
    deployment.script(
        "B",
        Reply(body=whole(RESPONSES, id=made)),
        Reply(stream=events(RESPONSES, id=made)),
        Reply(body={"object": "list", "data": [item], "has_more": False}),
        Reply(body=whole(RESPONSES, id=made, status="cancelled")),
        Reply(body={"id": made, "object": "response.deleted", "deleted": True}),
    )
    assert gpt.responses.retrieve(made).id == made
    assert list(gpt.responses.retrieve(made, stream=True))[-1].type == "response.completed"
    assert [each.id for each in gpt.responses.input_items.list(made, limit=5)] == ["msg_1"]
    assert gpt.responses.cancel(made).status == "cancelled"
    gpt.responses.delete(made)
    assert deployment.trail == "BBBBBB"
    assert [(visit.method, visit.path.removeprefix(f"/v1/responses/{made}")) for visit in deployment.visits[1:]] == [
        ("GET", ""),
        ("GET", "?stream=true"),
        ("GET", "/input_items?limit=5"),
        ("POST", "/cancel"),
        ("DELETE", ""),
    ]


def test_another_projects_response_is_not_found(gpt, deployment):
    made = gpt.responses.create(model=deployment.name, input="Hello.").id
    with pytest.raises(openai.NotFoundError, match=made):
        gpt.with_options(api_key=OTHER_KEY).responses.retrieve(made)
    assert len(deployment.visits) == 1


def test_a_compacted_history_goes_where_it_was_compacted(gpt, deployment):
    item = {"type": "compaction", "id": "cmp_1", "encrypted_content": deployment.name}
    deployment.script("B", Reply(body=whole(RESPONSES, object="response.compaction", output=[item])))
    compacted = gpt.responses.compact(model=deployment.name, input=HELLO, extra_headers=ON_SPARE)
    gpt.responses.create(model=deployment.name, input=[*compacted.output, *HELLO])
    assert deployment.trail == "BB"


def test_input_tokens_are_counted(gpt, deployment):
    assert gpt.responses.input_tokens.count(model=deployment.name, input="Hello.").input_tokens == 11


@pytest.mark.parametrize("asks", [False, True])
def test_a_chat_stream_has_a_usage_chunk_only_if_it_asks(gpt, deployment, asks):
    deployment.script("A", Reply(stream=events(CHAT, usage(CHAT, cached=64))))
    options = {"include_usage": True} if asks else openai.omit
    chunks = gpt.chat.completions.create(model=deployment.name, messages=HELLO, stream=True, stream_options=options)
    assert [chunk.usage.prompt_tokens_details.cached_tokens for chunk in chunks if not chunk.choices] == [64] * asks


@pytest.mark.deployment(userRoles=["engineer"])
def test_the_model_list_has_what_the_key_may_call(gpt, deployment):
    assert gpt.models.retrieve(deployment.name) in list(gpt.models.list())
    assert deployment.name not in [model.id for model in gpt.with_options(api_key=OTHER_KEY).models.list()]


@pytest.mark.deployment(userRoles=["engineer"])
@pytest.mark.parametrize(
    ("key", "change", "exception", "code"),
    [
        (KEY, {"extra_headers": {"X-DIAL-CACHE-POLICY": "fast"}}, openai.BadRequestError, "invalid_request"),
        ("unknown", {}, openai.AuthenticationError, "invalid_api_key"),
        (OTHER_KEY, {}, openai.PermissionDeniedError, "permission_denied"),
        (KEY, {"model": "absent"}, openai.NotFoundError, "model_not_found"),
    ],
)
def test_a_refusal_raises_its_own_exception(gpt, deployment, key, change, exception, code):
    with pytest.raises(exception) as raised:
        gpt.with_options(api_key=key).chat.completions.create(**{"model": deployment.name, "messages": HELLO} | change)
    assert raised.value.code == code


@pytest.mark.parametrize(
    ("reply", "exception", "status"),
    [
        (Reply(429), openai.RateLimitError, 429),
        (Reply(401), openai.InternalServerError, 502),
        (Reply(drop=True), openai.InternalServerError, 502),
    ],
)
def test_an_upstreams_failure_raises_its_own_exception(gpt, deployment, reply, exception, status):
    deployment.script("B", reply)
    with pytest.raises(exception) as raised:
        gpt.responses.create(model=deployment.name, input="Hello.", extra_headers=ON_SPARE)
    assert raised.value.status_code == status


def test_a_cut_chat_stream_raises_after_the_text_that_came(gpt, deployment):
    deployment.script("A", Reply(stream=events(CHAT)[:2], drop=True))
    chunks = gpt.chat.completions.create(model=deployment.name, messages=HELLO, stream=True)
    assert [next(chunks).choices[0].delta.content for _ in range(2)] == ["", "Fi"]
    with pytest.raises(openai.APIError, match="Upstream 'A' broke off"):
        next(chunks)


def test_a_cut_responses_stream_ends_as_failed_and_has_no_final_response(gpt, deployment):
    deployment.script("A", Reply(stream=events(RESPONSES)[:4], drop=True))
    with gpt.responses.stream(model=deployment.name, input="Hello.") as updates:
        *_, last = updates
        assert (last.type, last.response.error.code) == ("response.failed", "server_error")
        with pytest.raises(RuntimeError, match=r"response\.completed"):
            updates.get_final_response()
