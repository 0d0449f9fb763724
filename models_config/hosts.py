"""Keeps a stored secret from being sent to a host that it was not entered for."""

from urllib.parse import urlsplit

from models_config import upstream_secrets
from models_config.endpoints import adapter_for, provider_url
from models_config.interfaces import Interface
from models_config.models import Upstream
from models_config.upstream_secrets import Secret

Origin = tuple[str, str | None, int]


def secrets_to_enter_again(stored: Upstream, edited: Upstream) -> list[Secret]:
    """The stored secrets that the edit would send somewhere new. Refuse it unless each was entered again or cleared.

    Each upstream's `deployment` must be in the same state as the upstream, since an adapter receives the secrets
    too. `edited` must be valid, and hold the secrets that it will be saved with.
    """
    before, after = _recipients(stored), _recipients(edited)
    return [secret for secret in before if after.get(secret, set()) - before[secret]]


def origins_of(upstream: Upstream, interface: Interface) -> set[Origin]:
    """The provider's, and the adapter's if there is one."""
    adapter = adapter_for(upstream.deployment, interface)
    urls = [provider_url(upstream, interface, through_adapter=True)]
    urls += [adapter.base_url, adapter.endpoint] if adapter else []
    return {_origin(url) for url in urls if url}


def _recipients(upstream: Upstream) -> dict[Secret, set[Origin]]:
    recipients: dict[Secret, set[Origin]] = {secret: set() for secret in upstream_secrets.read(upstream)}
    for interface in Interface:
        for name in upstream_secrets.SECRET_NAMES:
            used = Secret(name, interface) if Secret(name, interface) in recipients else Secret(name)
            if used in recipients:
                recipients[used] |= origins_of(upstream, interface)
    return recipients


def _origin(url: str) -> Origin:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
