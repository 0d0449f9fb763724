import pytest
from django.db import connection

from models_config.encryption import WrongSecretKeyError, digest_client_key
from models_config.file import import_document
from models_config.models import Upstream
from tests.models_config.documents import PROVIDER_KEY, upstream, with_key, with_model

pytestmark = pytest.mark.django_db


@pytest.fixture
def stored():
    own = {"anthropicMessages": {"key": "own-secret-2"}}
    secretive = upstream(secretExtraData={"password": "extra-secret-3"}, interfaces=own)
    import_document(with_model(upstreams=[secretive]) | with_key())


def test_the_database_holds_no_secret_in_the_clear(stored):
    with connection.cursor() as cursor:
        for table in ("models_config_upstream", "models_config_clientkey"):
            cursor.execute(f"SELECT * FROM {table}")
            [row] = cursor.fetchall()
            assert "-secret-" not in repr(row)
    assert Upstream.objects.get().key == PROVIDER_KEY


def test_another_secret_key_is_an_error_and_not_garbage(stored, settings):
    settings.SECRET_KEY = "another key"
    with pytest.raises(WrongSecretKeyError):
        Upstream.objects.get()


def test_an_old_secret_key_opens_secrets_and_saving_moves_them_to_the_new_one(stored, settings):
    settings.SECRET_KEY_FALLBACKS, settings.SECRET_KEY = [settings.SECRET_KEY], "the new key"
    Upstream.objects.get().save()
    settings.SECRET_KEY_FALLBACKS = []
    assert Upstream.objects.get().key == PROVIDER_KEY


def test_a_client_key_digest_depends_on_the_pepper_and_the_key():
    assert len({digest_client_key(b"a", "k"), digest_client_key(b"b", "k"), digest_client_key(b"a", "l")}) == 3
