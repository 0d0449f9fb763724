"""The admin's connection test, for each format and kind of credential."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway.site.connection_test import findings_for
from models_config.file import import_document
from models_config.loading import load_snapshot
from tests.harness.provider import Reply
from tests.harness.samples import CHAT, whole
from tests.providers import clouds
from tests.providers.clouds import AWS, BEDROCK, ENTRA, GOOGLE, MODEL, VERTEX, aws_error, token

LISTING = Reply(body={"data": []})
FILE = {"key": None, "auth": {"type": "file", "name": "east"}}
VERTEX_MODELS = f"{clouds.VERTEX_ROOT}/publishers/anthropic/models"


@pytest.fixture
def check(db, provider, token_service, settings, monkeypatch, tmp_path):
    """Tests the upstream A, and returns each finding's state, text, and call without the mock's address."""
    name = f"check-{tmp_path.name[-12:].replace('_', '-')}-{len(provider.visits)}"
    settings.UPSTREAM_CA_FILE, settings.KEY_DIR = str(token_service.ca_file), str(tmp_path)
    monkeypatch.setenv("AZURE_AUTHORITY_HOST", f"{token_service.url}/tokens")
    (tmp_path / "east").write_text("key-in-the-file")

    def run(upstream, *replies, tokens=(), real=False, **fields):
        text = json.dumps({"upstreams": [provider.upstream(name, "A", **upstream)], **fields})
        text = text.replace("$ROOT", f"{provider.url}/{name}").replace("$TOKENS", f"{token_service.url}/tokens")
        import_document({"models": {name: json.loads(text.replace("$NAME", name))}})
        provider.scripts[name, "A"].extend(replies)
        token_service.scripts["tokens", name].extend(tokens)
        services = [each[name] for each in load_snapshot().services.values() if name in each]
        with ThreadPoolExecutor(1) as thread:  # Playwright may have a loop running in this one.
            verdicts = [each.verdict for each in thread.submit(findings_for, services, ["A"], real).result()]
        return [(state, text, call.replace(f"{provider.url}/{name}/A", "")) for state, text, call in verdicts]

    run.visits = provider.visits[name]
    return run


@pytest.mark.parametrize(
    ("upstream", "reply", "credential", "call"),
    [
        (
            VERTEX | GOOGLE,
            Reply(body={"input_tokens": 9}),
            "Google token",
            f"POST {VERTEX_MODELS}/count-tokens:rawPredict",
        ),
        (BEDROCK | AWS, Reply(body={"inputTokens": 9}), "AWS signature", f"POST /model/{MODEL}/count-tokens"),
        (BEDROCK | FILE, Reply(body={"inputTokens": 9}), "key in the file", f"POST /model/{MODEL}/count-tokens"),
    ],
    ids=["vertex", "bedrock", "file"],
)
def test_a_cloud_is_asked_for_a_count(check, upstream, reply, credential, call):
    ((state, text, called),) = check(upstream, reply, tokens=[token("dummy-token")])
    assert (state, credential in text, "was not run" in text, called) == ("connected", True, True, call)
    assert check.visits[0].headers["authorization"].startswith(("Bearer dummy-token", "AWS4", "Bearer key-in-the-file"))


def test_a_token_is_fetched_once_for_each_test_and_never_taken_from_an_earlier_one(check):
    interfaces = {"openaiChatCompletions": {}, "openaiResponses": {}}
    ((state, _, call),) = check(ENTRA, LISTING, LISTING, tokens=[token("dummy-token")], interfaces=interfaces)
    assert (state, call) == ("connected", "GET /v1/models")
    refusal = Reply(401, body={"error": "invalid_client", "error_description": f"AADSTS7000222: {clouds.ENTRA_SECRET}"})
    found = check(ENTRA, tokens=[refusal], interfaces=interfaces)
    assert found == [("fails", "The upstream was refused a token by Entra (invalid_client, AADSTS7000222).", "")]


def test_a_model_that_bedrock_cannot_count_is_left_unsure(check):
    no_count = aws_error(400, "ValidationException", "The provided model doesn't support counting tokens.")
    ((state, _, call),) = check(BEDROCK | AWS, no_count, aws_error(400, "ValidationException"))
    assert (state, call) == ("unsure", f"POST /model/{MODEL}/invoke")


def test_only_an_answer_in_the_interfaces_shape_works(check):
    assert check(BEDROCK | AWS, Reply(body=whole(CHAT)), real=True)[0][0] == "fails"
    assert check(BEDROCK | AWS, Reply(body={"content": []}), real=True)[0][0] == "works"
    assert check({}, real=True, type="embedding") == [
        ("works", "The model gave an answer to a call with the key.", "POST /v1/embeddings")
    ]


def test_the_url_is_shown_without_its_secrets(check):
    url = "$ROOT/A/upstream-key-of-A/v1/chat/completions?api-version=2024-10-21&code=first&sas=second&third"
    ((_, _, call),) = check({"endpoint": url}, LISTING, interfaces={"openaiChatCompletions": {}})
    assert call == "GET /[key]/v1/models?api-version=2024-10-21&code=[hidden]&sas=[hidden]&[hidden]"


def test_a_real_request_is_what_a_current_client_would_have_sent(check):
    interfaces = {"anthropicMessages": {"defaults": {"temperature": 0.2, "metadata": {"user_id": "u"}}}}
    check(BEDROCK | AWS, Reply(body={"content": []}), real=True, interfaces=interfaces)
    sent = check.visits[0].json()
    assert (sent["anthropic_version"], sent["metadata"], "temperature" in sent) == (
        "2026-10-21",
        {"user_id": "u"},
        False,
    )


def test_an_accounts_fault_that_comes_as_a_400_fails_the_test(check):
    refusal = aws_error(400, "ValidationException", "The provided model identifier is invalid.")
    assert check(BEDROCK | AWS, refusal)[0][:2] == ("fails", "The upstream may not use the model (400).")


@pytest.mark.parametrize(
    ("pattern", "state", "calls"), [("claude-sonnet-*", "connected", 1), ("unheard-*", "unsure", 0)]
)
def test_a_pattern_is_tested_with_a_name_that_it_matches(db, provider, pattern, state, calls):
    upstream = provider.upstream(state, "A", provider="anthropic")
    import_document({"models": {pattern: {"upstreams": [upstream]}}})
    services = [each[pattern] for each in load_snapshot().services.values() if pattern in each]
    with ThreadPoolExecutor(1) as thread:
        (finding,) = thread.submit(findings_for, services, ["A"], False).result()
    models = [visit.json()["model"] for visit in provider.visits[state]]
    assert (finding.verdict.state, len(models)) == (state, calls)
    assert all(model.startswith("claude-sonnet-") and "*" not in model for model in models)
