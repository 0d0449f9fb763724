"""Embeds texts with LangChain's clients through Warmgate, in front of a scripted provider."""

import array
import base64
import json
import subprocess

from interop import sandbox
from interop.verdicts import Verdicts
from tests.harness.gateway import KEY, Gateway, deployment_config
from tests.harness.processes import wait_for
from tests.harness.provider import Provider, Reply
from tests.harness.samples import EMBEDDINGS, whole

PACKAGES = ("langchain-openai==1.8.11",)


class Embedder(Provider):
    """A is down. B's vector for an input holds that input's length."""

    def choose_reply(self, deployment, visit):
        if visit.upstream == "A":
            return Reply(503)
        body, data = visit.json(), []
        for index, each in enumerate(body["input"]):
            packed = base64.b64encode(array.array("f", [len(each), 0.5]).tobytes()).decode()
            vector = packed if body.get("encoding_format") == "base64" else [len(each), 0.5]
            data.append({"object": "embedding", "index": index, "embedding": vector})
        return Reply(body=whole(EMBEDDINGS, data=data))


def main():
    options = sandbox.parser_for(__doc__).parse_args()
    folder = sandbox.isolated_folder(options.folder, lambda place: sandbox.pip_install(place / "langchain", *PACKAGES))
    verdicts = Verdicts()
    with Embedder() as provider:
        config = {"models": {"embedder": deployment_config(provider, "embedder", type="embedding")}}
        with Gateway(folder, config) as gateway:
            python = folder.parent / "langchain/bin/python"
            printed = subprocess.check_output([python, sandbox.APPS / "embedder.py", gateway.url, KEY, "embedder"])
            for client, vectors in json.loads(printed).items():
                verdicts.expect(f"{client}: the vectors arrive", vectors, [[4, 0.5], [8, 0.5]])
            wait_for(lambda: len(gateway.logged_rows()) >= 4)
            charged = [(row["upstream"], row["input_tokens"]) for row in gateway.logged_rows()]
            verdicts.expect("Each call fails over, and is charged once", charged, [("B", 100)] * 4)
    verdicts.exit()


if __name__ == "__main__":
    main()
