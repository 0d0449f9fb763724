import contextlib
import gc
import hashlib
import shutil

import pytest
from django.conf import settings
from django.db import connections
from hypothesis import settings as hypothesis_settings

from tests.harness.gateway import ACCESS, KEY, Deployment, Gateway, deployment_config
from tests.harness.processes import PostgresServer, RedisServer, postgres_programs
from tests.harness.provider import Provider
from tests.second_pass import depends_on_django

ON_POSTGRES = "postgresql" in settings.DATABASES["default"]["ENGINE"]
# These folders have the longest files, which must not be the last to start while other processes have nothing to do.
SLOW_FOLDERS = ("tests/server/", "tests/admin/", "tests/refresh/", "tests/company/")

gc.set_threshold(50_000)  # With the SDKs loaded, collecting as often as usual takes a good part of a test's time.
hypothesis_settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=150)
hypothesis_settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")
    parser.addoption(
        "--only-django", action="store_true", help="leave out tests that do not depend on Django or the database"
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "deployment(**fields): configures the `deployment` fixture")
    config.addinivalue_line("markers", "role(limits, **fields): gives `deployment` a project, key and role of its own")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("only_django"):
        config.hook.pytest_deselected(items=[item for item in items if not depends_on_django(item)])
        items[:] = filter(depends_on_django, items)
    if hasattr(config, "workerinput"):
        items.sort(key=lambda item: not item.nodeid.startswith(SLOW_FOLDERS))


def pytest_collection_finish():
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("no_skips"):
        report.outcome, report.longrepr = "failed", f"--no-skips: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def needs_redis():
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not on PATH")


@pytest.fixture(scope="session")
def needs_postgres():
    if not postgres_programs():
        pytest.skip("PostgreSQL's initdb is not installed")


@pytest.fixture(scope="session")
def postgres(needs_postgres, tmp_path_factory):
    with PostgresServer(tmp_path_factory.mktemp("postgres")) as server:
        yield server


@pytest.fixture(scope="session")
def new_database(request, tmp_path_factory):
    """Gives the settings for a gateway's own empty database, of the kind that this run is for."""
    if not ON_POSTGRES:
        return dict
    server = request.getfixturevalue("postgres")
    migrated = {"DATABASE_URL": server.new_database(), "WARMGATE_SECRET_KEY": settings.SECRET_KEY}
    Gateway(tmp_path_factory.mktemp("template"), **migrated).run("migrate")
    template = migrated["DATABASE_URL"].rpartition("/")[2]
    return lambda: migrated | {"DATABASE_URL": server.new_database(template)}


@pytest.fixture(scope="session")
def django_db_modify_db_settings(request, django_db_modify_db_settings_parallel_suffix):
    if ON_POSTGRES:
        port = request.getfixturevalue("postgres").port
        connections["default"].settings_dict.update(HOST="127.0.0.1", PORT=port, USER="warmgate")


@pytest.fixture(scope="session")
def provider():
    with Provider() as server:
        yield server


@pytest.fixture
def redis_server(needs_redis, tmp_path):
    with RedisServer(tmp_path) as server:
        yield server


@pytest.fixture(scope="session")
def gateway(request, tmp_path_factory, provider, new_database):
    """One gateway for all tests that do not disturb it. It runs its own Redis: the real one, where there is one."""
    config = {"models": {}, "keys": dict(ACCESS["keys"]), "roles": dict(ACCESS["roles"])}
    for item in request.session.items:
        if "deployment" in item.fixturenames:
            name = _name_for(item)
            config["models"][name] = _config_for(item, provider)
            if role := item.get_closest_marker("role"):
                config["roles"][name] = role.kwargs | {"limits": {name: role.kwargs.get("limits", {})}}
                config["keys"][_key_for(item)] = {"project": name, "roles": [name]}
    with Gateway(tmp_path_factory.mktemp("gateway"), config, **new_database()) as server:
        yield server
    assert "Traceback" not in server.log
    assert " ERROR " not in server.log


@pytest.fixture
def deployment(request, gateway, provider):
    """This test's own deployment on the shared gateway."""
    return Deployment(_name_for(request.node), gateway, provider, _key_for(request.node))


@pytest.fixture
def own_gateway(request, tmp_path, provider, new_database):
    """Starts a gateway that the test may disturb, and returns its one deployment. Several share a database."""
    name, database = _name_for(request.node), new_database()

    def start(*options, config=None, **gateway_settings):
        config = {"models": {name: _config_for(request.node, provider)}} | (config or {})
        server = running.enter_context(Gateway(tmp_path, config, *options, **(database | gateway_settings)))
        return Deployment(name, server, provider)

    with contextlib.ExitStack() as running:
        yield start


def _name_for(item):
    return "model-" + hashlib.sha256(item.nodeid.encode()).hexdigest()[:12]


def _key_for(item):
    return f"client-key-of-{_name_for(item)}" if item.get_closest_marker("role") else KEY


def _config_for(item, provider):
    marker = item.get_closest_marker("deployment")
    return deployment_config(provider, _name_for(item), **(marker.kwargs if marker else {}))
