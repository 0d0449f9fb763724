"""What one upstream is sent: the client's bytes, unless markers or a translation are due."""

from cachecore.routing.plan import Plan, Step
from gateway import translation
from gateway.interfaces.json_text import edits_at
from gateway.interfaces.parsing import added_markers, edited
from gateway.providers.base import Address, Outgoing
from gateway.proxy.parser import without_blocking
from gateway.translation.bodies import Translated
from models_config.snapshot import Snapshot


async def edit(
    outgoing: Outgoing, plan: Plan, step: Step, snapshot: Snapshot, foreign_reasoning: frozenset[str]
) -> tuple[Outgoing, Translated | None]:
    """`foreign_reasoning` has the digests of what another account has encrypted. Raises ProxyError."""
    (address, headers, parsed), service, target = outgoing, plan.request.service, step.target
    spoken, markers = target.translated_to, [*map(plan.request.prompt.keys.path, step.cache.added_markers)]
    keeps_lifetimes = plan.shared is None  # An upstream has refused the one that `cacheTtl` gives.
    if keeps_lifetimes and parsed.retimed:
        parsed = parsed._replace(body=await without_blocking(edited, parsed.body.data, edits_at(parsed.retimed)))
    if markers and not spoken:
        marking = added_markers(markers, service.body_rules)
        parsed = parsed._replace(body=await without_blocking(edited, parsed.body.data, marking))
    if not (spoken or parsed.has_foreign_reasoning or foreign_reasoning):
        return Outgoing(address, headers, parsed), None
    rules = snapshot.body_rules[spoken].get(service.deployment) if spoken else None
    task = translation.Task(
        *(address.operation, spoken or service.interface, target.model, target.provider),
        defaults=rules.defaults if rules else {},
        cache_ttl="" if keeps_lifetimes else service.body_rules.cache_ttl,
        markers=markers,
        hides_usage=parsed.hides_usage,
        foreign_reasoning=foreign_reasoning,
    )
    done = await without_blocking(translation.translate, parsed.body.data, task)
    if spoken:
        address, headers = Address(done.operation), translation.upstream_headers(headers, spoken)
        parsed = parsed._replace(model=target.model, hides_usage=False)
    return Outgoing(address, headers, parsed._replace(body=done.body)), done
