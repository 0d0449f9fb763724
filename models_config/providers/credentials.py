"""Where the credentials that no operator typed may come from and go to. The request path checks these rules again."""

import re
from pathlib import Path

from django.conf import settings

from models_config.providers import PROVIDERS, provider_at
from models_config.snapshot import AuthType

GOVERNMENT_SCOPE = "https://cognitiveservices.azure.us/.default"
ENTRA_SCOPES = ("https://cognitiveservices.azure.com/.default", "https://ai.azure.com/.default", GOVERNMENT_SCOPE)
KEY_FILE_NAME = re.compile(r"\w[\w.@-]*(/\w[\w.@-]*)*", re.ASCII)


def may_get_machine_identity(auth_type: AuthType, url: str) -> bool:
    """Whether the URL is https and belongs to that cloud's own model service."""
    is_plain = re.fullmatch(r"https://[a-z0-9.-]+(:443)?([/?].*)?", url, re.ASCII | re.IGNORECASE)
    return is_plain is not None and PROVIDERS[provider_at(url)].identity is auth_type


def key_file(name: str) -> Path:
    """The file that `auth.name` means. Raises ValueError, also if a link would lead out of the folder."""
    if not settings.KEY_DIR:
        raise ValueError("WARMGATE_KEY_DIR is not set")
    folder = Path(settings.KEY_DIR).resolve()
    if not KEY_FILE_NAME.fullmatch(name) or not (path := (folder / name).resolve()).is_relative_to(folder):
        raise ValueError("the key file is outside WARMGATE_KEY_DIR")
    return path
