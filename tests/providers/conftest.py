"""One gateway for the tests of clouds, with a key folder and a token service on loopback."""

import hashlib
import json
import ssl

import pytest
import trustme

from tests.harness.gateway import Deployment, Gateway, deployment_config
from tests.harness.provider import Provider
from tests.providers.clouds import verified_scope


class Cloud(Deployment):
    def __init__(self, name, gateway, provider, token_service):
        super().__init__(name, gateway, provider)
        self.root = f"{provider.url}/{name}"
        self.key_file = gateway.folder / "keys" / name
        self.token_service = token_service

    @property
    def fetches(self):
        return [visit for visit in self.token_service.visits["tokens"] if visit.upstream == self.name]

    def issue(self, *replies):
        self.token_service.scripts["tokens", self.name].extend(replies)

    def scope_of(self, visit):
        path = f"/{self.name}/{visit.upstream}{visit.path}"
        return verified_scope(visit.method, path, visit.headers, visit.body)


@pytest.fixture(scope="session")
def token_service(tmp_path_factory):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with Provider(tls) as server:
        server.ca_file = tmp_path_factory.mktemp("authority") / "ca.pem"
        authority.cert_pem.write_to_path(server.ca_file)
        yield server


@pytest.fixture(scope="session")
def cloud_gateway(request, tmp_path_factory, provider, token_service, new_database):
    models = {}
    for item in (item for item in request.session.items if "cloud" in item.fixturenames):
        name, marker = _name_for(item), item.get_closest_marker("deployment")
        text = json.dumps(deployment_config(provider, name, **(marker.kwargs if marker else {})))
        text = text.replace("$ROOT", f"{provider.url}/{name}").replace("$TOKENS", f"{token_service.url}/tokens")
        models[name] = json.loads(text.replace("$NAME", name))
    folder = tmp_path_factory.mktemp("clouds")
    (folder / "keys").mkdir()
    settings = {
        "WARMGATE_KEY_DIR": folder / "keys",
        "WARMGATE_UPSTREAM_CA_FILE": token_service.ca_file,
        "WARMGATE_CORS_ORIGINS": "https://App.example/, http://localhost:5173",
        "AZURE_AUTHORITY_HOST": f"{token_service.url}/tokens",
    }
    with Gateway(folder, {"models": models}, **settings, **new_database()) as server:
        yield server
    assert "Traceback" not in server.log
    assert " ERROR " not in server.log


@pytest.fixture
def cloud(request, cloud_gateway, provider, token_service, monkeypatch):
    """This test's own deployment, which the mark `deployment` configures."""
    monkeypatch.setenv(
        "SSL_CERT_FILE", str(token_service.ca_file)
    )  # Each SDK client would load the system's, for 35 ms.
    return Cloud(_name_for(request.node), cloud_gateway, provider, token_service)


def _name_for(item):
    return "cloud-" + hashlib.sha256(item.nodeid.encode()).hexdigest()[:12]
