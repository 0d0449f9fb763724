"""What an upstream gets from the table of providers and from the price catalog, and what patterns serve."""

import subprocess
import sys
from datetime import date
from decimal import Decimal

import pytest

from gateway.interfaces.usage import Usage
from gateway.ledger.pricing import token_cost
from models_config.file import export_document, import_document
from models_config.interfaces import Interface
from models_config.loading import REMEMBERED_NAMES, is_current, load_snapshot
from models_config.prices import FREE, parse_prices, usual_rate
from models_config.providers import CHAT, MESSAGES, PROVIDERS, RESPONSES, catalog, provider_at
from models_config.snapshot import CacheRules
from tests.models_config.documents import ADAPTER, refusal, service, upstream, with_model, with_upstream

pytestmark = pytest.mark.django_db

AZURE = "https://mine.openai.azure.com"
BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com"
ANTHROPIC = {"provider": "anthropic", "key": "provider-secret"}


def target(model, interface=MESSAGES, settings=None, **fields):
    import_document(with_model(overrideName=model, upstreams=[{"key": "secret"} | fields], **settings or {}))
    return service(interface).targets[0]


def per_million(prices):
    rates = (prices.prompt, prices.completion, prices.cache_read, prices.cache_write, prices.cache_write_long)
    return [None if rate is None else float(usual_rate(rate) * 10**6) for rate in rates]


def test_a_provider_and_a_key_are_a_whole_upstream():
    found = target("claude-sonnet-4-5", provider="Anthropic")
    assert (found.url, found.price_source) == ("https://api.anthropic.com/v1/messages", "catalog")
    assert per_million(found.prices) == [3, 15, 0.3, 3.75, 6]
    assert found.prices.web_search == Decimal("0.01")


def test_every_hosted_provider_has_a_flagship_that_the_catalog_knows():
    for name, row in PROVIDERS.items():
        assumed = catalog.quote(name, "harbour-7b").assumed
        assert bool(assumed and assumed.prompt and assumed.completion) == bool(row.flagship), name
        url = row.url or row.url_hint.replace("REGION", "us-east-1")
        assert provider_at(url) == (name if row.flagship else "custom")


@pytest.mark.parametrize(
    "host", ["api.openai.com.example.org", "vm.eastus.cloudapp.azure.com", "bedrock-runtime.elb.amazonaws.com"]
)
def test_a_host_that_anybody_could_rent_is_nobodys(host):
    assert provider_at(f"https://{host}/v1") == "custom"


@pytest.mark.parametrize(
    ("model", "fields", "spoken"),
    [
        ("claude-sonnet-5", {"baseUrl": "https://api.anthropic.com"}, {MESSAGES}),
        ("claude-sonnet-5", {"endpoint": "https://api.anthropic.com/v1/chat/completions"}, {CHAT}),
        ("claude-sonnet-5", {"provider": "anthropic", "speaks": [CHAT, MESSAGES]}, {CHAT, MESSAGES}),
        ("gpt-5.5", {"provider": "openai"}, {CHAT, RESPONSES}),
        ("gpt-5.5-pro", {"provider": "openai"}, {RESPONSES}),
        ("gpt-5.5", {"provider": "openai", "endpoint": "http://proxy/chat/completions"}, {CHAT}),
        ("mine", {"baseUrl": AZURE}, {CHAT, RESPONSES}),
        ("mine", {"baseUrl": f"{AZURE}/anthropic"}, {MESSAGES}),
        ("us.anthropic.claude-sonnet-5", {"baseUrl": BEDROCK}, {MESSAGES}),
        ("openai.gpt-5.5", {"baseUrl": f"{BEDROCK}/openai/v1"}, {CHAT, RESPONSES}),
        ("deepseek-chat", {"baseUrl": "https://api.deepseek.com/anthropic"}, {MESSAGES}),
        ("claude-sonnet-5", {"baseUrl": "http://gpu"}, {CHAT, RESPONSES, MESSAGES}),
    ],
)
def test_an_upstream_is_sent_only_what_it_speaks(model, fields, spoken):
    import_document(with_model(overrideName=model, upstreams=[fields]))
    targets = {each: service(each).targets[0] for each in Interface if service(each)}
    assert {found.translated_to or asked for asked, found in targets.items()} == spoken


@pytest.mark.parametrize(
    ("interface", "model", "key", "path", "header"),
    [
        (CHAT, "gpt-5.5", "plain", "/openai/v1/chat/completions", "api-key"),
        (CHAT, "gpt-5.5", "eyJtoken", "/openai/v1/chat/completions", ""),
        (MESSAGES, "claude-sonnet-5", "plain", "/anthropic/v1/messages", ""),
    ],
)
def test_azure_needs_only_its_host_and_a_key(interface, model, key, path, header):
    found = target(model, interface, baseUrl=AZURE, key=key)
    assert (found.url, found.auth_header) == (AZURE + path, header)


def test_azure_government_has_its_own_scope():
    found = target("gpt-5.5", CHAT, baseUrl="https://mine.openai.azure.us", key="", auth={"type": "entra"})
    assert found.auth.scope == "https://cognitiveservices.azure.us/.default"


def test_a_stored_key_does_not_follow_a_change_of_provider():
    import_document(with_model(upstreams=[ANTHROPIC | {"id": "a"}]))
    assert "would go to a new host" in refusal(with_model(upstreams=[{"id": "a", "provider": "openai"}]))


@pytest.mark.parametrize(
    ("provider", "model", "spoken", "seconds", "minimum"),
    [
        ("anthropic", "claude-sonnet-4-5", MESSAGES, 300, 1024),
        ("anthropic", "claude-sonnet-5-20260601", MESSAGES, 300, 1024),
        ("anthropic", "claude-sonnet-5-5", MESSAGES, 300, 512),
        ("bedrock", "us.anthropic.claude-opus-4-7", MESSAGES, 300, 2048),
        ("vertex", "claude-haiku-4-5@20251001", MESSAGES, 300, 4096),
        ("openai", "gpt-5.4", CHAT, 1800, 1024),
        ("groq", "openai/gpt-oss-120b", CHAT, 7200, 1024),
        ("azure", "gpt-5.4", CHAT, 300, 1024),
        ("azure", "gpt-5.6-sol", RESPONSES, 1800, 1024),
    ],
)
def test_cache_rules_go_by_provider_and_model(provider, model, spoken, seconds, minimum):
    rules = PROVIDERS[provider].cache_rules(model, spoken)
    assert (rules.seconds, rules.minimum_tokens, rules.needs_markers) == (seconds, minimum, spoken is MESSAGES)


def test_the_operators_cache_rules_win_one_by_one_and_the_new_fields_are_exported():
    settings = {"cacheRules": {"seconds": 4, "longSeconds": 48}, "keepWarm": "auto", "fallbacks": ["spare-1"]}
    fields = ANTHROPIC | {"cacheRules": {"seconds": 0.5}, "speaks": [MESSAGES], "overrideName": "claude-opus-5"}
    import_document({"models": {"m": settings | {"upstreams": [fields]}, "spare-*": {"upstreams": [upstream()]}}})
    found = service(MESSAGES)
    assert found.targets[0].cache_rules == CacheRules(0.5, 48, 512, needs_markers=True, reads_use_quota=False)
    assert (found.keep_warm, found.fallbacks) == (True, ("spare-1",))
    assert settings.items() <= export_document()["models"]["m"].items()
    assert import_document(export_document()).changes == []


@pytest.mark.parametrize(
    ("document", "start"),
    [
        (with_model(cacheRules={"seconds": 0}), "cacheRules.seconds"),
        (with_model(keepWarm="on"), "keepWarm"),
        (with_model(fallbacks=["nowhere"]), "fallbacks: no model serves"),
        (with_model(fallbacks=["m"]), "fallbacks: 'm' is this model itself"),
        (with_model(fallbacks=["gpt-*"]), "fallbacks: 'gpt-*' is a pattern"),
        (with_model(overrideName="gpt-*"), "overrideName"),
        (with_upstream(provider="antropic"), "upstreams[0].provider"),
        (with_upstream(provider="azure", baseUrl=None), "upstreams[0].baseUrl"),
        (with_upstream(speaks=["chat"]), "upstreams[0].speaks[0]"),
        (with_upstream(baseUrl=None, endpoint="http://a/messages", speaks=[CHAT]), "upstreams[0].speaks"),
        (with_model(baseUrl=ADAPTER, upstreams=[upstream(speaks=[CHAT])]), "upstreams[0].speaks"),
    ],
)
def test_a_fault_is_named(document, start):
    assert refusal(document).startswith(f"models.m.{start}")


def test_identity_changes_with_what_an_operator_would_correct_and_with_nothing_else():
    edits = [{}, {"key": "new"}, {"baseUrl": "http://b"}, {"headers": {"a": "b"}}, {"overrideName": "n"}]
    identities = [target("x", **{"baseUrl": "http://a"} | edit).identity for edit in edits]
    assert len(set(identities)) == len(edits)
    assert target("x", CHAT, baseUrl="http://a", weight=9).identity == identities[0]


@pytest.mark.parametrize(
    ("provider", "model", "usage", "cost"),
    [
        ("anthropic", "claude-sonnet-4-5", Usage(input=200_000), "0.6"),
        ("anthropic", "claude-sonnet-4-5", Usage(input=200_001), "1.200006"),
        ("openai", "gpt-5.5", Usage(input=1000, service_tier="flex"), "0.0025"),
        ("openai", "gpt-5.5", Usage(input=1000, service_tier="default"), "0.005"),
        ("azure", "gpt-5.5", Usage(input=1000, service_tier="flex"), "0.005"),
        ("openai", "gpt-6-sol", Usage(input=1000, cache_write=1000, cache_write_long=1000), "0.005"),
        ("vertex", "google/gemini-3.1-pro-preview", Usage(input=1000), "0.002"),
        ("deepseek", "deepseek-v4-pro", Usage(input=1000), "0.00132"),
        ("openrouter", "nvidia/nemotron-3-ultra-550b-a55b:free", Usage(input=1000), "0"),
    ],
)
def test_the_catalog_has_tiers_variants_and_long_writes(provider, model, usage, cost):
    assert token_cost(usage, catalog.list_prices(provider, model), CHAT) == Decimal(cost)


def test_configured_prices_win_and_cache_prices_keep_a_ratio():
    own = {"prompt": "0.000001", "completion": "0", "cacheWrite": "0.000009"}
    found = target("claude-sonnet-4-5", provider="anthropic", pricing=own)
    assert (per_million(found.prices), found.price_source) == ([1, 0, 0.1, 9, 2], "configured")
    common = {"pricing": {"prompt": "0.000004", "completion": "0.000008", "cacheRead": "0.000001"}}
    found = target("claude-sonnet-4-5", settings=common, baseUrl="http://gpu", pricing=own)
    assert per_million(found.prices) == [1, 0, 0.25, 9, None]


def test_only_a_hosted_model_without_a_price_is_assumed_to_have_one():
    unknown, own = target("harbour-7b", provider="anthropic"), target("claude-sonnet-5", baseUrl="http://gpu")
    assert (unknown.prices, unknown.price_source, per_million(unknown.assumed_prices)[:2]) == (None, "", [5, 25])
    assert (own.prices, own.assumed_prices) == (None, None)
    assert target("claude-sonnet-5", provider="anthropic", pricing={"unit": "none"}).prices == FREE
    assert parse_prices({"prompt": "0", "completion": "0"}) == FREE


def test_the_catalog_is_imported_only_for_a_price_that_it_must_give():
    script = """
import sys
from models_config import prices
from models_config.providers import catalog
catalog.quote("custom", "gpt-4o"), catalog.quote("ollama", "gpt-4o"), catalog.quote("openai", "gpt-4o", prices.FREE)
print("genai_prices" in sys.modules, catalog.quote("openai", "gpt-4o").source, "genai_prices" in sys.modules)
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert printed.split() == ["False", "catalog", "True"]


@pytest.fixture
def patterns():
    models = {
        "claude-*": {"fallbacks": ["claude-haiku-4-5"], "upstreams": [ANTHROPIC]},
        "claude-own": {"aliases": ["claude-old-*"], "upstreams": [upstream()]},
        "aws/*": {"overrideName": "*", "upstreams": [upstream(baseUrl=BEDROCK, overrideName="us.anthropic.*")]},
        "any/*": {"overrideName": "*", "upstreams": [upstream()]},
    }
    import_document({"models": models})
    return load_snapshot()


def test_each_name_of_a_pattern_has_its_own_model_prices_and_rules(patterns, django_assert_num_queries):
    with django_assert_num_queries(0):
        haiku, opus, aws = (
            patterns.service(MESSAGES, name) for name in ("claude-haiku-4-5", "claude-opus-5", "aws/claude-sonnet-5")
        )
    assert (haiku.deployment, haiku.matched_name, haiku.fallbacks) == ("claude-*", "claude-haiku-4-5", ())
    assert opus.fallbacks == ("claude-haiku-4-5",)
    targets = [each.targets[0] for each in (haiku, opus, aws)]
    assert [(each.model, per_million(each.prices)[0], each.cache_rules.minimum_tokens) for each in targets] == [
        ("claude-haiku-4-5", 1, 4096),
        ("claude-opus-5", 5, 512),
        ("us.anthropic.claude-sonnet-5", 2.2, 1024),
    ]
    assert targets[0].identity == targets[1].identity
    assert "claude-opus-5" in patterns.services[MESSAGES]["claude-*"].known_names


@pytest.mark.parametrize("name", ["claude-own", "claude-old-2"])
def test_an_exact_name_and_a_longer_alias_beat_a_pattern(patterns, name):
    assert patterns.service(MESSAGES, name) is patterns.services[MESSAGES]["claude-own"]


@pytest.mark.parametrize("rest", [".", "../x", "a b", "a?b", "a%2f", "a\n", "é", "\ud800", "a*", "a" * 200])
def test_a_pattern_passes_on_no_name_that_is_unsafe_in_a_url(patterns, rest):
    assert patterns.service(MESSAGES, f"any/{rest}") is None


def test_only_so_many_names_are_remembered(patterns):
    assert patterns.service(MESSAGES, "claude-x") is patterns.service(MESSAGES, "claude-x")
    for number in range(REMEMBERED_NAMES + 50):
        patterns.service(MESSAGES, f"claude-{number}")
    for remembering in (patterns.match, catalog._look_up):
        assert remembering.cache_info().currsize <= REMEMBERED_NAMES


@pytest.mark.parametrize(
    ("model", "speaks", "client", "spoken"),
    [
        ("gpt-5.5", [CHAT, RESPONSES], MESSAGES, RESPONSES),
        ("qwen", [CHAT, MESSAGES], RESPONSES, CHAT),
        ("claude-sonnet-5", [CHAT, MESSAGES], RESPONSES, MESSAGES),
    ],
)
def test_a_client_of_another_interface_is_translated_to_the_best_one_spoken(model, speaks, client, spoken):
    found = target(model, client, baseUrl="http://gpu", speaks=speaks, interfaces={spoken: {"key": "for-that-one"}})
    assert (found.translated_to, found.url, found.key) == (spoken, f"http://gpu{spoken.route}", "for-that-one")
    assert found.cache_rules.needs_markers == service(client).body_rules.auto_markers == (spoken is MESSAGES)


def test_a_provider_with_only_a_part_of_responses_gets_translations_as_chat():
    assert target("llama", MESSAGES, provider="groq").translated_to is CHAT


def test_embeddings_are_never_translated_and_a_list_of_interfaces_still_limits_the_clients():
    import_document(with_model(interfaces={CHAT: {}, Interface.EMBEDDINGS: {}}, upstreams=[ANTHROPIC]))
    assert [each for each in Interface if service(each)] == [CHAT]


@pytest.mark.parametrize(("own", "assumed"), [({"prompt": "0.000001"}, [1, 25, 0.1]), ({"webSearch": 0}, [5, 25, 0.5])])
def test_a_hosted_model_with_half_its_prices_does_not_escape_a_budget(own, assumed):
    found = target("harbour-7b", provider="anthropic", pricing=own)
    assert (found.prices, per_million(found.assumed_prices)[:3]) == (None, assumed)


def test_only_claude_needs_markers_on_the_messages_of_a_router():
    models = ("anthropic/claude-sonnet-5", "openai/gpt-5.5")
    assert [target(each, provider="openrouter").cache_rules.needs_markers for each in models] == [True, False]


def test_a_pattern_passes_on_a_name_with_options(patterns):
    assert patterns.service(MESSAGES, "claude-opus-5[1m]").targets[0].model == "claude-opus-5[1m]"


def test_a_change_of_price_applies_from_its_day_without_a_restart(monkeypatch):
    monkeypatch.setattr(catalog, "today", lambda: date(2025, 6, 9))
    before, snapshot = target("o3", CHAT, provider="openai"), load_snapshot()
    assert is_current(snapshot)
    monkeypatch.setattr(catalog, "today", lambda: date(2025, 6, 10))
    assert not is_current(snapshot)
    assert [per_million(each.prices)[0] for each in (before, service().targets[0])] == [10, 2]
