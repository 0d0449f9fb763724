"""Small configuration documents, and ways to see what an import made of them."""

from pathlib import Path

import pytest

from models_config.file import ConfigError, import_document
from models_config.interfaces import Interface
from models_config.loading import load_snapshot
from models_config.models import Installation

EXAMPLES = Path(__file__).parents[2] / "examples"
PROVIDER = "https://provider.example"
ADAPTER = "http://adapter.example"
PROVIDER_KEY = "provider-secret-1"
CLIENT_KEY = "client-secret-of-search"


def upstream(**fields):
    """A field set to None is left out."""
    fields = {"id": "east", "baseUrl": PROVIDER, "key": PROVIDER_KEY} | fields
    return {name: value for name, value in fields.items() if value is not None}


def with_model(**fields):
    return {"models": {"m": {"upstreams": [upstream()]} | fields}}


def with_upstream(**fields):
    return with_model(upstreams=[upstream(**fields)])


def with_key(**fields):
    return {"keys": {CLIENT_KEY: {"project": "search"} | fields}}


def service(interface=Interface.CHAT, name="m"):
    return load_snapshot().services[interface].get(name)


def caller(key=CLIENT_KEY):
    return load_snapshot().callers.get(Installation.digest_of(key))


def refusal(document, **options):
    with pytest.raises(ConfigError) as caught:
        import_document(document, **options)
    return str(caught.value)
