from decimal import Decimal

import pytest

from models_config.prices import parse_prices
from models_config.schema.report import ConfigError
from models_config.schema.sections import MAX_TREE_DEPTH, PRICING


def tree(field="ttl", operator="==", value="1h", if_true="0.2", if_false="0.1"):
    return {"test": {"field": field, "operator": operator, "value": value}, "ifTrue": if_true, "ifFalse": if_false}


def test_rates_are_exact_and_unset_ones_are_none():
    prices = parse_prices({"prompt": "0.000003", "completion": 0.000015})
    assert (prices.prompt, prices.completion, prices.cache_read) == (Decimal("0.000003"), Decimal("0.000015"), None)


def test_no_rate_means_no_prices_but_a_zero_is_a_price():
    assert parse_prices({"unit": "token"}) is None
    assert parse_prices({"prompt": 0}).prompt == 0


@pytest.mark.parametrize(
    ("operator", "value", "fact", "expected"),
    [
        ("==", "1h", "1h", True),
        ("!=", "1h", "5m", True),
        ("!=", "1h", None, False),
        ("==", 5, 5, True),
        ("==", True, True, True),
        (">", 200_000, 200_001, True),
        (">", "200000", 200_000, False),
        ("<=", 200_000, 200_000, True),
        ("<", 5, "text", False),
    ],
)
def test_a_tree_compares_a_fact(operator, value, fact, expected):
    assert parse_prices({"prompt": tree(operator=operator, value=value)}).prompt.holds_for(fact) is expected


@pytest.mark.parametrize(
    ("pricing", "place"),
    [
        ({"unit": "char_without_whitespace"}, "unit"),
        ({"promt": "1"}, "promt"),
        ({"prompt": "-1"}, "prompt"),
        ({"prompt": "NaN"}, "prompt"),
        ({"prompt": tree(field="$..anything")}, "prompt.test.field"),
        ({"prompt": tree(operator="=")}, "prompt.test.operator"),
        ({"prompt": tree(operator=">", value="1h")}, "prompt.test.value"),
        ({"prompt": tree(if_true="free")}, "prompt.ifTrue"),
    ],
)
def test_a_bad_price_is_named_by_its_place(pricing, place):
    with pytest.raises(ConfigError) as caught:
        PRICING.parse(pricing)
    assert [problem.place for problem in caught.value.problems] == [place]


def test_a_tree_may_not_be_too_deep():
    rate = "1"
    for _ in range(MAX_TREE_DEPTH):
        rate = tree(if_true=rate)
    assert PRICING.parse({"prompt": rate})
    with pytest.raises(ConfigError, match="levels deep"):
        PRICING.parse({"prompt": tree(if_true=rate)})


def test_prices_are_stored_in_one_spelling():
    pricing = {"prompt": 3e-07, "completion": "10", "cacheRead": None, "cacheWrite": tree(value=5, if_false="0.10")}
    assert PRICING.parse(pricing) == {
        "unit": "token",
        "prompt": "0.0000003",
        "completion": "10",
        "cacheWrite": tree(value="5"),
    }
