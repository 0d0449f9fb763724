import pytest

from models_config.file import export_document, import_document
from models_config.models import Upstream
from tests.models_config.documents import PROVIDER, PROVIDER_KEY, caller, service, upstream, with_key, with_model


@pytest.fixture(autouse=True)
def stored(api):
    upstreams = [upstream(weight=3, headers={"X-Token": "header-secret"}), upstream(id="west")]
    model = with_model(pinSeconds=5, timeouts={"connect": 1}, defaults={"top_p": 1}, upstreams=upstreams)
    roles = {"roles": {"eng": {"limits": {"m": {"day": 1, "week": 2}}}}}
    import_document(model | roles | with_key(label="CI", role="eng", expiresAt="2030-01-31"))


def test_only_what_is_named_changes_and_null_restores_a_default(api):
    expected = export_document()
    api.ok("PATCH", "deployments/m/", {"pin_seconds": None, "timeouts": {"idle": 2}, "defaults": {"topP": 0}})
    del expected["models"]["m"]["pinSeconds"]
    expected["models"]["m"] |= {"timeouts": {"connect": 1, "idle": 2}, "defaults": {"top_p": 1, "topP": 0}}
    assert export_document() == expected
    east = Upstream.objects.get(name="east")
    assert (east.key, east.headers) == (PROVIDER_KEY, {"X-Token": "header-secret"})


@pytest.mark.parametrize(
    ("patch", "places"),
    [
        ({"baseUrl": "https://elsewhere.example"}, ["key", "headers"]),
        ({"wieght": 1}, ["wieght"]),
        ({"id": "other"}, ["id"]),
        ({"ID": "other"}, ["id"]),
        ([], ["detail"]),
    ],
)
def test_a_bad_patch_names_its_fields_and_changes_nothing(api, patch, places):
    before = export_document()
    answer = api("PATCH", "deployments/m/upstreams/east/", patch)
    assert (answer.status_code, list(answer.json()), export_document()) == (400, places, before)


def test_an_upstream_is_added_and_another_removed(api):
    assert api.ok("POST", "deployments/m/upstreams/", {"baseUrl": PROVIDER})["id"] == "upstream-1"
    api.ok("DELETE", "deployments/m/upstreams/east/")
    assert [target.id for target in service().targets] == ["west", "upstream-1"]


def test_a_role_and_a_key_keep_what_is_not_named(api):
    api.ok("PATCH", "roles/eng/", {"limits": {"m": {"day": None}}})
    shown = api.ok("PATCH", path := f"keys/{caller().key_id}/", {})
    assert (shown["expiresAt"], shown["createdAt"][-1]) == ("2030-01-31T00:00:00Z", "Z")
    api.ok("PATCH", path, {"expiresAt": None})
    assert export_document()["roles"] == {"eng": {"limits": {"m": {"week": 2}}}}
    assert (caller().key_label, caller().roles, caller().expires_at) == ("CI", {"eng"}, None)


@pytest.mark.parametrize(
    ("method", "fields", "roles"),
    [
        ("PATCH", {"role": "ops"}, ["ops"]),
        ("PATCH", {"role": "ops", "roles": ["eng"]}, ["eng", "ops"]),
        ("PATCH", {"roles": None}, []),
        ("PUT", {"roles": None}, ["eng"]),
        ("PUT", {"role": "ops"}, ["ops"]),
    ],
)
def test_a_keys_roles_are_replaced_only_by_those_that_are_named(api, method, fields, roles):
    api.ok("POST", "roles/", {"name": "ops"})
    assert api.ok(method, f"keys/{caller().key_id}/", {"project": "search"} | fields)["roles"] == roles
