"""When none of a model's upstreams can answer, another model does. Only encrypted reasoning may be left behind."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.harness.gateway import OTHER_KEY, Deployment, Gateway, bearer, deployment_config
from tests.harness.processes import wait_for
from tests.harness.provider import Reply
from tests.harness.samples import CHAT, MESSAGES, RESPONSES, conversation, events, sse, usage, whole

CHEAP = {"prompt": "0.000001", "completion": "0"}
OVERLOADED = sse({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}})


@pytest.fixture(scope="module")
def unused(tmp_path_factory, provider, new_database):
    """Each test gets a model with one upstream and two fallbacks. The first of those speaks only chat."""
    models, tags = {}, [f"fallbacks-{number}" for number in range(20)]
    for tag in tags:
        main, second, third = (f"{tag}-{role}" for role in ("main", "second", "third"))
        models[main] = deployment_config(provider, main, {"A": {}}, fallbacks=[second, third], maxRetryAttempts=2)
        upstreams = {"S": {"speaks": [CHAT]}}
        models[second] = deployment_config(
            provider, second, upstreams, pricing=CHEAP, userRoles=["engineer"], fallbacks=[main]
        )
        models[third] = deployment_config(provider, third, {"T": {}}, userRoles=["engineer"])
    models[f"{tags[0]}-main"]["upstreams"][0]["weight"] = 0
    with Gateway(tmp_path_factory.mktemp("fallbacks"), {"models": models}, **new_database()) as gateway:
        yield [[Deployment(f"{tag}-{role}", gateway, provider) for role in ("main", "second", "third")] for tag in tags]
    assert "Traceback" not in gateway.log


@pytest.fixture
def models(unused):
    return unused.pop()


def answerers(main, count, interface=CHAT):
    answers = (main.turn(interface, system=uuid.uuid4().hex) for _ in range(count))
    return [answer.headers["X-Warmgate-Deployment"].rpartition("-")[2] for answer in answers]


def sealed_turn(deployment, upstream, earlier=()):
    """Returns the answer, and the history with the reasoning that it brought."""
    item = {"type": "reasoning", "id": f"rs_{uuid.uuid4().hex}", "summary": [], "encrypted_content": uuid.uuid4().hex}
    deployment.script(upstream, Reply(body=whole(RESPONSES, output=[item])))
    return [*earlier, {"role": "user", "content": "Go on."}, item, {"role": "assistant", "content": "Done."}]


def go_on(deployment, history):
    return deployment.send(RESPONSES, {"store": False, "input": [*history, {"role": "user", "content": "Go on."}]})


def reasoning_in(visit):
    return [item["encrypted_content"] for item in visit.json()["input"] if "encrypted_content" in item]


def test_a_fallback_answers_in_the_clients_interface_and_each_attempt_has_its_own_prices(models):
    main, second, _ = models
    main.script("A", Reply(stream=[events(MESSAGES, usage(MESSAGES, 10_000))[0], OVERLOADED]))
    second.script("S", Reply(stream=events(CHAT, usage(CHAT, 1000))))
    answer = main.turn(MESSAGES, stream=True)
    row = main.gateway.row_of(answer)
    assert (answer.content.count(b"event: message_st"), answer.headers["X-Warmgate-Deployment"]) == (2, second.name)
    assert (second.visits[0].json()["model"], answer.headers["X-Upstream-Attempts"]) == (second.name, "2")
    assert (row["deployment"], row["fallback_from"], row["upstream"]) == (second.name, main.name, "S")
    assert float(row["cost"]) == pytest.approx(10_000 * 2e-6 + 1e-5 + 1000 * 1e-6)
    assert [(each["upstream"], each["deployment"]) for each in row["attempt_log"]] == [("A", ""), ("S", second.name)]


def test_the_next_request_tries_the_first_model_again_unless_it_is_known_to_be_out(models):
    main = models[0]
    main.script("A", Reply(529), Reply(), *[Reply(529)] * 3)
    assert (answerers(main, 6), main.trail) == (["second", "main", *["second"] * 4], "AAAAA")


def test_a_model_that_is_known_to_be_out_is_still_tried_when_its_fallbacks_fail(models):
    main, second, third = models
    main.script("A", Reply(402))
    assert answerers(main, 1) == ["second"]
    second.script("S", Reply(503))
    third.script("T", Reply(503))
    assert answerers(main, 1) == ["main"]


@pytest.mark.parametrize("reply", [Reply(429, {"Retry-After": "600"}), Reply(401), Reply(drop=True)])
def test_fallbacks_are_tried_in_order(models, reply):
    main, second, _ = models
    main.script("A", reply, reply)
    second.script("S", Reply(400))
    assert answerers(main, 1) == ["third"]


def test_when_all_fail_the_client_hears_of_the_model_that_it_asked_for_and_no_circle_is_followed(models):
    for model, upstream, status in zip(models, "AST", (529, 503, 400), strict=True):
        model.script(upstream, Reply(status))
    answer = models[0].turn(CHAT)
    row = models[0].gateway.row_of(answer)
    assert (answer.status_code, [model.trail for model in models]) == (529, ["A", "S", "T"])
    assert (row["deployment"], row["fallback_from"], row["attempts"]) == (models[0].name, "", 3)


def test_there_is_no_fallback_for_a_requests_own_fault_a_forced_one_a_key_that_may_not_or_after_output(models):
    main, second, third = models
    main.script("A", Reply(400), Reply(529), Reply(529), Reply(stream=events(CHAT)[:2], drop=True))
    answers = [main.turn(CHAT), main.turn(CHAT, force="A"), main.turn(CHAT, headers=bearer(OTHER_KEY))]
    assert b'"error"' in main.turn(CHAT, stream=True).content
    assert ([answer.status_code for answer in answers], second.trail + third.trail) == ([400, 529, 529], "")


def test_a_model_whose_upstreams_are_all_disabled_falls_back(unused):
    assert answerers(unused[0][0], 1) == ["second"]


def test_a_stored_response_never_moves(models):
    main, second, third = models
    made = main.turn(RESPONSES).json()["id"]
    main.script("A", *[Reply(401)] * 3)
    statuses = [main.send(RESPONSES, {"previous_response_id": made, "input": "And?"}).status_code for _ in range(3)]
    assert (statuses, second.trail + third.trail) == ([502] * 3, "")


def test_reasoning_is_left_behind_for_a_fallback_and_goes_back_to_its_owner(models):
    main, second, third = models
    history = sealed_turn(main, "A")
    go_on(main, ())
    main.script("A", Reply(429, {"Retry-After": "600"}), Reply(401))
    second.script("S", Reply(503))
    assert [go_on(main, history).status_code for _ in range(2)] == [429, 200]
    assert (third.trail, reasoning_in(third.visits[0]), reasoning_in(main.visits[-1])) == (
        "T",
        [],
        [history[1]["encrypted_content"]],
    )


@pytest.mark.deployment(maxRetryAttempts=2)
def test_a_conversation_leaves_an_owner_that_keeps_failing_and_keeps_its_new_reasoning(deployment):
    history = sealed_turn(deployment, "A")
    go_on(deployment, ())
    deployment.script("A", *[Reply(503)] * 9)
    longer = sealed_turn(deployment, "B", history)
    answers = [deployment.gateway.row_of(go_on(deployment, history))["status"] for _ in range(3)]
    assert (answers, reasoning_in(deployment.visits[-1])) == ([503, 503, 200], [])
    assert go_on(deployment, longer).headers["X-Warmgate-Route"] == "bound"
    assert (deployment.trail, reasoning_in(deployment.visits[-1])) == ("AAAAABB", [longer[-2]["encrypted_content"]])


def test_reasoning_of_another_model_does_not_stop_a_conversation(models):
    main, _, third = models
    history = sealed_turn(main, "A")
    go_on(main, ())
    assert (go_on(third, history).status_code, reasoning_in(third.visits[0])) == (200, [])


@pytest.mark.deployment(upstreams={"A": {"speaks": [MESSAGES]}, "B": {"tier": 1}})
def test_a_field_with_no_counterpart_goes_to_an_upstream_that_speaks_the_interface(deployment):
    statuses = [
        deployment.send(CHAT, conversation(CHAT, system=f"{more}", **more)).status_code
        for more in ({}, {"logprobs": True})
    ]
    deployment.script("B", Reply(503))
    statuses.append(deployment.turn(CHAT, logprobs=True).status_code)
    assert (statuses, deployment.trail) == ([200, 200, 503], "ABB")


@pytest.mark.deployment(upstreams={"A": {}, "B": {"tier": 1, "speaks": [CHAT]}})
def test_a_count_is_estimated_when_the_upstream_that_could_give_one_fails(deployment):
    deployment.script("A", Reply(), Reply(503))
    counts = [
        deployment.send(MESSAGES, conversation(MESSAGES, system="word " * 800), tail="/count_tokens") for _ in "ab"
    ]
    assert ([each.json()["input_tokens"] for each in counts], deployment.trail) == (
        [11, pytest.approx(1010, abs=20)],
        "AA",
    )


def test_a_waiting_request_falls_back_when_its_last_upstream_is_disabled(models):
    main = models[0]
    token = bearer(main.gateway.run("create_token", "admin").strip())
    main.script("A", Reply(429, {"Retry-After": "28"}))
    with ThreadPoolExecutor(1) as thread:
        answered = thread.submit(answerers, main, 1)
        wait_for(lambda: main.visits)
        main.gateway.http.patch(f"/manage/deployments/{main.name}/upstreams/A/", json={"weight": 0}, headers=token)
    assert (answered.result(), main.trail) == (["second"], "A")


def test_a_key_that_is_revoked_while_one_fallback_waits_reaches_no_other(models):
    main, second, third = models
    manage = partial(main.gateway.http.post, headers=bearer(main.gateway.run("create_token", "admin").strip()))
    issued = manage("/manage/keys/", json={"project": "leaving", "roles": ["engineer"]}).json()
    wait_for(lambda: main.gateway.http.get("/v1/models", headers=bearer(issued["key"])).status_code == 200)
    main.script("A", Reply(529))
    second.script("S", Reply(429, {"Retry-After": "28"}))
    with ThreadPoolExecutor(1) as thread:
        answered = thread.submit(main.turn, CHAT, headers=bearer(issued["key"]))
        wait_for(lambda: second.visits)
        manage(f"/manage/keys/{issued['id']}/revoke/").raise_for_status()
    assert (answered.result().status_code, main.trail, second.trail, third.trail) == (529, "A", "S", "")
