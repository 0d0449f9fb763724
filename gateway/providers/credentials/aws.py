"""AWS credentials and Signature Version 4, from botocore."""

import math
import time
from functools import cache
from urllib.parse import quote, unquote_to_bytes

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import ReadOnlyCredentials
from botocore.session import Session

from gateway.providers.clouds import aws_service_at
from gateway.providers.credentials import CredentialError, Lease
from gateway.providers.http import HttpCall
from models_config.snapshot import Auth

# botocore renews temporary credentials itself, and gives out none with less than ten minutes left.
RENEW_SECONDS = 60
KEEP_SECONDS = 300

_SET_BY_SIGNER = (b"date", b"x-amz-date", b"x-amz-content-sha256")


def fetch(auth: Auth, key: str) -> Lease:
    if key:
        return Lease(key, math.inf, math.inf, auth.access_key_id)
    if (credentials := _machine_session(auth.region).get_credentials()) is None:
        raise CredentialError("has no key, and this machine has no AWS identity")
    frozen, now = credentials.get_frozen_credentials(), time.time()
    return Lease(frozen.secret_key, now + RENEW_SECONDS, now + KEEP_SECONDS, frozen.access_key, frozen.token or "")


def signed(call: HttpCall, lease: Lease, region: str) -> HttpCall:
    """Whatever a client sends, the signature must hold, or a client could make a sound account look broken."""
    url = _with_canonical_query(call.url)
    headers = [header for header in call.headers if header[0] not in _SET_BY_SIGNER]
    # AWS insists on its own headers alone, and a proxy on the way may change the others.
    own = {name.decode(): value.decode() for name, value in headers if name.startswith(b"x-amz") and value.isascii()}
    request = AWSRequest(call.method, url, own, call.body)
    credentials = ReadOnlyCredentials(lease.access_key_id, lease.secret, lease.session_token or None)
    SigV4Auth(credentials, aws_service_at(url) or "bedrock", region).add_auth(request)
    added = {name.lower().encode(): value.encode() for name, value in request.headers.items()}
    return call._replace(url=url, headers=headers).with_headers(added)


@cache
def _machine_session(region: str) -> Session:
    session = Session()
    session.set_config_variable("region", region)  # A web identity is exchanged at that region's STS.
    return session


def _with_canonical_query(url: str) -> str:
    """botocore signs a query as it is written, but AWS checks it in this spelling."""
    base, _, query = url.partition("?")
    pairs = (pair.partition("=")[::2] for pair in query.split("&") if pair)
    query = "&".join("=".join(quote(unquote_to_bytes(part), safe="") for part in pair) for pair in pairs)
    return f"{base}?{query}" if query else base
