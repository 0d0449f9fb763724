"""Which headers cross the gateway, and which it adds. All pass but those listed here. Pure."""

import re
from collections.abc import Mapping
from functools import lru_cache

from cachecore.routing.adapter_contract import METADATA_HEADER

Headers = list[tuple[bytes, bytes]]

POLICY_HEADER = b"x-dial-cache-policy"
UPSTREAM_ID_HEADER = b"x-upstream-id"
SESSION_HEADERS = (b"x-claude-code-session-id", b"session-id", b"x-session-id", b"session_id", b"x-session-affinity")
BETA_HEADER = b"anthropic-beta"
AGENT_HEADER = b"x-claude-code-agent-id"

_PER_CONNECTION = frozenset(
    {b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization", b"proxy-authenticate", b"te"}
    | {b"trailer", b"transfer-encoding", b"upgrade", b"http2-settings", b"content-length", b"content-encoding"}
)
_NEVER_SENT = _PER_CONNECTION | {b"host", b"expect", b"accept-encoding"}
_NOT_FROM_CLIENT = _NEVER_SENT.union(
    b"cookie authorization api-key x-api-key".split(),
    # A browser's. Anthropic answers 401 to a request with an Origin.
    b"origin referer".split(),
    # Addresses and identities that an edge or a sign-in proxy adds.
    b"forwarded via cdn-loop x-real-ip true-client-ip x-client-ip client-ip x-cluster-client-ip".split(),
    b"x-user x-email x-groups x-userinfo x-access-token x-id-token x-refresh-token x-jwt-assertion gap-auth".split(),
    b"x-originating-ip x-serverless-authorization x-endpoint-api-userinfo".split(),
    # With these a client could choose an account, a deployment or a content filter.
    b"openai-organization openai-project anthropic-workspace-id azureml-model-deployment x-policy-id".split(),
)
_PREFIXES_NOT_FROM_CLIENT = (
    *b"x-upstream- x-dial- sec-".split(),
    # Edges and load balancers.
    *b"x-forwarded x-original- cf- cloudfront- fastly- akamai- x-akamai- fly- x-vercel- x-envoy- x-appengine-".split(),
    *b"x-azure- x-fd- x-arr- x-appgw- ssl-client- x-ssl- x-client-cert client-cert x-apigateway- ocp-apim-".split(),
    # Sign-in proxies.
    *b"x-auth- x-authenticated- remote- x-remote- x-webauth- x-pomerium- x-authentik- x-vouch- x-consumer-".split(),
    *b"x-credential- tailscale- teleport- oidc- x-oidc- ngrok-auth-".split(),
    # The clouds: their load balancers' identities, and their deployments, guardrails, tiers and billing projects.
    *b"x-amz- x-amzn- x-goog- x-vertex-ai- x-ms-".split(),
)
_EXCEPTIONS = (POLICY_HEADER, b"x-ms-client-request-id", b"x-ms-useragent")
# A client that followed `location` would take its key to another host.
_NOT_RELAYED = _PER_CONNECTION | {b"set-cookie", METADATA_HEADER, b"date", b"alt-svc", b"location"}
# The HTTP server would refuse the whole answer for a name that is no token, or a value with a control character.
_TOKEN = re.compile(rb"[\w!#$%&'*+.^`|~-]+")
_CONTROL = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")


def forwardable(from_client: Headers, defaults: Mapping[bytes, bytes], *, has_body: bool) -> Headers:
    """An operator's default may choose an account or a guardrail, which a client may not."""
    headers = [
        (name, value)
        for name, value in _end_to_end(from_client)
        if _may_be_sent(name) and (name != b"content-type" or b"json" in value)
    ]
    if own_betas := defaults.get(BETA_HEADER):
        betas = joined_betas(own_betas, *(value for name, value in headers if name == BETA_HEADER))
        headers = [header for header in headers if header[0] != BETA_HEADER] + [(BETA_HEADER, betas)]
    if has_body and b"content-type" not in dict(headers):
        defaults = {b"content-type": b"application/json", **defaults}
    if defaults:
        present = {*dict(headers), *_NEVER_SENT, UPSTREAM_ID_HEADER}
        headers += [header for header in defaults.items() if header[0] not in present]
    return headers


def joined_betas(*lists: bytes) -> bytes:
    return b",".join(dict.fromkeys(filter(None, (beta.strip() for each in lists for beta in each.split(b",")))))


def relayable(from_upstream: Headers, own: Headers) -> Headers:
    """The gateway's `own` headers replace any of their names."""
    replaced = dict(own)
    return [
        (name, value)
        for name, value in _end_to_end(from_upstream)
        if _may_be_relayed(name) and name not in replaced and not _CONTROL.search(value)
    ] + own


@lru_cache(maxsize=512)
def _may_be_sent(name: bytes) -> bool:
    dashed = name.replace(b"_", b"-")  # Some servers read "_" as "-".
    return name in _EXCEPTIONS or not (dashed in _NOT_FROM_CLIENT or dashed.startswith(_PREFIXES_NOT_FROM_CLIENT))


@lru_cache(maxsize=512)
def _may_be_relayed(name: bytes) -> bool:
    is_ours = name.startswith((b"x-warmgate-", b"x-upstream-"))
    return not (is_ours or name in _NOT_RELAYED) and _TOKEN.fullmatch(name) is not None


def _end_to_end(headers: Headers) -> Headers:
    """Leaves out those that `Connection` names."""
    if b"connection" not in dict(headers):
        return headers
    named = {token.strip().lower() for name, value in headers if name == b"connection" for token in value.split(b",")}
    return [header for header in headers if header[0] not in named and header[0].replace(b"_", b"-") not in named]
