"""Role limits through real servers. The provider's usual answer is 107 tokens, for $0.00027."""

import time

import pytest

from tests.harness.gateway import ACCESS, OTHER_KEY, bearer, deployment_config
from tests.harness.provider import Reply
from tests.harness.samples import CHAT, MESSAGES, events

SHARED_WITHIN = 2
ROLES_BY_MESSAGE = {
    "2 requests per hour": {"limits": {"limited": {"requestHour": 2}}},
    "200 tokens per minute": {"limits": {"limited": {"minute": 200}}},
    "$0.0005": {"costLimit": {"minute": "0.0005"}},
}


def test_a_limit_refuses_by_name_across_nodes_and_restarts(own_gateway, provider):
    roles = {f"limited-to-role-{number}": role for number, role in enumerate(ROLES_BY_MESSAGE.values())}
    config = {
        "models": {"limited": deployment_config(provider, "limited")},
        "keys": ACCESS["keys"] | {name: {"project": name, "role": name} for name in roles},
        "roles": roles,
    }
    one, other = own_gateway(config=config), own_gateway(config=config)
    one.name = other.name = "limited"
    for key in roles:
        assert [node.turn(CHAT, headers=bearer(key)).status_code for node in (one, other)] == [200, 200]
    time.sleep(SHARED_WITHIN)
    for key, named in zip(roles, ROLES_BY_MESSAGE, strict=True):
        refusal = one.turn(MESSAGES, headers=bearer(key))
        assert (refusal.status_code, refusal.json()["error"]["type"]) == (429, "rate_limit_error")
        assert named in refusal.text
        assert 0 < int(refusal.headers["Retry-After"]) <= 3660
    other.gateway.stop()
    other.gateway.start()
    for key in roles:
        assert other.turn(CHAT, headers=bearer(key)).status_code == 429
        assert other.send(MESSAGES, {}, bearer(key), tail="/count_tokens").status_code == 200
    assert other.turn(CHAT, headers=bearer(OTHER_KEY)).status_code == 200


@pytest.mark.role(limits={"minute": 1000})
def test_cutting_a_stream_does_not_evade_a_limit(deployment):
    deployment.script("A", Reply(stream=[*events(CHAT)[:2], 30]))
    with deployment.open_stream(CHAT, system="word " * 1000) as answer:
        pass
    deployment.gateway.row_of(answer)
    assert deployment.turn(CHAT).json()["error"]["code"] == "rate_limit_exceeded"


@pytest.mark.role(limits={"requestHour": 1})
def test_a_long_wait_has_the_code_on_which_clients_give_up(deployment):
    deployment.turn(CHAT)
    assert deployment.turn(CHAT).json()["error"]["code"] == "insufficient_quota"


@pytest.mark.role(limits={"day": 0})
def test_a_limit_of_zero_denies_access(deployment):
    assert deployment.turn(CHAT).status_code == 403
