"""A gateway's peak memory under large and hostile bodies, while small streams go on. It needs Linux.

python -m bench.memory
"""

import gzip
import json
import re
import tempfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.harness.gateway import Deployment, Gateway, deployment_config
from tests.harness.provider import Provider, Reply
from tests.harness.samples import CHAT

MB = 1_000_000
GZIP = {"Content-Encoding": "gzip"}


def text_body(size, last=""):
    message = {"role": "user", "content": "x" * size + last}
    return json.dumps({"model": "large", "stream": True, "messages": [message]}, ensure_ascii=False).encode()


def packed_values(value, count):
    return gzip.compress(b'{"model":"large","messages":[],"x":[%s0]}' % (value * count))


def cases():
    """Yields each case's name, and its requests as (body, headers)."""
    large, tiny_values = (text_body(50 * MB), {}), (packed_values(b"{},", 22 * MB), GZIP)
    yield "20 bodies of 50 MB", [large] * 20
    yield "The same, and 4 gzip bodies of 22 million values", [tiny_values] * 2 + [large] * 20 + [tiny_values] * 2
    yield "20 bodies of 50 MB with an emoji", [(text_body(50 * MB, "\N{GRINNING FACE}"), {})] * 20
    yield "20 gzip bodies just under the limit on values", [(packed_values(b'{"ab":{"ab":{}}},', 333_000), GZIP)] * 20
    yield "3 bodies of 128 MiB", [(text_body((128 << 20) - 100), {})] * 3


def descendants(pid):
    children = (
        int(child) for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()
    )
    return [pid, *(each for child in children for each in descendants(child))]


def peak_megabytes(pid):
    """Adds up each process's own peak, which is more than they ever took together."""
    statuses = (Path(f"/proc/{each}/status").read_text() for each in descendants(pid))
    return sorted((int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 // MB for status in statuses), reverse=True)


def run(name, requests):
    with tempfile.TemporaryDirectory() as folder, Provider() as provider:
        models = {each: deployment_config(provider, each, {"A": {}}) for each in ("large", "small")}
        with Gateway(Path(folder), {"models": models}) as gateway, ThreadPoolExecutor(len(requests) + 1) as clients:
            large, small = (Deployment(each, gateway, provider) for each in models)
            large.script("A", *[Reply(after=1)] * len(requests))
            done, streams = threading.Event(), Counter()

            def stream():
                while not done.wait(0.05):
                    streams[small.turn(CHAT, stream=True).status_code] += 1

            streaming = clients.submit(stream)
            try:
                statuses = Counter(clients.map(lambda request: large.send(CHAT, *request).status_code, requests))
            finally:
                done.set()
            streaming.result()
            peaks = peak_megabytes(gateway.child.pid)
    print(f"{name}: statuses {dict(statuses)}, small streams {dict(streams)}, peak {sum(peaks)} MB {peaks}", flush=True)


if __name__ == "__main__":
    for case in cases():
        run(*case)
