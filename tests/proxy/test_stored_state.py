"""Response ids, item ids and encrypted content go to the account that made them."""

import uuid

import pytest

from tests.harness.gateway import OTHER_KEY, bearer, deployment_config
from tests.harness.processes import wait_for
from tests.harness.provider import Reply
from tests.harness.samples import MESSAGES, RESPONSES, block, events, whole

ROUTES = [("GET", ""), ("DELETE", ""), ("POST", "/cancel"), ("GET", "/input_items")]


def make(deployment, upstream, stream=False):
    """Returns the ways in which a request can name what the upstream made."""
    tag = uuid.uuid4().hex
    output = [{"type": "reasoning", "id": f"rs_{tag}", "summary": [], "encrypted_content": f"sealed-{tag}"}]
    fields = {"id": f"resp_{tag}", "output": output}
    deployment.script(
        upstream, Reply(stream=events(RESPONSES, **fields)) if stream else Reply(body=whole(RESPONSES, **fields))
    )
    assert deployment.turn(RESPONSES, force=upstream, stream=stream).status_code == 200
    return {
        "previous": {"previous_response_id": f"resp_{tag}"},
        "reference": {"input": [{"type": "item_reference", "id": f"rs_{tag}"}]},
        "untyped reference": {"input": [{"id": f"rs_{tag}"}]},
        "stored reasoning": {"input": [{"type": "reasoning", "id": f"rs_{tag}", "summary": []}]},
        "sealed": {"input": [{"type": "reasoning", "encrypted_content": f"sealed-{tag}"}]},
    }


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("tail", ["", "/compact", "/input_tokens"])
def test_state_leads_its_own_project_home_and_another_nowhere(deployment, stream, tail):
    for body in make(deployment, "B", stream).values():
        refused = deployment.send(RESPONSES, body, bearer(OTHER_KEY), tail=tail)
        expected = (400, "previous_response_not_found") if "previous_response_id" in body else (404, "not_found")
        assert (refused.status_code, refused.json()["error"]["code"]) == expected
        assert deployment.send(RESPONSES, body, tail=tail).headers["X-Warmgate-Route"] == "bound"
    assert deployment.trail == "B" * 6


@pytest.mark.parametrize(("method", "tail"), ROUTES)
def test_a_stored_response_is_reached_by_its_id(deployment, method, tail):
    path, http = (
        f"/v1/responses/{make(deployment, 'B')['previous']['previous_response_id']}{tail}?a=1",
        deployment.gateway.http,
    )
    assert http.request(method, path, headers=bearer(OTHER_KEY)).status_code == 404
    assert http.request(method, f"/v1/responses/resp_unknown{tail}").status_code == 404
    assert http.request(method, path).status_code == 200
    assert [(visit.upstream, visit.method, visit.path) for visit in deployment.visits[1:]] == [("B", method, path)]


def test_only_ids_that_must_be_known_are_checked(deployment):
    ordinary = [{"role": "user", "id": "msg_x", "content": "a"}, {"type": "reasoning", "encrypted_content": "foreign"}]
    bodies = [
        {"input": ordinary},
        {"previous_response_id": None},
        {"previous_response_id": "x"},
        {"input": [{"id": "x"}]},
    ]
    assert [deployment.send(RESPONSES, body).status_code for body in bodies] == [200, 200, 400, 404]


def test_a_bound_request_never_fails_over_and_cannot_be_forced_away(deployment):
    body = make(deployment, "B")["previous"]
    deployment.script("B", *[Reply(503, {"Retry-After": "0"})] * 5)
    statuses = [deployment.send(RESPONSES, body, force=force).status_code for force in (None, "A", "B")]
    assert (statuses, set(deployment.trail)) == ([503, 400, 200], {"B"})


def test_the_latest_items_owner_wins(deployment):
    on_a, on_b = (make(deployment, upstream)["sealed"]["input"] for upstream in "AB")
    deployment.send(RESPONSES, {"input": on_a + on_b})
    deployment.send(RESPONSES, {"input": on_b + on_a})
    assert deployment.trail == "ABBA"


def test_an_id_that_compaction_echoes_does_not_change_hands(deployment):
    reference = make(deployment, "B")["reference"]
    echoed = {"type": "message", "role": "user", "content": "a", "id": reference["input"][0]["id"]}
    deployment.script("A", Reply(body=whole(RESPONSES, output=[echoed])))
    deployment.send(RESPONSES, {"input": [echoed]}, bearer(OTHER_KEY), tail="/compact")
    assert deployment.send(RESPONSES, reference, bearer(OTHER_KEY)).status_code == 404


@pytest.mark.parametrize(("interface", "field"), [(RESPONSES, "conversation"), (MESSAGES, "thread")])
def test_state_that_cannot_be_routed_is_refused(deployment, interface, field):
    answer = deployment.turn(interface, **{field: {"id": "a"}})
    assert (answer.status_code, f"'{field}' is not supported" in answer.text) == (400, True)


def test_state_follows_its_upstream_and_account_through_edits(own_gateway, provider):
    deployment = own_gateway()
    name, gateway, body = deployment.name, deployment.gateway, make(deployment, "B")["previous"]

    def edit(revision, upstreams):
        twin = {"upstreams": [provider.upstream(name, "C"), provider.upstream(name, "B", id="twin", tier=1)]}
        models = {
            name: deployment_config(provider, name, upstreams),
            "twin": twin,
            revision: deployment_config(provider, "x"),
        }
        gateway.import_config({"models": models})
        wait_for(lambda: gateway.http.get(f"/v1/models/{revision}").status_code == 200)

    edit("first", {"A": {}, "B": {"key": "a-changed-key", "weight": 0}})
    assert deployment.send(RESPONSES, body).headers["X-Warmgate-Upstream"] == "B"
    assert deployment.send(RESPONSES, body | {"model": "twin"}).headers["X-Warmgate-Upstream"] == "twin"
    assert deployment.send(RESPONSES, body | {"model": "first"}).status_code == 409
    edit("second", {"A": {}})
    gone = deployment.send(RESPONSES, body)
    assert (gone.status_code, gone.headers["x-should-retry"]) == (409, "false")
    assert gateway.http.get(f"/v1/responses/{body['previous_response_id']}").headers["X-Warmgate-Upstream"] == "twin"


def test_owners_outlive_a_restart_with_an_empty_redis_and_are_cleared_when_old(own_gateway):
    deployment = own_gateway()
    gateway, ways = deployment.gateway, make(deployment, "B", stream=True)
    gateway.stop()
    gateway.start()
    assert [deployment.send(RESPONSES, body).headers["X-Warmgate-Upstream"] for body in ways.values()] == ["B"] * 5
    gateway.stop()
    gateway.run("shell", "-c", "Binding.objects.update(expires_at='2020-01-01T00:00Z')")
    gateway.start()
    assert deployment.send(RESPONSES, ways["previous"]).status_code == 400
    assert wait_for(lambda: gateway.run("shell", "-v0", "-c", "print(Binding.objects.count())") == "0\n")


def test_the_items_of_an_answer_with_large_images_are_owned(deployment):
    item = {"type": "image_generation_call", "id": f"ig_{uuid.uuid4().hex}", "result": "A" * (17 << 20)}
    deployment.script("B", Reply(body=whole(RESPONSES, output=[item])))
    deployment.turn(RESPONSES, force="B")
    deployment.send(RESPONSES, {"input": [{"type": "item_reference", "id": item["id"]}]})
    assert deployment.trail == "BB"


def shown_and_named(kind, tag):
    """An interface, the fields of an answer that shows some state, and those of a request that names it."""
    ran = {"type": "code_interpreter_call", "id": f"ci_{tag}", "container_id": tag}
    nested = {"type": "agent_message", "content": [{"type": "encrypted_content", "encrypted_content": tag}]}
    found = {"type": "web_search_tool_result", "content": [{"type": "web_search_result", "encrypted_content": tag}]}
    image = {"type": "image_generation_call", "id": tag}
    shell = {"type": "shell", "environment": {"type": "container_reference", "container_id": tag}}
    return {
        "container": (RESPONSES, {"output": [ran]}, {"tools": [{"type": "code_interpreter", "container": tag}]}),
        "shell": (RESPONSES, {"output": [ran]}, {"tools": [shell]}),
        "call": (RESPONSES, {"output": [ran]}, {"input": [ran]}),
        "image": (RESPONSES, {"output": [image]}, {"input": [image]}),
        "nested": (RESPONSES, {"output": [nested | {"id": f"am_{tag}"}]}, {"input": [nested]}),
        "Messages container": (MESSAGES, {"container": {"id": tag}}, {"container": tag}),
        "search": (MESSAGES, {"content": [found]}, {"messages": [{"role": "assistant", "content": [found]}]}),
    }[kind]


@pytest.mark.parametrize("kind", ["container", "shell", "call", "image", "nested", "Messages container", "search"])
def test_every_kind_of_state_is_bound_and_owned_and_unknown_state_routes_as_usual(deployment, kind):
    interface, shown, named = shown_and_named(kind, uuid.uuid4().hex)
    assert deployment.send(interface, named).headers["X-Warmgate-Route"] == "new"
    deployment.script("B", Reply(body=whole(interface, **shown)))
    deployment.turn(interface, force="B")
    assert deployment.send(interface, named, bearer(OTHER_KEY)).status_code == 404
    assert (deployment.send(interface, named).headers["X-Warmgate-Route"], deployment.trail) == ("bound", "ABB")


def test_a_container_in_a_messages_stream_is_bound_and_a_tools_arguments_are_not(deployment):
    tag = uuid.uuid4().hex
    deployment.script("B", Reply(stream=events(MESSAGES, container={"id": tag})))
    deployment.turn(MESSAGES, force="B", stream=True)
    call = {"type": "server_tool_use", "id": "t", "name": "run", "input": {"container_id": tag}}
    deployment.send(MESSAGES, {"messages": [{"role": "assistant", "content": [block("a"), call]}]})
    deployment.send(MESSAGES, {"container": {"id": tag}})
    assert deployment.trail == "BAB"


def test_encrypted_content_inside_a_tools_result_is_bound_and_owned(deployment):
    found = [{"type": "web_search_result", "encrypted_content": uuid.uuid4().hex}]
    deployment.script("B", Reply(body=whole(MESSAGES, content=[{"type": "web_search_tool_result", "content": found}])))
    deployment.turn(MESSAGES, force="B")
    body = {"messages": [{"role": "user", "content": [{"type": "tool_result", "content": found}]}]}
    assert deployment.send(MESSAGES, body).headers["X-Warmgate-Route"] == "bound"
    assert (deployment.send(MESSAGES, body, bearer(OTHER_KEY)).status_code, deployment.trail) == (404, "BB")


def test_an_id_that_another_answer_shows_again_keeps_its_owner(deployment):
    body = make(deployment, "B")["previous"]
    for headers in (bearer(OTHER_KEY), {}):
        deployment.script("A", Reply(body=whole(RESPONSES, id=body["previous_response_id"])))
        deployment.turn(RESPONSES, headers=headers, force="A")
    assert deployment.send(RESPONSES, body, bearer(OTHER_KEY)).status_code == 400
    assert deployment.send(RESPONSES, body).headers["X-Warmgate-Upstream"] == "B"


@pytest.mark.deployment(upstreams={"A": {"account": "one"}, "B": {"account": "one", "tier": 1}, "C": {}})
@pytest.mark.parametrize("reply", [Reply(429, {"Retry-After": "50"}), Reply(503)])
def test_a_bound_request_moves_within_its_account_alone(deployment, reply):
    body = make(deployment, "A")["previous"]
    deployment.script("A", reply)
    assert (deployment.send(RESPONSES, body).headers["X-Warmgate-Route"], deployment.trail) == ("bound", "AAB")
