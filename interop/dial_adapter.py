"""Pins conversations through a real DIAL adapter, aidial-adapter-anthropic, in front of a scripted provider."""

import contextlib
import itertools
import os
import re

import httpx
import yaml

from interop import sandbox
from interop.verdicts import Verdicts
from tests.harness.gateway import Deployment, Gateway
from tests.harness.processes import Process, unused_port
from tests.harness.provider import KEY_PREFIX, Provider, Reply
from tests.harness.samples import CHAT, MARKER, MESSAGES, block, conversation, prose

PACKAGES = ("aidial-adapter-anthropic==0.20.0", "aidial-sdk==0.46.0", "uvicorn")
MODEL = "claude-sonnet-4-5"
ROUTES = (MESSAGES.prefixed_route, CHAT.prefixed_route, "/openai/deployments/sonnet/chat/completions")


class Adapter(Process):
    def __init__(self, folder):
        port = unused_port()
        self.url = f"http://127.0.0.1:{port}"
        command = [folder.parent / "dial/bin/uvicorn", "dial_adapter:app", "--app-dir", sandbox.APPS, "--port", port]
        super().__init__(command, folder / "adapter.log", env=os.environ | {"PYDANTIC_V2": "1"})

    def is_ready(self):
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/health").is_success


def config(adapter, provider):
    """B is a spare, so only a pin leads there."""
    upstreams = [
        {"id": name, "tier": tier, "endpoint": f"{provider.url}/sonnet/{name}/v1/messages", "key": KEY_PREFIX + name}
        for tier, name in enumerate("AB")
    ]
    model = {"baseUrl": adapter.url, "overrideName": MODEL, "interfaces": {CHAT: {}, MESSAGES: {}}}
    model |= {"features": {"cacheSupported": True}, "upstreams": upstreams}
    return {"models": {"sonnet": model, "chat-only": recipe(adapter, provider)}}


def recipe(adapter, provider):
    """The model of docs/providers.md for a chat-only application, with only its hosts and keys changed."""
    text = re.findall(r"```yaml\n(.*?)```", (sandbox.ROOT / "docs/providers.md").read_text(), re.S)[-1]
    model = yaml.safe_load(text)["models"]["sonnet"] | {"baseUrl": adapter.url}
    for upstream in model["upstreams"]:
        name = upstream["id"]
        upstream |= {"endpoint": f"{provider.url}/chat-only/{name}/v1/messages", "key": KEY_PREFIX + name}
    return model


def check_recipe(verdicts, deployment):
    deployment.follow_rules()
    for stream in (False, True):
        title = f"A chat-only application that marks nothing, {'streamed' if stream else 'whole'}"
        answers = [deployment.turn(CHAT, n, system=prose(3000, title), stream=stream) for n in (1, 2, 3, 4)]
        home = answers[0].headers["x-warmgate-upstream"]
        verdicts.expect(f"{title}: is pinned", ways(answers), [(200, home, "new"), *[(200, home, "pinned")] * 3])
        rows = [deployment.gateway.row_of(answer) for answer in answers]
        is_cached = [(row["cache_read_tokens"] or 0) > 0.9 * row["input_tokens"] for row in rows]
        verdicts.expect(f"{title}: later turns are read from the cache", is_cached, [False, True, True, True])


def turn(deployment, route, number, subject, *, marked=True, force=None, **fields):
    """The marker is on the newest message only, as real clients move it."""
    interface = MESSAGES if route == MESSAGES.prefixed_route else CHAT
    body = conversation(interface, number, system=subject, model="sonnet", **fields)
    newest = body["messages"][-1]
    if marked and interface is MESSAGES:
        newest["content"] = [block(newest["content"], **MARKER)]
    elif marked:
        newest["custom_fields"] = {"cache_breakpoint": {}}
    return deployment.gateway.http.post(route, json=body, headers={"X-UPSTREAM-ID": force} if force else {})


def ways(answers):
    return [(each.status_code, *map(each.headers.get, ("x-warmgate-upstream", "x-warmgate-route"))) for each in answers]


def check(verdicts, deployment):
    for route, stream in itertools.product(ROUTES, (False, True)):
        title = f"{route}, {'streamed' if stream else 'whole'}"
        answers = [turn(deployment, route, n, title, force="B" if n == 1 else None, stream=stream) for n in (1, 2, 3)]
        answers.append(turn(deployment, route, 2, f"Another prompt, {title}", stream=stream))
        wanted = [(200, "B", "forced"), (200, "B", "pinned"), (200, "B", "pinned"), (200, "A", "new")]
        verdicts.expect(f"{title}: later turns follow the first, a stranger does not", ways(answers), wanted)
        verdicts.expect(f"{title}: the adapter calls those upstreams", deployment.trail[-4:], "BBBA")
        row = deployment.gateway.row_of(answers[2])
        verdicts.expect(f"{title}: usage is read", (row["input_tokens"], row["outcome"]), (100, "answered"))

    route = MESSAGES.prefixed_route
    turn(deployment, route, 1, "unmarked", marked=False, force="B")
    unmarked = turn(deployment, route, 2, "unmarked")
    verdicts.expect("A turn that the adapter did not confirm pins nothing", ways([unmarked]), [(200, "A", "new")])
    counted = deployment.send(MESSAGES, conversation(MESSAGES), tail="/count_tokens")
    found = (deployment.visits[-1].path, counted.json())
    verdicts.expect("count_tokens reaches its route", found, ("/v1/messages/count_tokens", {"input_tokens": 11}))
    turn(deployment, route, 1, "limited", force="B")
    deployment.script("B", Reply(429, {"Retry-After": "1"}))
    moved = [turn(deployment, route, number, "limited") for number in (2, 3)]
    verdicts.expect("A provider's 429 moves the pin", ways(moved), [(200, "A", "failover"), (200, "A", "pinned")])
    paths = {visit.path.partition("?")[0] for visit in deployment.visits if "_tokens" not in visit.path}
    verdicts.expect("Every turn reaches the provider's route", paths, {"/v1/messages"})
    keys = {visit.headers.get("x-api-key") == KEY_PREFIX + visit.upstream for visit in deployment.visits}
    verdicts.expect("Each upstream gets its own key", keys, {True})


def main():
    options = sandbox.parser_for(__doc__).parse_args()
    folder = sandbox.isolated_folder(options.folder, lambda place: sandbox.pip_install(place / "dial", *PACKAGES))
    verdicts = Verdicts()
    with Provider() as provider, Adapter(folder) as adapter, Gateway(folder, config(adapter, provider)) as gateway:
        check(verdicts, Deployment("sonnet", gateway, provider))
        check_recipe(verdicts, Deployment("chat-only", gateway, provider))
    verdicts.exit()


if __name__ == "__main__":
    main()
