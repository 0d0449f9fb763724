"""OAuth tokens for Google Cloud, from google-auth."""

import json
import re
import time
from datetime import UTC
from typing import Any

import google.auth
from google.auth.exceptions import DefaultCredentialsError, RefreshError, TransportError
from google.auth.transport.requests import Request
from google.oauth2.service_account import Credentials

from gateway.providers.credentials import NO_TOKEN, CredentialError, Lease
from gateway.providers.credentials.token_http import TokenSession, refusal_code
from models_config.snapshot import Auth

SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
USUAL_LIFETIME_SECONDS = 3600

# An operator types the JSON. Its other members, and Google's other kinds of file, can name files, programs and hosts.
_MEMBERS = ("client_email", "private_key", "private_key_id", "token_uri")
_TOKEN_URI = re.compile(
    r"(https://([a-z0-9.-]+\.googleapis|accounts\.google)\.com|https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?)/.*"
)


def fetch(auth: Auth, key: str) -> Lease:
    with TokenSession() as session:
        try:
            credentials = _service_account(key) if key else google.auth.default(SCOPES)[0]
            credentials.refresh(Request(session))
        except DefaultCredentialsError:
            raise CredentialError("has no key, and this machine has no Google identity") from None
        except TransportError:
            raise CredentialError("could not reach Google's token service") from None
        except RefreshError as error:
            raise CredentialError(f"was refused a token by Google{refusal_code(error)}") from None
        except (TypeError, ValueError):  # google-auth takes any 200 for a JSON object.
            raise CredentialError(NO_TOKEN) from None
    expiry = credentials.expiry
    expires_at = expiry.replace(tzinfo=UTC).timestamp() if expiry else time.time() + USUAL_LIFETIME_SECONDS
    return Lease.of_token(credentials.token, expires_at)


def _service_account(key: str) -> Any:
    try:
        members = json.loads(key)
        if not _TOKEN_URI.fullmatch(members["token_uri"]):
            raise CredentialError("has a service account whose token_uri is not Google's")
        info = {name: members[name] for name in _MEMBERS if name in members}
        return Credentials.from_service_account_info(info, scopes=SCOPES)  # type: ignore[no-untyped-call]
    except (ValueError, KeyError, TypeError):
        raise CredentialError("has a key that is not the whole JSON of a service account") from None
