"""`warmgate serve` as a child process, and one deployment on it as a test sees it."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import httpx

from tests.harness import samples
from tests.harness.accounts import Account
from tests.harness.processes import Process, unused_port, wait_for
from tests.harness.template import data_template

WARMGATE = [sys.executable, "-P", str(Path(__file__).with_name("launcher.py"))]
ADMIN_PASSWORD = "correct-horse-for-tests"
KEY = "client-key-of-the-search-project"
OTHER_KEY = "client-key-of-the-billing-project"
ACCESS = {
    "keys": {KEY: {"project": "search", "roles": ["engineer"]}, OTHER_KEY: {"project": "billing", "roles": ["guest"]}},
    "roles": {"engineer": {}, "guest": {}},
}
PRICES = {"prompt": "0.000002", "completion": "0.00001", "cacheRead": "0.0000002", "cacheWrite": "0.0000025"}

# A gateway with one of these settings makes its own database, so it does not start from the template.
FIRST_START_SETTINGS = {
    "DATABASE_URL",
    "WARMGATE_DATA_DIR",
    "WARMGATE_SECRET_KEY",
    "WARMGATE_ADMIN",
    "WARMGATE_ADMIN_PASSWORD",
}


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def environment(folder, **settings):
    """Nothing of the developer's own settings. A setting given as None stays unset."""
    inherited = {name: os.environ[name] for name in ("PATH", "HOME", "TMPDIR", "LANG") if name in os.environ}
    own = {"WARMGATE_DATA_DIR": folder / "data", "WARMGATE_ADMIN_PASSWORD": ADMIN_PASSWORD}
    # No test needs the public authorities, and reading their certificates takes a tenth of a start.
    own |= {"SSL_CERT_FILE": "", "SSL_CERT_DIR": folder} | settings
    return inherited | {name: str(value) for name, value in own.items() if value is not None}


class Gateway(Process):
    """Gateways in one folder share the data folder, and so the default database."""

    def __init__(self, folder, config=None, *options, **settings):
        self.folder, self.port = folder, unused_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = environment(folder, **settings)
        if FIRST_START_SETTINGS.isdisjoint(settings) and not (folder / "data").exists():
            shutil.copytree(data_template(tuple(WARMGATE), ADMIN_PASSWORD), folder / "data")
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self.http = httpx.Client(
            base_url=self.url, headers=bearer(KEY), timeout=60, limits=limits, trust_env=False, verify=False
        )
        command = [*WARMGATE, "serve", "--port", self.port, *options]
        if config is not None:
            command += ["--config", self._write(ACCESS | config, "config")]
        super().__init__(command, folder / f"gateway-{self.port}.log", env=self.env)

    def is_ready(self):
        with contextlib.suppress(httpx.TransportError):
            return self.http.get("/health").status_code == 200

    def run(self, *words):
        done = subprocess.run([*WARMGATE, *map(str, words)], env=self.env, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def import_config(self, config, *options):
        """Workers see it a moment later."""
        return self.run("import_config", self._write(config, "edit"), *options)

    def ledger(self, *options):
        return json.loads(self.run("usage", *options))

    def logged_rows(self):
        """The log has each row as the ledger will, and is much quicker to read."""
        return [json.loads(line) for line in self.log.split("\n")[:-1] if line.startswith('{"request_id"')]

    def row_of(self, response):
        wanted = response.headers["X-Warmgate-Request-Id"]
        return wait_for(lambda: next((row for row in self.logged_rows() if row["request_id"] == wanted), None))

    def _write(self, config, name):
        path = self.folder / f"{name}-{self.port}.json"
        path.write_text(json.dumps(config))
        return path


def deployment_config(provider, name, upstreams=None, adapter=False, host="127.0.0.1", **fields):
    """`upstreams` maps ids to their fields. By default B is a spare, so that only a pin or a failure leads there."""
    upstreams = {"A": {}, "B": {"tier": 1}} if upstreams is None else upstreams
    config = {"upstreams": [provider.upstream(name, each, **more) for each, more in upstreams.items()]}
    for upstream in config["upstreams"]:
        if upstream["baseUrl"]:
            upstream["baseUrl"] = upstream["baseUrl"].replace("127.0.0.1", host, 1)
    if adapter:
        config |= {"baseUrl": f"{provider.url}/{name}/adapter", "features": {"autoCachingSupported": True}}
    return config | {"pricing": PRICES} | fields


class Deployment:
    def __init__(self, name, gateway, provider, key=KEY):
        self.name, self.gateway, self.provider, self.key = name, gateway, provider, key

    @property
    def visits(self):
        return self.provider.visits[self.name]

    @property
    def trail(self):
        """The upstreams that were called, in order, such as "BBA"."""
        return "".join(visit.upstream for visit in self.visits)

    def script(self, upstream, *replies):
        self.provider.scripts[self.name, upstream].extend(replies)

    def follow_rules(self, **options):
        """Makes each upstream an `Account` with these options, and returns them by id. A script still comes first."""
        accounts = self.provider.accounts[self.name] = defaultdict(lambda: Account(**options))
        return accounts

    def request(self, interface, body, headers=None, force=None, tail=""):
        """A dict gets this deployment as its model; bytes go as they are."""
        content = body if isinstance(body, bytes) else json.dumps({"model": self.name, **body}).encode()
        headers = {"Content-Type": "application/json", **(headers or {}), **({"X-UPSTREAM-ID": force} if force else {})}
        if self.key != KEY:
            headers = bearer(self.key) | headers
        return self.gateway.http.build_request(
            "POST", interface.prefixed_route + tail, content=content, headers=headers
        )

    def send(self, interface, body, headers=None, force=None, tail=""):
        return self.gateway.http.send(self.request(interface, body, headers, force, tail))

    def turn(self, interface, number=1, headers=None, force=None, **fields):
        return self.send(interface, samples.conversation(interface, number, **fields), headers, force)

    def open_stream(self, interface, number=1, headers=None, force=None, **fields):
        request = self.request(
            interface, samples.conversation(interface, number, stream=True, **fields), headers, force
        )
        return contextlib.closing(self.gateway.http.send(request, stream=True))
