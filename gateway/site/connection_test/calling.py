"""Sends the probes, to all upstreams at once."""

import asyncio
import json
from collections.abc import Sequence
from typing import Any

from cachecore.routing.plan import Fault
from gateway.providers.base import provider_for
from gateway.providers.http import HttpCall, UpstreamClient, UpstreamError, UpstreamResponse
from gateway.site.connection_test.probes import free_probes, real_probe
from gateway.site.connection_test.verdicts import Verdict, judge, subject
from models_config.snapshot import Service, Target

FREE_SECONDS = 15
REAL_SECONDS = 45
MAX_ANSWER_BYTES = 8 << 20

_TRY_THE_NEXT = (403, 404, 405, 501)  # A key may be allowed to call a model and not to list them.


async def check_all(pairs: Sequence[tuple[Service, Target]], *, real: bool) -> list[Verdict]:
    client = UpstreamClient()
    try:
        return await asyncio.gather(*(_check(client, service, target, real) for service, target in pairs))
    finally:
        await client.close()


async def _check(client: UpstreamClient, service: Service, target: Target, real: bool) -> Verdict:
    provider = provider_for(service, target)
    probes = [real_probe(provider)] if real else free_probes(provider)
    seconds = min(REAL_SECONDS if real else FREE_SECONDS, service.timeouts.headers)
    try:
        async with asyncio.timeout(seconds):
            for kind, call in probes:  # noqa: B007
                status, answer = await _send(client, call, service)
                if status not in _TRY_THE_NEXT:
                    break
    except TimeoutError:
        return Verdict("fails", f"{subject(service)} did not answer in {seconds:g} seconds.")
    except UpstreamError as error:
        is_unreachable = error.failure.fault is Fault.UNREACHABLE
        advice = "Check the URL's scheme, host and port." if is_unreachable else "Does it expect https?"
        return Verdict("fails", f"{subject(service)} {error.reason}. {advice}")
    return judge(kind, status, answer, service, target)


async def _send(client: UpstreamClient, call: HttpCall, service: Service) -> tuple[int, Any]:
    response = await client.send(call, service.timeouts.connect)
    try:
        return response.status, await _json_of(response) if response.status < 300 else None
    finally:
        response.close()


async def _json_of(response: UpstreamResponse) -> Any:
    body = bytearray()
    while chunk := await response.read():
        body += chunk
        if len(body) > MAX_ANSWER_BYTES:
            return None
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None
