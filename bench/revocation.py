"""How soon a revoked key stops working, in a large configuration that is edited all the time.

python -m bench.revocation [--keys 10000] [--models 100]
"""

import argparse
import os
import statistics
import tempfile
import threading
import time
from pathlib import Path

import django

from tests.harness.gateway import Gateway, bearer

ROUNDS = 20
EDIT_SECONDS = 0.2
MAX_WAIT_SECONDS = 30


def key(number: int) -> str:
    return f"a-client-key-for-the-benchmark-{number}"


def document(keys: int, models: int) -> dict[str, object]:
    upstreams = [{"baseUrl": "http://127.0.0.1:9", "key": f"provider-key-{number}"} for number in range(3)]
    return {
        "models": {f"model-{number}": {"upstreams": upstreams} for number in range(models)},
        "roles": {f"role-{number}": {"costLimit": {"day": 100}} for number in range(10)},
        "keys": {key(number): {"project": f"p{number}", "role": f"role-{number % 10}"} for number in range(keys)},
    }


def delays(gateway: Gateway) -> list[float]:
    os.environ.update(gateway.env, DJANGO_SETTINGS_MODULE="gateway.settings")
    django.setup()
    from models_config.models import ClientKey, Installation
    from models_config.writing.service import writing

    def edit_steadily() -> None:
        while not done.wait(EDIT_SECONDS):
            with writing() as writer:
                writer.put_key({"project": "edited", "label": time.time()}, ClientKey.objects.latest("pk"))

    done, found = threading.Event(), []
    threading.Thread(target=edit_steadily, daemon=True).start()
    for number in range(ROUNDS):
        time.sleep(number % 7 / 10)  # This spreads the revocations over the worker's polling cycle.
        assert is_admitted(gateway, number)
        with writing() as writer:
            writer.revoke(ClientKey.objects.get(digest=Installation.digest_of(key(number))))
        start = time.monotonic()
        while is_admitted(gateway, number) and time.monotonic() - start < MAX_WAIT_SECONDS:
            time.sleep(0.02)
        found.append(time.monotonic() - start)
    done.set()
    return found


def is_admitted(gateway: Gateway, number: int) -> bool:
    return bool(gateway.http.get("/openai/v1/models", headers=bearer(key(number))).status_code == 200)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=10_000)
    parser.add_argument("--models", type=int, default=100)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        gateway, start = Gateway(Path(folder)), time.monotonic()
        gateway.import_config(document(options.keys, options.models))
        print(f"The import took {time.monotonic() - start:.1f} s.")
        with gateway:
            found = delays(gateway)
    print(f"A revoked key stopped after a median of {statistics.median(found):.2f} s, and at most {max(found):.2f} s.")


if __name__ == "__main__":
    main()
