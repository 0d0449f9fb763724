"""Role limits through real servers. The provider's usual answer is 107 tokens, for $0.00027."""

import time

import pytest

from tests.harness.gateway import OTHER_KEY, bearer
from tests.harness.processes import wait_for
from tests.harness.provider import Reply
from tests.harness.samples import CHAT, MESSAGES, events

SHARED_WITHIN = 2


def limited(own_gateway, limits=None, cost=None):
    deployment = own_gateway()
    role = {"limits": {deployment.name: limits or {}}, "costLimit": cost or {}}
    deployment.gateway.stop()
    deployment.gateway.import_config({"roles": {"engineer": role}})
    deployment.gateway.start()
    return deployment


@pytest.mark.parametrize(
    ("limits", "cost", "named"),
    [
        ({"requestHour": 2}, None, "2 requests per hour"),
        ({"minute": 200}, None, "200 tokens per minute"),
        (None, {"minute": "0.0005"}, "$0.0005"),
    ],
)
def test_a_limit_refuses_by_name_across_nodes_and_restarts(own_gateway, limits, cost, named):
    one = limited(own_gateway, limits, cost)
    other = own_gateway()
    assert [node.turn(CHAT).status_code for node in (one, other)] == [200, 200]
    time.sleep(SHARED_WITHIN)
    refusal = one.turn(MESSAGES)
    assert (refusal.status_code, refusal.json()["error"]["type"], named in refusal.text) == (
        429,
        "rate_limit_error",
        True,
    )
    assert 0 < int(refusal.headers["Retry-After"]) <= 3660
    other.gateway.stop()
    other.gateway.start()
    assert other.turn(CHAT).status_code == 429
    assert other.turn(CHAT, headers=bearer(OTHER_KEY)).status_code == 200
    assert other.send(MESSAGES, {}, tail="/count_tokens").status_code == 200


def test_cutting_a_stream_does_not_evade_a_limit(own_gateway):
    deployment = limited(own_gateway, {"minute": 1000})
    deployment.script("A", Reply(stream=[*events(CHAT)[:2], 30]))
    with deployment.open_stream(CHAT, system="word " * 1000):
        pass
    wait_for(deployment.gateway.logged_rows)
    assert deployment.turn(CHAT).json()["error"]["code"] == "rate_limit_exceeded"


def test_a_long_wait_has_the_code_on_which_clients_give_up(own_gateway):
    deployment = limited(own_gateway, {"requestHour": 1})
    deployment.turn(CHAT)
    assert deployment.turn(CHAT).json()["error"]["code"] == "insufficient_quota"


def test_a_limit_of_zero_denies_access(own_gateway):
    assert limited(own_gateway, {"day": 0}).turn(CHAT).status_code == 403
