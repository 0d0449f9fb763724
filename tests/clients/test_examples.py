"""The files in examples/ serve the official SDKs, with only their hosts changed to the scripted provider's."""

import re
from pathlib import Path

import anthropic
import openai
import pytest

from tests.clients.turns import HELLO
from tests.harness.gateway import KEY, Gateway
from tests.harness.provider import KEY_PREFIX, Reply
from tests.harness.samples import CHAT, MARKER, block, events, sse, usage, whole

EXAMPLES = Path(__file__).parents[2] / "examples"
VARIABLES = {"TEAM_KEY": KEY} | {
    f"{name.upper()}_KEY": KEY_PREFIX + name for name in ("azure", "east", "west", "spare")
}


@pytest.fixture(scope="module")
def serve(tmp_path_factory, provider, new_database):
    def local(url):
        return f"{provider.url}/example/{'adapter' if 'adapter' in url[1] else url[1].partition('.')[0]}"

    def gateway_for(name):
        folder = tmp_path_factory.mktemp("example")
        (folder / name).write_text(re.sub(r"https?://([\w.:-]+)", local, (EXAMPLES / name).read_text()))
        return Gateway(folder, None, "--config", folder / name, **VARIABLES, **new_database())

    return gateway_for


@pytest.fixture(scope="module")
def direct(serve):
    with serve("azure-and-vllm.yaml") as gateway:
        yield gateway


@pytest.fixture(scope="module")
def dial(serve):
    with serve("dial.json") as gateway:
        yield gateway


@pytest.fixture
def visits(provider):
    provider.visits["example"].clear()
    return provider.visits["example"]


def azure_client(gateway):
    return openai.AzureOpenAI(azure_endpoint=gateway.url, api_key=KEY, api_version="2025-04-01-preview", max_retries=0)


def plain_client(gateway):
    return openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=KEY, max_retries=0)


@pytest.mark.parametrize("client_for", [azure_client, plain_client])
def test_azure_gets_the_configured_api_version_and_its_key_in_api_key(direct, provider, visits, client_for):
    filter_results = sse({"id": "", "object": "", "choices": [], "prompt_filter_results": [{"prompt_index": 0}]}, False)
    provider.scripts["example", "my-resource"].append(Reply(stream=[filter_results, *events(CHAT)]))
    with client_for(direct) as client:
        first, *chunks = client.chat.completions.create(model="gpt", messages=HELLO, stream=True)
    assert first.prompt_filter_results == [{"prompt_index": 0}]
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "Fine."
    (visit,) = visits
    assert visit.path == "/openai/deployments/my-gpt-deployment/chat/completions?api-version=2024-10-21"
    assert (visit.headers["api-key"], visit.headers.get("authorization")) == (KEY_PREFIX + "azure", None)


def test_the_azure_client_makes_and_retrieves_responses(direct, visits):
    with azure_client(direct) as client:
        made = client.responses.create(model="gpt", input="Hello.").id
        client.responses.retrieve(made)
    # The client's api-version is left out, because Azure's v1 API refuses a date.
    assert [visit.path for visit in visits] == ["/openai/v1/responses", f"/openai/v1/responses/{made}"]
    assert visits[0].json()["model"] == "my-gpt-deployment"


def test_vllm_gets_no_credential_and_keeps_its_conversation(direct, provider, visits):
    uncounted = usage(CHAT) | {"prompt_tokens_details": None}  # Without --enable-prompt-tokens-details.
    provider.scripts["example", "gpu-2"].append(Reply(body=whole(CHAT, uncounted)))
    with plain_client(direct) as client:
        create = client.chat.completions.with_raw_response.create
        first = create(model="qwen", messages=HELLO, extra_headers={"X-UPSTREAM-ID": "gpu-2"})
        create(model="qwen", messages=[*HELLO, first.parse().choices[0].message, *HELLO])
    sent = [(visit.upstream, visit.path, visit.json()["model"]) for visit in visits]
    assert sent == [("gpu-2", "/v1/chat/completions", "Qwen/Qwen3-32B")] * 2
    assert not {"authorization", "api-key", "x-api-key"} & visits[0].headers.keys()
    assert direct.row_of(first)["cache_read_tokens"] is None


def test_the_dial_file_pins_messages_through_its_adapter(dial, provider, visits):
    marked = {"role": "user", "content": [block("And then?", **MARKER)]}
    with anthropic.Anthropic(base_url=f"{dial.url}/anthropic", api_key=KEY, max_retries=0) as client:
        create = client.messages.with_raw_response.create
        create(model="sonnet", max_tokens=32, messages=[marked], extra_headers={"X-UPSTREAM-ID": "west"})
        history = [{"role": "user", "content": "And then?"}, {"role": "assistant", "content": "Fine."}, marked]
        second = create(model="sonnet", max_tokens=32, messages=history)
    assert (second.headers["X-Warmgate-Upstream"], second.headers["X-Warmgate-Route"]) == ("west", "pinned")
    assert (visits[1].path, visits[1].json()["model"]) == ("/anthropic/v1/messages", "claude-sonnet-4-5")
    wanted = {
        "x-upstream-endpoint": f"{provider.url}/example/api/v1/messages",
        "x-upstream-key": KEY_PREFIX + "west",
        "x-upstream-extra-data": '{"region": "eu"}',
        "x-dial-cache-policy": "cache-priority",
        "x-dial-cache-breakpoint-path": "prefix.body.messages[0].content[0]",
    }
    assert {name: visits[1].headers.get(name) for name in wanted} == wanted


@pytest.mark.parametrize(("model", "at_adapter"), [("sonnet", "claude-sonnet-4-5"), ("gpt", "gpt")])
def test_the_dial_file_serves_chat_to_the_azure_client(dial, visits, model, at_adapter):
    with azure_client(dial) as client:
        completion = client.chat.completions.create(model=model, messages=HELLO)
    assert completion.choices[0].message.content == "Fine."
    assert visits[0].path == f"/openai/deployments/{at_adapter}/chat/completions?api-version=2025-04-01-preview"
    assert visits[0].headers["api-key"] != KEY


def test_a_limit_of_the_dial_file_raises_the_sdks_rate_limit_errors(serve, provider):
    with serve("dial.json") as gateway, plain_client(gateway) as client:
        provider.scripts["example", "east"].append(Reply(body=whole(CHAT, usage(CHAT, total=400_000))))
        client.chat.completions.create(model="sonnet", messages=HELLO, extra_headers={"X-UPSTREAM-ID": "east"})
        with pytest.raises(openai.RateLimitError, match="400000 tokens"):
            client.chat.completions.create(model="sonnet", messages=HELLO)
        claude = anthropic.Anthropic(base_url=gateway.url, api_key=KEY, max_retries=0)
        with claude, pytest.raises(anthropic.RateLimitError, match="400000 tokens"):
            claude.messages.create(model="sonnet", max_tokens=32, messages=HELLO)
