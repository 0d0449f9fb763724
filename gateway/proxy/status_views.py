"""What load balancers and Prometheus ask."""

import asyncio
import hmac

from django.conf import settings
from django.http import HttpResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from gateway.ledger import metrics
from gateway.proxy.auth import presented_keys
from gateway.proxy.base_view import json_response
from gateway.proxy.request import ProxyRequest


async def health(request: ProxyRequest) -> HttpResponse:
    """A fault of Redis or the database does not fail it, since the proxy serves without either."""
    if request.worker.is_draining:
        return json_response({"status": "draining"}, 503)
    return json_response({"status": "ok"})


async def scrape(request: ProxyRequest) -> HttpResponse:
    token = settings.METRICS_TOKEN.encode()
    if not token:
        return json_response({"error": {"message": "Metrics are off. Set WARMGATE_METRICS_TOKEN."}}, 404)
    if not any(hmac.compare_digest(token, key.encode()) for key in presented_keys(request.client.headers)):
        return json_response({"error": {"message": "Send WARMGATE_METRICS_TOKEN as 'Authorization: Bearer'."}}, 401)
    worker = request.worker
    gauges = metrics.state_gauges(
        worker.config.snapshot, worker.router.fleet, worker.redis.state, worker.database_is_up
    )
    return HttpResponse(await asyncio.to_thread(metrics.render, gauges), content_type=CONTENT_TYPE_PLAIN_0_0_4)
