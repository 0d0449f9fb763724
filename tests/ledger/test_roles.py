"""How a key's roles combine, and the limits in effect that its page shows."""

import re
import time
from decimal import Decimal

import pytest

from gateway.db.journal import store
from gateway.ledger.limits import Payer, Tally
from gateway.ledger.rows import Row
from gateway.ledger.standing import limits_in_effect
from gateway.ledger.storing import BUCKETS, ROWS
from models_config.models import ClientKey
from tests.ledger.test_tally import add
from tests.models_config.documents import caller, import_document, with_key

pytestmark = pytest.mark.django_db

ROLES = {
    "access": {},
    "daily": {"costLimit": {"day": 1}},
    "monthly": {"costLimit": {"month": 2}},
    "slow": {"limits": {"m": {"minute": 3}}},
    "both": {"limits": {"m": {"day": 4}}, "costLimit": {"week": 5}},
    "lifted": {"limits": {"m": {}}},
    "person": {"per": "key", "costLimit": {"month": 8}},
    "senior": {"per": "key", "costLimit": {"month": 9}},
    "slow person": {"per": "key", "limits": {"m": {"minute": 10}}},
}
DEFAULT = {"default": {"limits": {"m": {"requestHour": 6}}, "costLimit": {"day": 7}}}


def amounts_on(deployment):
    return sorted(sorted(limit.amount for limit in allowance) for allowance in caller().allowances_on(deployment))


@pytest.mark.parametrize(
    ("roles", "default", "on_m", "elsewhere"),
    [
        (["access"], {}, [], []),
        (["access", "daily"], {}, [[1]], [[1]]),
        (["daily", "monthly"], {}, [[1], [2]], [[1], [2]]),
        (["slow", "both"], {}, [[3], [4, 5]], [[5]]),
        (["slow", "lifted"], {}, [], []),
        (["daily", "lifted"], {}, [[1]], [[1]]),
        (["access"], DEFAULT, [[6, 7]], [[7]]),
        (["slow"], DEFAULT, [[3, 7]], [[7]]),
        (["daily"], DEFAULT, [[1, 6]], [[1]]),
        (["lifted"], DEFAULT, [[7]], [[7]]),
        (["person", "daily"], {}, [[1, 8]], [[1, 8]]),
        (["person", "senior", "daily"], {}, [[1, 8], [1, 9]], [[1, 8], [1, 9]]),
        (["person", "access"], {}, [[8]], [[8]]),
        (["slow person", "lifted"], {}, [[10]], []),
        (["person", "lifted"], DEFAULT, [[6, 8]], [[8]]),
    ],
)
def test_each_limited_role_is_one_way_in_for_its_per_and_the_default_fills_its_gaps(roles, default, on_m, elsewhere):
    import_document(with_key(roles=roles) | {"roles": ROLES | default})
    assert (amounts_on("m"), amounts_on("n")) == (on_m, elsewhere)


def test_the_limits_in_effect_show_the_use_of_whoever_they_count_for(admin_client):
    roles = {per: {"per": per, "costLimit": {"minute": 9}} for per in ("project", "key", "user")}
    import_document(with_key(roles=list(roles)) | {"roles": roles})
    key, tally = ClientKey.objects.get(), Tally("one")
    spent = {"": "6", f"key:{key.pk}": "0.5", f"key:{key.pk + 1}": "5.5", "user:ann": "2", "user:bob": "4"}
    for holder, amount in spent.items():
        store({BUCKETS: add(tally, Payer(key.project, holder), "m", "cost", Decimal(amount), time.time())})
    shown = [(each.limit.role, each.limit.amount, each.used, each.payer.holder) for each in limits_in_effect(key)]
    assert sorted(shown) == [
        ("key", 9, Decimal("0.5"), f"key:{key.pk}"),
        ("project", 9, 6, ""),
        ("user", 9, 4, "user:bob"),
    ]
    page = admin_client.get(f"/admin/models_config/clientkey/{key.pk}/change/").text
    assert re.findall(r"</meter>\s*(.*)</td>", page) == [
        "$0.50 (5%)",
        "$6.00 (66%)",
        "$4.00 (44%) by bob, who has used the most",
    ]


def test_the_list_of_keys_shows_no_unknown_cost_as_zero(admin_client):
    import_document(with_key())
    key = ClientKey.objects.get()
    store({ROWS: [Row("id", time.time(), key.project, "", "chat", input_tokens=5, key_id=key.pk)]})
    assert admin_client.get("/admin/models_config/clientkey/").text.count("Unknown (1 unpriced)") == 2
