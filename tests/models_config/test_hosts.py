import json

import pytest

from models_config.models import Deployment, Upstream
from models_config.writing.checks import secrets_to_enter_again
from tests.models_config.documents import ADAPTER, PROVIDER

ELSEWHERE = "https://elsewhere.example"
MESSAGES = "anthropicMessages"
OWN_KEY = {"interfaces": {MESSAGES: {"endpoint": ELSEWHERE}}, "interface_secrets": json.dumps({MESSAGES: {"key": "k"}})}


def row(model=None, **fields):
    return Upstream(deployment=Deployment(**model or {}), **{"base_url": PROVIDER, "key": "secret"} | fields)


@pytest.mark.parametrize(
    ("stored", "edited", "expected"),
    [
        (row(), row(base_url="https://PROVIDER.example:443/other/path", weight=2), []),
        (row(key=""), row(key="", base_url=ELSEWHERE), []),
        (row({"base_url": ADAPTER}), row(), []),
        (row(), row(**OWN_KEY), []),
        (row(), row(base_url=ELSEWHERE), ["key"]),
        (row(), row(base_url="http://provider.example"), ["key"]),
        (row(), row(base_url=f"{PROVIDER}:8443"), ["key"]),
        (row(), row(responses_endpoint=ELSEWHERE), ["key"]),
        (row(), row(interfaces={MESSAGES: {"endpoint": ELSEWHERE}}), ["key"]),
        (row(), row({"endpoint": ADAPTER}), ["key"]),
        (row({"base_url": ADAPTER}), row({"interfaces": {MESSAGES: {"baseUrl": ELSEWHERE}}}), ["key"]),
        (row(**OWN_KEY), row(interfaces=OWN_KEY["interfaces"]), ["key"]),
        (row(**OWN_KEY), row(**OWN_KEY | {"interfaces": {MESSAGES: {}}}), [f"interfaces.{MESSAGES}.key"]),
        (row(secret_extra_data="s"), row(secret_extra_data="s", base_url=ELSEWHERE), ["key", "secretExtraData"]),
    ],
)
def test_a_secret_must_be_entered_again_when_it_would_reach_a_new_host(stored, edited, expected):
    assert [str(secret) for secret in secrets_to_enter_again(stored, edited)] == expected
