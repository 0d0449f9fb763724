"""What the proxy would make of a request body, by the proxy's own rules. It sends and writes nothing."""

import contextlib
import time
from dataclasses import dataclass
from random import Random

from asgiref.sync import async_to_sync

from cachecore.prompt import Prompt
from cachecore.routing.entries import Match
from cachecore.routing.fleet import Fleet
from cachecore.routing.placement import Placement, Pool, place
from cachecore.store.catalog import Catalog
from gateway.bindings.owners import DIGESTS_PER_QUERY
from gateway.bindings.ownership import find_home, owners_of
from gateway.bindings.references import Owner, Reference
from gateway.bindings.storing import load_owners
from gateway.interfaces.parsing import Findings, Inspection
from gateway.providers.headers import SESSION_HEADERS
from gateway.proxy import admission
from gateway.proxy.parser import Inspector
from models_config.interfaces import Interface
from models_config.snapshot import Caller, Service, Snapshot


@dataclass(frozen=True)
class Admitted:
    """A body that the proxy would accept."""

    service: Service
    prompt: Prompt
    size: int
    session_key: str | None
    fixed: Placement | None


@dataclass(frozen=True)
class Rehearsal:
    matches: list[Match]  # Longest first.
    pool: Pool
    session_upstream: str | None
    placement: Placement


def admit(
    snapshot: Snapshot, body: bytes, interface: Interface, project: str, deployment: str, session_id: str
) -> Admitted:
    """Raises the ProxyError that the client would get. Limits are not checked."""
    task = Inspection(
        interface.main_operation, deployment or None, snapshot.body_rules[interface], snapshot.pepper, project
    )
    findings = _inspect(body, task)
    service = admission.permitted_service(snapshot, _any_key_of(snapshot, project), interface, findings.deployment)
    home = find_home(snapshot, service, _owners(findings.references, project))
    headers = {**service.default_headers, **({SESSION_HEADERS[0]: session_id.encode()} if session_id else {})}
    session_key = admission.session_key(snapshot.pepper, service.deployment, project, findings.cache_key, headers)
    fixed = admission.fixed_placement(service, headers, home)
    return Admitted(service, findings.prompt, len(findings.rewritten or body), session_key, fixed)


def rehearse(admitted: Admitted, catalog: Catalog) -> Rehearsal:
    """May raise RedisError."""
    keys, last = admitted.prompt.keys, admitted.prompt.last_candidate
    positions = {} if last is None else {keys.hash(position): position for position in range(last, -1, -1)}
    stored = catalog.read(list(positions))
    matches = [Match(positions[digest], keys.sizes[positions[digest]], entry) for digest, entry in stored.items()]
    session = catalog.session(admitted.session_key) if admitted.session_key else None
    session_upstream = session.upstream if session else None

    now, fleet = time.time(), Fleet()
    fleet.absorb(catalog.observations(), now)
    pool = Pool(admitted.service.targets, fleet.standings(admitted.service.deployment), now)
    placement = admitted.fixed or place(pool, matches, admitted.size, Random(), session_upstream)
    return Rehearsal(matches, pool, session_upstream, placement)


def _inspect(body: bytes, task: Inspection) -> Findings:
    """Through an Inspector, since a heavy body in this thread would stall the worker's streams."""
    with contextlib.closing(Inspector()) as inspector:
        return async_to_sync(inspector.inspect)(body, task)


def _any_key_of(snapshot: Snapshot, project: str) -> Caller:
    roles = (role for caller in snapshot.callers.values() if caller.project == project for role in caller.roles)
    return Caller(project, frozenset(roles), expires_at=None, revoked=False, cost_limits=(), deployment_limits={})


def _owners(references: list[Reference], project: str) -> list[Owner]:
    """From the database alone: the proxy's own look-up would write them to Redis."""
    known: dict[str, Owner] = {}
    for start in range(0, len(references), DIGESTS_PER_QUERY):
        known |= load_owners([reference.digest for reference in references[start : start + DIGESTS_PER_QUERY]])
    return owners_of(references, known, project, time.time())
