"""One gateway for all of support's pages. Each test starts with an empty Redis."""

import pytest

from tests.admin.support_desk import open_desk


@pytest.fixture(scope="package")
def running_desk(needs_redis, tmp_path_factory, provider, new_database):
    with open_desk(tmp_path_factory.mktemp("desk"), provider, new_database()) as desk:
        yield desk


@pytest.fixture
def desk(running_desk):
    running_desk.redis.flushdb()
    return running_desk


@pytest.fixture
def page(desk, log_in):
    return log_in(desk.gateway, "support", at_home=False)
