"""Through a real server."""

from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest

from tests.clients.test_openapi import check
from tests.harness.gateway import bearer
from tests.harness.processes import wait_for
from tests.harness.samples import CHAT


@pytest.fixture(scope="module")
def call(gateway):
    token = bearer(gateway.run("create_token", "admin").strip())
    return lambda method, path, body=None: gateway.http.request(method, f"/manage/{path}", json=body, headers=token)


def test_simultaneous_patches_lose_nothing(call, deployment):
    path = f"deployments/{deployment.name}/"
    patches = [(path, {"defaultHeaders": {f"X-{number}": "set"}}) for number in range(12)]
    patches += [(f"{path}upstreams/A/", {"weight": 5}), (f"{path}upstreams/A/", {"key": "rotated"})]
    with ThreadPoolExecutor(len(patches)) as pool:
        assert {answer.status_code for answer in pool.map(lambda each: call("PATCH", *each), patches)} == {200}
    shown = call("GET", path).json()
    assert (len(shown["defaultHeaders"]), shown["upstreams"][0]["weight"]) == (12, 5)
    wait_for(lambda: deployment.turn(CHAT) and deployment.visits[-1].headers["authorization"] == "Bearer rotated")


def test_real_answers_have_the_shapes_in_the_openapi_document(call, deployment):
    document = deployment.gateway.http.get("/openapi.json").json()
    deployment.gateway.row_of(deployment.turn(CHAT))
    lists = [path for path, methods in document["paths"].items() if path.startswith("/manage/") and "get" in methods]
    for path in (path for path in lists if "{" not in path):
        page = wait_for(
            lambda path=path: (page := call("GET", path.removeprefix("/manage/")).json())["results"] and page
        )
        content = document["paths"][path]["get"]["responses"]["200"]["content"]
        check(document, content, page)
        with pytest.raises(jsonschema.ValidationError):
            check(document, content, page | {"results": [{name: [[]] for name in page["results"][0]}]})
    operations = [
        each for path, methods in document["paths"].items() if "/manage/" in path for each in methods.values()
    ]
    assert all(each["security"] == [{"managementToken": []}] for each in operations)
    assert "201" in document["paths"]["/manage/keys/"]["post"]["responses"]


@pytest.mark.parametrize("by", ["deployment", "request"])
def test_after_a_flush_the_next_turn_is_new(call, deployment, by):
    first = deployment.gateway.row_of(deployment.turn(CHAT, 1))
    wait_for(lambda: call("GET", f"requests/{first['request_id']}/").status_code == 200)
    done = call("POST", "flush/", {by: deployment.name if by == "deployment" else first["request_id"]}).json()
    assert (done["entries"] > 0, done["cursor"]) == (True, 0)
    assert deployment.gateway.row_of(deployment.turn(CHAT, 2))["route"] == "new"


def test_a_request_that_reaches_no_view_is_refused_in_json_too(gateway):
    wrong_host = gateway.http.get("/manage/keys/", headers={"Host": "other.example.com:8443"})
    assert wrong_host.status_code == 400
    assert wrong_host.json() == {"detail": "The host name 'other.example.com' is not in WARMGATE_ALLOWED_HOSTS."}
    chunked = gateway.http.post("/manage/keys/", content=iter([b"{}"]))
    assert chunked.status_code == 413
    assert chunked.json() == {"detail": "A body needs a Content-Length of at most 16 MiB."}
