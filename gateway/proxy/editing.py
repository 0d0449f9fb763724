"""What one upstream is sent: the client's bytes, unless markers or a translation are due."""

from collections.abc import Sequence
from typing import NamedTuple

from cachecore.keys import PrefixPath
from gateway import translation
from gateway.interfaces.json_text import edits_at
from gateway.interfaces.parsing import ParsedRequest, added_markers, edited
from gateway.providers.base import Address, Outgoing
from gateway.providers.headers import Headers, forwardable
from gateway.proxy.parser import without_blocking
from models_config.snapshot import Service, Snapshot, Target


class Edits(NamedTuple):
    markers: Sequence[PrefixPath]  # To be added, at the client's own positions.
    foreign_reasoning: frozenset[str]  # The digests of what another account has encrypted.
    keeps_lifetimes: bool  # The upstream has refused the one that `cacheTtl` gives.


async def outgoing_for(
    snapshot: Snapshot,
    service: Service,
    target: Target,
    address: Address,
    headers: Headers,
    parsed: ParsedRequest,
    edits: Edits,
) -> tuple[Outgoing, translation.Expected | None, tuple[str, ...]]:
    """Also returns how to translate the answer, and the hints that were dropped. Raises ProxyError."""
    headers = forwardable(headers, service.default_headers, has_body=bool(parsed.body.data))
    spoken, operation = target.translated_to, address.operation
    if edits.keeps_lifetimes and parsed.retimed:
        parsed = parsed._replace(body=await without_blocking(edited, parsed.body.data, edits_at(parsed.retimed)))
    if edits.markers and not spoken:
        markers = added_markers(edits.markers, service.body_rules)
        parsed = parsed._replace(body=await without_blocking(edited, parsed.body.data, markers))
    if not (spoken or parsed.has_foreign_reasoning or edits.foreign_reasoning):
        return Outgoing(address, headers, parsed), None, ()
    rules = snapshot.body_rules[spoken].get(service.deployment) if spoken else None
    task = translation.Task(
        *(operation, spoken or operation.interface, target.model, target.provider),
        defaults=rules.defaults if rules else {},
        cache_ttl="" if edits.keeps_lifetimes else service.body_rules.cache_ttl,
        markers=edits.markers,
        hides_usage=parsed.hides_usage,
        foreign_reasoning=edits.foreign_reasoning,
    )
    done = await without_blocking(translation.translate, parsed.body.data, task)
    if spoken:
        address, headers = Address(done.operation), translation.upstream_headers(headers, spoken)
        parsed = parsed._replace(body=done.body, model=target.model, hides_usage=False)
    else:
        parsed = parsed._replace(body=done.body)
    return Outgoing(address, headers, parsed), done.answer, done.dropped
