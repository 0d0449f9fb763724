"""One gateway for all of the operators' pages. It starts empty."""

import pytest

from tests.admin.conftest import hire_cast
from tests.harness.gateway import PRICES, Gateway, bearer
from tests.harness.provider import KEY_PREFIX


@pytest.fixture(scope="package")
def fresh_gateway(tmp_path_factory, new_database, provider):
    """The provider must start before the browser, whose event loop would be in its way."""
    with Gateway(tmp_path_factory.mktemp("empty"), **new_database()) as server:
        hire_cast(server)
        yield server
    assert "Traceback" not in server.log
    assert KEY_PREFIX not in server.log
    assert "wg-" not in server.log


@pytest.fixture
def page(log_in, fresh_gateway):
    return log_in(fresh_gateway, "operator", at_home=False)


@pytest.fixture(scope="package")
def manage(fresh_gateway):
    """Reads and sets up through the management API."""
    token = bearer(fresh_gateway.run("create_token", "admin", "--label", "Tests").strip())

    def call(method, path, body=None):
        return fresh_gateway.http.request(method, f"/manage/{path}", json=body, headers=token).raise_for_status().json()

    return call


@pytest.fixture
def given_deployment(manage, provider):
    """Adds one as `fill_deployment` would, for a test that is not about that form."""

    def add(name, upstreams):
        own = [provider.upstream(name, each[0], id=each) for each in upstreams]
        manage("POST", "deployments/", {"name": name, "upstreams": own, "pricing": PRICES})

    return add
