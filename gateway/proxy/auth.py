"""Client keys. This runs on the event loop before the body is read, from the snapshot alone."""

import time
from collections.abc import Mapping
from typing import NamedTuple, cast

from rest_framework.authentication import BaseAuthentication
from rest_framework.request import Request

from gateway.interfaces.errors import ProxyError
from gateway.proxy.request import ProxyRequest
from models_config.encryption import digest_client_key
from models_config.snapshot import Caller


class KeyHolder(NamedTuple):
    """`request.user` in a proxy view, with what DRF's permissions and throttles read of a user."""

    caller: Caller
    is_authenticated: bool = True
    is_staff: bool = False

    @property
    def pk(self) -> str:
        return self.caller.project


class ClientKeyAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[KeyHolder, None]:
        incoming = cast("ProxyRequest", request._request)
        snapshot = incoming.resources.config.snapshot
        problem = "No API key. Send it as 'Authorization: Bearer', 'api-key' or 'x-api-key'."
        # Claude Code can send two credentials, of which only one is ours.
        for key in presented_keys(incoming.client.headers):
            caller = snapshot.callers.get(digest_client_key(snapshot.pepper, key))
            if caller is None:
                problem = "The API key is not known."
            elif caller.revoked:
                raise _refusal("The API key was revoked.")
            elif caller.expires_at is not None and caller.expires_at <= time.time():
                raise _refusal("The API key has expired.")
            else:
                return KeyHolder(caller), None
        raise _refusal(problem)


def presented_keys(headers: Mapping[bytes, bytes]) -> list[str]:
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    keys = (token.strip() if scheme.lower() == b"bearer" else None, headers.get(b"api-key"), headers.get(b"x-api-key"))
    return [key.decode(errors="replace") for key in keys if key]


def _refusal(message: str) -> ProxyError:
    return ProxyError(401, "invalid_api_key", message, {"www-authenticate": "Bearer"})
