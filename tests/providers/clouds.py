"""The clouds' wire formats and dummy credentials, written from their specifications and not with their libraries."""

import base64
import hashlib
import hmac
import json
import re
import struct
import zlib
from functools import cache
from urllib.parse import quote, unquote_to_bytes

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.harness.provider import Reply

AWS_KEY_ID, AWS_SECRET = "AKIADUMMYDUMMYDUMMY0", "dummy/secret+access/key"
ENTRA_SECRET = "dummy~client-secret"
VERTEX_ROOT = "/v1/projects/tides/locations/us-east5"
MODEL = "us.anthropic.claude-sonnet-5-v1:0"

# Fields of upstreams. The `cloud` fixture fills in $ROOT, $TOKENS and $NAME.
AWS = {"key": AWS_SECRET, "auth": {"type": "aws", "region": "us-east-1", "accessKeyId": AWS_KEY_ID}}
ENTRA = {"key": ENTRA_SECRET, "auth": {"type": "entra", "tenantId": "$NAME", "clientId": "dummy-client"}}
BEDROCK = {"format": "bedrock-invoke", "overrideName": MODEL}
VERTEX = {"format": "vertex", "baseUrl": f"$ROOT/A{VERTEX_ROOT}", "overrideName": "claude-sonnet-5@20260101"}


@cache
def private_key():
    return rsa.generate_private_key(65537, 2048)


def service_account(**members):
    pem = private_key().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    usual = {"type": "service_account", "client_email": "gateway@tides.example", "private_key_id": "dummy-key-id"}
    return json.dumps(usual | {"private_key": pem.decode(), "token_uri": "$TOKENS/$NAME/token"} | members, indent=2)


GOOGLE = {"key": service_account(), "auth": {"type": "google"}}


def token(text, seconds=3600, **more):
    return Reply(body={"access_token": text, "expires_in": seconds, "token_type": "Bearer"}, **more)


def frame(payload, **headers):
    named = [(f":{name.replace('_', '-')}".encode(), value.encode()) for name, value in headers.items()]
    head = b"".join(bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value for name, value in named)
    prelude = struct.pack(">II", 16 + len(head) + len(payload), len(head))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + head + payload
    return message + struct.pack(">I", zlib.crc32(message))


def event_frame(event):
    """Takes a server-sent event. Bedrock pads its payloads with a member `p`."""
    payload = {"bytes": base64.b64encode(event.partition(b"data: ")[2].strip()).decode(), "p": "abcdefgh"}
    return frame(json.dumps(payload).encode(), message_type="event", event_type="chunk")


def exception_frame(name, message="Try later."):
    return frame(json.dumps({"message": message}).encode(), message_type="exception", exception_type=name)


def framed(*steps):
    return Reply(headers={"Content-Type": "application/vnd.amazon.eventstream"}, stream=list(steps))


def aws_error(status, name, message="Bedrock says no."):
    kind = f"{name}:http://internal.amazon.com/coral/com.amazon.bedrock/"
    return Reply(status, {"x-amzn-ErrorType": kind}, {"message": message})


def google_error(status, name, message="Google says no."):
    return {"error": {"code": status, "message": message, "status": name}}


def verified_scope(method, path, headers, body, secret=AWS_SECRET):
    """Checks a Signature Version 4 as AWS does, and returns its access key id, region and service."""
    pattern = r"AWS4-HMAC-SHA256 Credential=([^/]+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
    key_id, scope, names, signature = re.fullmatch(pattern, headers["authorization"]).groups()
    assert {"host", *(name for name in headers if name.startswith("x-amz-"))} <= set(names.split(";"))
    path, _, query = path.partition("?")
    pairs = [[quote(unquote_to_bytes(part), safe="") for part in pair.partition("=")[::2]] for pair in query.split("&")]
    canonical = [
        method,
        quote(path),
        "&".join(map("=".join, sorted(pairs))) if query else "",
        "".join(f"{name}:{' '.join(headers[name].split())}\n" for name in names.split(";")),
        names,
        hashlib.sha256(body).hexdigest(),
    ]
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    key = f"AWS4{secret}".encode()
    for part in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{headers['x-amz-date']}\n{scope}\n{digest}"):
        key = hmac.digest(key, part.encode(), "sha256")
    assert key.hex() == signature
    return key_id, *scope.split("/")[1:3]
