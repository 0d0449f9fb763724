import pytest

from models_config.file import import_document
from tests.models_config.documents import refusal, service, with_model, with_upstream


@pytest.mark.parametrize(
    ("written", "key"),
    [
        ("${ODD}", 'a"b\\${EAST_KEY}'),
        ("x-${EAST_KEY}-${WEST_KEY}", "x-east-secret-1-west-secret-1"),
        ("${UNSET_HERE:-fallback}", "fallback"),
        ("${EMPTY:-}", ""),
        ("$${EAST_KEY}$a$$", "${EAST_KEY}$a$$"),
        ("${LINE}", "text"),
    ],
)
def test_a_variable_is_filled_in_once_and_as_text(monkeypatch, written, key):
    for name, value in {"ODD": 'a"b\\${EAST_KEY}', "EMPTY": "", "LINE": "text\r\n"}.items():
        monkeypatch.setenv(name, value)
    import_document(with_upstream(key=written))
    assert service().targets[0].key == key


def test_a_variable_can_hold_a_number(monkeypatch):
    monkeypatch.setenv("WEIGHT", "7")
    import_document(with_upstream(weight="${WEIGHT}"))
    assert service().targets[0].weight == 7


def test_every_unset_empty_or_malformed_variable_is_named_with_its_place(monkeypatch):
    monkeypatch.setenv("EMPTY", "")
    document = with_upstream(id="${1}", key="${EMPTY}") | {"keys": {"${UNSET_HERE}": {"project": "p"}}}
    malformed, empty, unset = refusal(document).splitlines()
    assert malformed.startswith("models.m.upstreams[0].id: write a variable as")
    assert empty.startswith("models.m.upstreams[0].key: the environment variable EMPTY is empty")
    assert unset == "keys[0]: the environment variable UNSET_HERE is not set."


def test_a_skipped_section_may_hold_anything():
    import_document(with_model() | {"applications": {"a": {"prompt": "Hello ${user.name}"}}})
    assert service()


def test_two_variables_may_not_give_the_same_key(monkeypatch):
    monkeypatch.setenv("WEST_KEY", "east-secret-1")
    document = {"keys": {"${EAST_KEY}": {"project": "a"}, "${WEST_KEY}": {"project": "b"}}}
    assert refusal(document) == "keys[1]: this key or a field of it is given twice."
