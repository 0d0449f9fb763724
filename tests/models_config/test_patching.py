import pytest

from models_config.file import export_document, import_document
from models_config.models import ClientKey, Deployment, Role, Upstream
from models_config.schema.errors import ConfigError
from models_config.writing import patching
from models_config.writing.service import Writer, writing
from tests.models_config.documents import PROVIDER, PROVIDER_KEY, caller, service, upstream, with_key, with_model


@pytest.fixture(autouse=True)
def stored(db):
    upstreams = [upstream(weight=3, headers={"X-Token": "header-secret"}), upstream(id="west")]
    model = with_model(pinSeconds=5, timeouts={"connect": 1}, defaults={"top_p": 1}, upstreams=upstreams)
    roles = {"roles": {"eng": {"limits": {"m": {"day": 1, "week": 2}}}}}
    import_document(model | roles | with_key(label="CI", role="eng", expiresAt="2030-01-31"))


def apply(edit, *arguments):
    with writing() as writer:
        return edit(writer, *arguments)


def east():
    return Upstream.objects.get(name="east")


def test_only_what_is_named_changes_and_null_restores_a_default():
    expected = export_document()
    apply(
        patching.patch,
        Deployment.objects.get(),
        {"pin_seconds": None, "timeouts": {"idle": 2}, "defaults": {"topP": 0}},
    )
    del expected["models"]["m"]["pinSeconds"]
    expected["models"]["m"] |= {"timeouts": {"connect": 1, "idle": 2}, "defaults": {"top_p": 1, "topP": 0}}
    assert export_document() == expected
    assert (east().key, east().headers) == (PROVIDER_KEY, {"X-Token": "header-secret"})


def test_one_upstreams_key_is_replaced():
    before = export_document()
    apply(patching.patch, east(), {"key": "rotated"})
    assert [target.key for target in service().targets] == ["rotated", PROVIDER_KEY]
    assert export_document() == before


@pytest.mark.parametrize(
    ("patch", "places"),
    [
        ({"baseUrl": "https://elsewhere.example"}, ["key", "headers"]),
        ({"wieght": 1}, ["wieght"]),
        ({"id": "other"}, ["id"]),
        ([], [""]),
    ],
)
def test_a_bad_patch_names_its_fields_and_changes_nothing(patch, places):
    before = export_document()
    with pytest.raises(ConfigError) as caught:
        apply(patching.patch, east(), patch)
    assert [problem.place for problem in caught.value.problems] == places
    assert export_document() == before


def test_an_upstream_is_added_and_another_removed():
    apply(patching.put_upstream, Deployment.objects.get(), "north", {"baseUrl": PROVIDER})
    apply(Writer.remove, east())
    assert [target.id for target in service().targets] == ["west", "north"]


def test_a_role_and_a_key_keep_what_is_not_named():
    apply(patching.patch, Role.objects.get(), {"limits": {"m": {"day": None}}})
    apply(patching.patch, ClientKey.objects.get(), {"expiresAt": None})
    assert export_document()["roles"] == {"eng": {"limits": {"m": {"week": 2}}}}
    assert (caller().key_label, caller().roles, caller().expires_at) == ("CI", {"eng"}, None)
