"""The rows of a test's result."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gateway.site.connection_test.probes import check_all
from gateway.site.connection_test.verdicts import Verdict
from models_config.snapshot import Service

_NO_URL = Verdict("fails", "It has no URL for any of the deployment's interfaces.")


class Finding(NamedTuple):
    upstream: str
    verdict: Verdict
    interfaces: list[str]


def findings_for(services: Iterable[Service], upstream_names: Sequence[str], real: bool) -> list[Finding]:
    """Tests the named upstreams, or with no names all. It reads no database, so the services need not be saved.

    Interfaces for which an upstream got the same call, and fared alike, share a finding.
    """
    pairs = [(service, target) for service in services for target in service.targets]
    pairs = [(service, target) for service, target in pairs if not upstream_names or target.id in upstream_names]
    found: dict[str, dict[Verdict, list[str]]] = {name: {} for name in upstream_names}
    # A loop of its own, in this request's thread, so that the proxy's loop is spared the TLS set-up.
    for (service, target), verdict in zip(pairs, asyncio.run(check_all(pairs, real=real)), strict=True):
        found.setdefault(target.id, {}).setdefault(verdict, []).append(service.interface.label)
    return [Finding(name, *each) for name, verdicts in found.items() for each in (verdicts or {_NO_URL: []}).items()]
