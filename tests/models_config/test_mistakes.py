import pytest

from models_config.file import import_document
from models_config.models import Upstream
from models_config.schema.report import ConfigError
from tests.models_config.documents import PROVIDER, service, with_upstream

pytestmark = pytest.mark.django_db


@pytest.mark.parametrize(
    "fields",
    [
        {"baseUrl": f"{PROVIDER}/v1/models/"},
        {"endpoint": f"{PROVIDER}/v1beta/openai/models?a=b"},
        {"key": "Bearer hush"},
        {"key": "x-api-key: hush"},
        {"interfaces": {"openaiResponses": {"key": "Authorization: Bearer hush"}}},
    ],
)
def test_a_file_is_refused_for_what_cannot_work(fields):
    with pytest.raises(ConfigError, match=r"upstreams\[0\]\..*(remove|alone)") as caught:
        import_document(with_upstream(**fields))
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize(
    ("fields", "note"),
    [
        ({"key": "a pass phrase"}, "a space"),
        ({"key": "'quoted'"}, "quotes"),
        ({"key": "sk-...abcd"}, "left out"),
        ({"pricing": {"prompt": "0.000001"}}, "budgets will not count"),
        ({"pricing": {"prompt": "1e-12", "completion": "0"}}, "very low"),
    ],
)
def test_a_file_that_may_have_worked_imports_with_a_note(fields, note):
    assert any(note in each for each in import_document(with_upstream(**fields)).notes)
    assert service()


@pytest.mark.parametrize(
    "fields",
    [
        {"baseUrl": f"{PROVIDER}/models"},
        {"baseUrl": f"{PROVIDER}/v1/chat/completions"},
        {"key": "Bearer hush", "authHeader": "X-Proxy-Auth"},
        {"key": "ABSKQmVk+/x9=="},
        {"pricing": {"prompt": "0.0006", "completion": "0", "cacheRead": "0.0000000028"}},
    ],
)
def test_what_only_looks_odd_is_no_mistake(fields):
    assert [note for note in import_document(with_upstream(**fields)).notes if "upstreams[0]." in note] == []


def test_a_stored_mistake_does_not_stop_another_edit():
    import_document(with_upstream())
    Upstream.objects.update(key="Bearer old", base_url=f"{PROVIDER}/v1/models")
    import_document(with_upstream(key="Bearer old", baseUrl=f"{PROVIDER}/v1/models", weight=2))
    assert service().targets[0].weight == 2
