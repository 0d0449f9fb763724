"""The page on which support pastes one or two bodies, and sees what the proxy would do. It sends and pins nothing."""

import time
from collections.abc import Iterator
from random import Random
from typing import Any

from asgiref.sync import async_to_sync
from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.cache import patch_cache_control

from cachecore.admin.pages import VIEW_ENTRIES, PagesAdmin
from cachecore.admin.wording import trouble_of
from cachecore.router import Router
from cachecore.routing.caching import forecast, takes_markers
from cachecore.routing.choice import kind_of
from cachecore.routing.entries import Match
from cachecore.routing.plan import Plan, Step
from cachecore.routing.request import Request
from cachecore.store.catalog import DOWN, Catalog
from gateway.ledger.wording import ROUTES
from gateway.site.preview.comparison import compare
from gateway.site.preview.forms import CheckedBody, PreviewForm
from gateway.site.preview.models import Preview
from models_config.interfaces import Node

SHOWN_AT_EACH_END = 25
MAX_MATCHES_SHOWN = 50


@admin.register(Preview)
class PreviewAdmin(PagesAdmin):
    permission = VIEW_ENTRIES

    def get_urls(self) -> list[URLPattern]:
        return [self.route("", self.preview_view, "changelist", cacheable=True)]

    def preview_view(self, request: HttpRequest) -> HttpResponse:
        form = PreviewForm(request)
        context: dict[str, Any] = {"title": "Check a request body", "form": form}
        if form.is_valid() and form.bodies:
            catalog, comparison = Catalog(), compare(*form.bodies) if len(form.bodies) == 2 else {}
            reports = [_report(body, form.resources.router, catalog, comparison.get("parting")) for body in form.bodies]
            context |= {"comparison": comparison, "reports": reports, "trouble": catalog.trouble, "now": time.time()}
        page = self.show(request, "preview", context)
        # The server keeps no body, so Back can return to a result only if the user's own browser may keep the page.
        patch_cache_control(page, private=True, no_cache=True)
        return page


def _report(body: CheckedBody, router: Router, catalog: Catalog, parting: int | None) -> dict[str, Any]:
    """The context of one body's section. It has no Service or Target, since those hold secrets."""
    request, service, prompt = body.request, body.request.service, body.request.prompt
    rules, order = service.body_rules, service.interface.node_order
    found: dict[str, Any] = {
        "deployment": service.deployment,
        "foreign_fields": [node for node in Node if node in body.document and node not in order],
        "can_pin": rules.cache_supported or rules.auto_caching_supported,
        "last_candidate": prompt.last_candidate,
        "takes_markers": any(takes_markers(request, target) for target in service.targets),
        "is_cacheable": any(forecast(request, (), target, 0).cacheable for target in service.targets),
    }
    if not catalog.trouble:
        with catalog:
            found |= _rehearse(request, router, catalog)
    return found | {"positions": list(_positions(request, found.get("matches", []), parting))}


def _rehearse(request: Request, router: Router, catalog: Catalog) -> dict[str, Any]:
    now, targets = time.time(), request.service.targets
    fleet = catalog.fleet(now)  # A plan changes its fleet, so it must not have the worker's own.
    loads = [fleet.states(request.service.deployment)[target.id].load(now) for target in targets]
    if not (history := async_to_sync(router.look_up)(request)).is_known:
        catalog.trouble = DOWN
        return {}
    plan = Plan(request, history, fleet, lambda: now, Random())
    pool, step = plan.pool(), plan.next()
    chosen_id = step.target.id if isinstance(step, Step) else step.upstream if step else plan.first.target.id
    chosen = next(target for target in targets if target.id == chosen_id)
    upstreams = [
        {name: getattr(target, name) for name in ("id", "tier", "weight", "enabled", "draining")}
        | {
            "trouble": trouble_of(pool.health(target), now),
            "load": load,
            "warm": next((match for match in history.matches if match.entry.pin_on(target.id, now)), None),
        }
        for target, load in zip(targets, loads, strict=True)
    ]
    kind, longest = kind_of(pool, plan.first, (), chosen), pool.longest
    return {
        "chosen": chosen_id,
        "route": kind,
        "route_reason": ROUTES[kind],
        "own_prefix": longest if plan.first.is_own else None,
        "warm_positions": longest.position + (not longest.offset) if longest else 0,
        "session": history.session,
        "matches": history.matches,
        "upstreams": upstreams,
    }


def _positions(request: Request, matches: list[Match], parting: int | None) -> Iterator[dict[str, Any]]:
    """A long request is cut to its two ends and the positions that have something to show."""
    keys, next_at = request.prompt.keys, 0
    longest = {match.position: match for match in reversed(matches)}  # A whole position wins over a key inside it.
    everything, matched = range(len(keys)), sorted(longest)[-MAX_MATCHES_SHOWN:]
    notable = (*matched, request.prompt.last_candidate, keys.last_breakpoint, parting)
    shown = {*everything[:SHOWN_AT_EACH_END], *everything[-SHOWN_AT_EACH_END:]}
    for at in sorted(shown.union(at for at in notable if at is not None and at < len(keys))):
        yield {"at": at, "skipped": at - next_at, "key": keys[at], "size": keys.sizes[at], "match": longest.get(at)}
        next_at = at + 1
