import array
import base64
import json
from decimal import Decimal

import openai
import pytest

from tests.harness.gateway import KEY
from tests.harness.provider import Reply
from tests.harness.samples import CHAT, EMBEDDINGS, whole

embedding_model = pytest.mark.deployment(type="embedding", overrideName="small", pricing={"prompt": "0.0000001"})


@embedding_model
@pytest.mark.parametrize("is_azure", [False, True])
def test_the_sdk_gets_its_vectors_after_a_failover_and_pays_once(cloud, is_azure):
    packed = base64.b64encode(array.array("f", [0.5, -2]).tobytes()).decode()
    cloud.script("A", Reply(503))
    cloud.script("B", Reply(body=whole(EMBEDDINGS, data=[{"object": "embedding", "index": 0, "embedding": packed}])))
    azure = openai.AzureOpenAI(azure_endpoint=cloud.gateway.url, api_key=KEY, api_version="2024-10-21")
    client = azure if is_azure else openai.OpenAI(base_url=f"{cloud.gateway.url}/openai/v1", api_key=KEY)
    answer = client.embeddings.with_raw_response.create(model=cloud.name, input=[[9, 4, 7]], dimensions=2)
    assert answer.parse().data[0].embedding == [0.5, -2]
    assert (cloud.trail, cloud.visits[1].path) == ("AB", "/v1/embeddings")
    assert cloud.visits[1].json() == {
        "model": "small",
        "input": [[9, 4, 7]],
        "dimensions": 2,
        "encoding_format": "base64",
    }
    row = cloud.gateway.row_of(answer)
    assert (row["operation"], Decimal(row["cost"]), row["estimated"]) == ("embeddings", Decimal("0.00001"), False)


@embedding_model
def test_embeddings_are_never_pinned(cloud):
    headers = {"x-session-id": "one", "X-DIAL-CACHE-POLICY": "cache-priority"}
    answers = [cloud.turn(EMBEDDINGS, headers=headers, force=force) for force in ("B", None, None)]
    assert (cloud.trail, answers[2].headers["x-warmgate-route"]) == ("BAA", "new")


@embedding_model
@pytest.mark.parametrize("usage_comes_first", [False, True])
@pytest.mark.parametrize("vectors", [100, 2000])
def test_a_large_batch_is_charged_its_real_usage(cloud, usage_comes_first, vectors):
    vector = json.dumps({"embedding": [0.0123456] * 1024}).encode()
    members = [b'"data": [%s]' % b", ".join([vector] * vectors), b'"usage": {"total_tokens": 4321}']
    body = b"{%s}" % b", ".join(members[::-1] if usage_comes_first else members)
    cloud.script("A", Reply(body=body))
    answer = cloud.turn(EMBEDDINGS)
    assert (answer.content == body, cloud.gateway.row_of(answer)["input_tokens"]) == (True, 4321)


@embedding_model
def test_a_large_batch_that_breaks_off_is_tried_elsewhere(cloud):
    cloud.script(
        "A", Reply(headers={"Content-Type": "application/json"}, stream=[b'{"data": [', b"0.1," * 10**6], drop=True)
    )
    assert (cloud.turn(EMBEDDINGS).status_code, cloud.trail) == (200, "AB")


@embedding_model
@pytest.mark.role(limits={"minute": 150})
def test_embeddings_count_towards_limits(deployment):
    assert [deployment.turn(EMBEDDINGS).status_code for _ in range(3)] == [200, 200, 429]


def test_a_model_that_does_not_ask_for_embeddings_has_none(cloud):
    assert (cloud.turn(EMBEDDINGS).status_code, cloud.trail) == (404, "")


@embedding_model
def test_an_embedding_model_does_not_chat(cloud):
    assert (cloud.turn(CHAT).status_code, cloud.trail) == (404, "")


ADAPTER = "$ROOT/adapter"


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, marks=pytest.mark.deployment(overrideName="ada", **fields))
        for path, fields in {
            "/custom/vectors": {"type": "Embedding", "endpoint": f"{ADAPTER}/custom/vectors"},
            "/openai/deployments/ada/embeddings": {"type": "embedding", "baseUrl": ADAPTER},
            "/x/openai/deployments/ada/embeddings": {"interfaces": {"openaiEmbeddings": {"base_url": f"{ADAPTER}/x"}}},
        }.items()
    ],
)
def test_dials_embedding_models_reach_their_adapter(cloud, path):
    cloud.script("A", Reply(body=whole(EMBEDDINGS)))
    assert (cloud.turn(EMBEDDINGS).status_code, cloud.turn(CHAT).status_code) == (200, 404)
    (visit,) = cloud.visits
    assert (visit.path, visit.headers["x-upstream-endpoint"]) == (path, f"{cloud.root}/A/v1/embeddings")
