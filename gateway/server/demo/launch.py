"""The demo's deployments, and its part in `serve`. The prices are made up, in the proportions that providers use."""

import contextlib
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

IMPORT_ROOT = Path(__file__).parents[3]
PRICE_RATIOS = {"prompt": 1, "completion": 5, "cacheRead": 0.1, "cacheWrite": 1.25, "cacheWriteLong": 2}
# They belong to the real installation.
IGNORED_SETTINGS = (
    *("DATABASE_URL", "REDIS_URL", "WARMGATE_SECRET_KEY", "WARMGATE_OLD_SECRET_KEYS"),
    *("WARMGATE_UPSTREAM_PROXY", "WARMGATE_ALERT_WEBHOOK"),
)


class Model(NamedTuple):
    name: str
    cache_seconds: int
    input_price: float
    upstreams: dict[str, dict[str, int]]
    settings: dict[str, str] = {}

    def configuration(self, url: str) -> dict[str, Any]:
        return self.settings | {
            "cacheRules": {"seconds": self.cache_seconds, "longSeconds": 12 * self.cache_seconds},
            "pricing": {name: f"{self.input_price * times:.8f}" for name, times in PRICE_RATIOS.items()},
            "upstreams": [{"id": name, "baseUrl": f"{url}/{name}", **more} for name, more in self.upstreams.items()],
        }


_THREE = {"simulated-east": {"weight": 2}, "simulated-west": {"weight": 1}, "simulated-spare": {"tier": 1}}
LARGE = Model("simulated-large", 1800, 5e-6, _THREE)
# Their caches are brief, so that prompts expire, or are refreshed, while one watches.
SMALL = Model("simulated-small", 3, 2e-6, {"simulated-north": {}, "simulated-south": {}})
KEPT_WARM = SMALL._replace(name="simulated-kept-warm", upstreams={"simulated-only": {}}, settings={"keepWarm": "auto"})
MODELS = (LARGE, SMALL, KEPT_WARM)


class Demo(NamedTuple):
    provider_url: str
    simulator_input: IO[str]

    def begin(self, gateway_url: str) -> None:
        """Call it after the migrations. The simulator waits for the gateway to serve."""
        from django.conf import settings

        from models_config.file import import_document

        keys = {f"wg-{secrets.token_hex(16)}": {"project": project} for project in ("demo", "simulated-clients")}
        import_document({"models": {each.name: each.configuration(self.provider_url) for each in MODELS}, "keys": keys})
        if settings.ADMIN_ENABLED and os.environ.get("WARMGATE_ADMIN_PASSWORD"):
            print("Admin login: admin, with the password in WARMGATE_ADMIN_PASSWORD", flush=True)
        print(gateway_url, *keys, file=self.simulator_input, flush=True)


@contextlib.contextmanager
def isolated_demo() -> Iterator[Demo]:
    """Enter it before Django reads the settings: it points them at an empty data folder."""
    folder = tempfile.mkdtemp(prefix="warmgate-demo-")
    for name in IGNORED_SETTINGS:
        os.environ.pop(name, None)
    os.environ.update(WARMGATE_DATA_DIR=folder, WARMGATE_IS_DEMO="true")
    os.environ.setdefault("WARMGATE_REQUEST_LOG", "false")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, descriptor = listener.getsockname()[1], listener.fileno()
        command = [sys.executable, "-m", "gateway.server.demo.simulator", folder, str(descriptor)]
        # It gets a session of its own, so that Ctrl-C leaves it to the requests that are still draining.
        simulator = subprocess.Popen(
            command, stdin=subprocess.PIPE, text=True, cwd=IMPORT_ROOT, pass_fds=[descriptor], start_new_session=True
        )
    with simulator:
        assert simulator.stdin
        yield Demo(f"http://127.0.0.1:{port}", simulator.stdin)
