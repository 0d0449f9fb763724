import json
import re
from decimal import Decimal

import pytest

from models_config.file import ConfigError, export_document, import_file, parsing
from models_config.file.parsing import MAX_FILE_BYTES
from models_config.models import Deployment
from tests.models_config.documents import EXAMPLES, caller, service, with_model


@pytest.fixture
def load(tmp_path):
    def load(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return import_file(tmp_path / name)

    return load


def snake_case(text):
    return re.sub(r'\b[a-z]+[A-Z]\w+(?="?:)', lambda name: re.sub("([A-Z])", r"_\1", name[0]).lower(), text)


SAVED_AS = {
    "with a byte-order mark": lambda text: text.encode("utf-8-sig"),
    "as UTF-16": lambda text: text.encode("utf-16"),
    "with CRLF": lambda text: text.replace("\n", "\r\n"),
    "in snake_case": snake_case,
    "with quotes": lambda text: re.sub(r'(?<!"temperature"): ([\d.]+|true)(?=[,}\n])', r': "\1"', text),
}


@pytest.mark.parametrize("example", ["dial.json", "anthropic.yaml"])
@pytest.mark.parametrize("how", SAVED_AS)
def test_a_file_as_people_save_it_equals_the_clean_one(load, example, how):
    text = (EXAMPLES / example).read_text()
    variant = SAVED_AS[how](text)
    assert variant != text
    load(example, variant)
    assert load(example, text).changes == []


@pytest.mark.parametrize("name", ["c.json", "c.yaml"])
def test_an_unquoted_price_keeps_every_digit(load, name):
    pricing = '{"prompt": 0.12345678901234567890123, "completion": 3e-7}'
    load(name, json.dumps(with_model(pricing="@")).replace('"@"', pricing))
    assert (service().prices.prompt, service().prices.completion) == (
        Decimal("0.12345678901234567890123"),
        Decimal("0.0000003"),
    )


def test_yaml_text_that_looks_like_something_else_stays_text(load):
    load(
        "c.yaml",
        """
        models:
          4.10:
            defaults: {since: 2030-01-31, top_k: 5, top_p: 0.5, store: false, user: "7"}
            upstreams: [{id: no, key: 0123, baseUrl: "http://host", draining: yes}]
        keys:
          123456e78: {project: 007}
        """,
    )
    [target] = service(name="4.10").targets
    assert (target.id, target.key, target.draining, caller("123456e78").project) == ("no", "0123", True, "007")
    expected = {"since": "2030-01-31", "top_k": 5, "top_p": 0.5, "store": False, "user": "7"}
    assert Deployment.objects.get().defaults == expected


def test_yaml_anchors_and_merges_work(load):
    load(
        "c.yml",
        """
        x-upstream: &shared {baseUrl: "http://host", weight: 2}
        models:
          m: {upstreams: [{<<: *shared, id: a}, {weight: 5, <<: [*shared], id: b}]}
        """,
    )
    assert [(target.id, target.weight) for target in service().targets] == [("a", 2), ("b", 5)]


BOMB = "models:\n  a0: &a0 [x]\n" + "".join(f"  a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.json", '{"roles": {"a": {}, "a": {}}}', "roles.a: is given twice"),
        ("c.yaml", "roles: {}\nroles: {}", "roles: is given twice"),
        ("c.yaml", "keys:\n  top-secret: {project: a}\n  top-secret: {project: b}", "keys[0]: this key"),
        ("c.json", '{"keys": {"top-secret": {},\n}}', "line 2, column 1: not valid JSON"),
        ("c.yaml", "keys:\n  top-secret: a: b", "line 2, column 16: not valid YAML"),
        ("c.yaml", "keys:\n\ttop-secret: {}", "found a tab"),
        ("c.yaml", "keys: *top-secret", "undefined alias"),
        ("c.yaml", "keys: !top-secret x", "tags are not supported"),
        ("c.yaml", "keys: &loop [*loop]", "recursive"),
        ("c.yaml", "keys: {}\n---\nroles: {}", "single document"),
        ("c.yaml", "", "must hold an object"),
        ("c.json", "[]", "must hold an object"),
        ("c.json", '{"roles": {"é": {}}}'.encode("cp1252"), "Save it as UTF-8"),
        ("c.yaml", "roles: {é: {}}".encode("cp1252"), "Save it as UTF-8"),
        ("c.json", '{"roles": {"a": {"costLimit": {"day": NaN}}}}', "roles.a.costLimit.day: expected a number"),
        pytest.param("c.json", "[" * 100_000, "nested too deeply", id="deep JSON"),
        pytest.param("c.yaml", "- " * 5000, "nested too deeply", id="deep YAML"),
        pytest.param("c.yaml", BOMB, "each use of a YAML alias", id="aliases"),
        pytest.param(
            "c.yaml", BOMB.replace("models", "model_list"), "each use of a YAML alias", id="LiteLLM's aliases"
        ),
    ],
)
def test_a_bad_file_gets_a_message_without_its_secrets(load, monkeypatch, name, content, message):
    monkeypatch.setattr(parsing, "MAX_VALUES", 5000)
    with pytest.raises(ConfigError) as caught:
        load(name, content)
    assert message in str(caught.value)
    assert "secret" not in str(caught.value).split(name)[-1]
    assert export_document()["roles"] == {}


def test_a_huge_or_missing_file_is_refused(load, tmp_path):
    with pytest.raises(ConfigError, match="may have 8 MiB"):
        load("c.json", b" " * (MAX_FILE_BYTES + 1))
    with pytest.raises(ConfigError, match="No such file"):
        import_file(tmp_path / "absent.json")


def test_a_name_without_a_value_may_stand_in_braces(load):
    load("c.yaml", "roles: {eng:, ops: {per: key}, guest:}")
    assert export_document()["roles"] == {"eng": {}, "guest": {}, "ops": {"per": "key"}}
