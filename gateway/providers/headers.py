"""Which headers cross the gateway, and which it adds. All pass but those listed here. Pure."""

import email.utils
import math
import re
from collections.abc import Mapping

from cachecore.routing.adapter_contract import METADATA_HEADER

Headers = list[tuple[bytes, bytes]]

POLICY_HEADER = b"x-dial-cache-policy"
UPSTREAM_ID_HEADER = b"x-upstream-id"
SESSION_HEADERS = (b"x-claude-code-session-id", b"session-id", b"x-session-id")
AGENT_HEADER = b"x-claude-code-agent-id"

_PER_CONNECTION = frozenset(
    {b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization", b"proxy-authenticate", b"te"}
    | {b"trailer", b"transfer-encoding", b"upgrade", b"http2-settings", b"content-length", b"content-encoding"}
)
_NEVER_SENT = _PER_CONNECTION | {b"host", b"expect", b"accept-encoding"}
_NOT_FROM_CLIENT = (
    _NEVER_SENT
    | {b"cookie", b"authorization", b"api-key", b"x-api-key"}
    | {b"openai-organization", b"openai-project", b"anthropic-workspace-id"}
)
# A client that followed `location` would take its key to another host.
_NOT_RELAYED = _PER_CONNECTION | {b"set-cookie", METADATA_HEADER, b"date", b"alt-svc", b"location"}
_CONTROL = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")  # The HTTP server would refuse the whole answer for one.


def forwardable(from_client: Headers, defaults: Mapping[bytes, bytes], *, has_body: bool) -> Headers:
    """An operator's default may choose an account, which a client may not."""
    dropped = _NOT_FROM_CLIENT | _named_by_connection(from_client)
    headers = [
        (name, value)
        for name, value in from_client
        # Some servers read "_" as "-".
        if (dashed := name.replace(b"_", b"-")) not in dropped
        and (name == POLICY_HEADER or not dashed.startswith((b"x-upstream-", b"x-dial-")))
        and (name != b"content-type" or b"json" in value)
    ]
    present = {name for name, _ in headers} | _NEVER_SENT | {UPSTREAM_ID_HEADER}
    fallbacks = {b"content-type": b"application/json", **defaults} if has_body else defaults
    return headers + [(name, value) for name, value in fallbacks.items() if name not in present]


def relayable(from_upstream: Headers) -> Headers:
    dropped = _NOT_RELAYED | _named_by_connection(from_upstream)
    return [
        (name, value)
        for name, value in from_upstream
        if name not in dropped and not name.startswith((b"x-warmgate-", b"x-upstream-")) and not _CONTROL.search(value)
    ]


def retry_after(headers: Mapping[bytes, bytes], now: float) -> float | None:
    """In seconds. Read as the providers' SDKs do: milliseconds first, then seconds, then a date."""
    for name, unit in ((b"retry-after-ms", 0.001), (b"retry-after", 1)):
        try:
            seconds = float(headers[name]) * unit
        except (KeyError, ValueError):
            continue
        if math.isfinite(seconds):
            return max(seconds, 0)
    try:
        return max(email.utils.parsedate_to_datetime(headers[b"retry-after"].decode()).timestamp() - now, 0)
    except (KeyError, ValueError, OverflowError):
        return None


def _named_by_connection(headers: Headers) -> set[bytes]:
    return {token.strip().lower() for name, value in headers if name == b"connection" for token in value.split(b",")}
