"""Each test makes one call twice: with a cloud's own client, and with the plain client through Warmgate."""

import base64
import json
from urllib.parse import parse_qsl

import anthropic
import openai
import pytest
import requests
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding
from google.auth.transport.requests import Request
from google.oauth2.service_account import Credentials

from tests.harness.gateway import KEY, Deployment, Gateway
from tests.harness.provider import KEY_PREFIX, Reply
from tests.harness.samples import MESSAGES, events, whole
from tests.providers import clouds
from tests.providers.clouds import AWS, BEDROCK, ENTRA, GOOGLE, MODEL, VERTEX, event_frame, framed, token

ARN = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2c3"
HELLO = [{"role": "user", "content": "Grüße, 世界."}]
THINKING = {"type": "enabled", "budget_tokens": 2000}
COMPARED = ("api-key", "x-api-key", "anthropic-version", "anthropic-beta", "anthropic-user-profile-id", "content-type")
AWS_ARGUMENTS = {"aws_access_key": clouds.AWS_KEY_ID, "aws_secret_key": clouds.AWS_SECRET, "aws_region": "us-east-1"}


def create(client, model):
    return client.messages.create(model=model, max_tokens=64, messages=HELLO).content[0].text


def stream(client, model):
    with client.messages.stream(model=model, max_tokens=64, messages=HELLO) as answer:
        return answer.get_final_text()


def with_betas(client, model):
    extras = {"extra_body": {"anthropic_beta": ["two", "zero"]}, "extra_headers": {"anthropic-user-profile-id": "u-1"}}
    answer = client.beta.messages.create(model=model, max_tokens=64, messages=HELLO, betas=["one", "two"], **extras)
    return answer.content[0].text


def count(client, model):
    return client.messages.count_tokens(model=model, messages=HELLO).input_tokens


def count_with_thinking(client, model):
    return client.beta.messages.count_tokens(model=model, messages=HELLO, thinking=THINKING).input_tokens


each_call = pytest.mark.parametrize("call", [create, stream, with_betas, count, count_with_thinking])


def only(upstream):
    return pytest.mark.deployment(upstreams={"A": upstream})


def claude(cloud):
    return anthropic.Anthropic(base_url=f"{cloud.gateway.url}/anthropic", api_key=KEY, max_retries=0)


def sent(visit):
    body = visit.json()
    if visit.path.endswith("/count-tokens"):
        body["input"]["invokeModel"]["body"] = json.loads(base64.b64decode(body["input"]["invokeModel"]["body"]))
    credential = visit.headers.get("authorization", "").partition(", SignedHeaders")[0]
    return visit.method, visit.path, body, credential, {name: visit.headers.get(name) for name in COMPARED}


def compare(cloud, call, official, model, through=claude):
    with official, through(cloud) as plain:
        assert call(official, model) == call(plain, cloud.name) in ("Fine.", 11, [0.5])
    theirs, ours = cloud.visits
    assert sent(ours) == sent(theirs)


def bedrocks_answer(call):
    if call is stream:
        return framed(*map(event_frame, events(MESSAGES)))
    return Reply(body={"inputTokens": 11} if call in (count, count_with_thinking) else whole(MESSAGES))


@each_call
@pytest.mark.parametrize(
    "model", [pytest.param(each, marks=only(BEDROCK | AWS | {"overrideName": each})) for each in (MODEL, ARN)]
)
def test_invoke_model_with_a_signature(cloud, call, model):
    cloud.script("A", *[bedrocks_answer(call)] * 2)
    compare(cloud, call, anthropic.AnthropicBedrock(base_url=f"{cloud.root}/A", **AWS_ARGUMENTS), model)
    assert list(map(cloud.scope_of, cloud.visits)) == [(clouds.AWS_KEY_ID, "us-east-1", "bedrock")] * 2


@only(BEDROCK)
@each_call
def test_invoke_model_with_an_api_key(cloud, call):
    cloud.script("A", *[bedrocks_answer(call)] * 2)
    official = anthropic.AnthropicBedrock(base_url=f"{cloud.root}/A", api_key=f"{KEY_PREFIX}A", aws_region="us-east-1")
    compare(cloud, call, official, MODEL)


@only(AWS | {"baseUrl": "$ROOT/A/anthropic", "overrideName": MODEL})
@pytest.mark.parametrize("call", [create, stream, count_with_thinking])
def test_native_messages_with_a_signature(cloud, call):
    """The SDK signs for the service bedrock-mantle. Warmgate goes by the host, as test_credentials.py shows."""
    with anthropic.AnthropicBedrockMantle(base_url=f"{cloud.root}/A/anthropic", **AWS_ARGUMENTS) as official:
        assert call(official, MODEL) == call(claude(cloud), cloud.name)
    theirs, ours = map(sent, cloud.visits)
    assert ours == (*theirs[:3], theirs[3].replace("bedrock-mantle", "bedrock"), theirs[4])
    assert [cloud.scope_of(visit)[2] for visit in cloud.visits] == ["bedrock-mantle", "bedrock"]


@pytest.fixture(scope="module")
def mantle(tmp_path_factory, provider, new_database):
    """Warmgate knows Mantle by its host's name. The mock plays the outbound proxy, so that name is never looked up."""
    upstream = {"id": "A", "baseUrl": "http://bedrock-mantle.localhost/mantle/A/anthropic", "key": "dummy-key"}
    config = {"models": {"mantle": {"overrideName": MODEL, "upstreams": [upstream]}}}
    folder = tmp_path_factory.mktemp("mantle")
    with Gateway(folder, config, WARMGATE_UPSTREAM_PROXY=provider.url, **new_database()) as gateway:
        yield Deployment("mantle", gateway, provider)


def count_with_profile(client, model):
    headers = {"anthropic-user-profile-id": "u-1"}
    return client.beta.messages.count_tokens(model=model, messages=HELLO, extra_headers=headers).input_tokens


@pytest.mark.parametrize("call", [create, stream, with_betas, count_with_profile])
def test_mantle_with_an_api_key(mantle, call):
    mantle.visits.clear()
    url = f"{mantle.provider.url}/mantle/A/anthropic"
    compare(mantle, call, anthropic.AnthropicBedrockMantle(base_url=url, api_key="dummy-key"), MODEL)


@only(VERTEX | GOOGLE)
@each_call
def test_vertex(cloud, call):
    cloud.issue(token("ya29.dummy"))
    answer = Reply(stream=events(MESSAGES)) if call is stream else Reply(body=whole(MESSAGES) | {"input_tokens": 11})
    cloud.script("A", answer, answer)
    place = {"project_id": "tides", "region": "us-east5", "base_url": f"{cloud.root}/A/v1"}
    compare(cloud, call, anthropic.AnthropicVertex(access_token="ya29.dummy", **place), VERTEX["overrideName"])


@only(VERTEX | GOOGLE)
def test_googles_token_request(cloud):
    cloud.issue(token("ya29.theirs"), token("ya29.ours"))
    info = json.loads(clouds.service_account(token_uri=f"{cloud.token_service.url}/tokens/{cloud.name}/token"))
    session = requests.Session()
    session.verify, session.trust_env = str(cloud.token_service.ca_file), False
    scopes = ["https://www.googleapis.com/auth/cloud-platform"]
    Credentials.from_service_account_info(info, scopes=scopes).refresh(Request(session))
    cloud.turn(MESSAGES)

    def claims(fetch):
        form = dict(parse_qsl(fetch.body.decode()))
        signed = form.pop("assertion")
        head, body, signature = (base64.urlsafe_b64decode(f"{part}==") for part in signed.split("."))
        key = clouds.private_key().public_key()
        key.verify(signature, signed.rpartition(".")[0].encode(), padding.PKCS1v15(), hashes.SHA256())
        return form, head, json.loads(body) | {"iat": 0, "exp": 0}

    theirs, ours = map(claims, cloud.fetches)
    assert ours == theirs


def chat(client, model):
    return client.chat.completions.create(model=model, messages=HELLO).choices[0].message.content


def respond(client, model):
    return client.responses.create(model=model, input=HELLO).output_text


def embed(client, model):
    return client.embeddings.create(model=model, input="tide", encoding_format="float").data[0].embedding


DATED = "$ROOT/A/openai/{}?api-version=2025-04-01-preview"
AZURE = {
    "overrideName": "gpt-ptu",
    "baseUrl": None,
    "endpoint": DATED.format("deployments/gpt-ptu/chat/completions"),
    "responsesEndpoint": DATED.format("responses"),
    "interfaces": {"openaiEmbeddings": {"endpoint": DATED.format("deployments/gpt-ptu/embeddings")}},
}


def on_azure(upstream):
    served = {name: {} for name in ("openaiChatCompletions", "openaiResponses", "openaiEmbeddings")}
    return pytest.mark.deployment(interfaces=served, upstreams={"A": AZURE | upstream})


@pytest.mark.parametrize("call", [chat, respond, embed])
@pytest.mark.parametrize(
    "credential",
    [
        pytest.param({"api_key": f"{KEY_PREFIX}A"}, marks=on_azure({"authHeader": "api-key"}), id="key"),
        pytest.param({"azure_ad_token": "eyJ.dummy"}, marks=on_azure(ENTRA), id="entra"),
    ],
)
def test_azure_openai(cloud, call, credential):
    cloud.issue(token("eyJ.dummy"))
    official = openai.AzureOpenAI(azure_endpoint=f"{cloud.root}/A", api_version="2025-04-01-preview", **credential)
    plain = openai.OpenAI(base_url=f"{cloud.gateway.url}/openai/v1", api_key=KEY)
    compare(cloud, call, official, "gpt-ptu", lambda _: plain)


@only(ENTRA | {"baseUrl": "$ROOT/A/anthropic", "overrideName": "claude"})
@each_call
def test_claude_on_foundry_with_entra(cloud, call):
    cloud.issue(token("eyJ.dummy"))
    url = f"{cloud.root}/A/anthropic"
    compare(
        cloud, call, anthropic.AnthropicFoundry(base_url=url, azure_ad_token_provider=lambda: "eyJ.dummy"), "claude"
    )
    (fetch,) = cloud.fetches
    assert fetch.path == "/oauth2/v2.0/token"
    assert (
        dict(parse_qsl(fetch.body.decode())).items()
        >= {
            "grant_type": "client_credentials",
            "client_id": "dummy-client",
            "client_secret": clouds.ENTRA_SECRET,
            "scope": "https://cognitiveservices.azure.com/.default",
        }.items()
    )
