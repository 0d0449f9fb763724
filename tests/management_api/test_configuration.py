from urllib.parse import quote

import pytest

from models_config.file import export_document
from models_config.models import HistoryEntry, Role, Upstream
from tests.management_api.conftest import PRICES
from tests.models_config.documents import ADAPTER, PROVIDER, PROVIDER_KEY, caller, service

EAST = "deployments/m/upstreams/east/"


def history():
    entries = HistoryEntry.objects.filter(content_type__app_label="models_config").order_by("pk")
    lines = [(entry, *entry.change_message.partition("Through the API token")) for entry in entries]
    assert all(way for _, _, way, _ in lines)
    return [(entry.user.username, entry.object_repr, change.strip()) for entry, change, _, _ in lines]


def test_a_key_is_rotated_and_nothing_else_changes(api):
    before = export_document()
    answer = api("PATCH", EAST, {"key": "hush-new"})
    assert [target.key for target in service().targets] == ["hush-new", PROVIDER_KEY]
    assert export_document() == before
    assert history() == [("operator", "m", "Upstream “east”: API key entered.")]
    shown = answer.text + api("GET", "deployments/").text
    assert "hush" not in shown
    assert PROVIDER_KEY not in shown
    assert (answer.json()["hasKey"], answer.json()["tier"]) == (True, 0)


@pytest.mark.parametrize("method", ["PUT", "PATCH"])
@pytest.mark.parametrize("path", ["deployments/m/", EAST, "roles/eng/", "keys/{key}/"])
def test_an_answer_can_be_sent_back_and_changes_nothing(api, method, path):
    api.ok("PATCH", "roles/eng/", {"limits": {"m": {"day": 5}}, "costLimit": {"day": 0.5}})
    path = path.format(key=api.ok("GET", "keys/")["results"][0]["id"])
    before, shown = export_document(), api.ok("GET", path)
    assert api.ok(method, path, shown) == shown
    assert export_document() == before
    assert service().targets[0].key == PROVIDER_KEY
    assert service().targets[0].headers == {b"x-token": b"hush-header"}


def test_a_patch_merges_upstreams_by_id_and_a_put_replaces_them(api):
    api.ok("PATCH", "deployments/m/", {"upstreams": [{"id": "west", "weight": 7}, {"id": "new", "baseUrl": PROVIDER}]})
    assert [(each.id, each.weight) for each in service().targets] == [("east", 3), ("west", 7), ("new", 1)]
    shown = api.ok("PUT", "deployments/m/", {"upstreams": [{"id": "west", "baseUrl": PROVIDER}]})
    assert [(each.id, each.weight, each.key) for each in service().targets] == [("west", 1, PROVIDER_KEY)]
    assert not shown.get("pinSeconds")


@pytest.mark.parametrize(
    ("path", "body", "place"),
    [
        (EAST, {"baseUrl": "https://elsewhere.example"}, "key"),
        ("deployments/m/", {"baseUrl": ADAPTER}, "upstreams[0].key"),
        (EAST, {"baseUrl": f"{PROVIDER}/v1/models"}, "baseUrl"),
        (EAST, {"key": "Bearer hush"}, "key"),
        (EAST, {"key": "hush\nhush"}, "key"),
        (EAST, {"key": "hush hush"}, "key"),
        (EAST, {"key": "${HUSH}"}, "key"),
        (EAST, {"wieght": 2}, "wieght"),
        (EAST, {"wieght": None}, "wieght"),
        (EAST, {"id": "other"}, "id"),
        (EAST, {"pricing": {"prompt": "0.000001"}}, "pricing.completion"),
        ("deployments/m/", {"pricing": {"completion": None}}, "pricing.completion"),
        ("deployments/m/", {"pricing": {"prompt": 3}}, "pricing.prompt"),
        ("deployments/m/", {"name": "other"}, "name"),
        ("deployments/m/", {"userRoles": ["enj"]}, "userRoles"),
        ("deployments/m/", {"upstreams": [{"weight": 1}]}, "upstreams[0].id"),
        ("deployments/m/", {"defaults": {"a": "\0"}}, "defaults"),
        ("roles/eng/", {"costLimit": {"day": "0,50"}}, "costLimit.day"),
        ("roles/eng/", {"limits": {"m": {"day": "100k"}}}, "limits.m.day"),
        ("roles/eng/", "[1]", "detail"),
        ("roles/eng/", "{", "detail"),
        ("roles/eng/", "[" * 100_000, "detail"),
    ],
    ids=lambda each: str(each)[:40],
)
def test_a_mistake_is_named_and_nothing_is_saved(api, path, body, place):
    before = export_document()
    answer = api("PATCH", path, body)
    assert (answer.status_code, place in answer.json()) == (400, True), answer.text
    assert "hush" not in answer.text.lower()
    assert (export_document(), history(), service().targets[0].key) == (before, [], PROVIDER_KEY)


@pytest.mark.parametrize("name", ["gpt-4.1", "meta-llama/Llama-3.1-8B", "a.json", "/x/", "ü ?#%&", "keys/1"])
def test_any_name_can_be_addressed(api, name):
    api.ok("POST", "deployments/", {"name": name, "pricing": PRICES})
    upstreams = f"deployments/{quote(name)}/upstreams/"
    assert api("POST", upstreams, {"id": name, "baseUrl": PROVIDER, "key": "k"}).status_code == 201
    assert api.ok("PATCH", f"{upstreams}{quote(name, safe='')}/", {"weight": 4})["weight"] == 4
    api.ok("DELETE", f"{upstreams}{quote(name)}/")
    assert api.ok("GET", f"deployments/{quote(name)}/")["upstreams"] == []
    api.ok("POST", "roles/", {"name": name})
    for kind in ("deployments", "roles"):
        assert "exists already" in api("POST", f"{kind}/", {"name": name}).text
        api.ok("DELETE", f"{kind}/{quote(name)}/")
        assert api("GET", f"{kind}/{quote(name)}/").status_code == 404
    assert ("operator", name, f"Removed upstream “{name}”.") in history()
    assert (Upstream.objects.count(), Role.objects.count()) == (2, 1)


@pytest.mark.parametrize("path", ["", "keys", "keys/x/", f"keys/{10**30}/", "roles/%00/", "deployments/x/upstreams/"])
def test_what_does_not_exist_gets_a_404_in_json(api, path):
    answer = api("POST" if path == "keys" else "GET", path)
    assert (answer.status_code, list(answer.json())) == (404, ["detail"])


def test_a_deployment_without_prices_is_saved_with_a_note(api):
    made = api.ok("POST", "deployments/", {"name": "n", "displayName": "N", "upstreams": [{"baseUrl": PROVIDER}]})
    assert "displayName was skipped" in made["notes"][0]
    assert any("budgets" in note for note in made["notes"])


def test_a_client_key_is_shown_once_edited_found_and_revoked(api):
    made = api("POST", "keys/", {"project": "ci", "label": "Nightly", "roles": ["eng"], "expiresAt": "2099-01-31"})
    key, path = made.json()["key"], f"keys/{made.json()['id']}/"
    assert (made.status_code, "no-store" in made["Cache-Control"], caller(key).roles) == (201, True, {"eng"})
    edited = api.ok("PATCH", path, {"expiresAt": None})
    assert (edited["label"], edited["roles"], edited["expiresAt"], "key" in edited) == ("Nightly", ["eng"], None, False)
    assert api.ok("POST", "keys/find/", {"key": key}) == edited
    assert api("POST", "keys/find/", {"key": key[:-1]}).status_code == 404

    assert api.ok("POST", f"{path}revoke/")["revoked"]
    assert api("PATCH", path, {"revoked": False}).status_code == 400
    assert api.ok("PUT", path, {"project": "ci"})["label"] == ""
    assert caller(key).revoked


@pytest.mark.parametrize(
    "body", [{}, {"roles": ["enj"]}, {"expiresAt": "2020-01-01"}, {"key": "mine"}, {"project": "x" * 201}]
)
def test_a_bad_client_key_is_not_made(api, body):
    assert api("POST", "keys/", body and {"project": "ci"} | body).status_code == 400
    assert api.ok("GET", "keys/")["count"] == 1


def test_lists_are_paged_and_filtered(api):
    for number in range(5):
        api.ok("POST", "keys/", {"project": "ci", "label": str(number)})
    page, labels = {"next": "/manage/keys/?project=ci&limit=2"}, []
    while page["next"]:
        page = api.ok("GET", page["next"].partition("/manage/")[2])
        labels += [each["label"] for each in page["results"]]
    assert labels == list("01234")
    assert [api.ok("GET", f"keys/?{query}")["count"] for query in ("role=eng", "revoked=true", "")] == [1, 0, 6]
    assert api.ok("GET", f"keys/?offset={10**30}")["results"] == []
    assert [api("GET", f"keys/?{query}").status_code for query in ("projekt=ci", "project=%00")] == [400, 400]


@pytest.mark.parametrize("path", ["deployments/m/", EAST, "roles/eng/"])
def test_reading_one_row_overlooks_a_query_such_as_a_cache_buster(api, path):
    assert api.ok("GET", f"{path}?_=1700000000") == api.ok("GET", path)


def test_a_forgotten_body_resets_nothing(api):
    api.ok("PATCH", "roles/eng/", '\ufeff{"costLimit": {"day": 5}}')  # Windows saves files with a byte-order mark.
    for method, path in (("PUT", "roles/eng/"), ("PATCH", EAST)):
        answer = api(method, path)
        assert (answer.status_code, answer.json()) == (400, {"detail": "This needs a JSON object as its body."})
    assert api.ok("GET", "roles/eng/")["costLimit"]["day"] == "5"


def test_a_taken_alias_is_named_with_the_other_faults(api):
    answer = api("POST", "deployments/", {"name": "n", "aliases": ["m"], "pinSeconds": "x"})
    assert list(answer.json()) == ["pinSeconds", "aliases"]
