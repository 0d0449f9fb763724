"""What load balancers and Prometheus ask."""

import asyncio
import hmac

from django.conf import settings
from django.http import HttpResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from gateway.ledger import metrics
from gateway.proxy.auth import presented_keys
from gateway.proxy.client import Client
from gateway.proxy.views import json_response
from gateway.server.worker import Worker


async def health(client: Client, worker: Worker) -> HttpResponse:
    """A fault of Redis or the database does not fail it, since the proxy serves without either."""
    if worker.is_draining:
        return json_response({"status": "draining"}, 503)
    return json_response({"status": "ok"})


async def scrape(client: Client, worker: Worker) -> HttpResponse:
    token = settings.METRICS_TOKEN.encode()
    if not token:
        return json_response({"error": {"message": "Metrics are off. Set WARMGATE_METRICS_TOKEN."}}, 404)
    if not any(hmac.compare_digest(token, key.encode()) for key in presented_keys(client.headers)):
        return json_response({"error": {"message": "Send WARMGATE_METRICS_TOKEN as 'Authorization: Bearer'."}}, 401)
    gauges = metrics.state_gauges(
        worker.config.snapshot, worker.router.fleet, worker.redis.state, worker.database_is_up
    )
    return HttpResponse(await asyncio.to_thread(metrics.render, gauges), content_type=CONTENT_TYPE_PLAIN_0_0_4)


STATUS_PAGES = {"/health": health, "/metrics": scrape}
