"""Where the credentials that no operator typed may come from and go to. The request path checks these rules again."""

import re
from pathlib import Path

from django.conf import settings

from models_config.snapshot import AuthType

ENTRA_SCOPES = ("https://cognitiveservices.azure.com/.default", "https://ai.azure.com/.default")

_KEY_FILE_NAME = re.compile(r"\w[\w.@-]*(/\w[\w.@-]*)*", re.ASCII)
_AWS_REGION = r"[a-z]{2,4}(-[a-z]+)+-\d+"
# Only the model services count. Under a cloud's wider domains anybody can rent a host and read what reaches it.
_OWN_HOSTS = {
    AuthType.AWS: (
        rf"(bedrock-runtime(-fips)?|bedrock-mantle|aws-external-anthropic)\.{_AWS_REGION}\.(amazonaws\.com|api\.aws)",
        rf"vpce-[a-z0-9-]+\.(bedrock-runtime(-fips)?|bedrock-mantle)\.{_AWS_REGION}\.vpce\.amazonaws\.com",
    ),
    AuthType.GOOGLE: (
        r"(([a-z0-9-]+-)?aiplatform|aiplatform\.[a-z0-9-]+\.rep|claude|generativelanguage)\.googleapis\.com",
    ),
    AuthType.ENTRA: (
        r"[a-z0-9-]+\.(openai|cognitiveservices|services\.ai)\.azure\.(com|us)",
        r"[a-z0-9-]+\.api\.cognitive\.microsoft\.com",
    ),
}


def may_get_machine_identity(auth_type: AuthType, url: str) -> bool:
    """Whether the URL is https and belongs to that cloud's own model service."""
    patterns = (rf"https://{host}(:443)?([/?].*)?" for host in _OWN_HOSTS.get(auth_type, ()))
    return any(re.fullmatch(pattern, url, re.ASCII | re.IGNORECASE) for pattern in patterns)


def is_key_file_name(name: str) -> bool:
    return _KEY_FILE_NAME.fullmatch(name) is not None


def key_file(name: str) -> Path:
    """The file that `auth.name` means. Raises ValueError, also if a link would lead out of the folder."""
    if not settings.KEY_DIR:
        raise ValueError("WARMGATE_KEY_DIR is not set")
    folder = Path(settings.KEY_DIR).resolve()
    if not is_key_file_name(name) or not (path := (folder / name).resolve()).is_relative_to(folder):
        raise ValueError("the key file is outside WARMGATE_KEY_DIR")
    return path
