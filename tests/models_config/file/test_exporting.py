import json

import pytest

from models_config.file import export_document, import_document, import_file
from models_config.file.exporting import export
from models_config.models import Deployment, Role, Upstream
from tests.models_config.documents import ADAPTER, EXAMPLES, PROVIDER, refusal, service, upstream, with_key

EVERYTHING = {
    "retriableErrorCodes": [408],
    "models": {
        "m": {
            "overrideName": "real",
            "aliases": ["n", "claude-*"],
            "cachePolicy": "cache-priority",
            "maxWaitSeconds": 0,
            "cacheMarkers": "auto",
            "cacheTtl": "1h",
            "baseUrl": ADAPTER,
            "endpoint": f"{ADAPTER}/chat",
            "responsesEndpoint": f"{ADAPTER}/responses",
            "interfaces": {
                "anthropicMessages": {
                    "baseUrl": f"{ADAPTER}:81",
                    "features": {"cacheSupported": False},
                    "defaults": {"max_tokens": 5},
                    "defaultHeaders": {"anthropic-beta": "one"},
                    "overridePaths": {"postAnthropicMessagesCountTokens": "/{overrideName}/count"},
                }
            },
            "userRoles": [],
            "features": {"cacheSupported": True, "autoCachingSupported": False},
            "fieldsHashingOrder": ["prefix.body.messages"],
            "pinSeconds": 60,
            "pricing": {"unit": "token", "prompt": "0.0000001", "webSearch": "0.01"},
            "defaults": {"user": "$${literal} é", "temperature": 0.1},
            "responsesDefaults": {"store": False},
            "defaultHeaders": {"X-Team": "search"},
            "requestStreamUsage": False,
            "maxRetryAttempts": 2,
            "retriableErrorCodes": [409],
            "timeouts": {"connect": 1.5, "headers": 2, "idle": 3, "firstOutput": 4},
            "upstreams": [
                {
                    "id": "east",
                    "baseUrl": PROVIDER,
                    "endpoint": f"{PROVIDER}/chat?api-version=1",
                    "responsesEndpoint": f"{PROVIDER}/responses",
                    "authHeader": "api-key",
                    "extraData": {"region": "eu"},
                    "interfaces": {"anthropicMessages": {"endpoint": f"{PROVIDER}/m", "extraData": "text"}},
                    "weight": 0,
                    "tier": 2,
                    "draining": True,
                    "account": "one",
                    "overrideName": "own",
                    "pricing": {"unit": "none"},
                    "headers": {"X-Site": "b"},
                    "auth": {"type": "file", "name": "east"},
                }
            ],
        }
    },
    "roles": {
        "eng": {"limits": {"m": {"week": 0, "requestDay": 7}, "n": {}}, "per": "user", "costLimit": {"month": "100.5"}}
    },
}


def exported():
    return json.loads(json.dumps(export_document()))


def with_credentials():
    secretive = upstream(
        endpoint=f"{PROVIDER}/chat?api-version=1&code=query-secret-1",
        extraData={"region": "eu", "aws_secret_access_key": "extra-secret-1"},
        headers={"X-Gateway-Token": "own-header-secret-1"},
        secretExtraData={"a": "hidden-secret-1"},
        interfaces={"anthropicMessages": {"key": "own-secret-1"}},
    )
    model = {
        "baseUrl": f"{ADAPTER}?token=adapter-secret-1",
        "defaultHeaders": {"Helicone-Auth": "header-secret-1", "X-Other": "Bearer other-secret-1", "X-Team": "search"},
        "defaults": {"data_sources": [{"authentication": {"key": "default-secret-1"}}]},
        "upstreams": [secretive],
    }
    import_document({"models": {"m": model}} | with_key())


def test_every_field_comes_back_as_it_went_in():
    import_document(EVERYTHING)
    assert exported() == EVERYTHING


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.*")), ids=lambda path: path.name)
def test_export_then_import_changes_nothing_even_with_prune(example):
    import_file(example)
    assert "secret" not in json.dumps(exported())
    assert import_document(exported(), prune=True).changes == []


@pytest.mark.parametrize("example", ["dial.json", "anthropic.yaml"])
def test_a_form_with_every_default_written_out_means_the_same(example):
    import_file(EXAMPLES / example)
    models = {row.name: export(row, with_defaults=True) for row in Deployment.objects.all()}
    roles = {row.name: export(row, with_defaults=True) for row in Role.objects.all()}
    assert models["sonnet"]["upstreams"][0]["tier"] == 0
    assert import_document({"models": models, "roles": roles}).changes == []


def test_rows_as_the_admin_leaves_them_also_come_back_unchanged():
    deployment = Deployment(name="m", pricing={"unit": "token", "prompt": "0.000003"}, cache_supported=False)
    own = Upstream(deployment=deployment, name="east", base_url=PROVIDER, extra_data='{\r\n  "region": "eu"\r\n}')
    for row in (deployment, own, Deployment(name="empty")):
        row.full_clean(exclude=["deployment"])
        row.save()
    deployment.roles.add(Role.objects.create(name="eng"))
    assert import_document(exported(), prune=True).changes == []


def test_credentials_outside_the_secret_fields_are_hidden_and_kept():
    with_credentials()
    document = exported()
    assert "-secret-" not in json.dumps(document)
    model = document["models"]["m"]
    assert model["defaultHeaders"]["X-Team"] == "search"
    assert model["upstreams"][0]["endpoint"] == f"{PROVIDER}/chat?api-version=1&code=<hidden>"
    assert import_document(document, prune=True).changes == []
    model["defaultHeaders"]["X-Team"] = "ads"
    import_document(document)
    assert service().default_headers[b"helicone-auth"] == b"header-secret-1"


def test_every_credential_of_an_upstream_is_listed_for_masking_longest_first():
    with_credentials()
    secrets = service().targets[0].secrets
    kinds = ("provider", "own", "query", "extra", "hidden", "own-header", "adapter", "header", "default", "other")
    kinds += ("Bearer other",)
    assert set(secrets) == {f"{kind}-secret-1" for kind in kinds}
    assert [len(each) for each in secrets] == sorted(map(len, secrets), reverse=True)


def test_a_hidden_value_with_nothing_stored_is_an_error():
    with_credentials()
    document = exported()
    Deployment.objects.all().delete()
    assert refusal(document).startswith("models.m.baseUrl: nothing stored matches this")


def test_a_hidden_value_does_not_follow_to_a_new_host():
    with_credentials()
    document = exported()
    document["models"]["m"]["upstreams"].append(upstream(id="new", baseUrl="https://elsewhere.example"))
    assert "models.m.defaultHeaders: the stored credential would go to a new host" in refusal(document)
