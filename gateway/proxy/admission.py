"""Whether a request may go ahead, and what its headers and its stored state ask of routing."""

import time
import zlib
from collections.abc import Mapping
from dataclasses import replace

from cachecore.keys import scope_seed
from cachecore.routing.request import Placement, Request, RouteKind
from gateway.interfaces.errors import ProxyError, malformed, quoted
from gateway.interfaces.parsing import ParsedRequest
from gateway.providers import can_count
from gateway.providers.headers import AGENT_HEADER, POLICY_HEADER, SESSION_HEADERS, UPSTREAM_ID_HEADER
from models_config.encryption import digest_client_key
from models_config.interfaces import Interface, Operation
from models_config.snapshot import CachePolicy, Caller, Service, Snapshot, Target, resolve_alias

NO_SUCH_ROUTE = {404, 405, 501}


def presented_keys(headers: Mapping[bytes, bytes]) -> list[str]:
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    keys = (token.strip() if scheme.lower() == b"bearer" else None, headers.get(b"api-key"), headers.get(b"x-api-key"))
    return [key.decode(errors="replace") for key in keys if key]


def caller_of(snapshot: Snapshot, headers: Mapping[bytes, bytes]) -> Caller:
    problem = "No API key. Send it as 'Authorization: Bearer', 'api-key' or 'x-api-key'."
    for key in presented_keys(headers):  # Claude Code can send two credentials, of which only one is ours.
        if (caller := snapshot.callers.get(digest_client_key(snapshot.pepper, key))) is None:
            problem = "The API key is not known."
        elif caller.revoked or (caller.expires_at is not None and caller.expires_at <= time.time()):
            problem = "The API key was revoked." if caller.revoked else "The API key has expired."
            break
        else:
            return caller
    raise ProxyError(401, "invalid_api_key", problem, {"www-authenticate": "Bearer"})


def without_key(snapshot: Snapshot, user: str) -> str:
    """Some applications name their user by a client key, which must not be stored."""
    return "[key]" if user and digest_client_key(snapshot.pepper, user) in snapshot.callers else user


def deployment_of(snapshot: Snapshot, name: str) -> str:
    if (deployment := resolve_alias(snapshot.aliases, name)) not in snapshot.allowed_roles:
        raise ProxyError(404, "model_not_found", f"There is no deployment named {quoted(name)}.")
    return deployment


def permitted_service(snapshot: Snapshot, caller: Caller, interface: Interface, name: str) -> Service:
    if not snapshot.may_call(caller, deployment := deployment_of(snapshot, name)):
        raise ProxyError(403, "permission_denied", f"This key's roles may not call {quoted(deployment)}.")
    if (service := snapshot.service(interface, name)) is None:
        message = f"Deployment {quoted(deployment)} does not serve {interface.label} ({interface})."
        raise ProxyError(404, "model_not_found", message)
    return service


def request_of(
    service: Service,
    operation: Operation,
    request: ParsedRequest,
    client_headers: Mapping[bytes, bytes],
    owner: Target | None,
    caller: Caller,
    secret: bytes,
) -> Request:
    """`owner` holds the request's stored state."""
    headers, project = {**service.default_headers, **client_headers}, caller.project
    policy, fixed = _cache_policy(service, headers), _fixed_placement(service, headers, owner)
    is_forced = bool(headers.get(UPSTREAM_ID_HEADER))
    if operation.counts_tokens:
        service = _narrowed_to_counting(service, fixed)
    if not operation.runs_model:
        return Request(service, 0, policy=policy, fixed=fixed, project=project, runs_model=False, is_forced=is_forced)
    session = (request.session_id or "").encode(errors="surrogatepass")
    session = session or next(filter(None, map(headers.get, SESSION_HEADERS)), b"")
    session = session if operation.interface.node_order else b""  # What has no prompt is never pinned.
    name = service.matched_name or service.deployment
    session_key = scope_seed(secret, name, "session", project, session.hex()).hex() if session else None
    keys, last = request.prompt.keys, len(request.prompt.keys) - 1
    return Request(
        service,
        len(request.body.data),
        request.prompt,
        policy,
        fixed,
        project,
        caller.key_id,
        session_key,
        agent=zlib.crc32(headers.get(AGENT_HEADER, b"")),
        is_forced=is_forced,
        fingerprint=keys.hash(last)[:16] if last >= 0 else f"{zlib.crc32(project.encode(), request.checksum):x}",
        max_output_tokens=request.max_output_tokens,
    )


def _narrowed_to_counting(service: Service, fixed: Placement | None) -> Service:
    able = tuple(target for target in service.targets if not target.translated_to and can_count(service, target))
    if not (fixed.target in able if fixed else any(target.enabled for target in able)):
        which = "that this request may use " if fixed else ""
        message = f"No upstream of {quoted(service.deployment)} {which}can count tokens."
        raise ProxyError(404, "counting_unsupported", message)
    # Any other upstream is asked, and may turn out to have no such route.
    return replace(
        service, targets=able, retriable_statuses=service.retriable_statuses | (set() if fixed else NO_SUCH_ROUTE)
    )


def _cache_policy(service: Service, headers: Mapping[bytes, bytes]) -> CachePolicy:
    value = headers.get(POLICY_HEADER)
    try:
        return CachePolicy(value.decode()) if value else service.cache_policy
    except ValueError:
        known = ", ".join(CachePolicy)
        raise malformed(f"X-DIAL-CACHE-POLICY must be one of {known}, not {quoted(value or b'')}.") from None


def _fixed_placement(service: Service, headers: Mapping[bytes, bytes], owner: Target | None) -> Placement | None:
    """None leaves the choice to the placement rules."""
    asked = headers.get(UPSTREAM_ID_HEADER, b"").decode(errors="replace")
    forced = service.target(asked) if asked else None
    if asked and owner:
        if not forced or (forced is not owner and (forced.account != owner.account or not forced.enabled)):
            raise malformed(f"X-UPSTREAM-ID {quoted(asked)} contradicts this request's stored state, on {owner.id!r}.")
    elif asked and not (forced and forced.enabled):
        raise malformed(f"X-UPSTREAM-ID {quoted(asked)} is no enabled upstream of {quoted(service.deployment)}.")
    if owner:
        return Placement(forced or owner, RouteKind.BOUND)
    if forced:
        return Placement(forced, RouteKind.FORCED)
    if not any(target.enabled for target in service.targets):
        raise ProxyError(503, "no_upstream", f"Deployment {quoted(service.deployment)} has no enabled upstream.")
    return None
