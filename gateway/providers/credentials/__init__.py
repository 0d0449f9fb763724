"""Credentials that are not simply the stored key: a key file, and the three clouds' own."""

import importlib
from functools import lru_cache, partial

from gateway.providers.credentials.key_file import read_key_file
from gateway.providers.credentials.leases import CredentialError, Lease, LeaseKeeper
from models_config.snapshot import Auth, AuthType

# Each type has a module of its name here, which alone imports the library of this extra.
EXTRAS = {AuthType.AWS: "aws", AuthType.GOOGLE: "google", AuthType.ENTRA: "azure"}


def new_keeper(auth: Auth, key: str) -> LeaseKeeper | None:
    """None if the key itself is sent."""
    if auth.type is AuthType.KEY:
        return None
    if auth.type is AuthType.FILE:
        return LeaseKeeper(partial(read_key_file, auth.name))
    return LeaseKeeper(partial(_fetch_from_cloud, auth, key))


# Upstreams with the same credential share a token, and it outlasts a reload of the configuration.
shared_keeper = lru_cache(maxsize=4096)(new_keeper)


def missing_extra(auth_type: AuthType) -> str:
    return f'needs a library that this node lacks (pip install "warmgate[{EXTRAS[auth_type]}]")'


def _fetch_from_cloud(auth: Auth, key: str) -> Lease:
    try:
        cloud = importlib.import_module(f"{__name__}.{auth.type}")
    except ImportError:
        raise CredentialError(missing_extra(auth.type)) from None
    lease: Lease = cloud.fetch(auth, key)
    return lease
