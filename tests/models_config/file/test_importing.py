"""What an import does to what is already stored."""

import json
from datetime import UTC, datetime

import pytest

from models_config import revision
from models_config.file import ConfigError, export_document, import_document, import_file_if_changed
from models_config.interfaces import Interface
from models_config.loading import load_snapshot
from models_config.models import ClientKey, Deployment, Installation, Role, Upstream
from tests.models_config.documents import (
    ADAPTER,
    CLIENT_KEY,
    PROVIDER_KEY,
    caller,
    refusal,
    service,
    upstream,
    with_key,
    with_model,
    with_upstream,
)

ELSEWHERE = "https://elsewhere.example"


def changes(document, **options):
    return [str(change) for change in import_document(document, **options).changes]


def test_the_same_file_again_changes_nothing():
    document = with_model(userRoles=["eng"]) | with_key(role="eng") | {"retriableErrorCodes": [408]}
    import_document(document)
    before = revision.current()
    assert changes(document) == []
    assert revision.current() == before


def test_a_change_to_the_statuses_alone_raises_the_revision():
    before = revision.current()
    import_document({"retriableErrorCodes": [408]})
    assert revision.current() > before


def test_a_model_is_updated_in_place_and_takes_its_whole_state_from_the_file():
    import_document(with_model(pinSeconds=5, defaults={"n": 1}, upstreams=[upstream(), upstream(id="west")]))
    east = Upstream.objects.get(name="east").pk
    assert changes(with_model(defaults={"n": True}, upstreams=[upstream(key="new"), upstream(id="north")])) == [
        "changed models.m: pinSeconds, defaults",
        "changed models.m.upstreams.east: key",
        "added models.m.upstreams.north",
        "removed models.m.upstreams.west",
    ]
    assert Upstream.objects.get(name="east").pk == east


def test_faults_are_named_together_and_nothing_is_saved():
    document = with_model() | with_key(project="")
    document["models"]["bad"] = {"endpoint": "nowhere"}
    before = revision.current()
    assert [line.split(":")[0] for line in refusal(document).splitlines()] == ["models.bad.endpoint", "keys[0].project"]
    assert not Deployment.objects.exists()
    assert revision.current() == before


def test_a_dry_run_reports_the_changes_and_saves_none():
    import_document(with_model())
    before, document = export_document(), {"models": {"n": {"endpoint": ADAPTER}}}
    assert changes(document, dry_run=True, prune=True) == ["added models.n", "removed models.m"]
    assert export_document() == before


def test_an_omitted_secret_stays_and_an_empty_one_is_cleared():
    listed = {"anthropicMessages": {}}
    import_document(with_upstream(secretExtraData="extra", interfaces={"anthropicMessages": {"key": "own"}}))
    assert changes(with_upstream(key=None, interfaces=listed)) == []
    import_document(with_upstream(key="", interfaces=listed))
    assert (service().targets[0].key, service().targets[0].extra_data) == ("", "extra")
    assert service(Interface.MESSAGES).targets[0].key == "own"
    import_document(with_upstream(key=None))
    assert Upstream.objects.get().interface_secrets == ""


@pytest.mark.parametrize(
    "moved",
    [
        lambda key: with_upstream(key=key, baseUrl=ELSEWHERE),
        lambda key: with_upstream(key=key, interfaces={"openaiResponses": {"endpoint": ELSEWHERE}}),
        lambda key: with_model(baseUrl=ADAPTER, upstreams=[upstream(key=key)]),
    ],
)
def test_a_new_host_needs_the_key_again(moved):
    import_document(with_model())
    assert refusal(moved(None)).startswith("models.m.upstreams[0].key: the stored value would go to a new host")
    assert changes(moved(PROVIDER_KEY))


def ids_by_key(*upstreams):
    import_document(with_model(upstreams=[upstream(id=None, **fields) for fields in upstreams]))
    return {target.key: target.id for target in service().targets}


def test_an_upstream_without_an_id_keeps_its_number_through_edits():
    a, b, c = {"key": "a"}, {"key": "b"}, {"key": "c", "baseUrl": ELSEWHERE}
    assert ids_by_key(a, b, c) == {"a": "upstream-1", "b": "upstream-2", "c": "upstream-3"}
    assert ids_by_key(c, b) == {"b": "upstream-2", "c": "upstream-3"}
    assert ids_by_key(c | {"key": "rotated"}, {"key": None}) == {"b": "upstream-2", "rotated": "upstream-3"}


def test_another_account_does_not_inherit_a_number():
    assert ids_by_key({"key": "a"}) == {"a": "upstream-1"}
    assert ids_by_key({"key": "b", "baseUrl": ELSEWHERE}) == {"b": "upstream-2"}


def test_a_generated_id_avoids_a_written_one():
    import_document(with_model(upstreams=[upstream(id=None), upstream(id="upstream-1")]))
    assert [target.id for target in service().targets] == ["upstream-2", "upstream-1"]


def test_prune_touches_only_the_sections_that_are_present():
    import_document(with_model() | with_key() | {"roles": {"eng": {}}})
    assert changes({"roles": {}, "keys": None}, prune=True) == ["removed roles.eng"]
    assert changes({"models": {}}, prune=True) == ["removed models.m"]
    assert caller()
    import_document({"keys": {}}, prune=True)
    assert caller() is None


def test_without_prune_what_is_unlisted_stays_and_is_noted():
    import_document(with_key())
    assert import_document({"keys": {}}).notes == [
        "stored keys that the file does not list stay in use: 1 (see --prune)"
    ]
    assert caller()


def test_a_pruned_role_that_is_in_use_loses_its_limits_and_not_its_access():
    import_document(with_model(userRoles=["eng"]) | with_key(role="eng") | {"roles": {"eng": {"limits": {"m": {}}}}})
    assert changes({"roles": {}}, prune=True) == ["removed roles.eng.limits.m"]
    assert load_snapshot().may_call(caller(), "m")


def test_a_role_that_is_only_named_keeps_its_limits():
    import_document({"roles": {"eng": {"costLimit": {"day": 5}}}})
    import_document(with_key(role="eng"))
    assert Role.objects.get().cost_day == 5


def test_a_revoked_key_stays_revoked_even_if_pruned_and_listed_again():
    import_document(with_key())
    ClientKey.objects.update(revoked=True)
    import_document({"keys": {}}, prune=True)
    report = import_document(with_key(role="eng"))
    assert caller().revoked
    assert "stays revoked" in report.notes[-1]


def test_an_expiry_from_the_admin_stays_until_the_file_clears_it():
    import_document(with_key())
    ClientKey.objects.update(expires_at=datetime(2030, 1, 31, tzinfo=UTC), label="CI")
    assert changes(with_key()) == []
    assert changes(with_key(expiresAt="")) == ["changed keys[0] (project search): expiresAt"]


def test_a_file_is_imported_again_only_when_it_or_a_variable_has_changed(tmp_path, monkeypatch):
    path, document = tmp_path / "c.json", with_upstream(key="${EAST_KEY}")
    path.write_text(json.dumps(document))
    assert import_file_if_changed(path).changes
    Upstream.objects.update(weight=9)
    path.write_text(json.dumps(document, indent=2))
    assert import_file_if_changed(path) is None
    assert Upstream.objects.get().weight == 9
    monkeypatch.setenv("EAST_KEY", "rotated")
    assert import_file_if_changed(path).changes
    assert Upstream.objects.get().key == "rotated"


@pytest.fixture
def start(tmp_path):
    """Imports a file with these client keys, as `serve --config` does."""

    def start(*keys):
        listed = {"keys": {key: {"project": "search"} for key in keys}} if keys else {}
        (tmp_path / "c.json").write_text(json.dumps(with_model() | listed))
        return import_file_if_changed(tmp_path / "c.json")

    return start


def test_a_start_revokes_only_the_keys_that_an_earlier_start_took_from_the_file(start):
    import_document(with_key())
    start("first-secret", "second-secret")
    [change] = start("first-secret").changes
    assert (change.action, change.place.endswith("which has left the file")) == ("revoked", True)
    assert [caller(key).revoked for key in (CLIENT_KEY, "first-secret", "second-secret")] == [False, False, True]
    start()
    assert [caller(key).revoked for key in (CLIENT_KEY, "first-secret")] == [False, True]


def test_a_key_that_returns_to_the_file_works_again_unless_an_operator_revoked_it(start):
    keys = ("first-secret", "second-secret")
    start(*keys)
    ClientKey.objects.filter(pk=caller("second-secret").key_id).update(revoked=True)
    start()
    start(*keys)
    assert [caller(key).revoked for key in keys] == [False, True]
    start()
    assert caller("first-secret").revoked


def test_a_file_that_an_older_version_imported_claims_its_keys_without_a_new_import(start):
    start("first-secret")
    ClientKey.objects.update(file_state="")
    assert start("first-secret") is None
    start()
    assert caller("first-secret").revoked


def test_a_start_that_fails_revokes_nothing(start):
    start("first-secret")
    with pytest.raises(ConfigError):
        start("${UNSET_HERE}")
    assert not caller("first-secret").revoked


def test_a_file_that_failed_is_not_remembered(tmp_path):
    (tmp_path / "c.json").write_text(json.dumps(with_upstream(weight="heavy")))
    with pytest.raises(ConfigError):
        import_file_if_changed(tmp_path / "c.json")
    assert Installation.objects.get().imported_digest == ""


def test_the_report_of_a_big_import_is_short():
    model = {"endpoint": ADAPTER, "displayName": "M", "features": {"cacheSupported": True}, "pricing": {"unit": "none"}}
    report = import_document({"models": {f"m{n}": model for n in range(30)}})
    assert report.lines()[10:] == [
        "... and 20 more",
        "skipped models.m0.displayName and 29 more like it",
        "Configuration imported: 30 added.",
    ]


def test_many_new_keys_take_few_queries_and_reach_the_workers(django_assert_max_num_queries):
    import_document({"roles": {"a": {}, "b": {}}})
    entries = {f"{CLIENT_KEY}-{n}": {"project": f"p{n}", "role": "a", "roles": ["ab"[n % 2]]} for n in range(600)}
    entries = {key: entry | {"key": key} for key, entry in entries.items()}  # DIAL's files may repeat it.
    before = revision.current()
    with django_assert_max_num_queries(40):
        import_document({"keys": entries})
    assert revision.current() > before
    stored = {
        row.project: {role.name for role in row.roles.all()} for row in ClientKey.objects.prefetch_related("roles")
    }
    assert stored == {f"p{n}": {"a", "ab"[n % 2]} for n in range(600)}
    assert caller(f"{CLIENT_KEY}-599").project == "p599"


def test_a_faulty_field_hides_no_fault_between_fields():
    import_document(with_model())
    upstreams = [upstream(baseUrl=ELSEWHERE, key=None, weight="100k"), {"id": "west", "teir": 1}]
    lines = refusal(with_model(pin_seconds="soon", aliases=["m"], upstreams=upstreams)).splitlines()
    assert {line.partition(":")[0].removeprefix("models.m.") for line in lines} == {
        *("pinSeconds", "upstreams[0].weight", "upstreams[1].teir"),
        *("aliases", "upstreams[0].key", "upstreams[1].baseUrl"),
    }
    assert service().targets[0].url.startswith("https://provider.example")


def test_a_faulty_url_is_not_also_called_missing():
    assert len(refusal(with_upstream(baseUrl="nowhere")).splitlines()) == 1


def test_a_start_that_changes_nothing_in_a_model_makes_no_query_for_it(tmp_path, django_assert_max_num_queries):
    path, models = tmp_path / "c.json", {f"m{n}": {"upstreams": [upstream()], "userRoles": ["eng"]} for n in range(40)}
    path.write_text(json.dumps({"models": models}))
    import_file_if_changed(path)
    path.write_text(json.dumps({"models": {name: model | {"type": "chat"} for name, model in models.items()}}))
    with django_assert_max_num_queries(30):
        assert import_file_if_changed(path).changes == []


def test_a_start_applies_the_statuses_only_when_the_file_changes_them(tmp_path):
    def statuses_after(**document):
        (tmp_path / "c.json").write_text(json.dumps(document))
        import_file_if_changed(tmp_path / "c.json")
        return Installation.objects.get().retriable_error_codes

    assert statuses_after(retriableErrorCodes=[408]) == [408]
    import_document({"retriableErrorCodes": [425]})
    assert statuses_after(retriableErrorCodes=[408], roles={}) == [425]
    assert statuses_after(retriableErrorCodes=[409]) == [409]


def test_a_taken_alias_is_named_with_the_other_faults_but_not_one_that_is_on_its_way_out():
    def model(*aliases, **fields):
        return with_model(aliases=list(aliases), **fields)["models"]["m"]

    import_document({"models": {"faulty": model("moved"), "unlisted": model("taken")}})
    document = {"models": {"faulty": model(pinSeconds="x"), "new": model("moved", "taken")}}
    fault, clash = refusal(document).splitlines()
    assert clash == "models.new.aliases: 'taken' already names the deployment 'unlisted'."
    assert refusal(document, prune=True) == fault
