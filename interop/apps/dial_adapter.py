"""A DIAL adapter for Claude, made of DIAL's own libraries. It runs in their environment, under uvicorn."""

from functools import cache

from aidial_adapter_anthropic.adapter.claude import create_adapter
from aidial_adapter_anthropic.dial.consumer import ChoiceConsumer
from aidial_adapter_anthropic.dial.request import AdapterRequest
from aidial_adapter_anthropic.passthrough import mount_anthropic_api
from aidial_sdk import DIALApp
from aidial_sdk.chat_completion import ChatCompletion
from anthropic import AsyncAnthropic

MODEL = "claude-sonnet-4-5"


@cache  # A client that is garbage-collected closes its streams.
def client_for(endpoint, key):
    return AsyncAnthropic(base_url=endpoint.removesuffix("/v1/messages"), api_key=key, max_retries=0)


async def upstream_of(request):
    return client_for(request.headers["x-upstream-endpoint"], request.headers["x-upstream-key"])


class Claude(ChatCompletion):
    async def chat_completion(self, request, response):
        adapter = await create_adapter(
            deployment=request.deployment_id,
            storage=None,
            client=await upstream_of(request),
            default_max_tokens=64,
            supports_thinking=False,
            supports_documents=False,
        )
        async with ChoiceConsumer(response) as consumer:
            await adapter.chat(consumer, AdapterRequest.create(request))


app = DIALApp(add_healthcheck=True)
app.add_chat_completion(MODEL, Claude())
mount_anthropic_api(app, upstream_of)
